"""How sweeps lie in an MLflow store: a run for the sweep, and under it a run for each trial."""

import json
import os
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from kerashyper.callbacks.side_tasks import warning_on_failure
from kerashyper.experiments.trial import Trial, digest
from kerashyper.tracking import mlflow_store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from optuna.trial import FrozenTrial

COLUMNS = ["agent", "env", "seed", "protocol", "state", "error", "run_id"]
SECONDS_TO_OPEN = 5.0
SECONDS_OF_OUTAGE = 3600.0
Uri = str | os.PathLike[str] | None


class PatientClient:
    """An MLflow client that tries each call again, for up to `seconds`, unless the store has refused it."""

    def __init__(self, uri: str, seconds: float) -> None:
        self.uri = uri
        self.seconds = seconds
        self._client = self._persisting(mlflow_store.open_client, uri)

    def __getattr__(self, name: str) -> Callable:
        return lambda *args, **kwargs: self._persisting(getattr(self._client, name), *args, **kwargs)

    def _persisting(self, call: Callable, *args: Any, **kwargs: Any) -> Any:
        began = time.monotonic()

        def wait(error: Exception, seconds: float) -> None:
            if mlflow_store.is_refusal(error) or time.monotonic() - began > self.seconds:
                raise error
            time.sleep(seconds)

        return mlflow_store.retried(self.uri, partial(call, *args, **kwargs), wait)


def open_experiment(name: str, tracking_uri: Uri = None) -> tuple[str, str]:
    """Return the store's URI and the experiment's id, for MLflow's own functions. Either is made if it is new.

    Several processes may do so at once. The artifacts of a local store go in a folder beside it.
    """
    uri = mlflow_store.resolve_uri(tracking_uri)
    mlflow_store.check_path(uri)
    return uri, mlflow_store.experiment_id(PatientClient(uri, SECONDS_TO_OPEN), uri, name)


class SweepStore:
    """Only the process that runs the sweep writes a trial's state, so it can record a worker's death too."""

    def __init__(self, name: str, experiment: str, tracking_uri: Uri) -> None:
        self.uri, self.experiment_id = open_experiment(experiment, tracking_uri)
        self.client = client = PatientClient(self.uri, SECONDS_TO_OPEN)
        # Names are users' text, so only their digests go into queries.
        found = client.search_runs([self.experiment_id], f"tags.sweep_id = '{digest(name)}'")
        run = (
            found[0] if found else client.create_run(self.experiment_id, tags={"sweep_id": digest(name)}, run_name=name)
        )
        self.run_id = run.info.run_id
        self._runs = {run.data.tags["trial.id"]: run for run in _children(client, self.experiment_id, self.run_id)}
        started = (run.data for run in self._runs.values() if "seed" in run.data.params)
        self._settings = {(data.tags["trial.agent"], data.tags["trial.env"]): data.params for data in started}
        client.seconds = SECONDS_OF_OUTAGE  # The trials train on meanwhile.

    def settings_like(self, trial: Trial) -> dict[str, str]:
        """What a trial that differs only in its seed has logged, if one has run."""
        return self._settings.get((trial.agent_name, trial.env_name), {})

    def check(self, trial: Trial) -> None:
        """Refuse to pass off an earlier result as that of different settings."""
        if run := self._runs.get(_id_of(trial)):
            then = json.loads(run.data.tags["trial.definition"])
            now = _digests(trial)
            if changed := sorted(name for name in then | now if then.get(name) != now.get(name)):
                raise ValueError(
                    f"The trial {trial.name!r} has been run with another {', '.join(changed)}. "
                    "Give the agent, the env or the sweep a new name."
                )

    def is_finished(self, trial: Trial) -> bool:
        tags = run.data.tags if (run := self._runs.get(_id_of(trial))) else {}
        return tags.get("trial.state") == "finished" and int(tags["trial.budget"]) >= trial.steps

    def schedule(self, trial: Trial) -> str:
        """Return the id of the trial's run, which is made if there is none."""
        from mlflow.entities import Param

        if (run := self._runs.get(_id_of(trial))) is None:
            tags = {"mlflow.parentRunId": self.run_id, "trial.id": _id_of(trial), "trial.state": "unfinished"}
            labels = dict(
                zip(COLUMNS, (trial.agent_name, trial.env_name, trial.seed, trial.protocol.name), strict=False)
            )
            tags |= {f"trial.{name}": str(value) for name, value in labels.items()}
            tags["trial.definition"] = json.dumps(_digests(trial))
            run = self.client.create_run(self.experiment_id, tags=tags, run_name=trial.name)
            # MLflow's charts group and sort by params.
            params = {"variant": trial.agent_name, "task": trial.env_name, "protocol": trial.protocol.name}
            self.client.log_batch(run.info.run_id, params=[Param(*item) for item in params.items()])
        self._set(run.info.run_id, "SCHEDULED", {"state": "unfinished", "error": ""})
        return run.info.run_id

    def record(self, run_id: str, trial: Trial, figures: dict[str, float]) -> None:
        from mlflow.entities import Metric

        stamp = int(time.time() * 1000)
        self.client.log_batch(run_id, [Metric(*item, stamp, int(figures["steps"])) for item in figures.items()])
        self._set(
            run_id, "FINISHED", {"state": "finished", "budget": trial.steps, "figures": json.dumps(list(figures))}
        )

    def record_failure(self, run_id: str, error: BaseException) -> None:
        self._set(run_id, "FAILED", {"state": "failed", "error": f"{type(error).__name__}: {error}"[:2000]})
        with warning_on_failure("The traceback is not logged"):
            mlflow_store.open_client(self.uri).log_text(run_id, "".join(traceback.format_exception(error)), "error.txt")

    def record_search_trial(self, trial: "FrozenTrial") -> None:
        """For `tune`: a child run for an Optuna trial that has ended."""
        from mlflow.entities import Metric, Param

        tags = {"mlflow.parentRunId": self.run_id, "state": trial.state.name.lower()}
        stamp = int(time.time() * 1000)
        run_id = self.client.create_run(self.experiment_id, tags=tags, run_name=f"trial {trial.number}").info.run_id
        scores = [Metric("score", score, stamp, stage) for stage, score in trial.intermediate_values.items()]
        with warning_on_failure(f"Trial {trial.number} is not logged"):
            client = mlflow_store.open_client(self.uri)
            client.log_batch(run_id, scores, [Param(name, str(value)) for name, value in trial.params.items()])
        self.client.set_terminated(run_id, {"COMPLETE": "FINISHED", "PRUNED": "KILLED"}.get(trial.state.name, "FAILED"))

    def record_search(self, params: dict[str, Any], score: float) -> None:
        """The best settings are a tag, since a search that goes on may find others."""
        self.client.set_tag(self.run_id, "best", str(params))
        self.client.log_metric(self.run_id, "fresh_score", score)
        self.client.set_terminated(self.run_id)

    def hurry(self) -> None:
        """The sweep is being stopped, and must not wait out an outage."""
        self.client.seconds = SECONDS_TO_OPEN

    def record_interruption(self, run_id: str) -> None:
        self.client.set_terminated(run_id, "KILLED")

    def _set(self, run_id: str, status: str, tags: dict[str, Any]) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(run_id, tags=[RunTag(f"trial.{name}", str(value)) for name, value in tags.items()])
        self.client.set_terminated(run_id, status)

    def table(self) -> pd.DataFrame:
        return _table(_children(self.client, self.experiment_id, self.run_id))


