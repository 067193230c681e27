"""A grid over observations that is as fine as it can be while its cells are still revisited."""

import math
from collections.abc import Callable

import numpy as np

from kerashyper.archive import Arrays
from kerashyper.envs.observations import Encoded

MOST_AXES = 6
EXACT_SIDE = 1e-4  # Of a feature's range. Observations this close differ by rounding alone.
LEAST_RECURRENCE = 0.1  # The share of moves that must arrive at a known observation, for each to get a cell.
LEAST_SIDE, STEPS_A_CELL = 1.5, 8  # Otherwise: a cell's side in typical steps, and the visits that it must average.
SAMPLE_NUMBERS = 1 << 22
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=MOST_AXES) * 2 + 1
Reader = Callable[[np.ndarray], Encoded]  # From the numbers of a replay's rows to their observations.


def flat(parts: Encoded, count: int) -> np.ndarray:
    return np.concatenate([part.reshape(count, -1) for part in parts], axis=1, dtype=np.float64)


class Cells:
    """Numbers the cells from 1 as they are first seen. 0 stands for the end of an episode."""

    def __init__(self, projection: np.ndarray, offsets: np.ndarray, is_exact: bool) -> None:
        self.projection, self.offsets, self.is_exact = projection, offsets, is_exact
        self.numbers: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.numbers) + 1

    def keys(self, vectors: np.ndarray) -> np.ndarray:
        places = np.floor(vectors.dot(self.projection) + self.offsets)
        # A float's bits stand for it at any size. Its high ones are those that vary, and a product would lose them.
        return places.view(np.int64).byteswap().dot(_MULTIPLIERS[: len(self.offsets)])

    def key(self, encoded: Encoded) -> int:
        return self.keys(encoded[0].reshape(1, -1) if len(encoded) == 1 else flat(encoded, 1)).item()

    def number(self, key: int) -> int:
        return self.numbers.setdefault(key, len(self.numbers) + 1)

    def number_rows(self, read: Reader, rows: np.ndarray) -> np.ndarray:
        chunks = np.array_split(rows, math.ceil(len(rows) / max(SAMPLE_NUMBERS // len(self.projection), 1)))
        keys = np.concatenate([self.keys(flat(read(chunk), len(chunk))) for chunk in chunks])
        distinct, places = np.unique(keys, return_inverse=True)
        return np.array([self.number(key) for key in distinct.tolist()], np.int32)[places]

    def arrays(self) -> Arrays:
        own = {"projection": self.projection, "offsets": self.offsets, "is_exact": np.array(self.is_exact)}
        return own | {"keys": np.array(list(self.numbers), np.int64)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Cells":
        cells = cls(arrays["projection"], arrays["offsets"], bool(arrays["is_exact"]))
        cells.numbers = {key: number for number, key in enumerate(arrays["keys"].tolist(), 1)}
        return cells

    @classmethod
    def fitted(cls, read: Reader, starts: np.ndarray, arrivals: np.ndarray, rng: np.random.Generator) -> "Cells":
        """For the steps between these rows, oldest first."""
        first = read(starts[:1])
        if first[0].ndim == 1:  # Discrete states
            return cls(np.ones((1, 1)), np.zeros(1), is_exact=True)
        width = flat(first, 1).size
        count = min(len(starts), max(SAMPLE_NUMBERS // width, 256))
        before, after = (flat(read(rows[-count:]), count) for rows in (starts, arrivals))
        # Distances survive a random projection, and a grid with more axes would have no cell in common.
        axes = np.eye(width) if width <= MOST_AXES else rng.standard_normal((width, MOST_AXES))
        offsets, ranges = np.asarray(rng.random(axes.shape[1])), np.ptp(after, axis=0)
        projection = axes / np.where(ranges > 0, ranges, 1)[:, None]

        exact = cls(projection / EXACT_SIDE, offsets, is_exact=True)
        keys = exact.keys(before)
        moved_to = keys[1:][keys[1:] != keys[:-1]]
        if len(np.unique(moved_to)) <= (1 - LEAST_RECURRENCE) * len(moved_to):
            return exact
        steps = np.sqrt(np.square((after - before) @ projection).mean(axis=0))
        grid = cls(projection / np.where(steps > 0, steps, 1) / LEAST_SIDE, offsets, is_exact=False)
        while len(np.unique(grid.keys(after))) > max(count / STEPS_A_CELL, 2 ** len(offsets)):
            grid.projection /= 1.25
        return grid
