"""Keeping what was known before a change, until it is clear that the change has lasted."""

import copy
import math
from dataclasses import asdict, dataclass

import numpy as np

from kerashyper.bandits.drift import THRESHOLD, Change
from kerashyper.bandits.model import Model, ModelInput
from kerashyper.runtime.archive import Groups, Json, Reader

EVIDENCE = 4.0  # The log of the odds at which a fall counts as over. They grow with the chances to be wrong.
MOST_A_ROW = 2.0  # So that one large reward does not settle it.
SHORTEST = 5000  # Rows. A trial otherwise lasts for as many as had been learnt before it.


@dataclass
class Trial:
    """A sequential test (CUSUM) of whether the rewards that the `former` linear model expected to be high are so again.

    Attributes:
        output: The one whose rewards fell, or -1 for all.
        shortfall: How far below their predictions they fell.
        least: The lowest prediction of a row that counts. Arms that the former model never played say nothing.
        variance: Of an error.
        n_forgotten: The rows that the change took from the count of those remembered.
        surplus: What the other rows have earned above their predictions. If much, better arms have been found.
    """

    output: int
    shortfall: float
    least: float
    variance: float
    n_forgotten: float
    n_rows: int = 0
    evidence: float = 0.0
    surplus: float = 0.0

    def __post_init__(self) -> None:
        self.former: Model

    @classmethod
    def after(cls, change: Change, linear: Model, n_remembered: float) -> "Trial":
        least = change.predicted - change.shortfall / 4
        trial = cls(change.output, change.shortfall, least, change.variance, n_remembered * (1 - change.kept))
        trial.former = copy_of(linear)
        return trial

    @property
    def has_expired(self) -> bool:
        has_found_better = self.surplus > THRESHOLD * math.sqrt(self.variance * self.n_rows)
        return has_found_better or self.n_rows > max(self.n_forgotten, SHORTEST)

    def has_passed(self, x: ModelInput, outputs: np.ndarray, rewards: np.ndarray) -> bool:
        """Take in a batch, and say whether the fall is over."""
        predicted = self.former.coefficients(x)[np.arange(len(outputs)), outputs, 0]
        self.surplus += float((rewards - predicted)[predicted < self.least].sum())
        errors = (rewards - predicted)[(predicted >= self.least) & ((outputs == self.output) | (self.output < 0))]
        gains = np.minimum((errors + self.shortfall / 2) * self.shortfall / self.variance, MOST_A_ROW)
        self.evidence = max(self.evidence + float(gains.sum()), 0.0)
        self.n_rows += len(outputs)
        return self.evidence > EVIDENCE + math.log1p(self.n_rows)

    def describe(self) -> Json:
        return asdict(self) | {"model": self.former.describe(True)}

    def arrays(self) -> Groups:
        return {f"former/{group}": arrays for group, arrays in self.former.arrays(True).items()}

    @classmethod
    def restore(cls, saved: Json, linear: Model, reader: Reader) -> "Trial":
        trial = cls(**{name: value for name, value in saved.items() if name != "model"})
        trial.former = copy_of(linear)
        trial.former.restore(saved["model"], reader, "former/")
        return trial


def copy_of(linear: Model) -> Model:
    """It shares the generators, which the bandit saves by name."""
    return copy.deepcopy(linear, {id(linear.rngs): linear.rngs})
