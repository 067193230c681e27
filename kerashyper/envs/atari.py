"""Atari preprocessing: 84 × 84 grey, 4 frames a step with max-pooling, 4 steps stacked."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, OrderEnforcing, PassiveEnvChecker

from kerashyper.envs.members import layers_of

FRAME_SKIP, FRAME_STACK, MAX_NO_OPS = 4, 4, 30
MAX_GAME_STEPS = 108_000 // FRAME_SKIP
SCREEN_WIDTH = 160
GAME_OPTIONS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
IDLE_STEPS = 1000  # About a minute of play.


def is_atari(env: Any) -> bool:
    return isinstance(env.unwrapped, AtariEnv | AtariVectorEnv)


def shows_raw_screen(space: gymnasium.Space) -> bool:
    shape = space.shape or ()
    return shape[1:] in ((SCREEN_WIDTH,), (SCREEN_WIDTH, 3)) and shape[0] > SCREEN_WIDTH


def sticky_actions(env: Any) -> float:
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
        env, frames = SingleFrames(env), 1
    else:
        # The user's wrappers may count steps or skip frames themselves, so their step must keep its length.
        frames = _frames_a_step(env)
    meanings = env.unwrapped.get_action_meanings()  # type: ignore[attr-defined]
    no_ops = MAX_NO_OPS // frames if meanings[0] == "NOOP" else 0
    with _without_frame_skip(env):
        env = AtariPreprocessing(env, noop_max=no_ops, frame_skip=max(FRAME_SKIP // frames, 1))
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
    own_skip, game._frameskip = game._frameskip, 1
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

    def step(self, action: Any) -> Any:
        with _without_frame_skip(self.env):
            return self.env.step(action)


class FireOnReset(gymnasium.Wrapper):
    """Presses FIRE, for which some games wait before they start."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.env.reset(seed=seed, options=options)
        observation, _, terminated, truncated, info = self.env.step(1)
        return self.env.reset(options=options) if terminated or truncated else (observation, info)
