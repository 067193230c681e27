"""The observations in a replay, each stored once."""

import math
from typing import NamedTuple

import numpy as np

from kerashyper import checks
from kerashyper.features import Features
from kerashyper.runtime.archive import Arrays
from kerashyper.settings import Settings
from kerashyper.spaces.actions import DecoupledActions
from kerashyper.spaces.observations import Encoded, Part, n_bytes
from kerashyper.spaces.seen import Seen

SPARE_ROWS = 1 / 32  # For the ends of episodes, and so that a search for free rows finds many at once.
Places = int | slice | np.ndarray


class Layout(NamedTuple):
    """What a replay stores. `depth` is the number of frames in a stacked observation, or 0."""

    parts: list[Part]
    n_actions: int
    index_dim: int
    depth: int = 0
    with_priors: bool = False
    decoupled: DecoupledActions | None = None

    @classmethod
    def of(cls, features: Features, settings: Settings) -> "Layout":
        parts = features.parts
        actions = features.actions
        is_stack = features.task.frame_stack and len(parts) == 1 and parts[0].channels_first
        shape = features.observations.leaves[0][1].shape
        depth = (shape[0] if len(shape) > 2 else 1) if is_stack else 0
        decoupled = actions if isinstance(actions, DecoupledActions) else None
        return cls(parts, actions.n, settings.index_dim, depth, settings.cache_prior, decoupled)

    def bytes_a_step(self) -> int:
        priors = 4 * self.with_priors * self.n_actions * (1 + self.index_dim)
        row = n_bytes(self.parts) // max(self.depth, 1) + 4 * self.depth + self.n_actions + priors + 8
        n_numbers = self.index_dim + (len(self.decoupled.sizes) if self.decoupled else 1)
        return math.ceil(row * (1 + SPARE_ROWS)) + 4 * n_numbers + 22


