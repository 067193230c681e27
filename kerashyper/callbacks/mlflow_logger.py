"""Tracking in MLflow, which is imported only when it is used."""

import math
import os
import platform
import shutil
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from kerashyper import backend, release
from kerashyper.agents import Agent, NeuralAgent
from kerashyper.agents.history import FIGURES
from kerashyper.agents.hooks import Callback
from kerashyper.callbacks.side_tasks import warning_on_failure
from kerashyper.tracking import mlflow_store
from kerashyper.tracking.outbox import Outbox
from kerashyper.tracking.run_writer import Destination, Point, RunWriter

POINTS_A_FIT = 100
MAX_STEPS_A_POINT = 2000
SECONDS_A_WRITE = 15.0
# How long one write may take, before and after training. A local store has no outages, but takes a while to create.
SERVER_PATIENCE = 5.0
SQLITE_PATIENCE = 120.0


class MLflowLogger(Callback):
    """Logs settings, versions, curves and the saved agent to an MLflow run.

    Inside `mlflow.start_run()` or under `mlflow run` it logs to that run and leaves it open. Otherwise it opens a run
    of its own, which `partial_fit` continues, even after saving and loading. It writes on another thread. If the
    store fails, it warns once, and sends everything when the store is back.

    Args:
        experiment: The experiment's name. The default is that of `mlflow.set_experiment`, or else `"kerashyper"`.
        tracking_uri: The store. The default is MLflow's: `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`.
        run_name: The run's name.
        tags: More tags for the run.
        log_agent: Log the agent, without its replay, as `agent.kh` when training ends.
    """

    _writer: RunWriter | None = None

    def __init__(
        self,
        experiment: str | None = None,
        tracking_uri: str | os.PathLike[str] | None = None,
        *,
        run_name: str | None = None,
        tags: dict[str, str] | None = None,
        log_agent: bool = True,
    ) -> None:
        self.experiment = experiment
        self.tracking_uri = tracking_uri
        self.run_name = run_name
        self.tags = tags
        self.log_agent = log_agent

    @property
    def run_id(self) -> str | None:
        """The run that is logged to, once the store has opened it."""
        return self._writer and self._writer.run_id  # type: ignore[return-value]

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        uri = mlflow_store.resolve_uri(self.tracking_uri)
        mlflow_store.check_path(uri)
        self._writer = writer = RunWriter(self._destination(uri))
        self._uri = uri
        self._warned = False
        self._is_training = True
        self._pending = list[Point]()
        self._period = max(min(steps // POINTS_A_FIT, MAX_STEPS_A_POINT), 1)
        self._step = agent.n_steps_
        self._episodes = agent.n_episodes_
        self._evaluations = len(agent.evaluations_)
        past = partial(_past_points, agent.history_, agent.evaluations_[:], self._episodes, self._period)
        self._send(writer.open, self.run_name, agent.metadata_, past)
        self._send(
            writer.describe, _params(agent), _tags(agent) | {key: str(x) for key, x in (self.tags or {}).items()}
        )
        self._wait()
        self._time = self._written_at = time.monotonic()

    def _destination(self, uri: str) -> Destination:
        import mlflow

        if uri != mlflow_store.resolve_uri(None):
            return Destination(uri, None, self.experiment)
        run_id = active.info.run_id if (active := mlflow.active_run()) else os.environ.get("MLFLOW_RUN_ID") or None
        if self.experiment is not None:
            return Destination(uri, run_id, self.experiment)
        # `set_experiment` leaves its choice in the second of these.
        return Destination(
            uri, run_id, os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
        )

    def on_step(self, agent: Agent) -> None:
        if agent.n_steps_ - self._step >= self._period:
            self._add_points(agent)
            if self._time - self._written_at > SECONDS_A_WRITE:
                self._write()

    def _add_points(self, agent: Agent) -> None:
        """Each point is a mean over the episodes since the last, so short episodes cost no more to track."""
        step = agent.n_steps_
        now = time.monotonic()
        history = agent.history_
        new = agent.evaluations_[self._evaluations :]
        points = [("evaluation_return", each["return"], each["step"]) for each in new]
        if count := agent.n_episodes_ - self._episodes:
            points.append(("return", sum(history["return"][-count:]) / count, step))
            measured = {name: [x for x in history[name][-count:] if not math.isnan(x)] for name in FIGURES}
            points += [(name, fmean(values), step) for name, values in measured.items() if values]
        # These change slowly, so short runs log them less often.
        is_due = self._period == MAX_STEPS_A_POINT or step // (10 * self._period) > self._step // (10 * self._period)
        if step > self._step and is_due:
            points.append(("episodes", agent.n_episodes_, step))
            points.append(("steps_per_second", (step - self._step) / max(now - self._time, 1e-9), step))
            if agent.n_updates_ and isinstance(agent, NeuralAgent):
                points.append(("loss", agent.loss_, step))
        self._pending += [Point.now(*point) for point in points]
        self._step = step
        self._time = now
        self._episodes = agent.n_episodes_
        self._evaluations = len(agent.evaluations_)

    def _write(self) -> None:
        if self._writer and self._pending:
            self._send(self._writer.add_points, self._pending)
        self._pending = []
        self._written_at = time.monotonic()
        self._pass_on_warnings(Outbox.of(self._uri).error)

    def on_fit_end(self, agent: Agent, error: BaseException | None) -> None:
        assert self._writer
        self._add_points(agent)
        self._write()
        if agent.settings_.get("stride") not in (None, "auto", 1):  # It is measured after the run has begun.
            self._send(self._writer.describe, {name: _params(agent)[name] for name in ("stride", "gamma")}, {})
        if self.log_agent:
            self._upload("agent.kh", partial(agent.save, replay=False))
        self._send(
            self._writer.close, "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        )
        self._is_training = False
        self._wait()

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        """Add figures of your own to the run, during training or after it."""
        if self._writer is None:
            return
        for key, value in metrics.items():
            with warning_on_failure(f"The metric {key!r} is left out"):
                self._pending.append(Point.now(str(key), value, step))
        if not self._is_training or time.monotonic() - self._written_at > 1:
            self._write()
        if not self._is_training:
            self._wait()

    def log_artifact(self, path: str | os.PathLike[str]) -> None:
        """Add a file to the run, as it is now, during training or after it."""
        if self._writer is not None:
            source = Path(path)
            self._upload(source.name, partial(shutil.copytree if source.is_dir() else shutil.copy, source))
            if not self._is_training:
                self._wait()

    def _upload(self, name: str, write: Callable[[Path], object]) -> None:
        assert self._writer
        with warning_on_failure(f"{name} is not logged"):
            path = Path(tempfile.mkdtemp()) / name
            write(path)
            self._send(self._writer.upload, path)

    def _send(self, job: Callable, *arguments: Any) -> None:
        Outbox.of(self._uri).put(partial(job, *arguments))

    def _wait(self) -> None:
        outbox = Outbox.of(self._uri)
        is_done = outbox.wait(SQLITE_PATIENCE if self._uri.startswith(mlflow_store.SQLITE) else SERVER_PATIENCE, 4)
        self._pass_on_warnings(None if is_done else outbox.error or "the store is slow to answer")

    def _pass_on_warnings(self, trouble: object) -> None:
        while self._writer and self._writer.complaints:
            warnings.warn(self._writer.complaints.popleft(), stacklevel=4)
        if trouble and not self._warned:
            self._warned = True
            warnings.warn(f"MLflow tracking failed, and will catch up when it can: {trouble}", stacklevel=4)


def _params(agent: Agent) -> dict[str, str]:
    source: Any = agent.state_.connection.source
    env = getattr(source.given, "__name__", source.given) if source else "a log"
    described = {"agent": type(agent).__name__, "env": env, "seed": agent.state_.seed}
    if isinstance(agent, NeuralAgent):
        described["preset"] = agent.preset
    if source and source.kwargs:
        described["env_kwargs"] = source.kwargs
    return {key: str(value)[:500] for key, value in (described | agent.settings_).items()}


def _tags(agent: Agent) -> dict[str, str]:
    versions = {name: version(name) for name in ("keras", "gymnasium", "ale-py", "numpy")}
    versions |= {backend.NAME: backend.VERSION, "python": platform.python_version(), "kerashyper": release.VERSION}
    return {f"version.{name}": each for name, each in versions.items()} | {
        "backend": backend.NAME,
        "device": agent.device_,
    }


def _past_points(
    history: dict[str, list], evaluations: list[dict], n_episodes: int, period: int, after: int
) -> list[Point]:
    spans = defaultdict(list)
    for step, value in zip(history["step"][:n_episodes], history["return"], strict=False):
        if step > after:
            spans[step // period].append((step, value))
    returns = [Point.now("return", fmean(value for _, value in span), span[-1][0]) for span in spans.values()]
    return returns + [Point.now("evaluation_return", each["return"], each["step"]) for each in evaluations]
