"""The default executor: spawned local processes that fail one at a time."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from kerashyper import backend
from kerashyper.experiments import shipping

ONE_THREAD = dict.fromkeys(
    ("PJRT_NPROC", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
)
TASKS_A_PROCESS = 20  # The frameworks never give back what they have compiled.
_SPAWN = multiprocessing.get_context("spawn")  # A forked child hangs on all three frameworks.
_spawning = threading.Lock()
_stop_flag: Any = None


class LocalProcesses(ThreadPoolExecutor):
    """Each thread has a pool of one process, because a pool fails all of its tasks when any process dies."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._own = threading.local()
        self._stop_flag = _SPAWN.RawValue("b", 0)
        self._pools: list[ProcessPoolExecutor] = []

    def submit(self, fn: Callable, /, *args: Any, **kwargs: Any) -> Future:
        return super().submit(self._in_process, fn, *args, **kwargs)

    def _in_process(self, fn: Callable, *args: Any, **kwargs: Any) -> Any:
        own = self._own
        call = shipping.packed_call(fn, *args, **kwargs)
        if not getattr(own, "tasks_left", 0):
            own.pool = ProcessPoolExecutor(1, _SPAWN, _start_worker, (self._stop_flag,))
            own.tasks_left = TASKS_A_PROCESS
            self._pools.append(own.pool)
        own.tasks_left -= 1
        try:
            with _environment(ONE_THREAD | {"KERAS_BACKEND": backend.NAME}):
                future = own.pool.submit(shipping.call_packed, *call)
            return pickle.loads(future.result())
        except BrokenProcessPool:
            own.tasks_left = 0
            raise BrokenProcessPool(
                "The worker died: it was killed, ran out of memory, or could not import the script. A script "
                'must start its sweep under `if __name__ == "__main__":`.'
            ) from None
        finally:
            if not own.tasks_left:
                own.pool.shutdown()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, the trials under way are asked to save and stop."""
        if cancel_futures:
            self._stop_flag.value = 1
        super().shutdown(wait, cancel_futures=cancel_futures)
        for pool in self._pools:
            pool.shutdown(wait)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Libraries size their thread pools as they are imported, which is before any initializer runs."""
    with _spawning:
        before = {name: os.environ[name] for name in values if name in os.environ}
        os.environ.update(values)
        try:
            yield
        finally:
            for name in values:
                del os.environ[name]
            os.environ.update(before)


def _start_worker(stop_flag: Any) -> None:
    global _stop_flag
    _stop_flag = stop_flag
    # Ctrl-C comes through the flag, so that it arrives once, and from a notebook too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def stop_is_requested() -> bool:
    return _stop_flag is not None and bool(_stop_flag.value)