def _id_of(trial: Trial) -> str:
    return digest(json.dumps([trial.agent_name, trial.env_name, trial.seed]))


def _digests(trial: Trial) -> dict[str, str]:
    return {name: digest(text) for name, text in trial.definition().items()}


def _children(client: "PatientClient | MlflowClient", experiment_id: str, parent_id: str) -> Iterator["Run"]:
    token = None
    while True:
        query = f"tags.mlflow.parentRunId = '{parent_id}'"
        page = client.search_runs([experiment_id], query, order_by=["attributes.start_time"], page_token=token)
        yield from (run for run in page if "trial.id" in run.data.tags)
        if not (token := page.token):
            return


def _table(runs: Iterator["Run"]) -> pd.DataFrame:
    rows = []
    for run in runs:
        row = {name: run.data.tags.get(f"trial.{name}", "") for name in COLUMNS} | {"run_id": run.info.run_id}
        figures = json.loads(run.data.tags["trial.figures"]) if row["state"] == "finished" else []
        rows.append(row | {"seed": int(row["seed"])} | {name: run.data.metrics[name] for name in figures})
    # A request to create a run may have been repeated, if its answer was lost.
    table = pd.DataFrame({(row["agent"], row["env"], row["seed"]): row for row in rows}.values())
    return table.reindex(columns=list(dict.fromkeys([*COLUMNS, "score", *table.columns])))


def _open_existing(tracking_uri: Uri) -> "MlflowClient":
    uri = mlflow_store.resolve_uri(tracking_uri)
    if (path := mlflow_store.path_of(uri)) and not path.exists():
        raise FileNotFoundError(f"There is no MLflow store at {uri}.")
    return mlflow_store.open_client(uri)


def read_trials(sweep: str, tracking_uri: Uri = None, *, experiment: str | None = None) -> pd.DataFrame:
    """A row for each trial of a sweep, as `Sweep.run` returns them. `experiment` defaults to the sweep's name."""
    client = _open_existing(tracking_uri)
    found = client.get_experiment_by_name(experiment or sweep)
    runs = client.search_runs([found.experiment_id], f"tags.sweep_id = '{digest(sweep)}'") if found else []
    if not runs:
        everywhere = [each.experiment_id for each in client.search_experiments()]
        names = sorted({run.info.run_name for run in client.search_runs(everywhere, "tags.sweep_id != ''")})
        raise ValueError(
            f"There is no sweep {sweep!r} in the experiment {experiment or sweep!r}. The store has {names}."
        )
    return _table(_children(client, found.experiment_id, runs[0].info.run_id))


def read_curves(trials: pd.DataFrame, tracking_uri: Uri = None, *, metric: str | None = None) -> pd.DataFrame:
    """A row of `agent`, `env`, `seed`, `step` and `value` for each point that these trials logged for `metric`.

    The default is `"evaluation_return"` if any trial logged that, and otherwise the training `"return"`. The table's
    `attrs["metric"]` says which.
    """
    client = _open_existing(tracking_uri)
    for name in [metric] if metric else ["evaluation_return", "return"]:
        points = [
            (trial.agent, trial.env, trial.seed, point.step, point.value)
            for trial in trials.itertuples()
            for point in sorted(client.get_metric_history(trial.run_id, name), key=lambda point: point.step)
        ]
        if points:
            break
    table = pd.DataFrame(points, columns=["agent", "env", "seed", "step", "value"])
    table.attrs["metric"] = name
    return table