class Rows:
    """A row for each observation. Of stacked frames, it holds the newest and points to the rows of the others.

    A row is reused once the last step that needs it has left the replay, and there are more if the steps share few.

    Attributes:
        written: The rows that a copy on the device lacks, if there is one.
    """

    def __init__(self, layout: Layout, n_steps: int) -> None:
        self.layout = layout
        self.most_a_step = 2 * max(layout.depth, 1)
        self._part_names = [f"observation_{number}" for number in range(len(layout.parts))]
        self.columns = self._empty(math.ceil(n_steps * (1 + SPARE_ROWS)) + 2 * self.most_a_step)
        self.n_used = 0
        self.free: list[int] = []
        self.written: list[int] | None = None

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def room(self) -> int:
        return len(self.columns["needed_by"])

    def _empty(self, count: int) -> Arrays:
        parts, n_actions, index_dim, depth, with_priors, _ = self.layout
        shapes = [(part.shape[0] // depth, *part.shape[1:]) if depth else part.shape for part in parts]
        named = zip(self._part_names, shapes, parts, strict=True)
        rows = {name: np.zeros((count, *shape), part.dtype) for name, shape, part in named}
        rows["frames"] = np.zeros((count, depth), np.int32)
        rows["allowed"] = np.zeros((count, n_actions), bool)
        rows["needed_by"] = np.zeros(count, np.int64)  # The serial of the newest step that needs the row.
        return rows | ({"prior": np.zeros((count, n_actions, 1 + index_dim), np.float32)} if with_priors else {})

    def _stale(self, last_gone: int) -> np.ndarray:
        """Those that no step after the serial `last_gone` needs."""
        return np.flatnonzero(self.columns["needed_by"][: self.n_used] <= last_gone)

    def make_room(self, n_steps: int, last_gone: int) -> None:
        room = self.room
        n_needed = n_steps * self.most_a_step
        if len(self.free) + room - self.n_used >= n_needed:
            return
        self.free = self._stale(last_gone)[::-1].tolist()
        if len(self.free) < room // 64 + n_needed:
            self.grow(room + room // 4 + n_needed)

    def grow(self, count: int) -> None:
        size = (count + self.n_used) * sum(column[:1].nbytes for column in self.columns.values())
        checks.fits_in_memory("A replay of steps that share so few observations", size, "Lower `buffer_size`.")
        columns = self._empty(count)
        for name, column in columns.items():
            column[: self.n_used] = self.columns[name][: self.n_used]
        self.columns = columns

    def _claim(self) -> int:
        row = self.free.pop() if self.free else self.n_used
        self.n_used = max(self.n_used, row + 1)
        if self.written is not None:
            self.written.append(row)
        return row

    def store(self, seen: Seen, at: int, before: int | None = None) -> int:
        """Store one observation, which may share frames with the row `before`, and return its row."""
        row = self._store_frames(seen.encoded[0][at], before) if self.layout.depth else self._claim()
        self._fill(row, seen, at, [] if self.layout.depth else self._part_names)
        return row

    def store_all(self, seen: Seen, places: np.ndarray) -> np.ndarray:
        """`store` for several that are not stacked frames."""
        reused = [self.free.pop() for _ in range(min(len(self.free), len(places)))]
        fresh = slice(self.n_used, self.n_used + len(places) - len(reused))
        rows = np.arange(fresh.start - len(reused), fresh.stop)
        if reused:
            rows[: len(reused)] = reused
        self.n_used = fresh.stop
        if self.written is not None:
            self.written += rows.tolist()
        which = slice(None) if len(places) == len(seen) else places
        self._fill(rows if reused else fresh, seen, which, self._part_names)
        return rows

    def extend(self, seen: Seen, used: np.ndarray, needed_by: np.ndarray, last_gone: int) -> np.ndarray:
        """Store a log's `used` observations, which share no frames, and return their rows."""
        depth = self.layout.depth
        stale = self._stale(last_gone)
        n_needed = len(used) * max(depth, 1)
        end = self.n_used + max(n_needed - len(stale), 0)
        if end + self.most_a_step > self.room:
            self.grow(end + end // 32 + self.most_a_step)
        claimed = np.concatenate([stale, np.arange(self.n_used, end)])[:n_needed].reshape(len(used), -1)
        self.n_used = end
        self.free = []
        rows = claimed[:, -1]
        for name, part in zip(self._part_names, seen.encoded, strict=True):
            self[name][claimed.ravel()] = part[used].reshape(n_needed, *self[name].shape[1:])
        self["frames"][rows] = claimed[:, :depth]
        self["allowed"][rows] = True if seen.allowed is None else seen.allowed[used]
        self["needed_by"][claimed] = needed_by[:, None]
        if self.written is not None:
            self.written += claimed.ravel().tolist()
        return rows

    def _fill(self, rows: Places, seen: Seen, which: Places, part_names: list[str]) -> None:
        columns = self.columns
        for number, name in enumerate(part_names):
            columns[name][rows] = seen.encoded[number][which]
        columns["allowed"][rows] = True if seen.allowed is None else seen.allowed[which]
        if self.layout.with_priors and seen.prior is not None:
            columns["prior"][rows] = seen.prior[which]

    def _store_frames(self, observation: np.ndarray, before: int | None) -> int:
        pictures = self.columns[self._part_names[0]]
        stack = observation.reshape(self.layout.depth, *pictures.shape[1:])
        frames = [] if before is None else self.columns["frames"][before, 1:].tolist()
        # Sharing is checked, not assumed, so that any padding and any wrapper above the stack are safe.
        if not frames or pictures[frames].tobytes() != stack[:-1].tobytes():
            frames = []
        is_new = not frames
        for position in range(len(frames), len(stack)):
            repeats = is_new and position > 0 and np.array_equal(stack[position], stack[position - 1])
            frames.append(frames[-1] if repeats else self._claim())
            pictures[frames[-1]] = stack[position]
        self.columns["frames"][frames[-1]] = frames
        return frames[-1]

    def at(self, rows: np.ndarray, by_row: bool = False) -> Encoded:
        """With `by_row`, the numbers of the rows that hold the first part stand in for it."""
        first, *others = (self.columns[name] for name in self._part_names)
        places = self.columns["frames"].take(rows, 0) if self.layout.depth else rows
        pictures = places if by_row else first.take(places, 0).reshape(rows.shape + self.layout.parts[0].shape)
        return [pictures, *(column.take(rows, 0) for column in others)]

    def vectors_at(self, rows: np.ndarray) -> np.ndarray:
        return self.columns[self._part_names[-1]].take(rows, 0)
