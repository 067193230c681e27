"""One way to step a single env or a vector env, whatever its autoreset mode.

Each env is a *lane*. `starts` reports the lanes whose episode has just begun, and `step` those that moved.
"""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from kerashyper.envs import statistics
from kerashyper.envs.atari import MAX_GAME_STEPS, is_atari
from kerashyper.envs.members import layers_of, member_of

DEFAULT_MAX_STEPS = 10_000


class Outcome(NamedTuple):
    lane: Any
    observation: Any
    mask: Any = None
    lives: int | None = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def checked_outcome(
    lane: Any, observation: Any, info: Any, reward: Any = 0.0, terminated: Any = False, truncated: Any = False
) -> Outcome:
    if type(reward) is not float:
        reward = float(_scalar("reward", reward))
    if not math.isfinite(reward):
        raise ValueError(f"The reward is {'NaN' if math.isnan(reward) else reward}; it must be a finite number.")
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = _boolean("terminated", terminated), _boolean("truncated", truncated)
    info = info if isinstance(info, dict) else {}
    return Outcome(lane, observation, info.get("action_mask"), info.get("lives"), reward, terminated, truncated)


def _scalar(name: str, value: Any) -> Any:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"`{name}` must be a single number. Received: {value!r:.200}")
    return array.item()


def _boolean(name: str, value: Any) -> bool:
    if _scalar(name, value) not in (0, 1):
        raise ValueError(f"`{name}` must be True or False. Received: {value!r:.200}")
    return bool(value)


