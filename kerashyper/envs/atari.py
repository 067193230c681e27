"""Atari preprocessing: 84 × 84 grey, 4 frames a step with max-pooling, 4 steps stacked."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv
from gymnasium.wrappers import FrameStackObservation, OrderEnforcing, PassiveEnvChecker
from scipy.sparse import csr_array

from kerashyper.envs.members import Env, layers_of

FRAME_SKIP = 4
FRAME_STACK = 4
MAX_NO_OPS = 30
MAX_GAME_STEPS = 108_000 // FRAME_SKIP
SCREEN_WIDTH = 160
SIDE = 84
GAME_OPTIONS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
IDLE_STEPS = 1000  # About a minute of play.


def is_atari(env: Env) -> bool:
    return isinstance(env.unwrapped, AtariEnv | AtariVectorEnv)


def shows_raw_screen(space: gymnasium.Space) -> bool:
    shape = space.shape or ()
    return shape[1:] in ((SCREEN_WIDTH,), (SCREEN_WIDTH, 3)) and shape[0] > SCREEN_WIDTH


def sticky_actions(env: Env) -> float:
    if isinstance(env.unwrapped, AtariEnv):
        return round(env.unwrapped.ale.getFloat("repeat_action_probability"), 6)
    return float(env.spec.kwargs.get("repeat_action_probability", 0.0)) if env.spec else 0.0


def preprocess(env: gymnasium.Env) -> gymnasium.Env:
    """Preprocess a game that still shows its raw screen. What the user has preprocessed is left alone."""
    if not shows_raw_screen(env.observation_space):
        if len(env.observation_space.shape or ()) == 2:
            warnings.warn(
                "This Atari env is already preprocessed and is used as it is, but a single frame shows no "
                "motion. Add gymnasium.wrappers.FrameStackObservation(env, 4).",
                stacklevel=2,
            )
        return env
    if all(isinstance(layer, OrderEnforcing | PassiveEnvChecker | AtariEnv) for layer in layers_of(env)):
        env = SingleFrames(env)
        frames = 1
    else:
        # The user's wrappers may count steps or skip frames themselves, so their step must keep its length.
        frames = _frames_a_step(env)
    meanings = env.unwrapped.get_action_meanings()  # type: ignore[attr-defined]
    no_ops = MAX_NO_OPS // frames if meanings[0] == "NOOP" else 0
    env = SmallGrey(env, no_ops, max(FRAME_SKIP // frames, 1))
    if meanings[1] == "FIRE":
        env = FireOnReset(env)
    return FrameStackObservation(env, FRAME_STACK)


def _frames_a_step(env: Any) -> int:
    env.reset()
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    env.step(0)
    return max(env.unwrapped.ale.getEpisodeFrameNumber() - before, 1)


@contextmanager
def _without_frame_skip(env: Any) -> Iterator[None]:
    game = env.unwrapped
    own_skip = game._frameskip
    game._frameskip = 1
    try:
        yield
    finally:
        game._frameskip = own_skip


class IdleWatch:
    """Notices an agent that only goes round the same screens, as one does that never serves in Breakout."""

    def __init__(self) -> None:
        self._screens: set[int] = set()
        self._n_repeats = 0

    def is_idle(self, observation: np.ndarray, reward: float) -> bool:
        if reward:
            self._screens.clear()
        screen = hash((observation[-1] if observation.ndim > 2 else observation).tobytes())
        self._n_repeats = self._n_repeats + 1 if screen in self._screens else 0
        self._screens.add(screen)
        return self._n_repeats >= IDLE_STEPS


class SingleFrames(gymnasium.Wrapper):
    """Moves one frame a step, as max-pooling needs, and leaves the user's instance as it was."""

    def step(self, action: object) -> tuple:
        with _without_frame_skip(self.env):
            return self.env.step(action)


class SmallGrey(gymnasium.Wrapper):
    """Starts with up to `no_ops` idle frames. A step shows the brighter of its last two frames, shrunk by area."""

    def __init__(self, env: gymnasium.Env, no_ops: int, n_frames: int) -> None:
        super().__init__(env)
        self.no_ops = no_ops
        self.n_frames = n_frames
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)

    def _screen(self) -> np.ndarray:
        return self.env.unwrapped.ale.getScreenGrayscale()  # type: ignore[attr-defined]

    def _shrunk(self, screen: np.ndarray) -> np.ndarray:
        rows, columns = map(_area_weights, screen.shape)
        return np.rint((columns @ (rows @ screen.astype(np.float32)).T).T).astype(np.uint8, order="C")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple:
        _, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.unwrapped.np_random.integers(1, self.no_ops + 1) if self.no_ops else 0):
            *_, terminated, truncated, info = self.env.step(0)
            if terminated or truncated:
                _, info = self.env.reset(options=options)
        return self._shrunk(self._screen()), info

    def step(self, action: object) -> tuple:
        total = 0.0
        screens = []
        for frames_left in reversed(range(self.n_frames)):
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if frames_left < 2 or terminated or truncated:
                screens.append(self._screen())
            if terminated or truncated:
                break
        return self._shrunk(np.maximum(screens[0], screens[-1])), total, terminated, truncated, info


@functools.cache
def _area_weights(size: int) -> csr_array:
    """How much of each of `SIDE` new pixels each of `size` old ones covers."""
    edges = np.linspace(0, size, SIDE + 1)[:, None]
    old = np.arange(size)
    overlaps = np.minimum(edges[1:], old + 1) - np.maximum(edges[:-1], old)
    return csr_array((overlaps.clip(0) * SIDE / size).astype(np.float32))


class FireOnReset(gymnasium.Wrapper):
    """Presses FIRE, for which some games wait before they start."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple:
        self.env.reset(seed=seed, options=options)
        observation, _, terminated, truncated, info = self.env.step(1)
        return self.env.reset(options=options) if terminated or truncated else (observation, info)
