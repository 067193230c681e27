"""bsuite's cartpole_swingup: moving costs a little, and only a balanced pole pays."""

import sys
from typing import Any

import gymnasium
import numpy as np

N_LEVELS = 20
PERFECT_RETURN = 700
GOOD_RETURN = 100


class Swingup(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, level: int, seed: int) -> None:
        try:
            from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup
        except ImportError:
            sys.exit("This recipe needs bsuite. Run `pip install bsuite`.")
        self.task = CartpoleSwingup(level / N_LEVELS, x_reward_threshold=1 - level / N_LEVELS, seed=seed)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.task.reset().observation[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        outcome = self.task.step(int(action))
        return outcome.observation[0], float(outcome.reward), outcome.last(), False, {}


def figures(returns: list[float]) -> dict[str, float]:
    """bsuite's score is half for the mean training return, as a share of 700, and half for any episode above 100."""
    mean = float(np.mean(returns))
    score = (min(max(mean / PERFECT_RETURN, 0), 1) + (max(returns) > GOOD_RETURN)) / 2
    return {"training_mean": mean, "training_best": max(returns), "bsuite_score": score}
