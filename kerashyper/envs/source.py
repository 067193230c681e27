"""Where envs come from: an id, an instance or a function."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation

from kerashyper.envs import atari
from kerashyper.envs.copying import copy_of
from kerashyper.envs.members import Env, layers_of, member_of
from kerashyper.envs.memory import Memory
from kerashyper.envs.registered import Origin, Registered, one_game_like
from kerashyper.runtime.archive import Json
from kerashyper.spaces.config import space_from_config, space_to_config

# An id, an instance, a vector env, or a function that makes one.
EnvLike = str | EnvSpec | Env | Callable[..., Env]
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
    def of(cls, env: Env) -> "Task":
        prefix = "single_" if isinstance(env, VectorEnv) else ""
        member = member_of(env)
        spaces = getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")
        stackers = FrameStackObservation | Memory | atari.AtariVectorEnv
        frame_stack = any(isinstance(layer, stackers) for layer in layers_of(member))
        return cls(*spaces, frame_stack, atari.sticky_actions(member) if atari.is_atari(member) else None)

    def to_json(self) -> Json:
        return self._asdict() | {name: space_to_config(getattr(self, name)) for name in _SPACES}

    @classmethod
    def from_json(cls, saved: Json) -> "Task":
        return cls._make(space_from_config(saved[name]) if name in _SPACES else saved[name] for name in cls._fields)


class EnvSource:
    """Makes preprocessed envs from what the user gave."""

    _origin: Origin | None = None

    def __init__(self, env: Any, env_kwargs: dict[str, Any] | None = None) -> None:
        self.given = env
        self.kwargs = dict(env_kwargs or {})
        self.is_instance = isinstance(env, Env)
        _refuse_several_agents(env)
        if not (self.is_instance or isinstance(env, str | EnvSpec) or callable(env)):
            raise TypeError(
                "`env` must be a Gymnasium id, a gymnasium.Env, a vector env, or a function that makes one. "
                f"Received: {env!r:.200}. An env from the old `gym` package has to be ported to `gymnasium`."
            )
        if self.is_instance and self.kwargs:
            raise ValueError("`env_kwargs` cannot be applied to an env that has already been made.")

    def open(self) -> Env:
        """For training."""
        self.take_note()
        return self.prepared()

    def prepared(self) -> Env:
        """The user's instance, or else a new env."""
        return _prepare(self.given if self.is_instance else self._make())

    def take_note(self) -> None:
        """Note how the instance stands, before training changes it."""
        if self.is_instance:
            self._origin = Origin(self.given)

    def lends(self, env: Env) -> bool:
        """Whether `env` is the user's own: given as an instance, or one that their function only hands on."""
        held = inspect.getclosurevars(self.given) if inspect.isfunction(self.given) else ({}, {})
        candidates = (self.given, *held[0].values(), *held[1].values(), *self.kwargs.values())
        return any(isinstance(each, Env) and each.unwrapped is env.unwrapped for each in candidates)

    def fresh(self) -> Env:
        """A new env, never the user's instance. It is a single one wherever that is known to be the same."""
        env = self.given if self.is_instance else self._make()
        origin = Origin(env) if isinstance(env, VectorEnv) and not self.is_instance else self._origin
        registered = origin and origin.registered
        single = gymnasium.make(registered.id, **registered.kwargs) if registered else one_game_like(env)
        if single is None:
            return _prepare(copy_of(env) if self.is_instance else env)
        if not self.is_instance:
            env.close()
        return _prepare(single)

    def twin(self) -> Env:
        """The instance as it is now, with whatever has been set since training began, if it can be copied."""
        with suppress(ValueError):
            return _prepare(copy_of(self.given))
        return self.fresh()

    def registered(self, opened: Env | None) -> Registered | None:
        """An id and keyword arguments that make this env again, if there are such."""
        if isinstance(self.given, str):
            spec = None if opened is None else opened.unwrapped.spec
            return Registered(spec.id if spec else self.given, self.kwargs)
        if opened is None:
            self.take_note()
        return self._origin.registered if self._origin else None

    def _make(self) -> Env:
        if callable(self.given):
            env = self.given(**self.kwargs)
            _refuse_several_agents(env)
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


def _refuse_several_agents(env: object) -> None:
    if hasattr(env, "possible_agents") and not isinstance(env, Env | type):
        raise TypeError(
            "This is a PettingZoo env, with several agents, and kerashyper trains one. Wrap it in a gymnasium.Env "
            "that plays the others."
        )


def _prepare(env: Env) -> Env:
    if isinstance(env, VectorEnv):
        _check_vector_atari(env)
        return env
    for name in _SPACES:
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise TypeError(f"The env {env} must have a gymnasium.spaces space as its `{name}`.")
    if not atari.is_atari(env):
        return env
    if isinstance(env.action_space, gymnasium.spaces.Box) and atari.shows_raw_screen(env.observation_space):
        raise ValueError("Atari screens are preprocessed only for discrete actions. Leave out `continuous=True`.")
    return atari.preprocess(env) if isinstance(env.action_space, gymnasium.spaces.Discrete) else env


def _check_vector_atari(env: VectorEnv) -> None:
    if atari.shows_raw_screen(env.single_observation_space) and Task.of(env).is_atari:
        raise ValueError(
            "This vector env shows raw Atari screens. Use ALE's own, which preprocesses them: "
            "gymnasium.make_vec(id, num_envs, reward_clipping=False)."
        )
    if not isinstance(game := env.unwrapped, atari.AtariVectorEnv):
        return
    options = game.spec.kwargs if game.spec else {"reward_clipping": False}
    if game.batch_size != game.num_envs:
        raise ValueError(
            "ALE's `batch_size` steps only some of the games at a time, which is not supported. Leave it out."
        )
    for name in ("episodic_life", "life_loss_info"):
        if options.get(name):
            raise ValueError(
                f"With `{name}=True`, returns are not those of whole games. Leave it out: the agent already counts a "
                "lost life as an end, for learning."
            )
    if options.get("reward_clipping", True):
        warnings.warn(
            "ALE's vector env clips rewards, so the training returns are not true scores. "
            "Pass reward_clipping=False to it; the agent clips what it learns from.",
            stacklevel=2,
        )
