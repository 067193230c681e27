"""Envs that misbehave on request. Workers import them, so they are in a module of their own."""

import os
import signal
import time
from pathlib import Path

import gymnasium

from tests.support import SEA, Altered


def sea(fault=None, flag=None):
    """At its 50th step, while the file `flag` exists, the env raises, kills its process, or says so and slows down."""

    def change(result, count):
        if fault and count >= 50 and Path(flag).exists():
            if fault == "raise":
                raise OSError("the simulator is gone")
            if fault == "kill once":
                Path(flag).unlink()
            if fault.startswith("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            Path(flag).write_text(f"{os.getpid()} {os.environ.get('PJRT_NPROC')}")
            time.sleep(0.2)
        return tuple(result)

    return Altered(gymnasium.make(SEA, size=4), change)
