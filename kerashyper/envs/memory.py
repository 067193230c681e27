"""A short memory: the last few observations, stacked."""

import copy
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from kerashyper.envs.atari import is_atari
from kerashyper.spaces.config import is_text

MOST_STACKED = 15  # A stack of more vectors could be taken for a picture. A longer memory is a `LongMemory`.
MOST_MEMORY = 100_000
USE_A_LONG_MEMORY = f"Use memory={MOST_STACKED + 1} or more, which is kept by the agent and not stacked by the env."


class Window:
    """The last `size` observations. An episode's first fills it. `space` is that of a whole stack."""

    def __init__(self, space: gymnasium.Space, size: int) -> None:
        self._space = space
        self.frames = deque[Any](maxlen=size)

    def pushed(self, observation: object) -> Any:
        count = 1 if self.frames else self.frames.maxlen or 1
        self.frames.extend([copy.deepcopy(observation)] * count)  # An env may reuse its arrays.
        return self.stack()

    def stack(self) -> Any:
        return _stacked(self._space, self.frames)


def _stacked(space: Space, frames: Sequence) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _stacked(child, [frame[key] for frame in frames]) for key, child in space.items()}
    if not isinstance(space, spaces.Tuple):
        return np.array(frames)
    if all(map(is_text, space)):
        return ("",) * len(space)
    return tuple(_stacked(child, [frame[at] for frame in frames]) for at, child in enumerate(space))


class Memory(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, size: int) -> None:
        super().__init__(env)
        self.observation_space = batch_space(env.observation_space, size)
        self._window = Window(self.observation_space, size)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple:
        observation, info = self.env.reset(seed=seed, options=options)
        self._window.frames.clear()
        return self._window.pushed(observation), info

    def step(self, action: object) -> tuple:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # A terminal observation may be anything, and nothing is chosen in it.
        stack = self._window.stack() if terminated else self._window.pushed(observation)
        return stack, reward, terminated, truncated, info


def remembering(env: gymnasium.Env | VectorEnv, memory: int) -> gymnasium.Env | VectorEnv:
    """An env from `make_env` is not stacked a second time."""
    if memory == 1 or isinstance(env, Memory):
        return env
    if isinstance(env, VectorEnv):
        raise ValueError(f"A stack of {memory} observations is for a single env. {USE_A_LONG_MEMORY}")
    if is_atari(env):
        raise ValueError(f"An Atari game shows its last 4 frames already. {USE_A_LONG_MEMORY}")
    if isinstance(env.observation_space, spaces.Dict) and "action_mask" in env.observation_space.spaces:
        raise ValueError(f'A stack needs its mask as info["action_mask"], not in the observation. {USE_A_LONG_MEMORY}')
    return Memory(env, memory)
