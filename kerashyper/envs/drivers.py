"""One way to step a single env or a vector env, whatever its autoreset mode.

Each env is a *lane*. `starts` reports the lanes whose episode has just begun, and `step` those that moved; or None.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import ArrayLike

from kerashyper.envs import statistics
from kerashyper.envs.atari import MAX_GAME_STEPS, is_atari
from kerashyper.envs.members import Env, layers_of, member_of
from kerashyper.runtime.archive import Json
from kerashyper.spaces.actions import Actions

DEFAULT_MAX_STEPS = 10_000
_ONLY_LANE = np.zeros(1, np.int64)
_SUCCESS_KEYS = ("is_success", "success")
_FLAGS = np.array([False]), np.array([True])


class Outcomes(NamedTuple):
    """What some lanes have been shown and paid. Each array and list has an entry for each of `lanes`."""

    lanes: np.ndarray
    observations: Any  # One; or a vector env's whole batch, in which these lanes' are at `places`.
    places: np.ndarray | None
    masks: list | None  # Here and in `lives`, None stands for what the env did not give.
    lives: list | None
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    successes: list | None = None  # Read only where an episode has ended.


def single_outcome(
    observation: object, info: object, reward: object = 0.0, terminated: ArrayLike = False, truncated: ArrayLike = False
) -> Outcomes:
    if type(reward) is not float:
        reward = float(_scalar("reward", reward))
    _check_finite(reward)
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated = _boolean("terminated", terminated)
        truncated = _boolean("truncated", truncated)
    info = info if isinstance(info, dict) else {}
    if (mask := info.get("action_mask")) is None and isinstance(observation, dict | Mapping):
        mask = observation.get("action_mask")
    masks = None if mask is None else [mask]
    lives = [info["lives"]] if "lives" in info else None
    ends = _FLAGS[terminated], _FLAGS[truncated]
    successes = [info[key] for key in _SUCCESS_KEYS if key in info][:1] if terminated or truncated else None
    return Outcomes(_ONLY_LANE, observation, None, masks, lives, np.array([reward]), *ends, successes)


def _check_finite(reward: float) -> None:
    if not math.isfinite(reward):
        raise ValueError(f"The reward is {'NaN' if math.isnan(reward) else reward}; it must be a finite number.")


def _scalar(name: str, value: object) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"`{name}` must be a single number. Received: {value!r:.200}")
    return array.item()


def _boolean(name: str, value: object) -> bool:
    if _scalar(name, value) not in (0, 1):
        raise ValueError(f"`{name}` must be True or False. Received: {value!r:.200}")
    return bool(value)


def _call(method: Callable, fields: tuple[str, ...], *args: Any, **kwargs: Any) -> Sequence:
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


def _mask_method(env: gymnasium.Env) -> Callable | None:
    """The env's `action_masks`, which is Stable-Baselines3's convention. An attribute serves as a method does."""
    if not env.has_wrapper_attr("action_masks"):
        return None
    return lambda: masks() if callable(masks := env.get_wrapper_attr("action_masks")) else masks


_RESET = ("observation", "info")
_STEP = ("observation", "reward", "terminated", "truncated", "info")


class SingleDriver:
    """Resets only when the next episode is asked for, so that between episodes `np_random` is all the state."""

    waiting = _ONLY_LANE
    n_lanes = steps_at_once = 1

    def __init__(self, env: gymnasium.Env, seed: int, generator_state: Json | None = None) -> None:
        self.env = env
        self._seed: int | None = seed
        self._generator_state = generator_state
        self._ended = True
        self._masks = _mask_method(env)

    def starts(self) -> Outcomes | None:
        if not self._ended:
            return None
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
        return single_outcome(observation, self._with_mask(info))

    def step(self, codes: np.ndarray, actions: Actions) -> Outcomes:
        observation, reward, terminated, truncated, info = _call(self.env.step, _STEP, actions.decode(codes[0]))
        outcome = single_outcome(observation, info, reward, terminated, truncated)
        self._ended = outcome.terminated.item() or outcome.truncated.item()
        if self._masks and not outcome.terminated.item():
            return single_outcome(observation, self._with_mask(info), reward, terminated, truncated)
        return outcome

    def abandon(self) -> None:
        self._ended = True

    def generator_state(self) -> Json | None:
        if self._seed is not None:
            return self._generator_state
        return dict(self.env.unwrapped.np_random.bit_generator.state) if self._kind_of_generator() == "PCG64" else None

    def _kind_of_generator(self) -> str:
        return type(getattr(self.env.unwrapped.np_random, "bit_generator", None)).__name__

    def _with_mask(self, info: dict | None) -> dict | None:
        return {"action_mask": self._masks(), **(info or {})} if self._masks else info


class VectorDriver:
    def __init__(self, env: VectorEnv, seed: int) -> None:
        self.env = env
        self.n_lanes = self.steps_at_once = env.num_envs
        self.waiting = np.arange(env.num_envs)
        # The attribute comes first, because ALE's vector env overwrites the metadata of every other one.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if type(env.unwrapped).__module__.startswith("gymnasium.envs."):
            mode = None  # Gymnasium's native vector envs have no such attribute, and all reset on the next step.
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._seed: int | None = seed
        self._started: Outcomes | None = None
        self._ended = np.zeros(self.n_lanes, bool)
        self._abandoned = True
        self._has_masks = (member := member_of(env)) is not env and _mask_method(member) is not None
        if self._has_masks and self._mode is AutoresetMode.SAME_STEP:
            raise ValueError('In same-step autoreset mode, masks must come in info["action_mask"].')

    def starts(self) -> Outcomes | None:
        if self._abandoned:
            self._reset(self.waiting, seed=self._seed)
            self._abandoned = False
            self._seed = None
        elif self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._reset(self.waiting[self._ended], options={"reset_mask": self._ended.copy()})
        started = self._started
        self._started = None
        return started

    def _reset(self, lanes: np.ndarray, **kwargs: Any) -> None:
        batch, info = _call(self.env.reset, _RESET, **kwargs)
        self._started = self._shown(lanes, batch, self._with_masks(info))
        self._ended = np.zeros(self.n_lanes, bool)

    def step(self, codes: np.ndarray, actions: Actions) -> Outcomes | None:
        batch, rewards, terminated, truncated, info = _call(self.env.step, _STEP, actions.decode_batch(codes))
        info = self._with_masks(info)
        terminated = self._column("terminated", terminated, bool)
        truncated = self._column("truncated", truncated, bool)
        has_ended = terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP:
            moved = self.waiting
            started = self.waiting[has_ended]
        else:
            # In next-step mode, this step was the reset of a lane that had ended, and its action was ignored.
            moved = self.waiting[~self._ended]
            started = self.waiting[self._ended]
            self._ended = has_ended & ~self._ended
        self._started = self._shown(started, batch, info) if len(started) else None
        if not len(moved):
            return None
        if self._mode is AutoresetMode.SAME_STEP and len(started):
            shown = self._finals(batch, info, has_ended, truncated & ~terminated)
        else:
            shown = self._shown(moved, batch, info)
        rewards = self._column("reward", rewards, float)[moved]
        _check_finite(rewards.item(np.isfinite(rewards).argmin()))
        successes = None
        if has_ended.any():
            last_info = info.get("final_info", {}) if self._mode is AutoresetMode.SAME_STEP else info
            successes = next((_entries(last_info, key, moved) for key in _SUCCESS_KEYS if key in last_info), None)
        return Outcomes(*shown[:5], rewards, terminated[moved], truncated[moved], successes)

    def _column(self, name: str, values: Any, kind: type) -> np.ndarray:
        array = np.asarray(values)
        if array.shape == (self.n_lanes,) and array.dtype.kind in ("b" if kind is bool else "biuf"):
            return array.astype(kind, copy=False)
        return np.array([(_boolean if kind is bool else _scalar)(name, values[lane]) for lane in self.waiting], kind)

    def _shown(self, lanes: np.ndarray, batch: object, info: dict[str, Any]) -> Outcomes:
        masks = _entries(info, "action_mask", lanes)
        if isinstance(batch, Mapping) and "action_mask" in batch:
            own = list(iterate(self.env.observation_space["action_mask"], batch["action_mask"]))  # type: ignore[index]
            masks = [masks[at] if masks and masks[at] is not None else own[lane] for at, lane in enumerate(lanes)]
        never = np.zeros(len(lanes), bool)
        return Outcomes(lanes, batch, lanes, masks, _entries(info, "lives", lanes), np.zeros(len(lanes)), never, never)

    def _finals(self, batch: object, info: dict[str, Any], has_ended: np.ndarray, is_cut: np.ndarray) -> Outcomes:
        """In same-step mode, a lane that has ended shows its next episode, and its last step is in `info`."""
        if is_cut.any():
            space = self.env.single_observation_space
            shown = iterate(self.env.observation_space, batch)
            rows = [info["final_obs"][lane] if is_cut[lane] else each for lane, each in enumerate(shown)]
            empty: Any = create_empty_array(space, self.n_lanes)
            batch = concatenate(space, rows, empty)
        going, final = (self._shown(self.waiting, batch, each) for each in (info, info.get("final_info", {})))

        def either(usual: list | None, last: list | None) -> list | None:
            lanes = (last if is_last else usual for is_last in has_ended)
            return (usual or last) and [own and own[lane] for lane, own in enumerate(lanes)]

        return going._replace(masks=either(going.masks, final.masks), lives=either(going.lives, final.lives))

    def _with_masks(self, info: dict[str, Any] | None) -> dict[str, Any]:
        if self._has_masks:
            return {"action_mask": self.env.unwrapped.call("action_masks"), **(info or {})}  # type: ignore[attr-defined]
        return info or {}

    def abandon(self) -> None:
        self._abandoned = True

    def generator_state(self) -> None:
        return None


def _entries(stacked: Mapping[str, Any], key: str, lanes: np.ndarray) -> list | None:
    return [_entry(stacked, key, lane) for lane in lanes.tolist()] if key in stacked else None


def _entry(stacked: Mapping[str, Any], key: str, lane: int) -> Any:
    """A vector env stacks each entry, within dicts too, and marks the lanes that gave it under `_name`."""
    if f"_{key}" in stacked and not stacked[f"_{key}"][lane]:
        return None
    if isinstance(each := stacked[key], Mapping):
        return {name: own for name in each if name[:1] != "_" and (own := _entry(each, name, lane)) is not None}
    return each[lane]


class Driver(Protocol):
    n_lanes: int
    steps_at_once: int  # How many of a step's outcomes are counted before callbacks see them.

    @property
    def waiting(self) -> np.ndarray:
        """The lanes whose actions `step` takes next."""

    def starts(self) -> Outcomes | None: ...

    def step(self, codes: np.ndarray, actions: Actions) -> Outcomes | None: ...

    def abandon(self) -> None:
        """Start new episodes in every lane."""

    def generator_state(self) -> Json | None: ...


def make_driver(env: Env, seed: int, generator_state: Json | None = None) -> Driver:
    return VectorDriver(env, seed) if isinstance(env, VectorEnv) else SingleDriver(env, seed, generator_state)


def step_limit(env: Env) -> int:
    """The env's own time limit, if it declares one."""
    limits = [getattr(layer, "_max_episode_steps", None) for layer in layers_of(member_of(env))]
    limits += [env.spec and env.spec.max_episode_steps, is_atari(member_of(env)) and MAX_GAME_STEPS]
    return max((limit for limit in limits if limit), default=DEFAULT_MAX_STEPS)
