"""One centre and one unit for values, so that the network's settings suit rewards of any size."""

import math
from dataclasses import dataclass

import numpy as np

MOST_UNITS = 50  # That one reward can be worth.
MOST_VALUE_UNITS = 25  # That a value above the centre can be worth.
FLOOR_COUNT = 5


@dataclass
class Normalizer:
    """The network gives a value as its distance, in `unit`s, from the value of being paid `level` for ever.

    While no episode has terminated, `level` follows the rewards, so adding a constant to them all changes nothing.
    When the unit moves, the last layer is rescaled so that values stay as they were, as in PopArt.
    """

    unit: float = 1.0
    level: float = 0.0
    has_rewards: bool = False  # Until some have differed from `level`, the unit is a guess.
    has_terminated: bool = False
    largest: float = 0.0  # Remembered, since a rare reward may leave the replay.

    def centre(self, gamma: float) -> float:
        # The discounts are float32, and with large rewards the difference would show.
        return self.level / (1 - float(np.float32(gamma))) if np.float32(gamma) < 1 else 0.0

    def review(
        self, rewards: np.ndarray, terminals: np.ndarray, highest: float, gamma: float, least_unit: float = 0.0
    ) -> float:
        """Take in the stored rewards, oldest first, and a high value. Return what to multiply the network's by."""
        self.has_terminated |= bool(terminals.any())
        if not self.has_terminated:
            # The median over stretches leaves out those that were spent on exploring.
            recent = rewards[len(rewards) // 2 :]
            ends = np.linspace(0, len(recent), min(max(len(recent) // 100, 1), 32) + 1).astype(int)
            self.level = float(np.median(np.add.reduceat(recent, ends[:-1]) / np.diff(ends)))
        sizes = np.abs(rewards if self.has_terminated else rewards - self.level)
        # One outlier does not set the unit: it takes two, unless it is the prize at the end of steps that only cost.
        is_prize = terminals[largest := sizes.argmax()] and not (rewards[~terminals] > 0).any()
        if not is_prize and len(sizes) > 1:
            sizes[largest] = np.delete(sizes, largest).max() or sizes[largest]
        if sizes.max() <= 1e-12 * abs(self.level):
            return 1.0
        # A higher power than a standard deviation's, so that a rare reward is not worth very many units.
        unit = float(sizes.max() * np.mean(np.square(shares := sizes / sizes.max()) * shares) ** (1 / 3))
        self.largest = max(self.largest, float(sizes.max()))
        unit = max(unit, self.largest / MOST_UNITS, least_unit)
        if self.has_rewards and not self.has_terminated:
            # A reward that is rare so far, and can be had for ever, is worth more than the network could soon reach.
            unit = max(unit, (highest - self.centre(gamma)) / MOST_VALUE_UNITS)
        if self.has_rewards and 1 / 1.5 < unit / self.unit < 1.5:
            return 1.0
        factor = self.unit / unit if self.has_rewards else 1.0
        self.unit = unit
        self.has_rewards = True
        return factor


@dataclass
class RewardScaler:
    """For a bandit, whose values are its rewards. The network learns (reward - centre) / unit."""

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
