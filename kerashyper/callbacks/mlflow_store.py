"""Opening an MLflow store and experiment safely when other processes are doing the same."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

SQLITE = "sqlite:///"


def resolve_uri(tracking_uri: str | os.PathLike[str] | None) -> str:
    import mlflow

    uri = os.fspath(tracking_uri or mlflow.get_tracking_uri())
    if uri.endswith(".db") and "://" not in uri:
        uri = SQLITE + uri
    return SQLITE + str(Path(uri.removeprefix(SQLITE)).expanduser().resolve()) if uri.startswith(SQLITE) else uri


def open_client(uri: str) -> Any:
    from mlflow import MlflowClient

    if uri.startswith(SQLITE) and not (path := Path(uri.removeprefix(SQLITE))).exists():
        # Processes that set up one new store together corrupt it, and so does a kill half-way.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, suppress(FileExistsError):
            MlflowClient(f"{SQLITE}{folder}/new.db").search_experiments()
            os.link(f"{folder}/new.db", path)
    return MlflowClient(uri)


def experiment_id(client: Any, uri: str, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if (experiment := client.get_experiment_by_name(name)) is None:
        # Artifacts belong beside a local store, not in whichever folder the program was started from.
        location = (Path(uri.removeprefix(SQLITE)).parent / "mlruns").as_uri() if uri.startswith(SQLITE) else None
        try:
            return client.create_experiment(name, location)
        except MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    return experiment.experiment_id
