"""Writing to a store on another thread, in order, until it has taken everything."""

import atexit
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable

from kerashyper.tracking import mlflow_store

SECONDS_AT_EXIT = 30.0
_outboxes: dict[str, "Outbox"] = {}


class Outbox:
    """A job that raises is tried again, for as long as the process lives."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._jobs = deque[Callable[[], None]]()
        self._changed = threading.Condition()
        self._thread = threading.Thread()
        self._n_done = self._n_failures = 0
        self._is_hurried = False
        self.error: Exception | None = None  # What holds up the first job.

    @classmethod
    def of(cls, uri: str) -> "Outbox":
        """One for each store, so that a run is open before a later `fit` goes on in it."""
        return _outboxes.get(uri) or _outboxes.setdefault(uri, cls(uri))

    def put(self, job: Callable[[], None]) -> None:
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) == 1 or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._deliver, name="kerashyper-tracking", daemon=True)
                self._thread.start()

    def _deliver(self) -> None:
        while True:
            mlflow_store.retried(self._uri, self._jobs[0], self._pause)
            with self._changed:
                self._jobs.popleft()
                self.error = None
                self._n_done += 1
                self._changed.notify_all()
                if not self._jobs:
                    return

    def _pause(self, error: Exception, seconds: float) -> None:
        with self._changed:
            self.error = error
            self._n_failures += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_hurried, seconds)
            self._is_hurried = False

    def wait(self, patience: float, attempts: float = 3) -> bool:
        """Say whether all is delivered. Give up on a job that takes `patience` seconds, or fails `attempts` times."""
        with self._changed:
            while self._jobs:
                n_done = self._n_done
                most_failures = self._n_failures + attempts
                deadline = time.monotonic() + patience
                while self._n_done == n_done:
                    if self._n_failures >= most_failures or time.monotonic() > deadline:
                        return False
                    self._changed.wait(0.3)
                    self._is_hurried = self.error is not None
                    self._changed.notify_all()
        return True


@atexit.register
def _deliver_the_rest() -> None:
    for uri, outbox in _outboxes.items():
        if not outbox.wait(SECONDS_AT_EXIT, attempts=10):
            warnings.warn(f"MLflow's store has not taken the last of a run: {outbox.error or uri}", stacklevel=1)
