"""Opening an MLflow store and experiment safely, when other processes do the same or the store is failing."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import FileLock

from kerashyper.runtime.archive import check_writable, replacing

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE = "sqlite:///"
MOST_SECONDS_A_RETRY = 5.0
Result = TypeVar("Result")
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
        return uri_of(Path(uri))
    return uri_of(path, like=uri) if (path := path_of(uri)) else uri


def path_of(uri: str) -> Path | None:
    """A local store's file. How a URI escapes a path depends on SQLAlchemy's version, so that does it both ways."""
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "") if uri.startswith(SQLITE) else None


def uri_of(path: Path, like: str = SQLITE) -> str:
    from sqlalchemy import make_url

    return make_url(like).set(database=path.expanduser().resolve().as_posix()).render_as_string()


def check_path(uri: str) -> None:
    """Raise for a local store that can never work."""
    if path := path_of(uri):
        check_writable(path)


def open_client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    if (path := path_of(uri)) and not path.exists():
        # Processes that set up one new store together corrupt it, and so does a kill half-way.
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if not path.exists():
                new = Path(folder, "new.db")
                MlflowClient(uri_of(new)).search_experiments()
                # MLflow keeps that file open, so Windows would let it be neither renamed nor removed.
                with replacing(path) as file:
                    file.write(new.read_bytes())
        with suppress(PermissionError):  # On Windows, while another process has it open.
            Path(f"{path}.lock").unlink(missing_ok=True)  # Whoever takes a new lock now finds the store.
    return MlflowClient(uri)


def check_is_up(uri: str) -> None:
    """Raise at once for a server that is down. MLflow's client would retry for minutes, and notice its return late."""
    if uri.startswith(("http://", "https://")):
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request

        http_request(get_default_host_creds(uri), "/health", "GET", max_retries=0, timeout=10)


def retried(uri: str, call: Callable[[], Result], wait: Callable[[Exception, float], None]) -> Result:
    """Call until it works. After a failure, `wait` gets the error and the seconds to pause, and raises to give up."""
    seconds = 0.1
    while True:
        try:
            check_is_up(uri)
            return call()
        except Exception as error:
            wait(error, seconds)
            seconds = min(2 * seconds, MOST_SECONDS_A_RETRY)


def is_refusal(error: BaseException) -> bool:
    """Whether the store has answered that the request is wrong, so that it is no use to try again."""
    is_from_database = type(error.__cause__).__module__.startswith("sqlalchemy")  # MLflow calls these bad requests.
    code = getattr(error, "error_code", None)
    return code in _REFUSALS and (code != "BAD_REQUEST" or not is_from_database)


def experiment_id(client: "MlflowClient", uri: str, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if (experiment := client.get_experiment_by_name(name)) is None:
        # Artifacts belong beside a local store, not in whichever folder the program was started from.
        location = (path.parent / "mlruns").as_uri() if (path := path_of(uri)) else None
        try:
            return client.create_experiment(name, location)
        except MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    return experiment.experiment_id
