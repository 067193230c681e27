"""The result of off-policy evaluation, for bandits and agents."""

import warnings
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A policy's mean reward for a bandit's decision, or its mean return for an episode.

    Attributes:
        value: The estimate.
        low: The lower end of its confidence interval.
        high: The upper end.
        effective_rows: (Σw)² / Σw² for the importance weights w: about how many rows the estimate rests on.
    """

    value: float
    low: float
    high: float
    effective_rows: float


def reward_range(rewards: np.ndarray) -> tuple[float, float]:
    """The least and the most that a row is taken to be able to pay."""
    if not rewards.any():
        warnings.warn("Every reward in the log is 0. The interval supposes that one would be 1.", stacklevel=3)
        return 0.0, 1.0
    return float(rewards.min()), float(rewards.max())
