"""Simulated campaigns for `recipes.campaigns`. A seed draws the visitors, their clicks and who likes what."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

N_ARMS = 5
N_SEGMENTS = 3
N_NUMBERS = 6


def by_segment(rng: np.random.Generator, segments: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Each segment ranks the offers in its own way, and the numbers tell nothing."""
    return rng.permuted(np.tile(np.linspace(0, 1, N_ARMS), (N_SEGMENTS, 1)), axis=1)[segments]


def by_taste(rng: np.random.Generator, segments: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """A logistic function of all the numbers."""
    logits = numbers @ rng.normal(0, 0.6, (N_NUMBERS, N_ARMS)) + rng.normal(-0.5, 0.5, N_ARMS)
    return 1 / (1 + np.exp(-logits))


def by_band(rng: np.random.Generator, segments: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """One offer suits the extremes of a number, and another its middle. No straight line tells them apart."""
    is_extreme = np.abs(numbers[:, 0]) > 0.67
    return rng.permutation([is_extreme, ~is_extreme, *np.outer([0.55, 0.3, 0.1], np.ones(len(numbers)))]).T


def by_nothing(rng: np.random.Generator, segments: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.tile(rng.permutation(np.linspace(0, 1, N_ARMS)), (len(segments), 1))


class Stream(NamedTuple):
    contexts: np.ndarray  # One-hot segments, and then standard normal numbers.
    means: np.ndarray  # (rows, arms)
    rewards: np.ndarray  # (rows, arms)


@dataclass(frozen=True)
class Campaign:
    """`appeal` runs from 0 to 1, and sets a click rate between the two `rates`."""

    appeal: Callable
    rates: tuple[float, float] = (0.01, 0.06)
    rows: int = 40_000
    batch: int = 100
    pays_revenue: bool = False  # A click is then a sale of a log-normal size, whose mean is 50.
    swaps: bool = False  # Half-way, each visitor's offers take each other's rates, in reverse order.
    cycle: float = 0.0  # The share by which all rates rise and fall over a day of 24 batches.
    outage: int = 0  # Batches whose rewards are lost, half-way.

    def stream(self, seed: int, fraction: float = 1.0) -> Stream:
        rng = np.random.default_rng([seed, 7])
        n_rows = int(self.rows * fraction)
        segments = rng.integers(N_SEGMENTS, size=n_rows)
        numbers = rng.normal(size=(n_rows, N_NUMBERS))
        chances = self.rates[0] + (self.rates[1] - self.rates[0]) * self.appeal(rng, segments, numbers)
        if self.swaps:
            later = chances[n_rows // 2 :]
            order = later.argsort(axis=1)
            np.put_along_axis(later, order, np.take_along_axis(later, order[:, ::-1], axis=1), axis=1)
        chances *= 1 + self.cycle * np.sin(2 * np.pi * (np.arange(n_rows)[:, None] // self.batch / 24 + seed / 5))
        rewards = (rng.random(chances.shape) < chances).astype(float)
        size = 50 if self.pays_revenue else 1
        if self.pays_revenue:
            rewards *= size * rng.lognormal(-0.5, 1, rewards.shape)
        rewards[n_rows // 2 :][: self.outage * self.batch] = 0
        return Stream(np.column_stack([np.eye(N_SEGMENTS)[segments], numbers]), size * chances, rewards)


RARE = (0.002, 0.012)
COMMON = (0.1, 0.4)
CAMPAIGNS = {
    "segments": Campaign(by_segment),
    "noise": Campaign(by_nothing),
    "revenue": Campaign(by_taste, pays_revenue=True, batch=500),
    "bands": Campaign(by_band),
    "segments-swap": Campaign(by_segment, rows=80_000, swaps=True),
    # The defaults were chosen without these.
    "tastes-one-by-one": Campaign(by_taste, rows=15_000, batch=1),
    "rare": Campaign(by_taste, RARE, rows=120_000, batch=5000),
    "rare-noise": Campaign(by_nothing, RARE, rows=100_000, batch=1000),
    "noise-swap": Campaign(by_nothing, swaps=True),
    "cycle": Campaign(by_taste, COMMON, rows=80_000, batch=200, cycle=0.4),
    "outage": Campaign(by_taste, COMMON, rows=80_000, batch=200, outage=1),
    "long-outage": Campaign(by_taste, COMMON, rows=80_000, batch=200, outage=6),
}
