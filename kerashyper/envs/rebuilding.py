"""Making an env again from its spec, where that gives the same env."""

import inspect
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from kerashyper.envs import attributes
from kerashyper.envs.atari import GAME_OPTIONS, AtariVectorEnv
from kerashyper.envs.attributes import Attributes
from kerashyper.envs.members import layers_of, member_of

_VECTOR_ONLY = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
# None of these changes a frame, and a score is never clipped.
_ALE_VECTOR_ONLY = ("batch_size", "num_threads", "thread_affinity_offset", "autoreset_mode", "reward_clipping")


class NotFaithful(ValueError):
    """An env that is made from the spec would differ. The message says how."""


def registered_id(env: Any) -> tuple[str, dict[str, Any]] | None:
    """The id and keyword arguments of an env from `make` or `make_vec` with no wrappers of the user's."""
    spec = env.spec
    if spec is None or spec.id not in gymnasium.registry or spec.additional_wrappers:
        return None
    kwargs = dict(spec.kwargs)
    if isinstance(env, VectorEnv):
        if env is not env.unwrapped or kwargs.get("wrappers") or _own_preprocessing(env):
            return None
        kept = (*GAME_OPTIONS, "frameskip") if isinstance(env, AtariVectorEnv) else kwargs
        kwargs = {key: value for key, value in kwargs.items() if key in kept and key not in _VECTOR_ONLY}
    if spec.max_episode_steps != gymnasium.spec(spec.id).max_episode_steps:
        kwargs["max_episode_steps"] = spec.max_episode_steps or -1
    return spec.id, kwargs


def _own_preprocessing(env: Any) -> dict[str, Any]:
    """The options with which ALE's vector env gives other frames than a single env does here."""
    if not isinstance(env, AtariVectorEnv) or env.spec is None:
        return {}
    defaults, ignored = inspect.signature(AtariVectorEnv).parameters, (*GAME_OPTIONS, *_VECTOR_ONLY, *_ALE_VECTOR_ONLY)
    return {
        key: value for key, value in env.spec.kwargs.items() if key not in ignored and value != defaults[key].default
    }


def rebuilt(env: Any) -> Any:
    """A new env from `env`'s spec: a single one, wherever a single one can be the same."""
    if any(hasattr(layer, "obs_rms") for layer in layers_of(member_of(env))):
        raise NotFaithful("a wrapper keeps statistics")
    if isinstance(env, VectorEnv):
        if env is not env.unwrapped:
            raise NotFaithful("it has a vector wrapper")
        if (member := member_of(env)) is not env:
            return rebuilt(member)
        if (options := _own_preprocessing(env)) and env.spec:
            options |= {key: value for key, value in env.spec.kwargs.items() if key in GAME_OPTIONS}
            return gymnasium.make_vec(env.spec.id, 1, reward_clipping=False, **options)
        if found := registered_id(env):
            return gymnasium.make(found[0], **found[1])
    elif env.spec is not None and all(wrapper.kwargs is not None for wrapper in env.spec.additional_wrappers):
        try:
            return gymnasium.make(env.spec)
        except (TypeError, ValueError, gymnasium.error.Error) as error:
            # A subclass of a wrapper records its parent's arguments, which need not fit its own.
            raise NotFaithful(f"its spec does not work ({error})") from error
    raise NotFaithful("it has no spec, or a wrapper that did not record its arguments")


def altered(env: Any, as_given: list[Attributes]) -> set[str]:
    """The settings in which `env`, whose members had these attributes before training, differs from its spec's env."""
    if isinstance(env, AtariVectorEnv):
        return set()  # Nothing can be set once it has been made.
    is_native = isinstance(env, VectorEnv) and env is env.unwrapped and member_of(env) is env and env.spec
    with closing(gymnasium.make_vec(env.spec) if is_native else rebuilt(env)) as stock:
        usual, found = attributes.attributes(stock), set[str]()
        for own in as_given:
            found |= attributes.differences(own, usual)
        # What differs may only be the state of an env that has been played before.
        if found and not isinstance(env, AsyncVectorEnv):
            for before, now in zip(as_given, attributes.attributes_of_members(env), strict=True):
                found -= attributes.changes(before, now)
        return found and found - attributes.state_paths(stock)
