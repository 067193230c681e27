"""Checks of users' arguments. Each returns the value as a plain Python type, or says what is wrong."""

import math
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import psutil

SYSTEM = Path("/")
Seed = int | np.random.Generator | np.random.RandomState | None


def whole(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    # People write steps=2e6.
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or not low <= value <= high:
        raise ValueError(f"`{name}` must be a whole number {_range(low, high)}. Received: {name}={value!r}")
    return int(value)


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high:
        raise ValueError(f"`{name}` must be a number {_range(low, high)}. Received: {name}={value!r}")
    return float(value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a number above 0. Received: {name}={value!r}")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"`{name}` must be True or False. Received: {name}={value!r}")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"`{name}` must be one of {listed}. Received: {name}={value!r}")
    return str(value)


class NoRoom(ValueError):
    """Something does not fit in memory."""


def fits_in_memory(what: str, n_bytes: int, advice: str) -> None:
    available, where = min((psutil.virtual_memory().total, "machine"), (container_memory(), "container"))
    if n_bytes > available:
        raise NoRoom(
            f"{what} needs {n_bytes / 1e9:,.1f} GB of memory, and this {where} has {available / 1e9:,.1f} GB. {advice}"
        )


def container_memory() -> float:
    """The lowest limit of this process's Linux control groups, as Docker, Kubernetes and Slurm set them."""
    limits = [math.inf]
    groups = SYSTEM / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            with suppress(OSError, ValueError):  # Most groups have no such file, or "max" in it.
                limits.append(int((SYSTEM / f"sys/fs/cgroup/{controllers}/{folder}" / name).read_text()))
    return min(limits)


def seed(random_state: Seed) -> int:
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7))
    return whole("random_state", random_state, low=0)


def extra(module: str, name: str) -> ModuleType:
    """Import a module that comes with the extra `name`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f'This needs {module} ({error}). Run `pip install "kerashyper[{name}]"`.') from error


def _range(low: float, high: float) -> str:
    return f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
