"""Bringing observations and rewards to the scale that the network's settings assume."""

import math
from dataclasses import dataclass

import numpy as np
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import is_symbolic

MOST_UNITS, MOST_VALUE_UNITS = 50, 25  # That one reward, and a value above the centre, can be worth.


def scaled(observations: list[Tensor], scales: dict[str, Tensor]) -> list[Tensor]:
    """A batch of observations as the network takes them, by `pixel_scales` and an `ObservationScaler`'s arrays."""
    if not observations:
        return observations
    observations = [
        ops.multiply(ops.subtract(ops.cast(x, "float32"), scales[f"pixels/{n}/centre"]), scales[f"pixels/{n}/factor"])
        if f"pixels/{n}/centre" in scales
        else x
        for n, x in enumerate(observations)
    ]
    if "scaler/centre" not in scales:
        return observations
    x = ops.multiply(ops.subtract(observations[-1], scales["scaler/centre"]), scales["scaler/factor"])
    if not is_symbolic(x):
        return [*observations[:-1], 2 * ops.arcsinh(x)]
    # Not every ONNX converter has arcsinh. The limit keeps the square finite.
    size = ops.minimum(ops.abs(x), 1e18)
    return [*observations[:-1], 2 * ops.sign(x) * ops.log(size + ops.sqrt(size * size + 1))]


def pixel_scales(pictures: list[np.ndarray]) -> dict[str, np.ndarray]:
    """From a sample of each picture: each pixel's median, and one factor for all, since most pixels never vary.

    Taking away the background leaves what moves, which a network otherwise spends most of its updates finding.
    """
    scales: dict[str, np.ndarray] = {}
    for n, sample in enumerate(pictures):
        centre = np.quantile(sample, 0.5, axis=0, method="lower").astype(np.float32)
        # The floor is for a sample in which next to nothing has moved.
        floor = (255 if sample.dtype == np.uint8 else float(np.abs(sample).max()) or 1) / 100
        spread = max(math.sqrt(np.square(sample - centre, dtype=float).mean()), floor)
        scales |= {f"pixels/{n}/centre": centre, f"pixels/{n}/factor": np.array(1 / spread, np.float32)}
    return scales


def typical_step(before: np.ndarray, after: np.ndarray) -> float:
    """The median distance between two observations in a row, where they differ."""
    distances = np.linalg.norm(after.astype(float) - before, axis=1)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


class ObservationScaler:
    """Finds a centre and a scale for each feature of a vector, once and for good.

    The prior must stay the same function of an observation. The scale is therefore measured during the warm-up
    and then frozen, and later outliers are squashed instead of tracked.
    """

    def __init__(self, width: int) -> None:
        self.centre = np.zeros(width, np.float32)
        self.factor = np.full(width, 0.5, np.float32)  # 0 for a feature that has not varied yet.
        self.all_varied = False

    def arrays(self) -> dict[str, np.ndarray]:
        return {"scaler/centre": self.centre.copy(), "scaler/factor": self.factor.copy()}

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        return backend.to_numpy(scaled([ops.convert_to_tensor(vectors)], self.arrays())[0])

    def calibrate(self, vectors: np.ndarray) -> None:
        # The median and the widest deviation leave one-hot features at 0 and 1, however rare they are.
        self.centre[:] = np.quantile(vectors, 0.5, axis=0, method="lower")
        self.factor[:] = 0
        self.all_varied = False
        self._measure(np.abs(vectors - self.centre).max(axis=0))

    def watch(self, vector: np.ndarray) -> bool:
        """Give a feature its scale when it first varies, and say so. Until then it was 0, so no prior changes."""
        return self._measure(np.abs(vector - self.centre))

    def _measure(self, deviation: np.ndarray) -> bool:
        unknown = self.factor == 0
        # Rounding noise on a constant is no variation.
        varied = unknown & (deviation > 1e-6 * np.abs(self.centre) + 1e-20)
        self.factor[varied] = 0.5 / deviation[varied]
        self.all_varied = not unknown.any()
        return bool(varied.any())


