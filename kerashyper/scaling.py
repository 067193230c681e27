"""Bringing observations and rewards to the scale that the network's settings assume."""

import math
from dataclasses import dataclass

import numpy as np


class ObservationScaler:
    """Centres and scales each feature of a vector, once and for good.

    The replay caches the prior's outputs, so the prior's input must never change. The scale is therefore
    measured during the warm-up and then frozen, and later outliers are squashed instead of tracked.
    """

    def __init__(self, width: int) -> None:
        self.centre = np.zeros(width, np.float32)
        self.factor = np.full(width, 0.5, np.float32)  # 0 for a feature that has not varied yet.
        self._all_varied = False

    def calibrate(self, vectors: np.ndarray) -> None:
        # The median and the widest deviation leave one-hot features at 0 and 1, however rare they are.
        self.centre[:] = np.quantile(vectors, 0.5, axis=0, method="lower")
        self.factor[:] = 0
        self._all_varied = False
        self._measure(np.abs(vectors - self.centre).max(axis=0))

    def watch(self, vector: np.ndarray) -> None:
        """Give a feature its scale when it first varies. Until then it was 0, so nothing stored changes."""
        if not self._all_varied:
            self._measure(np.abs(vector - self.centre))

    def _measure(self, deviation: np.ndarray) -> None:
        unknown = self.factor == 0
        # Rounding noise on a constant is no variation.
        varied = unknown & (deviation > 1e-6 * np.abs(self.centre) + 1e-20)
        self.factor[varied] = 0.5 / deviation[varied]
        self._all_varied = not unknown.any()

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return 2 * np.arcsinh((vectors - self.centre) * self.factor)


@dataclass
class RewardScale:
    """Finds the unit in which the network measures value, so that the prior follows the rewards.

    The unit is the largest reward seen, where that shows what the task is about: when every step pays or
    costs, or when the largest reward is a prize at an episode's end. Otherwise small rewards may be tolls or
    decoys on the way to a prize not yet seen, and the unit is at least 1.
    """

    largest_on_the_way: float = 0.0
    largest_at_the_end: float = 0.0
    prize: float = 0.0
    gain_on_the_way: float = 0.0
    has_free_steps: bool = False

    def watch(self, reward: float, terminal: bool) -> None:
        if terminal:
            self.largest_at_the_end = max(self.largest_at_the_end, abs(reward))
            self.prize = max(self.prize, reward)
        elif reward == 0:
            self.has_free_steps = True
        else:
            self.gain_on_the_way = max(self.gain_on_the_way, reward)
            self.largest_on_the_way = max(self.largest_on_the_way, abs(reward))

    @property
    def unit(self) -> float:
        largest = max(self.largest_on_the_way, self.largest_at_the_end)
        return max(largest, 1.0) if self._expects_more else largest or 1.0

    @property
    def _expects_more(self) -> bool:
        return self.has_free_steps and self.prize <= self.largest_on_the_way

    def ceiling(self, gamma: float, unit: float) -> float:
        """The most that any state can be worth, given the rewards seen, in `unit`s.

        Where the agent can walk in circles, each step of a circle adds the optimism of a sampled maximum
        again, until values dwarf the prize and the agent shuns the end of the episode. This bounds them.
        """
        prize = max(self.prize / unit, 1.0 if self._expects_more else 0.0)
        if not self.gain_on_the_way:
            return prize
        # Steady gains do reach their limit, and a ceiling there would flatten the differences between states.
        return prize + 2 * self.gain_on_the_way / unit / (1 - gamma) if gamma < 1 else math.inf
