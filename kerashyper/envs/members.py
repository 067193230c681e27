"""Looking inside wrappers and vector envs."""

import weakref
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

Env = gymnasium.Env | VectorEnv
_stand_ins: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def layers_of(env: Env) -> Iterator[Any]:
    """An env's wrappers from the outside in, and then the env itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers_of(env.env)


def local_members(env: Env) -> list:
    """The envs that a `SyncVectorEnv` steps. Any other env has none that can be reached."""
    return list(getattr(env.unwrapped, "envs", ())) if isinstance(env, VectorEnv) else []


def all_layers(env: Env) -> list:
    return [layer for each in (env, *local_members(env)) for layer in layers_of(each)]


def member_of(env: Env) -> Any:
    """One of a sync or async vector env's envs, to be looked at and never stepped. Any other env is its own."""
    if isinstance(vector := env.unwrapped, AsyncVectorEnv):
        # The real ones are in other processes, and a question that one of them cannot answer would end it.
        if vector not in _stand_ins:
            _stand_ins[vector] = vector.env_fns[0]()
            _stand_ins[vector].close()
        return _stand_ins[vector]
    return next(iter(local_members(env)), env)


def numbers_of(env: Env) -> dict[str, object]:
    """The public attributes of the innermost env that are single numbers or texts."""
    scalars = bool | int | float | str | np.generic
    return {name: x for name, x in vars(env.unwrapped).items() if isinstance(x, scalars) and not name.startswith("_")}


def numbers_of_members(env: AsyncVectorEnv) -> dict[str, tuple]:
    """Only those are asked of other processes, since an answer that cannot be pickled would end them."""
    return {name: env.get_attr(name) for name in numbers_of(member_of(env))}
