"""Two well-known small tasks, for `recipes.suite`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    """Turn random bits into other random bits, one flip a step (Andrychowicz and others, 2017). A miss costs 1."""

    def __init__(self, n_bits: int = 30) -> None:
        self.n_bits = n_bits
        names = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({name: spaces.MultiBinary(n_bits) for name in names})
        self.action_space = spaces.Discrete(n_bits)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return -(achieved_goal != desired_goal).any(axis=-1).astype(np.float32)

    def _observation(self) -> dict[str, np.ndarray]:
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.n_bits), dtype=np.int8)
        self.n_steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.bits[action] ^= 1
        self.n_steps += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self._observation(), reward, reward == 0, self.n_steps == self.n_bits, {"is_success": reward == 0}


class TMaze(gymnasium.Env):
    """A sign at the start says which way to turn at the end of a corridor (Bakker, 2001).

    The observation is the sign, or that this is the corridor, or the junction. The actions are north, east, south and
    west. The right turn pays 4, and the wrong one or a wall costs 0.1. An episode may be four corridors long.
    """

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(4)
    CORRIDOR = 2
    JUNCTION = 3

    def __init__(self, length: int = 50) -> None:
        self.length = length

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        self.place = self.n_steps = 0
        return self.sign, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        self.n_steps += 1
        if self.place == self.length and action in (0, 2):
            is_right = action == 2 * self.sign
            return self.JUNCTION, 4.0 if is_right else -0.1, True, False, {"is_success": is_right}
        before = self.place
        self.place = min(max(before + {1: 1, 3: -1}.get(action, 0), 0), self.length)
        seen = self.sign if self.place == 0 else self.JUNCTION if self.place == self.length else self.CORRIDOR
        return seen, -0.1 * (self.place == before), False, self.n_steps == 4 * self.length, {"is_success": False}
