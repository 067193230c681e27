"""One agent, on one env, with one seed. This is all that a worker runs."""

import hashlib
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from sklearn.base import clone

from kerashyper.agents import Agent
from kerashyper.callbacks import Callback, Checkpoint, MLflowLogger
from kerashyper.experiments import processes
from kerashyper.experiments.protocol import Protocol, load_like
from kerashyper.tracking.run_writer import Destination


@dataclass(frozen=True)
class Problem:
    """An env in a sweep, where an id or a function alone does not say enough.

    Args:
        env: An id, or a function that makes one.
        kwargs: Keyword arguments for it.
        steps: Its own budget, in place of the sweep's.
        seed_kwarg: The name of a keyword argument that gets the trial's seed, such as `"mapping_seed"`.
    """

    env: str | Callable
    kwargs: dict[str, Any] = field(default_factory=dict)
    steps: int | None = None
    seed_kwarg: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.env, str) and not callable(self.env):
            raise TypeError(f"Each trial makes its own env, so give an id or a function. Received: {self.env!r:.200}")


@dataclass(frozen=True)
class Trial:
    agent_name: str
    env_name: str
    seed: int
    template: Agent
    problem: Problem
    protocol: Protocol
    steps: int

    @property
    def name(self) -> str:
        return f"{self.agent_name} / {self.env_name} / {self.seed}"

    def new_agent(self) -> Agent:
        problem = self.problem
        kwargs = problem.kwargs | ({problem.seed_kwarg: self.seed} if problem.seed_kwarg else {})
        env = partial(problem.env, **kwargs) if callable(problem.env) and kwargs else problem.env
        env_kwargs = kwargs if isinstance(env, str) and kwargs else None
        return clone(self.template).set_params(env=env, env_kwargs=env_kwargs, random_state=self.seed)

    def definition(self) -> dict[str, str]:
        """All that the result depends on but the budget, as text that is the same in every process."""
        params = {name: value for name, value in self.new_agent().get_params(deep=False).items() if value is not None}
        parts = params | {"class": type(self.template), "protocol": self.protocol}
        return {name: described(value) for name, value in parts.items()}


def described(value: object) -> str:
    return json.dumps(value, default=_describe, sort_keys=True)


def _describe(value: Any) -> Any:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__self__") and is_dataclass(value.__self__):
        return [value.__self__, value.__name__]
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if is_dataclass(value):
        return [type(value), {spec.name: getattr(value, spec.name) for spec in fields(value) if spec.compare}]
    return re.sub(r" at 0x\w+", "", repr(value))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def folder_name(name: str) -> str:
    """Readable, safe on any file system, and different for different names."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:80]}-{digest(name)[:6]}"


@dataclass(frozen=True)
class Placement:
    """Where a trial's files and figures go."""

    folder: Path
    tracking_uri: str
    experiment: str
    run_id: str
    checkpoint_every: int
    verbose: bool
    earlier_settings: dict[str, str]  # Those of a trial of the same agent and env that has already run.


class Stopwatch(Callback):
    """Adds up the wall and CPU time of training over resumed runs, and passes on a request to stop."""

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self._began = time.monotonic() - agent.metadata_.get("seconds", 0.0)
        self._began_on_cpu = time.process_time() - agent.metadata_.setdefault("cpu_seconds", 0.0)

    def on_step(self, agent: Agent) -> None:
        agent.metadata_["cpu_seconds"] = time.process_time() - self._began_on_cpu
        agent.metadata_["seconds"] = time.monotonic() - self._began
        if agent.state_.stop_requested:
            agent.metadata_["stopped_early"] = True
        if processes.stop_is_requested():
            raise KeyboardInterrupt


class TrialLogger(MLflowLogger):
    """Logs to the trial's run, even where the sweep was started within a run of the user's."""

    def _destination(self, uri: str) -> Destination:
        return Destination(uri, experiment=self.experiment)


def run_trial(trial: Trial, place: Placement) -> dict[str, float] | None:
    """Train from the checkpoint if there is one, and return the final figures, or None if interrupted."""
    place.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(place.folder / "lock", timeout=0)
        lock.acquire()
    except Timeout:
        raise RuntimeError(f"Another process is running this trial, in {place.folder}.") from None
    try:
        return _run(trial, place)
    finally:
        lock.release()


def _run(trial: Trial, place: Placement) -> dict[str, float] | None:
    agent = trial.new_agent()
    checkpoint = place.folder / "checkpoint.kh"
    agent = load_like(agent, checkpoint) if checkpoint.exists() else trial.protocol.begin(agent)
    now = {} if checkpoint.exists() else {name: str(value) for name, value in agent.settings_.items()}
    earlier = place.earlier_settings.items()
    if changed := [f"{name} from {then} to {now[name]}" for name, then in earlier if now.get(name, then) != then]:
        raise ValueError(
            f"Defaults have changed since the earlier trials ran: {', '.join(changed)}. "
            "Give the agent or the sweep a new name."
        )
    agent.metadata_["mlflow_run_id"] = place.run_id
    logger = TrialLogger(place.experiment, place.tracking_uri)
    watchers = [*trial.protocol.callbacks(agent, place.folder), Stopwatch()]
    steps = 0 if agent.metadata_.get("stopped_early") else max(trial.steps - agent.n_steps_, 0)
    callbacks = [*watchers, Checkpoint(checkpoint, place.checkpoint_every), logger]
    agent.partial_fit(steps=steps, callbacks=callbacks, verbose=place.verbose)
    if agent.interrupted_:
        return None
    artifacts = place.folder / "artifacts"
    artifacts.mkdir(exist_ok=True)
    figures = trial.protocol.finish(agent, place.folder)
    for path in sorted(artifacts.iterdir()):
        logger.log_artifact(path)
    costs = {"steps": agent.n_steps_, "training_episodes": agent.n_episodes_, "updates": agent.n_updates_}
    figures = costs | {"seconds": agent.metadata_.get("seconds", 0.0)} | figures
    return {name: float(value) for name, value in figures.items()}
