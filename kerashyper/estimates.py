"""The result of off-policy evaluation, for bandits and agents."""

from typing import NamedTuple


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
