"""The registered id that makes an env again, where it makes exactly that env."""

import inspect
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from kerashyper.envs.atari import GAME_OPTIONS, AtariVectorEnv
from kerashyper.envs.copying import digest
from kerashyper.envs.members import Env, local_members, member_of, numbers_of, numbers_of_members

_VECTOR_ONLY = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
# None of these changes a frame, and a score is never clipped.
_ALE_VECTOR_ONLY = ("batch_size", "num_threads", "thread_affinity_offset", "autoreset_mode", "reward_clipping")


class Registered(NamedTuple):
    """The arguments of `gymnasium.make` for one env."""

    id: str
    kwargs: dict[str, Any]


class Origin:
    """An instance as it was handed over. It is compared with a new env only on demand, as making one may be costly."""

    def __init__(self, env: Env) -> None:
        self._claimed = _claimed_by_spec(env)
        self._native_spec = env.spec if isinstance(member_of(env), VectorEnv) else None
        self._digests: set[bytes | None] = set()
        if self._claimed is None or isinstance(env, AtariVectorEnv):
            return  # Nothing of ALE's can be set once it has been made.
        if not isinstance(env, AsyncVectorEnv):
            self._digests = set(map(digest, local_members(env) or [env]))
        elif numbers_of_members(env) != {name: (x,) * env.num_envs for name, x in numbers_of(member_of(env)).items()}:
            self._claimed = None

    @cached_property
    def registered(self) -> Registered | None:
        """None if it had wrappers of the user's, or differed in any way from a new env, as after a reset."""
        claimed = self._claimed
        if claimed is None or not self._digests:
            return claimed
        if None in self._digests:
            return None
        spec = self._native_spec
        with closing(gymnasium.make_vec(spec) if spec else gymnasium.make(claimed.id, **claimed.kwargs)) as new:
            return claimed if self._digests == {digest(new)} else None


def _claimed_by_spec(env: Env) -> Registered | None:
    spec = env.spec
    if spec is None or spec.id not in gymnasium.registry or spec.additional_wrappers:
        return None
    kwargs = dict(spec.kwargs)
    if isinstance(env, VectorEnv):
        if env is not env.unwrapped or kwargs.get("wrappers") or own_preprocessing(env):
            return None
        kept = (*GAME_OPTIONS, "frameskip") if isinstance(env, AtariVectorEnv) else kwargs
        kwargs = {key: value for key, value in kwargs.items() if key in kept and key not in _VECTOR_ONLY}
    if spec.max_episode_steps != gymnasium.spec(spec.id).max_episode_steps:
        kwargs["max_episode_steps"] = spec.max_episode_steps or -1
    return Registered(spec.id, kwargs)


def own_preprocessing(env: Env) -> dict[str, Any]:
    """The options with which ALE's vector env gives other frames than a single env does here."""
    if not isinstance(env, AtariVectorEnv) or env.spec is None:
        return {}
    defaults = inspect.signature(AtariVectorEnv).parameters
    ignored = (*GAME_OPTIONS, *_VECTOR_ONLY, *_ALE_VECTOR_ONLY)
    return {
        key: value for key, value in env.spec.kwargs.items() if key not in ignored and value != defaults[key].default
    }


def one_game_like(env: Env) -> VectorEnv | None:
    """For ALE's vector env with preprocessing of its own, which no single env has."""
    if not (options := own_preprocessing(env)) or env.spec is None:
        return None
    options |= {key: value for key, value in env.spec.kwargs.items() if key in GAME_OPTIONS}
    return gymnasium.make_vec(env.spec.id, 1, reward_clipping=False, **options)
