"""What the stored steps say about the cells, and value iteration on that."""

import numpy as np
from scipy.sparse import csr_array

from kerashyper.replay import Replay

MOST_SWEEPS, SWEEPS_A_CHECK = 1000, 4
DOUBT_DISCOUNT = 0.995
MOST_REPEATS = 4  # A pair that has been tried very often says no more about the others than one tried a few times.
SWEEP_OVERHEAD, STEP_COST = 4000, 20  # In the time that a sweep takes for one entry.


class Model:
    """Counts of where each action led from each cell. Tables have the shape (actions, cells).

    Attributes:
        work: The time that it has taken so far, counted in entries so that it is the same on every machine.
    """

    def __init__(
        self, replay: Replay, slots: np.ndarray, starts: np.ndarray, arrivals: np.ndarray, n_cells: int
    ) -> None:
        self.shape, self.size = (replay.layout.n_actions, n_cells), replay.layout.n_actions * n_cells
        self._pairs, self._arrivals = replay.steps["action"][slots].astype(np.int64) * n_cells + starts, arrivals
        self._rewards, self.visits = replay.steps["reward"][slots], self.total(None)
        edges, self._counts = np.unique(self._pairs * n_cells + arrivals, return_counts=True)
        self._owners, columns = np.divmod(edges, n_cells)
        ends = np.cumsum(np.bincount(self._owners + 1, minlength=self.size + 1))
        self._chances = csr_array(
            (self._counts / self.visits.ravel()[self._owners], columns, ends), (self.size, n_cells)
        )
        self.work, self.can_end = STEP_COST * (len(slots) + SWEEP_OVERHEAD), not arrivals.all()

    def total(self, values: np.ndarray | None) -> np.ndarray:
        """The sum of a number for each step, over the steps of each action in each cell."""
        return np.bincount(self._pairs, values, self.size).reshape(self.shape)

    def expected(self, values: np.ndarray) -> np.ndarray:
        """The mean of the next cell's value, which is 0 for an untried action."""
        self.work += SWEEP_OVERHEAD + self.size + len(self._counts)
        return (self._chances @ values).reshape(self.shape)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / np.maximum(self.visits, 1)

    def _deviations(self, values: np.ndarray) -> np.ndarray:
        return values - self._mean(values).ravel()[self._pairs]

    @property
    def repeats(self) -> np.ndarray:
        return np.clip(self.visits - 1, 0, MOST_REPEATS)

    def _typical(self, table: np.ndarray) -> float:
        return float((table * self.repeats).sum() / max(self.repeats.sum(), 1))

    def randomness(self) -> float:
        """The chance that two tries of an action in a cell differ, in where they lead or in what they pay."""
        alike = np.bincount(self._owners, self._counts * (self._counts - 1), self.size).reshape(self.shape)
        pays_alike = self.total(np.abs(self._deviations(self._rewards)) > 1e-9 * np.abs(self._rewards)) == 0
        return self._typical(1 - pays_alike * alike / np.maximum(self.visits * (self.visits - 1), 1))

    def doubt_ahead(self, spreads: np.ndarray) -> np.ndarray:
        """The largest spread that can be reached after each action, discounted by how far away it is."""
        # From below. From above, a value would take hundreds of sweeps to leave a loop.
        values, tolerance = spreads.max(axis=0), 0.02 * spreads.max()
        for sweep in range(MOST_SWEEPS):
            ahead = self.expected(DOUBT_DISCOUNT * values)
            before, values = values, np.maximum(spreads, ahead).max(axis=0)
            if sweep % SWEEPS_A_CHECK == 0 and (values - before).max() <= tolerance / 4:
                break
        return ahead

    def floors(self, gamma: float) -> np.ndarray:
        """What each action is worth at least, if tried ones follow it. Each step loses its standard error."""
        rewards = self._mean(self._rewards)
        floors = self._values(rewards, gamma)
        errors = self.total(np.square(self._deviations(self._rewards + gamma * floors.max(axis=0)[self._arrivals])))
        noise = self._typical(errors / np.maximum(self.visits - 1, 1)) ** 0.5
        if noise <= 1e-6 * np.ptp(self._rewards):
            return floors
        return self._values(rewards - noise / np.sqrt(np.maximum(self.visits, 1)), gamma)

    def shortfall(self, values: np.ndarray, gamma: float) -> float:
        """How far below the model's own values these can be, by what one more sweep adds to them."""
        following = np.where(self.visits > 0, self._mean(self._rewards) + self.expected(gamma * values), -np.inf)
        return max((following - values).max(), 0) / (1 - gamma) if gamma < 1 else np.inf

    def best_steps(self, floors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw among the steps that took their cell's best action, evenly over the cells that lead to any gain.

        Whatever came of that action is as likely to be drawn as it was to happen, so a lucky reward is not favoured.
        """
        values = floors.max(axis=0)
        is_best = (floors == values) & (values > floors.min() + 1e-6 * np.ptp(floors))
        weights = (is_best / np.maximum(self.visits, 1)).ravel()[self._pairs]
        return rng.choice(len(weights), count, p=weights / weights.sum()) if weights.any() else np.zeros(0, int)

    def _values(self, rewards: np.ndarray, gamma: float) -> np.ndarray:
        """They rise from the lowest possible, so they are bounds however early the sweeps end."""
        is_tried = self.visits > 0
        worst, horizon = rewards[is_tried].min(), 1 / max(1 - gamma, 1 / MOST_SWEEPS)
        lowest = min(worst * horizon, worst) if self.can_end else worst * horizon
        rewards, values = np.where(is_tried, rewards, lowest), np.full(self.shape[1], lowest)
        rewards[:, 0] = values[0] = 0
        tolerance = 1e-3 * np.ptp(self._rewards)
        for sweep in range(min(int(3 * horizon), MOST_SWEEPS)):
            floors = rewards + self.expected(gamma * values)
            before, values = values, floors.max(axis=0)
            if sweep % SWEEPS_A_CHECK == 0 and (values - before).max() <= tolerance:
                break
        return floors
