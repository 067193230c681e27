"""Looking inside wrappers and vector envs."""

import weakref
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorWrapper

_stand_ins: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def layers_of(env: Any) -> Iterator[Any]:
    """An env's wrappers from the outside in, and then the env itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers_of(env.env)


def local_members(env: Any) -> list:
    """The envs that a `SyncVectorEnv` steps. Any other env has none that can be reached."""
    return list(getattr(env.unwrapped, "envs", ())) if isinstance(env, gymnasium.vector.VectorEnv) else []


def all_layers(env: Any) -> list:
    return [layer for each in (env, *local_members(env)) for layer in layers_of(each)]


def member_of(env: Any) -> Any:
    """One of a sync or async vector env's envs, to be looked at and never stepped. Any other env is its own."""
    if isinstance(vector := env.unwrapped, AsyncVectorEnv):
        # The real ones are in other processes, and a question that one of them cannot answer would end it.
        if vector not in _stand_ins:
            _stand_ins[vector] = vector.env_fns[0]()
            _stand_ins[vector].close()
        return _stand_ins[vector]
    return next(iter(local_members(env)), env)
