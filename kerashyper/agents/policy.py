"""How an agent chooses, greedily and when it explores."""

from abc import ABC, abstractmethod

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.spaces.actions import Actions, Code
from kerashyper.spaces.observations import Encoded
from kerashyper.spaces.seen import Seen


class Policy(ABC):
    actions: Actions
    index_dim: int

    @abstractmethod
    def moments(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each value, of shape (observations, actions), in units of reward."""

    def greedy(self, seen: Seen) -> np.ndarray:
        return self.actions.best(self.moments(seen.encoded)[0][..., None], seen.allowed)

    def look(self, seen: Seen) -> None:  # noqa: B027  A table has nothing to work out.
        """Work out what exploring needs of each observation."""

    @abstractmethod
    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        """Indices for one choice, a row each, with a leading 1."""

    @abstractmethod
    def explore_once(self, seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator) -> Code:
        """The action for an `act` that explores with these indices. `seen` holds one observation."""

    @abstractmethod
    def explore(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        """The next action of each of these lanes. A lane draws a new sample when one is due."""

    def figures(self, lanes: Lanes, row: int) -> dict[str, float]:
        """Those of the history's `FIGURES` that an episode has measured, once it has ended."""
        return {}
