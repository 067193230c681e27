"""The episodes under way, as arrays with a row for each env or stream."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from kerashyper.envs.drivers import Outcomes
from kerashyper.exploration import Course
from kerashyper.spaces.actions import Code
from kerashyper.spaces.observations import Part
from kerashyper.spaces.seen import Seen

_ALL = slice(None)
# Each is 0 as an episode begins.
_COLUMNS = {
    "is_live": bool,
    "total_reward": float,
    "length": int,
    "lives": float,
    "serial": int,  # Its last step in the replay.
    "draws_at": int,  # The length at which it next decides whether to explore.
    "has_sample": bool,
    "is_greedy": bool,
    "is_off_policy": bool,  # Whether `action` was chosen against the values.
    "n_held": int,  # The steps for which `action` has been repeated so far,
    "held_reward": float,  # and their discounted rewards.
    "has_forecast": bool,  # Whether the next four measure how well its first value was predicted.
    "predicted_value": float,
    "spread": float,
    "realised_value": float,
    "discount": float,
}
_ROW = np.dtype(list(_COLUMNS.items()), align=True)
_BLANK = np.zeros(1, _ROW)


class Lanes:
    """Each of `_COLUMNS` is an attribute.

    Attributes:
        seen: The observation at which each last chose, or is about to choose, its `action`.
        samples: The value function that each follows: indices, or a table.
        courses: How each explores.
    """

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> np.ndarray: ...

    def __init__(self, count: int, parts: list[Part], any_action: Code) -> None:
        self.count = count
        self.seen = Seen([np.zeros((count, *part.shape), part.dtype) for part in parts])
        self.action = np.full((count, *np.shape(any_action)), any_action)
        self.samples: Any = None
        self.courses = np.empty(count, object)
        self._table = np.zeros(count, _ROW)
        vars(self).update({name: self._table[name] for name in _COLUMNS})

    def which(self, rows: np.ndarray) -> slice | np.ndarray:
        """An index for these rows. A slice is faster where they are all the rows, as with a single env."""
        return _ALL if len(rows) == self.count else rows

    def begin(self, rows: np.ndarray, seen: Seen) -> None:
        self._table[rows] = _BLANK
        self.is_live[rows] = True
        self.seen.put(rows, seen)
        self.courses[rows] = [Course() for _ in rows]

    def advance(self, outcomes: Outcomes) -> list[int]:
        """Add up a step, and return the positions in `outcomes` of the episodes that it has ended."""
        # Between two passes through the network, even the smallest array operation takes microseconds.
        is_single = len(outcomes.lanes) == 1
        which = outcomes.lanes.item() if is_single else outcomes.lanes
        self.total_reward[which] += outcomes.rewards.item() if is_single else outcomes.rewards
        self.length[which] += 1
        ends = zip(outcomes.terminated.tolist(), outcomes.truncated.tolist(), strict=True)
        return [at for at, (terminated, truncated) in enumerate(ends) if terminated or truncated]

    def lose_lives(self, outcomes: Outcomes) -> np.ndarray:
        """Mark the steps that have terminated or lost a life."""
        if not outcomes.lives:
            return outcomes.terminated
        before = self.lives[outcomes.lanes]
        now = np.array(outcomes.lives, float)
        self.lives[outcomes.lanes] = np.where(np.isnan(now), before, now)
        return outcomes.terminated | (now < before)

    def follow(self, rows: np.ndarray, samples: np.ndarray) -> None:
        if self.samples is None or self.samples.shape[1:] != samples.shape[1:]:
            self.samples = np.zeros((self.count, *samples.shape[1:]), samples.dtype)
        which = self.which(rows)
        self.samples[which] = samples
        self.has_sample[which] = True

    def live(self) -> np.ndarray:
        return self.is_live.nonzero()[0]

    def widened(self, count: int, parts: list[Part]) -> "Lanes":
        wider = Lanes(count, parts, self.action[0])
        rows = np.arange(self.count)
        wider.seen.put(rows, self.seen)
        wider.courses[rows] = self.courses
        wider._table[rows] = self._table
        wider.has_sample[:] = False
        return wider


class Streams:
    """A lane for each `stream` of `observe`. Beyond `most`, those that have been quiet the longest are let go."""

    def __init__(self, most: int, parts: list[Part], any_action: Code) -> None:
        self.most = most
        self._parts = parts
        self.lanes = Lanes(1, parts, any_action)
        self._rows: dict[Hashable, int] = {}  # In the order of their last use.
        self._free = [0]

    def row_of(self, stream: Hashable) -> int:
        row = self._rows.pop(stream, None)
        self._rows[stream] = row = self._new_row() if row is None else row
        return row

    def close(self, stream: Hashable) -> None:
        row = self._rows.pop(stream)
        self._free.append(row)
        self.lanes.is_live[row] = False

    def _new_row(self) -> int:
        if len(self._rows) >= self.most:
            for stream in list(self._rows)[: len(self._rows) // 4 + 1]:
                self.close(stream)
        if not self._free:
            self.lanes = self.lanes.widened(min(2 * self.lanes.count, self.most), self._parts)
            self._free = list(range(len(self._rows), self.lanes.count))
        return self._free.pop()
