"""Groups observations into cells, as finely as can be while the cells are still revisited."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from kerashyper.exploration.axes import Moves, mixing, predictable, standardizing, typical_step
from kerashyper.exploration.pictures import Sketch
from kerashyper.replay import Replay
from kerashyper.runtime.archive import Arrays
from kerashyper.spaces.observations import Encoded, Part

EXACT_AXES = 4
EXACT_SIDE = 1e-4  # Observations within this share of a deviation differ by rounding alone.
LEAST_MEETING = 0.25  # The share of moves that must arrive where another has, for states to count as repeating.
MOST_SKETCHED = 512
MOST_AXES = 24
MOST_BALLS = 8192
CLUMP_RADII = (0.25, 0.35, 0.5)  # In typical steps.
CLUMP_SLACK = 1.75
STEPS_A_PAIR = 3
LEAST_REGIONS = 8
MOST_REGIONS = 2048
SLOWNESS_POWER = 0.6  # Of an axis's extent in steps, by which regions are narrowed along it.
SAMPLE_STEPS = 8192
SAMPLE_NUMBERS = 1 << 22
CHUNK = 128
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=EXACT_AXES) * 2 + 1


class Cells:
    """Projects observations to points, and gives each point a key.

    With a `radius` of 0 the key is a hash of the point. Otherwise it is the number of the nearest of `centres`, and a
    point that is further than `radius` from all of them becomes another.

    Attributes:
        repeat: Each cell is one state, perhaps seen through noise, and not a region of them.
    """

    def __init__(self, parts: list[Part], sketches: list[Sketch]) -> None:
        self.parts = parts
        self.sketches = sketches
        self.projection = np.ones((1, 1))
        self.offsets = np.zeros(1)
        self.radius = 0.0
        self.repeat = True
        self._set_centres(np.zeros((0, 1)))

    def _set_centres(self, centres: np.ndarray) -> None:
        self.n_centres = len(centres)
        # The last row holds half the squared lengths, so that one product finds the nearest.
        self._centres = np.zeros((centres.shape[1] + 1, MOST_BALLS if self.radius else 0))
        self._centres[:, : len(centres)] = np.vstack([centres.T, np.square(centres).sum(axis=1) / -2])

    def _vectors(self, observations: Encoded) -> np.ndarray:
        pieces = list(map(Sketch.of, self.sketches, observations, self.parts))
        pieces += [each.reshape(len(each), -1) for each in observations[len(pieces) :]]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)

    def _points(self, observations: Encoded) -> np.ndarray:
        return self._vectors(observations).dot(self.projection) + self.offsets

    def keys(self, observations: Encoded, may_add: bool) -> list[int]:
        """For a batch. Without `may_add`, a point outside every ball has the key -1."""
        points = self._points(observations)
        if not self.radius:
            return _hashes(points).tolist()
        return [self._ball(point, may_add) for point in points]

    def time_scales(self, before: Encoded, after: Encoded) -> np.ndarray:
        """How many of these steps it takes to move by a standard deviation, along each axis that moves."""
        points = self._points(before)
        extents = _extents(points, self._points(after) - points)
        return extents[extents > 0]

    def _ball(self, point: np.ndarray, may_add: bool) -> int:
        centres = self._centres[:, : self.n_centres]
        half_square = point.dot(point) / 2
        closeness = point.dot(centres[:-1]) + centres[-1]
        nearest = int(closeness.argmax())
        if 2 * (half_square - closeness[nearest]) <= self.radius**2 or self.n_centres == MOST_BALLS:
            return nearest
        if not may_add:
            return -1
        self._centres[:-1, self.n_centres] = point
        self._centres[-1, self.n_centres] = -half_square
        self.n_centres += 1
        return self.n_centres - 1

    @classmethod
    def fitted(
        cls, replay: Replay, rows: Moves, n_actions: int, rng: np.random.Generator, uncounted: Sequence[int] = ()
    ) -> tuple["Cells", np.ndarray]:
        """For steps whose observations are given as `rows`, oldest first.

        The `uncounted` numbers of a vector are left out, so that a cell holds several states.
        Also returns the keys of `rows.before`, followed by those of `rows.after`.
        """
        parts = replay.layout.parts
        read = replay.rows.at
        size = max(SAMPLE_NUMBERS // sum(math.prod(part.shape) for part in parts), 128)
        few = rng.permutation(len(rows.before))[: min(size, 512)]
        pictures = zip(read(rows.before[few]), read(rows.after[few]), parts, strict=True)
        cells = cls(parts, [Sketch.fitted(*each) for each in pictures if each[2].kind == "image"])

        def over(function: Callable, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Its results for the distinct rows, and where each of `numbers` is among those."""
            distinct, places = np.unique(numbers, return_inverse=True)
            chunks = np.split(distinct, range(size, len(distinct), size))
            return np.concatenate([function(read(chunk)) for chunk in chunks]), places

        if parts[0].kind != "state":
            width = cells._vectors(read(rows.before[:1])).shape[1]
            sample = rng.permutation(len(rows.before))[: np.clip(SAMPLE_NUMBERS // width, 128, SAMPLE_STEPS)]
            vectors, places = over(cells._vectors, np.stack([rows.before[sample], rows.after[sample]]))
            n_sketched = width - (parts[-1].shape[0] if parts[-1].kind == "vector" else 0)
            counted = np.delete(np.arange(width), n_sketched + np.array(uncounted, int))
            before, after = vectors.take(counted, axis=1)[places].astype(float)
            cells._fit_projection(Moves(before, after, rows.actions[sample], rows.terminal[sample]), n_sketched, rng)
            whole = np.zeros((width, cells.projection.shape[1]))
            whole[counted] = cells.projection
            cells.projection = whole
        points, places = over(cells._points, np.stack([rows.before, rows.after]))
        if cells.repeat:
            keys = _hashes(points)[places].ravel()
        else:
            keys = cells._fit_balls(points, rows._replace(before=places[0], after=places[1]), n_actions, rng)
        cells.repeat &= not len(uncounted)
        return cells, keys

    def _fit_projection(self, moves: Moves, n_sketched: int, rng: np.random.Generator) -> None:
        centre = moves.before.mean(axis=0)
        moves = moves._replace(before=moves.before - centre, after=moves.after - centre)
        # A sketch's numbers have one scale and little noise already. Those of a vector may have neither.
        step = typical_step((moves.after - moves.before)[~moves.terminal, :n_sketched])
        sketched = mixing(n_sketched, MOST_SKETCHED, rng) / step
        vectors = moves._replace(before=moves.before[:, n_sketched:], after=moves.after[:, n_sketched:])
        scales = standardizing(vectors, rng) if n_sketched < len(centre) else np.eye(0)

        matrix = block_diag(sketched, scales)
        shifts = rng.random(EXACT_AXES)
        self.projection = matrix @ rng.standard_normal((matrix.shape[1], EXACT_AXES)) / EXACT_SIDE
        starts, arrivals = (_hashes(each @ self.projection + shifts) for each in moves[:2])
        self.repeat = _paths_meet(starts, arrivals, moves.actions, moves.terminal)
        if not self.repeat:
            axes = scales @ np.column_stack(predictable(vectors.projected(scales))) if scales.size else scales
            self.projection = _narrowed(block_diag(sketched, axes), rng)
        self.offsets = (shifts if self.repeat else 0) - centre @ self.projection

    def _fit_balls(self, points: np.ndarray, rows: Moves, n_actions: int, rng: np.random.Generator) -> np.ndarray:
        """States that are seen through noise form clumps, which smaller balls cover as well. Others get regions."""
        ends = np.stack(rows[:2])
        sample = rng.permutation(len(points))[: 2 * SAMPLE_STEPS]
        small, self.radius, large = CLUMP_RADII
        most = min(len(rows.before), MOST_BALLS // 2)
        n_large = len(_cover(points[sample], large, most))
        most = min(most, round(CLUMP_SLACK * n_large) + 2)
        if n_large < most and len(_cover(points[sample], small, most)) < most:
            centres = _cover(points, self.radius, MOST_BALLS)
            keys = _nearest(points, centres)[0][ends]
            self.repeat = _paths_meet(keys[0], keys[1], rows.actions, rows.terminal)
        if not self.repeat:
            # Regions that are long along what changes quickly, such as a speed, can be short across a wall.
            weights = _slowness(points, (points[rows.after] - points[rows.before])[~rows.terminal])
            self.projection = self.projection * weights
            self.offsets = self.offsets * weights
            points = points * weights
            self._widen(points[sample], len(rows.before) / n_actions)
            centres = _cover(points, self.radius, MOST_BALLS // 2)
            keys = _nearest(points, centres)[0][ends]
        self._set_centres(centres)
        return keys.ravel()

    def _widen(self, points: np.ndarray, steps_an_action: float) -> None:
        """Until each action can have been tried in each ball. A try takes longer in a wider one."""
        while True:
            most = int(np.clip(steps_an_action / (STEPS_A_PAIR + self.radius), LEAST_REGIONS, MOST_REGIONS))
            if len(_cover(points, self.radius, most + 1)) <= most:
                return
            self.radius *= 1.25

    def arrays(self) -> Arrays:
        own = {name: np.array(getattr(self, name)) for name in ("projection", "offsets", "radius", "repeat")}
        for number, sketch in enumerate(self.sketches):
            own |= {f"{name}_{number}": array for name, array in sketch._asdict().items()}
        return own | {"centres": self._centres[:, : self.n_centres].copy()}

    @classmethod
    def from_arrays(cls, parts: list[Part], arrays: Arrays) -> "Cells":
        numbers = range(sum(part.kind == "image" for part in parts))
        cells = cls(parts, [Sketch(*(arrays[f"{name}_{number}"] for name in Sketch._fields)) for number in numbers])
        cells.projection = arrays["projection"]
        cells.offsets = arrays["offsets"]
        cells.radius = float(arrays["radius"])
        cells.repeat = bool(arrays["repeat"])
        cells._set_centres(arrays["centres"][:-1].T)
        cells._centres[-1, : cells.n_centres] = arrays["centres"][-1]
        return cells


def _narrowed(matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With from 1 to `MOST_AXES` columns. Distances survive a random projection."""
    if (width := matrix.shape[1]) <= MOST_AXES:
        return matrix if width else np.zeros((len(matrix), 1))
    return matrix @ np.linalg.qr(rng.standard_normal((width, MOST_AXES)))[0] * math.sqrt(width / MOST_AXES)


def _slowness(points: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """A factor for each axis, after which a typical step still has length 1."""
    weights = _extents(points, changes).clip(1) ** SLOWNESS_POWER
    return weights / typical_step(changes * weights)


def _extents(points: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Each axis's standard deviation, in steps along it; or 0 if it never changes."""
    steps = np.sqrt(np.square(changes).sum(axis=0) / max(len(changes), 1))
    return points.std(axis=0) / np.where(steps > 1e-6, steps, np.inf)


def _hashes(points: np.ndarray) -> np.ndarray:
    # A float's bits stand for it at any size. Its high ones are those that vary, and a product would lose them.
    return np.floor(points).view(np.int64).byteswap().dot(_MULTIPLIERS[: points.shape[1]])


def _paths_meet(starts: np.ndarray, arrivals: np.ndarray, actions: np.ndarray, terminal: np.ndarray) -> bool:
    """Whether different moves often arrive at one key. To repeat the same moves from the same start shows nothing."""
    moves = np.column_stack([starts, actions, np.where(terminal, -1, arrivals)])[(starts != arrivals) | terminal]
    distinct = np.unique(moves, axis=0)
    return len(np.unique(distinct[:, 2])) <= (1 - LEAST_MEETING) * len(distinct)


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, and the squared distance. A tree would be far slower with many axes."""
    numbers = np.zeros(len(points), np.int64)
    squares = np.square(points).sum(axis=1)
    padded = np.column_stack([points, np.ones(len(points))])
    weights = np.vstack([-2 * centres.T, np.square(centres).sum(axis=1)])
    for start in range(0, len(points), CHUNK):
        own = slice(start, start + CHUNK)
        distances = padded[own] @ weights
        numbers[own] = distances.argmin(axis=1)
        squares[own] += distances[np.arange(len(distances)), numbers[own]]
    return numbers, squares


def _cover(points: np.ndarray, radius: float, most: int) -> np.ndarray:
    """Centres among the points, such that each point is within `radius` of one; or the first `most` of them."""
    centres = points[:1]
    for start in range(0, len(points), CHUNK):
        chunk = points[start : start + CHUNK]
        left = chunk[_nearest(chunk, centres)[1] > radius**2]
        are_far = cdist(left, left) > radius
        is_centre = np.ones(len(left), bool)
        for number in np.flatnonzero(are_far.sum(axis=1) < len(left) - 1):
            if is_centre[number]:
                is_centre[number + 1 :] &= are_far[number, number + 1 :]
        if len(centres := np.concatenate([centres, left[is_centre]])) >= most:
            break
    return centres[:most]
