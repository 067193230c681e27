"""From a log's rows, in order, to transitions that point to their observations and to each other."""

from typing import NamedTuple

import numpy as np
import pandas as pd

Columns = dict[str, np.ndarray]  # By name, with dots for nesting. An array that has no name is under "".


class Rows(NamedTuple):
    """Rows in the order of their episodes and steps."""

    observations: Columns
    actions: Columns
    rewards: np.ndarray  # NaN in a row that holds only an episode's last observation.
    terminated: np.ndarray
    follows: np.ndarray  # Whether the next row is this one's next step.
    episodes: np.ndarray | None
    names: np.ndarray  # What an error calls each row.
    next_observations: Columns | None = None


class Transitions(NamedTuple):
    observations: Columns
    observation_rows: np.ndarray  # The name of the row that each observation is from.
    starts: np.ndarray
    arrivals: np.ndarray
    successors: np.ndarray  # The next transition, or this one again if there is none.
    actions: Columns
    rewards: np.ndarray
    terminated: np.ndarray
    episodes: np.ndarray  # Numbered from 0.
    firsts: np.ndarray  # Each episode's first observation.
    returns: np.ndarray  # Each episode's.
    lengths: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Transitions":
        """A row is a transition if it ends its episode or its next observation is known."""
        observations = rows.observations
        names = rows.names
        numbers = np.arange(len(rows.rewards))
        follows = rows.follows & ~rows.terminated
        has_acted = ~np.isnan(rows.rewards)
        if later := rows.next_observations:
            for name, column in observations.items():
                follows[:-1] &= (later[name][:-1] == column[1:]).all(axis=tuple(range(1, column.ndim)))
        arrivals = numbers + follows
        is_known = follows | rows.terminated
        if later:
            apart = np.flatnonzero(~is_known & has_acted)
            arrivals[apart] = len(numbers) + np.arange(len(apart))
            is_known[apart] = True
            observations = {name: np.concatenate([column, later[name][apart]]) for name, column in observations.items()}
            names = np.concatenate([names, names[apart]])
        if not len(kept := np.flatnonzero(is_known := is_known & has_acted)):
            raise ValueError("No row of the log is followed by its episode's next step, or is marked as terminated.")
        ends = ~follows if rows.episodes is None else np.diff(rows.episodes, append=-1) != 0
        episodes = np.cumsum(ends) - ends
        return cls(
            observations,
            names,
            kept,
            arrivals[kept],
            np.arange(len(kept)) + (follows & np.roll(is_known, -1))[kept],
            {name: column[kept] for name, column in rows.actions.items()},
            rows.rewards[kept],
            rows.terminated[kept],
            episodes[kept],
            np.flatnonzero(np.roll(ends, 1)),
            np.bincount(episodes, np.nan_to_num(rows.rewards)),
            np.bincount(episodes, has_acted).astype(int),
        )

    def of_episodes(self, is_kept: np.ndarray) -> "Transitions":
        steps = self.without(~is_kept[self.episodes])
        return steps._replace(
            **{name: getattr(self, name)[is_kept] for name in ("firsts", "returns", "lengths")},
            episodes=(np.cumsum(is_kept) - 1)[steps.episodes],
        )

    def without(self, is_dropped: np.ndarray) -> "Transitions":
        """A return then ends before each of these steps."""
        kept = np.flatnonzero(~is_dropped)
        goes_on = (self.successors[kept] > kept) & ~is_dropped[self.successors[kept]]
        names = ("starts", "arrivals", "rewards", "terminated", "episodes")
        return self._replace(
            **{name: getattr(self, name)[kept] for name in names},
            successors=np.arange(len(kept)) + goes_on,
            actions={name: column[kept] for name, column in self.actions.items()},
        )

    def returns_to_go(self, gamma: float) -> np.ndarray:
        """Discounted. An episode that was cut short is taken to go on at the mean reward."""
        gamma = min(gamma, 1 - 1 / (1 + self.lengths.max() * 100))
        has_next = self.successors > np.arange(len(self.starts))
        horizon = min(1 / (1 - gamma), len(self.rewards) / max(self.terminated.sum(), 1e-9))
        returns = self.rewards + (~has_next & ~self.terminated) * gamma * horizon * self.rewards.mean()
        discounts = gamma * has_next
        ahead = self.successors
        while discounts.max() > 1e-4:  # Each pass doubles the steps that are summed.
            returns = returns + discounts * returns[ahead]
            discounts = discounts * discounts[ahead]
            ahead = ahead[ahead]
        return returns


def check_filled(columns: Columns, names: np.ndarray, wanted: np.ndarray | bool = True, prefix: str = "") -> None:
    for name, column in columns.items():
        is_missing = ~np.isfinite(column) if column.dtype.kind == "f" else pd.isna(column)
        if (faulty := is_missing.any(axis=tuple(range(1, column.ndim))) & wanted).any():
            raise ValueError(
                f"Column {(prefix + name).strip('.')!r} of the log is missing or infinite in row "
                f"{names[faulty.argmax()]}. Fill it in, or drop the row: a gap in an episode is allowed."
            )
