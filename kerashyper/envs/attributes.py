"""Telling from their attributes whether an env has been stepped, and whether two envs are set up alike."""

import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
import joblib
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from kerashyper.envs.members import all_layers, layers_of, local_members, member_of

DEPTH, STEPS_TO_SEE_STATE = 2, 200
_SCALARS = bool | int | float | str | np.generic
_NOT_SETTINGS = {"env", "spec", "_cached_spec", "_saved_kwargs", "_np_random_seed", "metadata", "render_mode"}
_OPAQUE = gymnasium.Env | gymnasium.Space | np.random.Generator | np.random.RandomState | type


class Attribute(NamedTuple):
    digest: str
    overrides_class: bool = False


Attributes = dict[str, Attribute]


def fingerprint(env: Any) -> int:
    """A quick hash of an env's plain attributes, which shows whether someone has stepped, reset or altered it since."""
    values = [value for layer in all_layers(env) for value in vars(layer).values()]
    values += [part for value in values if not isinstance(value, _OPAQUE | _SCALARS) for part in _parts(value).values()]
    values += [id(value) for value in values if callable(value)]
    if hasattr(env.unwrapped, "ale") and not isinstance(env, VectorEnv):
        values.append(env.unwrapped.ale.getFrameNumber())
    return hash(pickle.dumps([value for value in values if _is_plain(value)]))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) < 1000 and all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype != object and value.size < 100_000
    return isinstance(value, _SCALARS | np.random.Generator)


def attributes(env: Any) -> Attributes:
    """All that can be compared of an env and its wrappers, by paths such as `CartPoleEnv.gravity`."""
    found: Attributes = {}
    counts: Counter[type] = Counter()
    for layer in reversed(list(layers_of(env))):
        counts[kind := type(layer)] += 1
        for name, value in list(vars(layer).items()):
            if name not in _NOT_SETTINGS and kind not in (OrderEnforcing, PassiveEnvChecker):
                path = f"{kind.__name__}{counts[kind] if counts[kind] > 1 else ''}.{name}"
                found |= {key: Attribute(digest, hasattr(kind, name)) for key, digest in _digests(path, value, DEPTH)}
    return found


def _digests(path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if value is None or isinstance(value, _SCALARS):
        yield path, repr(value)
    elif isinstance(value, _OPAQUE):
        return
    elif callable(value):
        yield path, getattr(value, "__qualname__", type(value).__qualname__)
    elif depth and (parts := _parts(value)):
        for name, part in list(parts.items()):
            yield from _digests(f"{path}.{name}", part, depth - 1)
    elif hasattr(value, "__len__"):
        with suppress(Exception):  # It holds a handle, which cannot be compared.
            yield path, joblib.hash(value)


def _parts(value: Any) -> dict:
    """A record's fields are compared one by one, since some may be settings and others state."""
    if isinstance(value, dict):
        return value if len(value) < 100 and all(isinstance(key, str) for key in value) else {}
    return {} if hasattr(value, "__len__") else getattr(value, "__dict__", {})


def attributes_of_members(env: Any) -> list[Attributes]:
    """Those of each env in a vector. Of another process's, only the plain numbers are asked for."""
    if not isinstance(vector := env.unwrapped, AsyncVectorEnv):
        return [attributes(each) for each in local_members(env) or [env]]
    inner = member_of(env).unwrapped
    names = [name for name, value in vars(inner).items() if isinstance(value, _SCALARS) and name not in _NOT_SETTINGS]
    columns = {f"{type(inner).__name__}.{name}": vector.get_attr(name) for name in names}
    own = attributes(member_of(env))
    return [own | {path: Attribute(repr(row[at])) for path, row in columns.items()} for at in range(vector.num_envs)]


def differences(own: Attributes, stock: Attributes) -> set[str]:
    """An attribute that only `own` has counts if it hides one of the class's. Any other is a note or a cache."""
    return {
        path
        for path, each in own.items()
        if (each.digest != stock[path].digest if path in stock else each.overrides_class)
    }


def changes(before: Attributes, after: Attributes) -> set[str]:
    return {path for path in before | after if before.get(path) != after.get(path)}


def state_paths(env: Any) -> set[str]:
    """The attributes that playing changes. `env` is stepped at random, so it must be one to throw away."""
    before, changed = attributes(env), set[str]()
    env.action_space.seed(0)
    with suppress(Exception):  # An env with masks may refuse a random action.
        env.reset(seed=0)
        changed |= changes(before, attributes(env))
        for _ in range(STEPS_TO_SEE_STATE):
            if np.any(env.step(env.action_space.sample())[2:4]):
                break
    return changed | changes(before, attributes(env))
