"""How threads share an estimator. docs/shipping.md states the rule that this keeps."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

_ALL: "weakref.WeakValueDictionary[int, Locks]" = weakref.WeakValueDictionary()


class FairLock:
    """A re-entrant lock that goes to a thread that waits. Python's own goes back to a loop that has just let it go."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._next_in_line = threading.Lock()
        self._depth = 0

    def __enter__(self) -> None:
        if not self._lock.acquire(False):
            with self._next_in_line:
                self._lock.acquire()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth = depth = self._depth - 1
        self._lock.release()
        if not depth and self._next_in_line.locked():
            with self._next_in_line:
                pass

    def own_depth(self) -> int:
        """How many times over this thread holds it."""
        if not self._lock.acquire(False):
            return 0
        depth = self._depth
        self._lock.release()
        return depth


class Locks:
    """Acting takes `acting`, saving takes `learning`, and whatever changes the state takes both, as `with locks:`.

    Acting therefore never waits for a save. `learning` comes first, and may be held over many short changes.
    """

    def __init__(self) -> None:
        self.renew()
        _ALL[id(self)] = self

    def renew(self) -> None:
        self.learning = FairLock()
        self.acting = FairLock()
        self.fitting = threading.RLock()  # An env can be in only one `fit` at a time. This comes before the others.

    def __enter__(self) -> None:
        self.learning.__enter__()
        try:
            self.acting.__enter__()
        except BaseException:
            self.learning.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self.acting.__exit__()
        self.learning.__exit__()


def _each() -> list[Locks]:
    # Unlike a loop over the values, this is safe while another thread makes an estimator.
    return [locks for reference in _ALL.valuerefs() if (locks := reference())]


@contextmanager
def letting_others_act() -> Iterator[None]:
    """For something slow that changes nothing, such as compiling, in the middle of a change."""
    # Only the holder of `learning` can be sure that nothing changes meanwhile.
    held = [locks.acting for locks in _each() if locks.learning.own_depth() for _ in range(locks.acting.own_depth())]
    for lock in held:
        lock.__exit__()
    try:
        yield
    finally:
        for lock in held:
            lock.__enter__()
