"""What a nearly deterministic model teaches the network, which would be slow to learn it from one rare reward."""

from typing import NamedTuple

import numpy as np

from kerashyper.exploration.model import Model

UNBOUNDED = (-np.inf, np.inf)
BEST_STEPS, REHEARSED_SHARE = 4096, 0.25
WIDENING, WIDE_IN_UNITS, WIDE_IN_VALUE = 6, 0.5, 0.1  # How far a gap is widened, at most.


class Lessons(NamedTuple):
    bounds: np.ndarray  # (cells, 2): what the best known way on is worth, and the most that any can be.
    gaps: np.ndarray  # (cells, actions): how much less each action is worth.
    best_slots: np.ndarray  # Steps in the replay that took their cell's best action.
    can_end: np.ndarray  # (): whether any episode has terminated.

    @classmethod
    def of(
        cls, model: Model, slots: np.ndarray, has_doubt: np.ndarray, gamma: float, rng: np.random.Generator
    ) -> "Lessons":
        floors = model.floors(gamma)
        values = floors.max(axis=0)
        gaps, best_slots = np.ascontiguousarray((values - floors).T), slots[model.best_steps(floors, BEST_STEPS, rng)]
        highest = np.where(has_doubt, np.inf, values + model.shortfall(values, gamma))
        return cls(np.column_stack([values, highest]), gaps, best_slots, np.array(model.can_end))

    def rehearse(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        """Give part of each batch to the best actions."""
        if len(self.best_slots):
            own = slots[:, : int(slots.shape[1] * REHEARSED_SHARE)]
            own[:] = self.best_slots[rng.integers(len(self.best_slots), size=own.shape)]

    def bounds_of(self, cells: np.ndarray) -> np.ndarray:
        return np.where((cells < len(self.bounds))[..., None], self.bounds.take(cells, 0, mode="clip"), UNBOUNDED)

    def margins(self, cells: np.ndarray, actions: np.ndarray, unit: float) -> np.ndarray:
        """A step that goes nowhere loses only 1 - γ of the value, which is within a network's error."""
        cells = np.where(cells < len(self.bounds), cells, 0)  # Nothing is known of a new cell, and the end has no gaps.
        gaps, wide = (
            self.gaps[cells, actions],
            np.minimum(WIDE_IN_UNITS * unit, WIDE_IN_VALUE * abs(self.bounds[cells, 0])),
        )
        return np.maximum(np.minimum(WIDENING * gaps, wide) - gaps, 0)
