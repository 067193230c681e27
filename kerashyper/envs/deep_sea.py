"""DeepSea, the standard test of deep exploration (Osband et al., bsuite)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from kerashyper import checks


class DeepSea(gymnasium.Env):
    """An N × N grid in which one policy out of 2ᴺ finds the treasure.

    The agent starts at the top left and sinks one row a step, moving left or right, for N steps. Moving
    right costs 0.01 / N, and in the bottom-right cell it also pays 1. The best return is 0.99.

    Args:
        size: N.
        mapping_seed: Decides, alone, which action means right in each cell. It gives bsuite's map.
        stochastic: A move right fails with probability 1 / N, and the bottom corners add N(0, 1) noise.
        one_hot: Observe a one-hot vector of length N² instead of the cell's number, row · N + column.

    Attributes:
        right_action: The action that moves right in each cell, of shape (N, N).
    """

    def __init__(self, size: int = 20, mapping_seed: int = 0, stochastic: bool = False, one_hot: bool = False) -> None:
        self.size = size = checks.whole("size", size, high=1000)
        self.stochastic = checks.flag("stochastic", stochastic)
        self.one_hot = checks.flag("one_hot", one_hot)
        mapping_seed = checks.whole("mapping_seed", mapping_seed, low=0, high=2**32 - 1)
        self.right_action = np.random.RandomState(mapping_seed).binomial(1, 0.5, (size, size))
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(0, 1, (size**2,)) if one_hot else spaces.Discrete(size**2)
        self.row = self.column = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int | np.ndarray, dict]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return self._observe(), {}

    def step(self, action: object) -> tuple[int | np.ndarray, float, bool, bool, dict]:
        last = self.size - 1
        if action not in (0, 1):
            raise ValueError(f"DeepSea's actions are 0 and 1. Received: {action!r}")
        if self.row > last:
            raise gymnasium.error.ResetNeeded("The episode has ended: call reset().")
        reward = 0.0
        if self.stochastic and self.row == last and self.column in (0, last):
            reward += self.np_random.standard_normal()
        if action == self.right_action[self.row, self.column]:
            reward += (self.column == last) - 0.01 / self.size
            if not (self.stochastic and self.np_random.random() < 1 / self.size):
                self.column = min(self.column + 1, last)
        else:
            self.column = max(self.column - 1, 0)
        self.row += 1
        return self._observe(), reward, self.row > last, False, {}

    def _observe(self) -> int | np.ndarray:
        # The final observation stays on the bottom row, so that it is a member of the space.
        cell = min(self.row, self.size - 1) * self.size + self.column
        return np.eye(1, self.size**2, cell, dtype=np.float32)[0] if self.one_hot else cell
