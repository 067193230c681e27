"""Where envs come from: an id, an instance or a function."""

import copy
import inspect
import json
import warnings
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation

from kerashyper.envs import atari
from kerashyper.envs.atari import layers_of
from kerashyper.envs.space_config import space_from_config, space_to_config

Env = gymnasium.Env | VectorEnv
_SPACES = ("observation_space", "action_space")


class Task(NamedTuple):
    """What an agent needs to know of its env, after preprocessing."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    frame_stack: bool = False
    sticky_actions: float | None = None

    @property
    def is_atari(self) -> bool:
        return self.sticky_actions is not None

    @classmethod
    def of(cls, env: Any) -> "Task":
        if isinstance(env, VectorEnv):
            spaces = env.single_observation_space, env.single_action_space
            member = getattr(env.unwrapped, "envs", [env])[0]
        else:
            spaces, member = (env.observation_space, env.action_space), env
        stackers = FrameStackObservation | atari.AtariVectorEnv
        frame_stack = any(isinstance(layer, stackers) for layer in layers_of(member))
        return cls(*spaces, frame_stack, atari.sticky_actions(member) if atari.is_atari(member) else None)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {name: space_to_config(getattr(self, name)) for name in _SPACES}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Task":
        return cls._make(space_from_config(saved[name]) if name in _SPACES else saved[name] for name in cls._fields)


class EnvSource:
    """Makes preprocessed envs from what the user gave."""

    def __init__(self, env: Any, env_kwargs: dict[str, Any] | None = None) -> None:
        self.given, self.kwargs = env, dict(env_kwargs or {})
        self.is_instance = isinstance(env, Env)
        if not (self.is_instance or isinstance(env, str | gymnasium.envs.registration.EnvSpec) or callable(env)):
            raise TypeError(
                "`env` must be a Gymnasium id, a gymnasium.Env, a vector env, or a function that makes one. "
                f"Received: {env!r:.200}. An env from the old `gym` package has to be ported to `gymnasium`."
            )
        if self.is_instance and self.kwargs:
            raise ValueError("`env_kwargs` cannot be applied to an env that has already been made.")

    def open(self) -> Env:
        """The user's instance, or else a new env."""
        return _prepare(self.given if self.is_instance else self._make())

    def lends(self, env: Env) -> bool:
        """Whether `env` is the user's own: given as an instance, or one that their function only hands on."""
        held = inspect.getclosurevars(self.given) if inspect.isfunction(self.given) else ({}, {})
        candidates = (self.given, *held[0].values(), *held[1].values(), *self.kwargs.values())
        return any(isinstance(each, Env) and each.unwrapped is env.unwrapped for each in candidates)

    def fresh(self) -> Env:
        """A new env, never the user's instance."""
        env = self.given if self.is_instance else self._make()
        if self.is_instance or isinstance(env, VectorEnv):
            rebuilt = _rebuild(env)
            if rebuilt is None and self.is_instance:
                raise ValueError(
                    f"The training env {env} cannot be rebuilt, and is not to be disturbed. Pass another as "
                    "`env=`, or give the agent a function that makes one."
                )
            if rebuilt is not None and not self.is_instance:
                env.close()
            env = rebuilt or env
        return _prepare(env)

    def twin(self) -> Env:
        """A new env like the user's instance: rebuilt where that is possible, and otherwise copied."""
        try:
            return _prepare(_rebuild(self.given) or copy.deepcopy(self.given))
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"This is the training env, and it cannot be copied ({error}). Pass another.") from error

    def registered_id(self, opened: Env | None) -> tuple[str, dict[str, Any]] | None:
        """An id and JSON keyword arguments that make this env again, if there are such."""
        found: tuple[str, dict[str, Any]] | None
        if isinstance(self.given, str):
            spec = None if opened is None else opened.unwrapped.spec
            found = (spec.id if spec else self.given), self.kwargs
        else:
            found = _id_of(self.given) if self.is_instance else None
        try:
            json.dumps(found)
        except (TypeError, ValueError):
            return None
        return found

    def _make(self) -> Env:
        if callable(self.given):
            env = self.given(**self.kwargs)
            if not isinstance(env, Env):
                raise TypeError(f"The `env` function must return a Gymnasium env. It returned {env!r:.200}.")
            return env
        kwargs = dict(self.kwargs)
        spec = gymnasium.registry.get(self.given) if isinstance(self.given, str) else self.given
        if spec and spec.entry_point == "ale_py.env:AtariEnv" and spec.kwargs.get("obs_type") == "rgb":
            kwargs.setdefault("obs_type", "grayscale")  # Colour would be rendered only to be thrown away.
        try:
            return gymnasium.make(self.given, **kwargs)
        except gymnasium.error.UnregisteredEnv as error:
            raise ValueError(f"The env id {self.given!r} is not registered. {error}") from error


def _prepare(env: Env) -> Env:
    if isinstance(env, VectorEnv):
        _check_vector_atari(env)
        return env
    for name in _SPACES:
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise TypeError(f"The env {env} must have a gymnasium.spaces space as its `{name}`.")
    if atari.is_atari(env) and isinstance(env.action_space, gymnasium.spaces.Discrete):
        return atari.preprocess(env)
    return env


def _check_vector_atari(env: VectorEnv) -> None:
    if atari.shows_raw_screen(env.single_observation_space) and Task.of(env).is_atari:
        raise ValueError(
            "This vector env shows raw Atari screens. Use ALE's own, which preprocesses them: "
            "gymnasium.make_vec(id, num_envs, reward_clipping=False)."
        )
    if atari.is_atari(env) and env.spec and env.spec.kwargs.get("reward_clipping", True):
        warnings.warn(
            "ALE's vector env clips rewards, so the training returns are not true scores. "
            "Pass reward_clipping=False to it; the agent clips what it learns from.",
            stacklevel=2,
        )


def _id_of(env: Any) -> tuple[str, dict[str, Any]] | None:
    """The id and keyword arguments of an env from `make` or `make_vec` with no wrappers of the user's."""
    spec = env.spec
    if spec is None or spec.id not in gymnasium.registry or spec.additional_wrappers:
        return None
    kwargs = dict(spec.kwargs)
    if isinstance(env, VectorEnv):
        if env is not env.unwrapped or kwargs.get("wrappers"):
            return None
        kept = gymnasium.spec(spec.id).kwargs if atari.is_atari(env) else kwargs
        vector_only = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
        kwargs = {key: value for key, value in kwargs.items() if key in kept and key not in vector_only}
    if spec.max_episode_steps != gymnasium.spec(spec.id).max_episode_steps:
        kwargs["max_episode_steps"] = spec.max_episode_steps or -1
    return spec.id, kwargs


def _rebuild(env: Any) -> gymnasium.Env | None:
    # A new NormalizeObservation would start from other statistics than the agent has learnt with.
    if any(hasattr(layer, "obs_rms") for layer in layers_of(getattr(env, "envs", [env])[0])):
        return None
    if isinstance(env, VectorEnv):
        if hasattr(env, "envs") and env is env.unwrapped:
            return _rebuild(env.envs[0])
        found = _id_of(env)
        return found and gymnasium.make(found[0], **found[1])
    if env.spec is None or any(wrapper.kwargs is None for wrapper in env.spec.additional_wrappers):
        return None
    try:
        return gymnasium.make(env.spec)
    except (TypeError, ValueError, gymnasium.error.Error):
        return None  # A subclass of a wrapper records its parent's arguments, which need not fit its own.
