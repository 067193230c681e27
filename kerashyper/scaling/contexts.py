"""The scale of a bandit's contexts. It follows them as they arrive, since no prior is cached."""

import math

import numpy as np

LIMIT = 8.0  # No scaled feature is larger.
ENERGY = 16.0  # The most that a scaled context's squared length may be, on average.


class ContextScaler:
    """Centres and scales each feature by quantiles, so that outliers do not flatten the rest, and bounds it.

    A feature is rescaled only when it is well off, since the network has to adapt to each change.
    """

    def __init__(self, width: int, limits_length: bool) -> None:
        self.centre = np.zeros(width, np.float32)
        self.factor = np.ones(width, np.float32)
        self.gain = np.ones(1, np.float32)
        self._limits_length = limits_length

    def widen(self, width: int) -> None:
        new = (0, width - len(self.centre))
        self.centre = np.pad(self.centre, new)
        self.factor = np.pad(self.factor, new, constant_values=1)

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
