"""Holding Ctrl-C and SIGTERM back until the state is whole."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

SECONDS_TO_BREAK_IN = 5.0  # Schedulers usually allow 30 before they kill, and a checkpoint needs most of those.
_DEFAULTS: dict[signal.Signals, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interruption:
    """Notes a signal in `requested`. Where `is_safe`, a second Ctrl-C raises, to break into an env or a callback.

    Nobody is there to send SIGTERM again, so it breaks in by itself after a few seconds. Its copies, which wrapper
    scripts and process groups pass on, change nothing.
    """

    def __init__(self, at_once: bool = False) -> None:
        self.requested = at_once
        self.is_safe = True
        self.is_ending = False
        self._process = os.getpid()
        self._is_due = at_once
        self._timer: threading.Timer | None = None

    def _handle(self, number: int, _: object) -> None:
        breaks_in = self.requested
        if number == signal.SIGTERM:
            if os.getpid() != self._process:  # A vector env's worker inherits the handler.
                _terminate()
            if self._timer is None:
                self._timer = threading.Timer(SECONDS_TO_BREAK_IN, self._remind)
                self._timer.start()
            breaks_in = self._is_due and not self.is_ending
            self._is_due = False
        self.requested = True
        if breaks_in and self.is_safe:
            raise KeyboardInterrupt

    def _remind(self) -> None:
        if hasattr(signal, "pthread_kill") and not self.is_ending:
            self._is_due = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    @contextmanager
    def watching(self, numbers: tuple[signal.Signals, ...] = tuple(_DEFAULTS)) -> Iterator[None]:
        """A handler of the user's own is left alone. After SIGTERM, the process ends with the block."""
        is_main = threading.current_thread() is threading.main_thread()
        ours = [number for number in numbers if is_main and signal.getsignal(number) is _DEFAULTS[number]]
        for number in ours:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            self.is_ending = True
            for number in ours:
                signal.signal(number, _DEFAULTS[number])
            if self._timer:
                self._timer.cancel()
                _terminate()


def _terminate() -> None:
    """End as SIGTERM would have, which is how a scheduler tells a stopped job from a finished one."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    sys.exit(128 + signal.SIGTERM)  # A container's first process ignores it.


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Raise a Ctrl-C only after the block, which would leave the state broken if it were cut short."""
    interruption = Interruption()
    interruption.is_safe = False
    with interruption.watching((signal.SIGINT,)):
        yield
    if interruption.requested:
        raise KeyboardInterrupt
