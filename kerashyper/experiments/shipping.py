"""Sending a call to a worker, with what it cannot import: a notebook's code, and the envs that it registered."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator


def packed_call(function: Callable, *args: Any, **kwargs: Any) -> tuple[bytes, dict[str, bytes]]:
    """The arguments of `call_packed`."""
    specs = {}
    for name, spec in list(gymnasium.registry.items()):
        with suppress(Exception):  # Most envs are not used. One that is will be reported as not registered.
            specs[name] = _dumps(_without_main(spec))
    return _dumps((function, args, kwargs)), specs


def call_packed(call: bytes, specs: dict[str, bytes]) -> bytes:
    function, args, kwargs = pickle.loads(call)
    for name in specs.keys() - gymnasium.registry.keys():
        with suppress(Exception):  # As above.
            gymnasium.registry[name] = pickle.loads(specs[name])
    return cloudpickle.dumps(function(*args, **kwargs))


def _without_main(spec: EnvSpec) -> EnvSpec:
    if not (isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:")):
        return spec
    creator: Any = load_env_creator(spec.entry_point)
    return replace(spec, entry_point=creator)


def _dumps(value: object) -> bytes:
    """A worker imports a script, so its code goes by name. By value, it would take its globals along."""
    if hasattr(sys.modules["__main__"], "__file__"):
        with suppress(pickle.PicklingError, AttributeError):
            return pickle.dumps(value)
    return cloudpickle.dumps(value)
