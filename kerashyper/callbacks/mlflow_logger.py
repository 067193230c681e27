"""Tracking in MLflow, which is imported only when it is used."""

import os
import platform
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from kerashyper import backend, release
from kerashyper.agents import Agent, NeuralAgent
from kerashyper.agents.hooks import Callback
from kerashyper.callbacks import mlflow_store

POINTS_A_FIT = 100
MAX_STEPS_A_POINT = 2000
SECONDS_A_WRITE = 15.0
MAX_BATCH = 1000  # MLflow's limit.


class MLflowLogger(Callback):
    """Logs settings, versions, curves and the saved agent to an MLflow run.

    Inside `mlflow.start_run()` it logs to that run and leaves it open. Otherwise it opens a run of its own,
    which `partial_fit` continues, even after saving and loading. If the store fails, it warns once and
    training goes on.

    Args:
        experiment: The experiment's name.
        tracking_uri: The store. The default is MLflow's: `MLFLOW_TRACKING_URI`, or else `sqlite:///mlflow.db`.
        run_name: The run's name.
        tags: More tags for the run.
        log_agent: Log the agent, without its replay, as `agent.kh` when training ends.

    Attributes:
        run_id: The run that is logged to, once training has begun.
    """

    def __init__(
        self,
        experiment: str = "kerashyper",
        tracking_uri: str | os.PathLike[str] | None = None,
        *,
        run_name: str | None = None,
        tags: dict[str, str] | None = None,
        log_agent: bool = True,
    ) -> None:
        self.experiment, self.tracking_uri, self.run_name = experiment, tracking_uri, run_name
        self.tags, self.log_agent = tags, log_agent
        self.run_id: str | None = None

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self.run_id, self._warned = None, False
        self._pending: list[tuple[str, float, int, int]] = []
        self._logged_up_to: dict[str, int] = {}
        self._period = max(min(steps // POINTS_A_FIT, MAX_STEPS_A_POINT), 1)
        with self._tolerating():
            self._open_run(agent)
            self._log_settings(agent)
        self._step, self._episodes, self._evaluations = (agent.n_steps_, agent.n_episodes_, len(agent.evaluations_))
        self._time = self._written_at = time.monotonic()

    def _open_run(self, agent: Agent) -> None:
        import mlflow

        uri, active = mlflow_store.resolve_uri(self.tracking_uri), mlflow.active_run()
        self._client = client = mlflow_store.open_client(uri)
        self._owns_run = active is None or uri != mlflow_store.resolve_uri(None)
        if not self._owns_run:
            self.run_id = active.info.run_id
            return
        experiment = mlflow_store.experiment_id(client, uri, self.experiment)
        earlier = agent.metadata_.get("mlflow_run_id", "")
        runs = client.search_runs([experiment], f"attributes.run_id = '{earlier}'") if earlier.isalnum() else []
        if runs:
            client.update_run(earlier, status="RUNNING")
            # A killed run has logged past its checkpoint, and MLflow would keep those steps twice.
            for key in runs[0].data.metrics:
                self._logged_up_to[key] = max(point.step for point in client.get_metric_history(earlier, key))
            self._catch_up(agent)
        self.run_id = earlier if runs else client.create_run(experiment, run_name=self.run_name).info.run_id
        agent.metadata_["mlflow_run_id"] = self.run_id

    def _catch_up(self, agent: Agent) -> None:
        """A killed run may also have saved a checkpoint that is ahead of its last write."""
        history, spans = agent.history_, defaultdict(list)
        for step, value in zip(history["step"], history["return"], strict=True):
            if step > self._logged_up_to.get("return", -1):
                spans[step // self._period].append((step, value))
        self._queue([("return", fmean(value for _, value in span), span[-1][0]) for span in spans.values()])
        self._queue([("evaluation_return", each["return"], each["step"]) for each in agent.evaluations_])

    def _log_settings(self, agent: Agent) -> None:
        from mlflow.entities import Param, RunTag

        source: Any = agent.state_.connection.source
        env = source.given if isinstance(source.given, str) else getattr(source.given, "__name__", source.given)
        described = {"agent": type(agent).__name__, "env": env, "seed": agent.state_.seed}
        if isinstance(agent, NeuralAgent):
            described["preset"] = agent.preset
        if source.kwargs:
            described["env_kwargs"] = source.kwargs
        params = {key: str(value)[:500] for key, value in (described | agent.settings_).items()}
        tags = {f"version.{name}": version(name) for name in ("keras", "gymnasium", "ale-py", "numpy")}
        tags |= {f"version.{backend.NAME}": backend.VERSION, "version.python": platform.python_version()}
        tags |= {"version.kerashyper": release.VERSION}
        tags |= {"backend": backend.NAME, "device": agent.device_, **(self.tags or {})}
        # A param cannot change, so a setting that has changed since the run began becomes a tag.
        logged = self._client.get_run(self.run_id).data.params
        tags |= {f"changed.{key}": value for key, value in params.items() if logged.get(key, value) != value}
        self._client.log_batch(
            self.run_id,
            params=[Param(key, value) for key, value in params.items() if key not in logged],
            tags=[RunTag(key, str(value)) for key, value in tags.items()],
        )

    def on_step(self, agent: Agent) -> None:
        if agent.n_steps_ - self._step >= self._period:
            self._add_points(agent)
            if self._time - self._written_at > SECONDS_A_WRITE:
                self._write()

    def _add_points(self, agent: Agent) -> None:
        """Each point is a mean over the episodes since the last, so short episodes cost no more to track."""
        step, now, history = agent.n_steps_, time.monotonic(), agent.history_
        new = agent.evaluations_[self._evaluations :]
        points = [("evaluation_return", each["return"], each["step"]) for each in new]
        if count := agent.n_episodes_ - self._episodes:
            points.append(("return", sum(history["return"][-count:]) / count, step))
        # These change slowly, so short runs log them less often.
        if step > self._step and (self._period == MAX_STEPS_A_POINT or step // self._period % 10 == 0):
            points.append(("episodes", agent.n_episodes_, step))
            points.append(("steps_per_second", (step - self._step) / max(now - self._time, 1e-9), step))
            if agent.n_updates_ and isinstance(agent, NeuralAgent):
                points.append(("loss", agent.loss_, step))
        self._queue(points)
        self._step, self._time = step, now
        self._episodes, self._evaluations = agent.n_episodes_, len(agent.evaluations_)

    def _queue(self, points: list[tuple[str, Any, Any]]) -> None:
        # MLflow stores a NumPy integer step as bytes.
        stamp = int(time.time() * 1000)
        self._pending += [
            (key, float(value), stamp, int(step))
            for key, value, step in points
            if step > self._logged_up_to.get(key, -1)
        ]

    def _write(self) -> None:
        """Points that could not be written stay, and go with the next attempt."""
        from mlflow.entities import Metric

        began = time.monotonic()
        with self._tolerating():
            while self.run_id and self._pending:
                self._client.log_batch(self.run_id, [Metric(*point) for point in self._pending[:MAX_BATCH]])
                del self._pending[:MAX_BATCH]
        # A store that is down can take minutes to say so, and should not take most of the run's time.
        self._written_at = time.monotonic() + 100 * (time.monotonic() - began)

    def on_fit_end(self, agent: Agent, error: BaseException | None) -> None:
        if self.run_id is None:
            return
        self._add_points(agent)
        self._write()
        if self.log_agent:
            with self._tolerating(), tempfile.TemporaryDirectory() as folder:
                agent.save(path := Path(folder) / "agent.kh", replay=False)
                self._client.log_artifact(self.run_id, str(path))
        if self._owns_run:
            status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
            with self._tolerating():
                self._client.set_terminated(self.run_id, status)

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        """Add figures of your own to the run, during training or after it."""
        self._queue([(key, value, step) for key, value in metrics.items()])
        self._write()

    def log_artifact(self, path: str | os.PathLike[str]) -> None:
        """Add a file to the run, during training or after it."""
        if self.run_id is not None:
            with self._tolerating():
                self._client.log_artifact(self.run_id, os.fspath(path))

    @contextmanager
    def _tolerating(self) -> Iterator[Any]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                self._warned = True
                warnings.warn(f"MLflow tracking failed, and training goes on: {error}", stacklevel=3)
