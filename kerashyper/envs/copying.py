"""Copying an env instance, and telling exactly whether two are the same."""

import hashlib
import io
import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from kerashyper.envs.members import Env, all_layers, numbers_of_members

_CODE = (type, FunctionType, ModuleType)


class _Pickler(pickle.Pickler):
    """Code is shared instead of copied, so that lambdas and local classes do not stand in the way."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        super().__init__(SimpleNamespace(write=write))
        self.shared: list[object] = []

    def persistent_id(self, value: object) -> object:
        if isinstance(value, _CODE):
            self.shared.append(value)
            return len(self.shared) - 1
        return None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Connection):
            raise TypeError("it holds a pipe to another process")  # The copy would use it too, and close it.
        if isinstance(value, AsyncVectorEnv):
            return _in_one_process, (value.env_fns, value.autoreset_mode, numbers_of_members(value))
        if isinstance(value, SyncVectorEnv):
            # It has no more use for its envs' makers, and Gymnasium 1.2 leaves them as a generator, which has no copy.
            return object.__new__, (type(value),), vars(value) | {"env_fns": ()}
        if isinstance(value, EzPickle):
            # Its own way is to call its constructor again, which would lose whatever has been set since.
            own = {name: each for name, each in vars(value).items() if _can_be_copied(each)}
            return object.__new__, (type(value),), own, None, None, _construct
        return NotImplemented


class _Probe(_Pickler):
    def persistent_id(self, value: object) -> object:
        return 0 if isinstance(value, (*_CODE, gymnasium.Env)) else None


class _Describer(_Pickler):
    def persistent_id(self, value: object) -> object:
        if isinstance(value, _CODE):
            return getattr(value, "__qualname__", value.__name__)
        if isinstance(value, EnvSpec | np.random.Generator):
            return 0  # A reset with a seed replaces the generator.
        return repr(value) if isinstance(value, gymnasium.Space) else None


def _can_be_copied(value: object) -> bool:
    try:
        _Probe(len).dump(value)
    except Exception:  # Each simulator's bindings have an error of their own.
        return False
    return True


def _construct(env: EzPickle, attributes: dict[str, Any]) -> None:
    EzPickle.__setstate__(env, attributes)
    vars(env).update(attributes)


def _in_one_process(makers: list, mode: str, numbers: dict[str, tuple]) -> SyncVectorEnv:
    env = SyncVectorEnv(makers, autoreset_mode=mode)
    for name, values in numbers.items():
        for member, value in zip(env.envs, values, strict=True):
            setattr(member.unwrapped, name, value)
    return env


def copy_of(env: Env) -> Env:
    """The env as it is now. An `AsyncVectorEnv` becomes a `SyncVectorEnv`."""
    file = io.BytesIO()
    pickler = _Pickler(file.write)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return pickler.shared[place]

    try:
        pickler.dump(env)
        file.seek(0)
        return Unpickler(file).load()
    except Exception as error:
        raise ValueError(
            f"The training env {env} cannot be copied ({error}). Pass another as `env=`, or give the agent a "
            "function that makes one."
        ) from error


def digest(env: Env) -> bytes | None:
    """Of all that a copy would hold, or None if there can be none."""
    hashed = hashlib.sha256()
    try:
        # Reading the spec has the wrappers cache it, as they may have done already in another env.
        _Describer(hashed.update).dump((env.spec, env))
    except Exception:
        return None
    return hashed.digest()


def fingerprint(env: Env) -> int:
    """A quick hash of an env's plain attributes, which shows whether someone has stepped, reset or altered it since."""
    values = [value for layer in all_layers(env) for value in plain_values(layer)]
    if isinstance(env, gymnasium.Env) and hasattr(env.unwrapped, "ale"):
        values.append(env.unwrapped.ale.getFrameNumber())
    return hash(pickle.dumps(values))


def plain_values(layer: object, depth: int = 1) -> list[object]:
    """The numbers, texts and small arrays among an object's attributes, and among theirs."""
    found: list[object] = []
    for value in (layer if isinstance(layer, dict) else getattr(layer, "__dict__", {})).values():
        if _is_plain(value):
            found.append(value)
        elif callable(value):
            found.append(getattr(value, "__qualname__", ""))
        elif depth and not isinstance(value, Env | gymnasium.Space | EnvSpec):
            is_record = len(value) < 100 if isinstance(value, dict) else not hasattr(value, "__len__")
            found += plain_values(value, depth - 1) if is_record else []
    return found


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return len(value) < 1000 and all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype != object and value.size < 100_000
    return isinstance(value, bool | int | float | str | np.generic | np.random.Generator)
