"""What the steps say about each action in each cell: where it leads, what it pays, and the hypermodel's spread."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kerashyper.runtime.archive import Arrays

END = 0  # The cell that a terminal step leads to.
LEAST_NOISE = 0.15  # σ of a step that paid as expected, since a rare outcome may still come. The prior's spread is 1.
PRIZE_NOISE = 20.0  # σ of a pair's first prize. The pair then outweighs untried ones for about so many tries.
DISCOUNT = 0.995
MOST_SWEEPS = 500
SWEEPS_A_CHECK = 4
SWEEP_OVERHEAD = 2000  # In the time that a sweep takes for one edge.


class Steps(NamedTuple):
    """One step, or a column of many, with cells in place of observations."""

    start: Any
    action: Any
    reward: Any
    arrival: Any
    perturbation: Any
    is_prize: Any


class Table:
    """Columns that grow at the end. Each is an attribute, with room to spare beyond `size`."""

    def __init__(self, **columns: np.ndarray) -> None:
        self.names = list(columns)
        self.size = len(next(iter(columns.values())))
        vars(self).update(columns)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> np.ndarray: ...

    def append(self, **values: float) -> int:
        """Add a row, with 0 in the other columns, and return its number."""
        columns = vars(self)
        if self.size == len(columns[self.names[0]]):
            for name in self.names:
                spare = np.zeros_like(columns[name], shape=(self.size + 16, *columns[name].shape[1:]))
                columns[name] = np.concatenate([columns[name], spare])
        for name, value in values.items():
            columns[name][self.size] = value
        self.size += 1
        return self.size - 1

    def used(self) -> Arrays:
        return {name: getattr(self, name)[: self.size] for name in self.names}


class Graph:
    """A *pair* is an action that has been tried in a cell, and an *edge* is a pair with a cell that it has led to.

    After n tries, a pair's hypermodel has the closed form m = Σ σᵢ zᵢ / n. An untried action has the prior's m, of
    length 1. `ahead` is the largest ‖m‖ that a pair can lead to, discounted by how far away it is.
    """

    def __init__(self, cells: Table, pairs: Table, edges: Table) -> None:
        self.cells = cells
        self.pairs = pairs
        self.edges = edges
        self.tried: list[dict[int, int]] = [{} for _ in range(cells.size)]  # For each cell, each action's pair.
        own = pairs.used()
        for pair, (cell, action) in enumerate(zip(own["cell"].tolist(), own["action"].tolist(), strict=True)):
            self.tried[cell][action] = pair
        ends = zip(edges.used()["pair"].tolist(), edges.used()["to"].tolist(), strict=True)
        self._edge_of = {each: edge for edge, each in enumerate(ends)}

    @classmethod
    def of(cls, steps: Steps, n_allowed: np.ndarray) -> tuple["Graph", np.ndarray]:
        """`n_allowed` counts the actions of each cell. Also returns each step's pair."""
        n_cells = len(n_allowed)
        keys, firsts, owners, visits = np.unique_all(steps.action * n_cells + steps.start)
        action, cell = np.divmod(keys, n_cells)
        prized, first_prizes = np.unique(owners[steps.is_prize], return_index=True)
        noises = np.full(len(owners), LEAST_NOISE)
        noises[np.flatnonzero(steps.is_prize)[first_prizes]] = PRIZE_NOISE
        sums = np.column_stack([np.bincount(owners, noises * column) for column in steps.perturbation.T])
        pairs = Table(
            cell=cell,
            action=action,
            visits=visits,
            reward=np.bincount(owners, steps.reward) / visits,
            has_varied=np.bincount(owners, _differ(steps.reward, steps.reward[firsts][owners])) > 0,
            has_prize=np.isin(np.arange(len(keys)), prized),
            sums=sums,
            spread=np.linalg.norm(sums, axis=1) / visits,
            ahead=np.zeros(len(keys)),
        )
        keys, counts = np.unique(owners * n_cells + steps.arrival, return_counts=True)
        cells = Table(untried=n_allowed - np.bincount(cell, minlength=n_cells))
        return cls(cells, pairs, Table(pair=keys // n_cells, to=keys % n_cells, count=counts)), owners

    def add_cell(self, n_allowed: int) -> int:
        self.tried.append({})
        return self.cells.append(untried=n_allowed)

    def add(self, step: Steps) -> int:
        """Count one step, and return its pair."""
        cell, action, reward, arrival, perturbation, is_prize = step
        pairs = self.pairs
        if (pair := self.tried[cell].get(action)) is None:
            pair = self.tried[cell][action] = pairs.append(cell=cell, action=action, reward=reward)
            self.cells.untried[cell] -= 1
        if (edge := self._edge_of.get((pair, arrival))) is None:
            edge = self._edge_of[pair, arrival] = self.edges.append(pair=pair, to=arrival)
        self.edges.count[edge] = count = self.edges.count.item(edge) + 1
        pairs.visits[pair] = visits = pairs.visits.item(pair) + 1
        if _differ(reward, mean := pairs.reward.item(pair)):
            pairs.reward[pair] = mean + (reward - mean) / visits
            pairs.has_varied[pair] = True
        total = pairs.sums[pair]
        if is_prize and not pairs.has_prize[pair]:
            total += PRIZE_NOISE * perturbation
            pairs.has_prize[pair] = True
        else:
            total += LEAST_NOISE * perturbation
        pairs.spread[pair] = math.sqrt(total.dot(total)) / visits
        # Between two plans this lowers what was expected of a path that has led nowhere.
        pairs.ahead[pair] += (DISCOUNT * self.highest_spread(arrival) - pairs.ahead.item(pair)) * count / visits
        return pair

    def action_with(self, cell: int, reward: float, arrival: int, default: int) -> int:
        """One that has had this outcome in this cell."""
        alike = (
            action
            for action, pair in self.tried[cell].items()
            if (pair, arrival) in self._edge_of and self.pairs.reward.item(pair) == reward
        )
        return next(alike, default)

    def spreads_ahead(self, cell: int) -> dict[int, float]:
        """For each action that has been tried: its own spread, or one that it leads to."""
        spread = self.pairs.spread.item
        ahead = self.pairs.ahead.item
        return {action: max(spread(pair), ahead(pair)) for action, pair in self.tried[cell].items()}

    def highest_spread(self, cell: int) -> float:
        return max([float(self.cells.untried.item(cell) > 0), *self.spreads_ahead(cell).values()])

    def best(self, values: np.ndarray, least: np.ndarray) -> np.ndarray:
        """From a value for each pair, the highest in each cell, or `least` if that is more."""
        highest = least.copy()
        np.maximum.at(highest, self.pairs.cell[: self.pairs.size], values)
        return highest

    def own_spreads(self) -> np.ndarray:
        """The largest in each cell."""
        return self.best(self.pairs.used()["spread"], (self.cells.used()["untried"] > 0).astype(float))

    def plan(self) -> int:
        """Work out `ahead` by value iteration. Return the work done, counted in edges so as to be reproducible."""
        pairs = self.pairs.used()
        edges = self.edges.used()
        owners = edges["pair"]
        to = edges["to"]
        chances = edges["count"] / pairs["visits"][owners]
        stays = to == pairs["cell"][owners]
        # An action can be repeated until it leaves the cell. Summing over that saves a sweep for each small step.
        staying = np.bincount(owners, chances * stays, self.pairs.size)
        weights = DISCOUNT * chances * ~stays / (1 - DISCOUNT * staying[owners])
        # From below. From above, a value would take hundreds of sweeps to leave a loop.
        values = own = self.own_spreads()
        for sweep in range(1, MOST_SWEEPS + 1):
            ahead = np.bincount(owners, weights * values[to], self.pairs.size)
            before = values
            values = self.best(ahead, own)
            if sweep % SWEEPS_A_CHECK == 0 and (values - before).max() <= 0.002 * min(own.max(), 1):
                break
        pairs["ahead"][:] = ahead
        return (sweep + SWEEPS_A_CHECK) * (SWEEP_OVERHEAD + self.edges.size)

    def arrays(self) -> Arrays:
        tables = {"cells": self.cells, "pairs": self.pairs, "edges": self.edges}
        return {f"{kind}/{name}": column for kind, table in tables.items() for name, column in table.used().items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Graph":
        def table(kind: str) -> Table:
            return Table(**{name.removeprefix(kind): each for name, each in arrays.items() if name.startswith(kind)})

        return cls(table("cells/"), table("pairs/"), table("edges/"))


def actions_by_outcome(steps: Steps, is_known: np.ndarray) -> np.ndarray:
    """`Graph.action_with` for many steps, from those of them that are `is_known`."""
    _, outcomes = np.unique(np.column_stack([steps.start, steps.reward, steps.arrival]), axis=0, return_inverse=True)
    alike = np.full(len(outcomes), -1)
    alike[outcomes[is_known]] = steps.action[is_known]
    return np.where(is_known | (alike[outcomes] < 0), steps.action, alike[outcomes])


def _differ(reward: Any, other: Any) -> Any:
    """By more than rounding."""
    return abs(reward - other) > 1e-11 * abs(other)
