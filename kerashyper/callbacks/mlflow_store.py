"""Opening an MLflow store and experiment safely, when other processes do the same or the store is failing."""

import os
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from kerashyper.archive import check_writable

SQLITE = "sqlite:///"
_REFUSALS = (
    "BAD_REQUEST",
    "INVALID_PARAMETER_VALUE",
    "INVALID_STATE",
    "RESOURCE_ALREADY_EXISTS",
    "RESOURCE_DOES_NOT_EXIST",
)


def resolve_uri(tracking_uri: str | os.PathLike[str] | None) -> str:
    import mlflow

    uri = os.fspath(tracking_uri or mlflow.get_tracking_uri())
    if uri.endswith(".db") and "://" not in uri:
        uri = SQLITE + uri
    return SQLITE + str(Path(uri.removeprefix(SQLITE)).expanduser().resolve()) if uri.startswith(SQLITE) else uri


def check_path(uri: str) -> None:
    """Raise for a local store that can never work."""
    if uri.startswith(SQLITE):
        check_writable(uri.removeprefix(SQLITE))


def open_client(uri: str) -> Any:
    from mlflow import MlflowClient

    if uri.startswith(SQLITE) and not (path := Path(uri.removeprefix(SQLITE))).exists():
        # Processes that set up one new store together corrupt it, and so does a kill half-way.
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=path.parent) as folder:
            if not path.exists():
                MlflowClient(f"{SQLITE}{folder}/new.db").search_experiments()
                Path(folder, "new.db").replace(path)
        Path(f"{path}.lock").unlink(missing_ok=True)  # Whoever takes a new lock now finds the store.
    return MlflowClient(uri)


def check_is_up(uri: str) -> None:
    """Raise at once for a server that is down. MLflow's client would retry for minutes, and notice its return late."""
    if uri.startswith(("http://", "https://")):
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request

        http_request(get_default_host_creds(uri), "/health", "GET", max_retries=0, timeout=10)


def is_refusal(error: BaseException) -> bool:
    """Whether the store has answered that the request is wrong, so that it is no use to try again."""
    is_from_database = type(error.__cause__).__module__.startswith("sqlalchemy")  # MLflow calls these bad requests.
    code = getattr(error, "error_code", None)
    return code in _REFUSALS and (code != "BAD_REQUEST" or not is_from_database)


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
