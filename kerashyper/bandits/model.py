"""What a bandit needs of its model of the rewards."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
from sklearn.utils import Bunch

from kerashyper.bandits.sparse_rows import SparseRows
from kerashyper.runtime.archive import Groups, Json, Reader

# Residuals hold the model's misfit as well as the noise, and exploring does not shrink the misfit.
NOISE_SHARE = 0.75
ModelInput = np.ndarray | SparseRows
ModelRows = TypeVar("ModelRows", bound=ModelInput)


class Model(ABC, Generic[ModelRows]):
    """It has an output for each named arm, or one for all arms with features. The defaults are a linear model's.

    Attributes:
        can_grow: Whether it can take more features.
        rows_a_call: The most rows that it learns while acting waits.
    """

    settings: Bunch
    rngs: dict[str, np.random.Generator]
    can_grow = True
    rows_a_call: int

    @abstractmethod
    def coefficients(self, x: ModelRows) -> np.ndarray:
        """Of shape (rows, outputs, 1 + M), in units of reward."""

    @abstractmethod
    def learn(self, x: ModelRows, outputs: np.ndarray, rewards: np.ndarray) -> None: ...

    @property
    @abstractmethod
    def noise_scale(self) -> float: ...

    @abstractmethod
    def add_outputs(self, count: int) -> None: ...

    @abstractmethod
    def forget(self, kept: float) -> None:
        """Count each row so far as this share of a row."""

    def remember(self, n_rows: float) -> None:
        """Learn again from so many rows that were forgotten."""

    def check_width(self, width: int) -> None:
        """Refuse more features than it can hold."""

    def widen(self, width: int) -> None:
        """Add features that have been 0 so far."""

    @property
    def linear(self) -> "Model | None":
        return self

    def for_linear(self, x: ModelRows) -> ModelRows:
        return x

    def configure(self, settings: Bunch) -> None:
        self.settings = settings

    def resolved(self) -> Json:
        """The settings that it has worked out."""
        return {"noise_scale": self.noise_scale}

    @abstractmethod
    def describe(self, with_replay: bool) -> Json: ...

    @abstractmethod
    def arrays(self, with_replay: bool) -> Groups: ...

    @abstractmethod
    def restore(self, saved: Json, reader: Reader, prefix: str = "") -> None: ...


def reward_span(reward_range: np.ndarray) -> float:
    low, high = reward_range.tolist()
    return high - low if high > low else (abs(high) if high == low else 0) or 1.0
