"""Bringing contexts and rewards to the scale that the network's settings assume, as they arrive."""

import math
from dataclasses import dataclass

import numpy as np

LIMIT = 8.0  # No scaled feature is larger.
ENERGY = 16.0  # The most that a scaled context's squared length may be, on average.
FLOOR_COUNT = 5


class ContextScaler:
    """Centres and scales each feature by quantiles, so that outliers do not flatten the rest, and bounds it.

    A feature is rescaled only when it is well off, since the network has to adapt to each change.
    """

    def __init__(self, width: int, limits_length: bool) -> None:
        self.centre, self.factor = np.zeros(width, np.float32), np.ones(width, np.float32)
        self.gain = np.ones(1, np.float32)
        self._limits_length = limits_length

    def widen(self, width: int) -> None:
        new = (0, width - len(self.centre))
        self.centre, self.factor = np.pad(self.centre, new), np.pad(self.factor, new, constant_values=1)

    def calibrate(self, sample: np.ndarray) -> None:
        median = np.sort(sample, axis=0)[(len(sample) - 1) // 2]
        deviations = np.sort(np.abs(sample - median), axis=0)
        # The upper quartile of the deviations that are not zero: 1.15 for a standard normal, 1 for one-hot.
        n_varied = np.count_nonzero(deviations > 1e-6 * np.abs(median) + 1e-30, axis=0)
        scale = deviations[len(sample) - 1 - n_varied // 4, np.arange(len(median))].astype(np.float64)
        ratio = scale * self.factor
        is_off = (n_varied > 0) & ((ratio < 2 / 3) | (ratio > 3 / 2))
        self.factor[is_off] = 1 / scale[is_off]
        is_off |= np.abs(median - self.centre) > 1 / self.factor
        self.centre[is_off] = median[is_off]
        if self._limits_length:
            # Adam moves each weight equally fast, so a wide input would move the first layer too fast.
            gain = math.sqrt(ENERGY / max(np.square(self(sample) / self.gain).sum(axis=1).mean(), ENERGY))
            if not 0.8 < gain / self.gain[0] < 1.25:
                self.gain[0] = gain

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x - self.centre
        # z / (1 + |z| / LIMIT) for z = x · factor, in an order that cannot overflow.
        return x / (np.abs(x) * (1 / (LIMIT * self.gain)) + 1 / (self.factor * self.gain))


@dataclass
class RewardScaler:
    """The network learns (reward - centre) / unit."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0
    low: float = 0.0
    high: float = 0.0
    n_lowest: int = 0

    def watch(self, reward: float) -> None:
        self.count += 1
        self.n_lowest = 1 if reward < self.low else self.n_lowest + (reward == self.low)
        self.low, self.high = (min(self.low, reward), max(self.high, reward)) if self.count > 1 else (reward, reward)
        shift = reward - self.mean
        self.mean += shift / self.count
        self.variance += (shift * (reward - self.mean) - self.variance) / self.count

    @property
    def floor(self) -> float:
        """A lowest reward that keeps recurring, such as no click, is taken to be the lowest possible."""
        return self.low if self.n_lowest >= FLOOR_COUNT else -math.inf

    @property
    def unit(self) -> float:
        """The rewards' range, unless a few outliers have stretched it."""
        return min(self.high - self.low, 8 * math.sqrt(self.variance)) or abs(self.mean) or 1.0

    @property
    def centre(self) -> float:
        """The middle of that range: what an untried arm is expected to pay."""
        unit = self.unit
        return (max(self.low, self.mean - unit) + min(self.high, self.mean + unit)) / 2
