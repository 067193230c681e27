"""A run's step count, and what it has recorded of its episodes."""

import math
from typing import NamedTuple

import numpy as np

from kerashyper.runtime.archive import Arrays, Json, Reader

FIGURES = ("greedy_return", "predicted_value", "realised_value", "spread", "success")  # Only some episodes have these.
_TYPES = {"return": "float64", "length": "int64", "step": "int64"} | dict.fromkeys(FIGURES, "float64")

# For each of some steps: None, or the row of the history for the episode that it ended, but for its "step".
Endings = list[dict[str, float] | None]


class Episode(NamedTuple):
    """A finished training episode.

    Attributes:
        total_reward: Its true return: not clipped, scaled or discounted.
        length: Its number of steps.
        step: The agent's step count when it ended.
    """

    total_reward: float
    length: int
    step: int


class History:
    def __init__(self) -> None:
        self.n_steps = 0
        self.columns: dict[str, list] = {name: [] for name in _TYPES}
        self.evaluations: list[dict[str, float]] = []
        self.metadata: Json = {}
        self.is_observing = False  # Whether the last step came from the user's own loop.

    def count(self, endings: Endings) -> list[Episode]:
        """Add steps to `n_steps`, and return the episodes that they ended."""
        episodes = []
        for step, ending in enumerate(endings, self.n_steps + 1):
            if ending:
                episodes.append(Episode(ending["return"], int(ending["length"]), step))
                for name, column in self.columns.items():
                    column.append(step if name == "step" else ending.get(name, math.nan))
        self.n_steps += len(endings)
        return episodes

    def arrays(self) -> Arrays:
        return {name: np.array(column, _TYPES[name]) for name, column in self.columns.items()}

    def restore(self, reader: Reader) -> None:
        saved = reader.manifest["fitted"]
        self.n_steps = saved["counters"]["n_steps"]
        self.evaluations = saved["evaluations"]
        self.metadata = saved["metadata"]
        for name in _TYPES:
            # Lists are equal only if their NaNs are one object.
            column = reader.read(f"history/{name}").tolist()
            self.columns[name] = [math.nan if math.isnan(value) else value for value in column]