@dataclass
class ValueScale:
    """The network gives a value as its distance, in `unit`s, from the value of being paid `level` for ever.

    While no episode has terminated, `level` follows the rewards, so adding a constant to them all changes nothing.
    """

    unit: float = 1.0
    level: float = 0.0
    has_rewards: bool = False  # Until some have differed from `level`, the unit is a guess.
    has_terminated: bool = False
    largest: float = 0.0  # Remembered, since a rare reward may leave the replay.

    def centre(self, gamma: float) -> float:
        # The discounts are float32, and with large rewards the difference would show.
        return self.level / (1 - float(np.float32(gamma))) if np.float32(gamma) < 1 else 0.0

    def lift(self, typical: float, gamma: float) -> None:
        """Given what a typical state is known to be worth at least, move a centre that lies below that.

        Far below its targets, a network favours whichever action it has been trained on most.
        """
        if typical - self.centre(gamma) > (MOST_VALUE_UNITS * self.unit if self.has_terminated else 0):
            self.level = typical * (1 - float(np.float32(gamma)))

    def review(self, rewards: np.ndarray, terminals: np.ndarray, highest: float, gamma: float) -> float:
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
        unit = float(sizes.max() * np.mean((sizes / sizes.max()) ** 3) ** (1 / 3))
        self.largest = max(self.largest, float(sizes.max()))
        unit = max(unit, self.largest / MOST_UNITS)
        if self.has_rewards and not self.has_terminated:
            # A reward that is rare so far, and can be had for ever, is worth more than the network could soon reach.
            unit = max(unit, (highest - self.centre(gamma)) / MOST_VALUE_UNITS)
        if self.has_rewards and 1 / 1.5 < unit / self.unit < 1.5:
            return 1.0
        factor = self.unit / unit if self.has_rewards else 1.0
        self.unit, self.has_rewards = unit, True
        return factor


@dataclass
class RewardScale:
    """Finds the unit in which the network measures value, so that the prior follows the rewards.

    The unit is the largest reward seen, if rewards are dense or the largest is a positive terminal one. Otherwise the
    rewards so far may be small step costs or distractions before a sparse goal, and the unit is at least 1.

    Once the unit rests on rewards that were seen, one larger reward does not move it: it takes two.
    """

    unit: float = 1.0  # That of the network's values.
    next_unit: float = 1.0  # What `settle` will make it.
    largest_on_the_way: float = 0.0
    largest_at_the_end: float = 0.0
    prize: float = 0.0  # The largest terminal reward.
    gain_on_the_way: float = 0.0
    has_free_steps: bool = False

    def watch(self, reward: float, terminal: bool) -> None:
        largest = max(self.largest_on_the_way, self.largest_at_the_end)
        if terminal:
            self.largest_at_the_end = max(self.largest_at_the_end, abs(reward))
            self.prize = max(self.prize, reward)
        elif reward == 0:
            self.has_free_steps = True
        else:
            self.gain_on_the_way = max(self.gain_on_the_way, reward)
            self.largest_on_the_way = max(self.largest_on_the_way, abs(reward))
        if largest < self.next_unit / 10 or (self._expects_more and self.next_unit < 1):
            # The unit was a guess, and the values are mostly the prior's, which should follow it.
            self.follow_largest()
        else:
            self.next_unit = max(self.next_unit, min(largest, abs(reward)))
            if terminal and reward > 0 and self.largest_on_the_way and not self.gain_on_the_way:
                self.unit = self.next_unit  # A prior the size of the step costs would be too small to explore.

    def follow_largest(self) -> None:
        largest = max(self.largest_on_the_way, self.largest_at_the_end)
        self.unit = self.next_unit = max(largest, 1.0) if self._expects_more else largest or 1.0

    def settle(self) -> float:
        """Take up the next unit. Return what to multiply the network's values by, so that they mean the same in it."""
        factor, self.unit = self.unit / self.next_unit, self.next_unit
        return factor

    @property
    def _expects_more(self) -> bool:
        return self.has_free_steps and self.prize <= self.largest_on_the_way

    def ceiling(self, gamma: float, unit: float) -> float:
        """The most that any state can be worth, given the rewards seen, in `unit`s.

        Each step around a cycle of states adds the optimism of a sampled maximum again. Without a bound, values there
        would exceed the goal's reward, and the agent would avoid ending the episode.
        """
        prize = max(self.prize / unit, 1.0 if self._expects_more else 0.0)
        if not self.gain_on_the_way:
            return prize
        # Steady gains do reach their limit, and a ceiling there would flatten the differences between states.
        return prize + 2 * self.gain_on_the_way / unit / (1 - gamma) if gamma < 1 else math.inf
