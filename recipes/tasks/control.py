"""Two tasks of our own for `recipes.suite`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Shelves(gymnasium.Env):
    """Each day, order 0 to 4 cases for each of ten shelves, given their stocks.

    A case costs 1 and sells for 3, and one that is left overnight costs 0.3. Demand is Poisson, and each shelf has its
    own mean. The van takes 18 cases, and each one more costs 1 extra, which ties the ten choices together.
    """

    observation_space = spaces.Box(0, 12, (10,))
    action_space = spaces.MultiDiscrete([5] * 10)
    demand = np.linspace(0.3, 3, 10)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.stock = np.zeros(10, np.float32)
        self.day = 0
        return self.stock, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        stock = np.minimum(self.stock + action, 12)
        n_cases = action.sum()
        sold = np.minimum(stock, self.np_random.poisson(self.demand))
        self.stock = (stock - sold).astype(np.float32)
        self.day = self.day + 1
        profit = 3 * sold.sum() - n_cases - max(n_cases - 18, 0) - 0.3 * self.stock.sum()
        return self.stock, float(profit), False, self.day == 50, {}


class SparseSwingUp(gymnasium.Wrapper):
    """Gymnasium's pendulum, hanging at rest. It pays 1 for each step within 15° of the top, and nothing else."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        self.env.reset(seed=seed)
        angle = np.pi + self.np_random.uniform(-0.1, 0.1)
        self.env.set_wrapper_attr("state", np.array([angle, 0.0]))
        return np.array([np.cos(angle), np.sin(angle), 0], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(observation[0] > np.cos(np.radians(15))), terminated, truncated, info