def _call(method: Any, fields: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
    try:
        result = method(*args, **kwargs)
    except Exception as error:
        raise RuntimeError(f"The env's {method.__name__}() raised {type(error).__name__}: {error}") from error
    if not isinstance(result, tuple | list) or len(result) != len(fields) or not isinstance(result[-1], dict | None):
        raise ValueError(
            f"The env's {method.__name__}() must return ({', '.join(fields)}), as Gymnasium does and the old "
            f"gym did not. Received: {result!r:.200}"
        )
    return result


def _mask_method(env: gymnasium.Env) -> Any:
    """The env's `action_masks`, which is Stable-Baselines3's convention. An attribute serves as a method does."""
    if not env.has_wrapper_attr("action_masks"):
        return None
    return lambda: masks() if callable(masks := env.get_wrapper_attr("action_masks")) else masks


_RESET = ("observation", "info")
_STEP = ("observation", "reward", "terminated", "truncated", "info")


class SingleDriver:
    """Resets only when the next episode is asked for, so that between episodes `np_random` is all the state."""

    waiting, steps_at_once = range(1), 1

    def __init__(self, env: gymnasium.Env, seed: int, generator_state: dict[str, Any] | None = None) -> None:
        self.env = env
        self._seed: int | None = seed
        self._generator_state = generator_state
        self._ended = True
        self._masks = _mask_method(env)

    def starts(self) -> list[Outcome]:
        if not self._ended:
            return []
        if self._seed is None:
            observation, info = _call(self.env.reset, _RESET)
        else:
            # A resumed run resets twice: to seed the env, and then from the saved generator.
            with statistics.unchanged(self.env) if self._generator_state else nullcontext():
                observation, info = _call(self.env.reset, _RESET, seed=self._seed)
            self._seed = None
            if self._generator_state and self._generator_state["bit_generator"] == self._kind_of_generator():
                self.env.unwrapped.np_random.bit_generator.state = self._generator_state
                observation, info = _call(self.env.reset, _RESET)
        self._ended = False
        return [checked_outcome(0, observation, self._with_mask(info))]

    def step(self, actions: list[Any]) -> list[Outcome]:
        observation, reward, terminated, truncated, info = _call(self.env.step, _STEP, actions[0])
        outcome = checked_outcome(0, observation, info, reward, terminated, truncated)
        self._ended = outcome.terminated or outcome.truncated
        if self._masks and not outcome.terminated:
            outcome = outcome._replace(mask=self._with_mask(info)["action_mask"])
        return [outcome]

    def abandon(self) -> None:
        self._ended = True

    def generator_state(self) -> dict[str, Any] | None:
        if self._seed is not None:
            return self._generator_state
        return dict(self.env.unwrapped.np_random.bit_generator.state) if self._kind_of_generator() == "PCG64" else None

    def _kind_of_generator(self) -> str:
        return type(getattr(self.env.unwrapped.np_random, "bit_generator", None)).__name__

    def _with_mask(self, info: Any) -> Any:
        return {"action_mask": self._masks(), **(info or {})} if self._masks else info


class VectorDriver:
    def __init__(self, env: VectorEnv, seed: int) -> None:
        self.env, self.n_lanes, self.waiting, self.steps_at_once = env, env.num_envs, range(env.num_envs), env.num_envs
        # The attribute comes first, because ALE's vector env overwrites the metadata of every other one.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if type(env.unwrapped).__module__.startswith("gymnasium.envs."):
            mode = None  # Gymnasium's native vector envs have no such attribute, and all reset on the next step.
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._seed: int | None = seed
        self._started: list[Outcome] = []
        self._ended = np.zeros(self.n_lanes, bool)
        self._abandoned = True
        self._has_masks = (member := member_of(env)) is not env and _mask_method(member) is not None
        if self._has_masks and self._mode is AutoresetMode.SAME_STEP:
            raise ValueError('In same-step autoreset mode, masks must come in info["action_mask"].')

    def starts(self) -> list[Outcome]:
        if self._abandoned:
            self._reset(np.ones(self.n_lanes, bool), seed=self._seed)
            self._abandoned, self._seed = False, None
        elif self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._reset(self._ended, options={"reset_mask": self._ended.copy()})
        started, self._started = self._started, []
        return started

    def _reset(self, lanes: np.ndarray, **kwargs: Any) -> None:
        batch, info = _call(self.env.reset, _RESET, **kwargs)
        observations, info = self._split(batch, info)
        fresh = np.flatnonzero(lanes).tolist()
        self._started = [checked_outcome(lane, observations[lane], _lane_info(info, lane)) for lane in fresh]
        self._ended = np.zeros(self.n_lanes, bool)

    def step(self, actions: list[Any]) -> list[Outcome]:
        batch, rewards, terminated, truncated, info = _call(self.env.step, _STEP, self._batch(actions))
        observations, info = self._split(batch, info)
        outcomes = []
        for lane, observation in enumerate(observations):
            lane_info = _lane_info(info, lane)
            ended = bool(terminated[lane] or truncated[lane])
            if self._ended[lane]:
                # In next-step mode this step was the reset, and the action was ignored.
                self._started.append(checked_outcome(lane, observation, lane_info))
                self._ended[lane] = False
                continue
            if ended and self._mode is AutoresetMode.SAME_STEP:
                self._started.append(checked_outcome(lane, observation, lane_info))
                observation, lane_info = info["final_obs"][lane], _lane_info(info.get("final_info", {}), lane)
            else:
                self._ended[lane] = ended
            results = rewards[lane], terminated[lane], truncated[lane]
            outcomes.append(checked_outcome(lane, observation, lane_info, *results))
        return outcomes

    def _batch(self, actions: list[Any]) -> Any:
        if (space := self.env.single_action_space).shape is not None:
            return np.array(actions)
        empty: Any = create_empty_array(space, len(actions))
        return concatenate(space, actions, empty)

    def _split(self, batch: Any, info: dict[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
        info = info or {}
        if self._has_masks:
            info = {"action_mask": self.env.unwrapped.call("action_masks"), **info}  # type: ignore[attr-defined]
        return list(iterate(self.env.observation_space, batch)), info

    def abandon(self) -> None:
        self._abandoned = True

    def generator_state(self) -> None:
        return None


def _lane_info(info: dict[str, Any], lane: int, keys: Iterable[str] = ("action_mask", "lives")) -> dict[str, Any]:
    """A vector env stacks each entry, within dicts too, and marks the lanes that gave it under `_name`."""
    given = [key for key in keys if key in info and (f"_{key}" not in info or info[f"_{key}"][lane])]
    return {
        key: _lane_info(each, lane, [name for name in each if name[:1] != "_"])
        if isinstance(each := info[key], dict)
        else each[lane]
        for key in given
    }


class Driver(Protocol):
    steps_at_once: int  # How many of a step's outcomes the agent takes in before callbacks see them.

    @property
    def waiting(self) -> range:
        """The lanes whose actions `step` takes next."""

    def starts(self) -> list[Outcome]: ...

    def step(self, actions: list[Any]) -> list[Outcome]: ...

    def abandon(self) -> None:
        """Start new episodes in every lane."""

    def generator_state(self) -> dict[str, Any] | None: ...


def make_driver(env: Any, seed: int, generator_state: dict[str, Any] | None = None) -> Driver:
    return VectorDriver(env, seed) if isinstance(env, VectorEnv) else SingleDriver(env, seed, generator_state)


def step_limit(env: Any) -> int:
    """The env's own time limit, if it declares one."""
    limits = [getattr(layer, "_max_episode_steps", None) for layer in layers_of(member_of(env))]
    limits += [env.spec and env.spec.max_episode_steps, is_atari(member_of(env)) and MAX_GAME_STEPS]
    return max((limit for limit in limits if limit), default=DEFAULT_MAX_STEPS)
