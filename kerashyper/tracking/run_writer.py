"""One `fit`'s writes to its MLflow run. Each is a job for an `Outbox`, and is safe to repeat."""

import shutil
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kerashyper.runtime.archive import Json
from kerashyper.tracking import mlflow_store

MAX_BATCH = 1000  # MLflow's limit.
UPLOAD_ATTEMPTS = 3


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int

    @classmethod
    def now(cls, key: str, value: float, step: float) -> "Point":
        # MLflow stores a NumPy integer step as bytes.
        return cls(key, float(value), int(time.time() * 1000), int(step))


class Destination(NamedTuple):
    """The user's own run, or else the experiment in which to open one."""

    uri: str
    run_id: str | None = None
    experiment: str | None = None
    experiment_id: str | None = None


class RunWriter:
    """What the store refuses is left out, and noted in `complaints`. Any other failure raises."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.run_id = destination.run_id
        self.complaints = deque[str]()
        self._logged_up_to: dict[str, int] = {}
        self._refused_keys: set[str] = set()
        self._failed_uploads: dict[Path, int] = defaultdict(int)
        self._client: Any = None

    @contextmanager
    def _unless_refused(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not mlflow_store.is_refusal(error):
                raise
            self.complaints.append(f"MLflow tracking failed for {what}, and training goes on: {error}")

    def open(self, name: str | None, metadata: Json, past: Callable[[int], list[Point]]) -> None:
        """Open a run, or the one that `metadata` remembers. `past(step)` gives the agent's points after a step."""
        uri, given, experiment, experiment_id = self.destination
        with self._unless_refused("the whole run"):
            client = mlflow_store.open_client(uri)
            if given is None:
                experiment_id = experiment_id or mlflow_store.experiment_id(client, uri, experiment or "kerashyper")
                earlier = metadata.get("mlflow_run_id", "")
                runs = (
                    client.search_runs([experiment_id], f"attributes.run_id = '{earlier}'") if earlier.isalnum() else []
                )
                if runs:
                    client.update_run(earlier, status="RUNNING")
                    # A killed run has logged past its checkpoint, and MLflow would keep those steps twice.
                    for key in runs[0].data.metrics:
                        self._logged_up_to[key] = max(point.step for point in client.get_metric_history(earlier, key))
                self.run_id = earlier if runs else client.create_run(experiment_id, run_name=name).info.run_id
                metadata["mlflow_run_id"] = self.run_id
            self._client = client
            if given is None and runs:
                # It may also have saved a checkpoint that is ahead of its last write.
                self.add_points(past(self._logged_up_to.get("return", -1)))

    def describe(self, params: dict[str, str], tags: dict[str, str]) -> None:
        from mlflow.entities import Param, RunTag

        if self._client is None:
            return
        with self._unless_refused("the settings"):
            # A param cannot change, so a setting that has changed since the run began becomes a tag.
            logged = self._client.get_run(self.run_id).data.params
            changed = {f"changed.{key}": value for key, value in params.items() if logged.get(key, value) != value}
            self._log("params", [Param(key, value) for key, value in params.items() if key not in logged])
            self._log("tags", [RunTag(key, value) for key, value in (tags | changed).items()])

    def add_points(self, points: list[Point]) -> None:
        from mlflow.entities import Metric

        new = [Metric(*point) for point in points if point.step > self._logged_up_to.get(point.key, -1)]
        for start in range(0, len(new) if self._client else 0, MAX_BATCH):
            self._log("metrics", new[start : start + MAX_BATCH])

    def _log(self, kind: str, entries: list) -> None:
        """One bad name has the whole batch refused, so each name then goes alone."""
        entries = [entry for entry in entries if f"{kind}/{entry.key}" not in self._refused_keys]
        try:
            if entries:
                self._client.log_batch(self.run_id, **{kind: entries})
        except Exception as error:
            if not mlflow_store.is_refusal(error):
                raise
            if len(keys := dict.fromkeys(entry.key for entry in entries)) == 1:
                self._refused_keys.add(f"{kind}/{entries[0].key}")
                self.complaints.append(f"MLflow refuses {entries[0].key!r}, which is left out of the run: {error}")
                return
            for key in keys:
                self._log(kind, [entry for entry in entries if entry.key == key])

    def upload(self, path: Path) -> None:
        """`path` lies in a folder of its own, which goes afterwards."""
        try:
            if self._client:
                self._client.log_artifact(self.run_id, str(path))
        except Exception as error:
            # Files may have a store of their own, whose failure must not hold up the rest for ever.
            mlflow_store.check_is_up(self.destination.uri)
            self._failed_uploads[path] += 1
            if self._failed_uploads[path] < UPLOAD_ATTEMPTS:
                raise
            self.complaints.append(f"MLflow tracking failed for {path.name}, and training goes on: {error}")
        shutil.rmtree(path.parent, ignore_errors=True)

    def close(self, status: str) -> None:
        if self._client and self.destination.run_id is None:
            with self._unless_refused("the run's status"):
                self._client.set_terminated(self.run_id, status)
