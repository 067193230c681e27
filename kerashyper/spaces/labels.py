"""A space of named categories, for the columns of a log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import ArrayLike

from kerashyper.tables.schema import spelt_as


class Labels(spaces.Discrete):
    """A `Discrete` whose members are texts or numbers. Inside the agent, each is its position in `labels`."""

    def __init__(self, labels: Sequence[str | float]) -> None:
        super().__init__(len(labels))
        self.labels = np.array(labels, object if isinstance(labels[0], str) else None)
        self._positions = {label: at for at, label in enumerate(self.labels.tolist())}

    def positions(self, values: ArrayLike) -> np.ndarray:
        """-1 for whatever is no label, in any case and spacing."""
        if np.ndim(values) == 0:
            return np.array(self._position(np.asarray(values).item()))
        codes, distinct = pd.factorize(np.ravel(values), use_na_sentinel=False)
        return np.array(list(map(self._position, distinct.tolist())), np.intp)[codes].reshape(np.shape(values))

    def _position(self, value: object) -> int:
        return self._positions.get(value if value in self._positions else spelt_as(value, self._positions), -1)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        return self.labels.tolist()[super().sample(mask, probability)]

    def contains(self, x: ArrayLike) -> bool:
        return np.ndim(x) == 0 and bool(self.positions(x) >= 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self._positions == other._positions

    def __repr__(self) -> str:
        return f"Labels({self.labels.tolist()!r:.200})"
