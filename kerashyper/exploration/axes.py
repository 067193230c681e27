"""Which directions of a vector tell states apart: not noise, and not a clock."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

MOST_WIDTH = 64
LEAST_CORRELATION = 0.25  # Bounds on the correlation below which a direction is noise.
MOST_CORRELATION = 0.7
LEAST_STEP = 0.01  # In standard deviations, so that a direction which barely moves does not outweigh the others.
CLOCK_SHARE = 0.95  # Of the steps in which a clock ticks alike. In the others it may wrap round.
NEIGHBOUR_STEPS = 1024
MOST_WAVE_AXES = 3
WAVE_LENGTHS = (1, 4)  # In typical steps.


class Moves(NamedTuple):
    """Some steps. A terminal one has no `after`, and its row there means nothing."""

    before: np.ndarray
    after: np.ndarray
    actions: np.ndarray  # Whole numbers.
    terminal: np.ndarray

    def projected(self, matrix: np.ndarray) -> "Moves":
        return self._replace(before=self.before @ matrix, after=self.after @ matrix)


def mixing(width: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """The identity, or beyond `most` features a random projection, which keeps their distances."""
    return np.eye(width) if width <= most else rng.standard_normal((width, most)) / np.sqrt(most)


def standardizing(moves: Moves, rng: np.random.Generator) -> np.ndarray:
    """A matrix that gives features one scale, leaves out clocks that change nothing, and has few columns."""
    spreads = np.concatenate([moves.before, moves.after]).std(axis=0)
    varies = spreads > 1e-7 * np.abs(moves.before).max(axis=0) + 1e-30
    scales = 1 / np.where(varies, spreads, np.median(spreads[varies]) if varies.any() else 1)
    matrix = scales[:, None] * mixing(len(scales), MOST_WIDTH, rng)
    for clocks in _clocks(moves, spreads):
        if (varies & clocks).any() and (varies & ~clocks).any():
            rest = matrix * ~(varies & clocks)[:, None]
            if _surprise(moves, rest, rest) <= 2 * _surprise(moves, matrix, rest) + 1e-6:
                matrix = rest
                varies = varies & ~clocks
    return matrix


def _clocks(moves: Moves, spreads: np.ndarray) -> list[np.ndarray]:
    """The features that no action changes: those that stay as the episode began, and those that tick evenly."""
    changes = (moves.after - moves.before)[~moves.terminal]
    if not len(changes):
        return []
    tick = np.median(changes, axis=0)
    tolerance = 1e-4 * spreads
    alike = (np.abs(changes - tick) <= tolerance).mean(axis=0)
    ticks = np.abs(tick) > tolerance
    return [~ticks & (alike == 1), ticks & (alike >= CLOCK_SHARE)]


def _surprise(moves: Moves, known: np.ndarray, predicted: np.ndarray) -> float:
    """How badly the nearest other step with the same action predicts a step's change, and whether it ends."""
    before, after, actions, terminal = (column[-NEIGHBOUR_STEPS:] for column in moves)
    changes = (after - before) @ predicted * ~terminal[:, None]
    outcomes = np.column_stack([changes / (np.sqrt(np.square(changes).sum(axis=1).mean()) or 1), terminal])
    places = np.column_stack([before @ known, 1e3 * actions])
    first, second = cKDTree(places).query(places, k=2)[1].T
    return float(np.square(outcomes - outcomes[np.where(first == np.arange(len(first)), second, first)]).mean())


def predictable(moves: Moves) -> tuple[np.ndarray, np.ndarray]:
    """For standardized features: the directions that the last step predicts, and those that have not varied yet.

    This is canonical correlation analysis, so it undoes any linear mixing with white noise. Both are matrices with a
    column for each direction, scaled so that a typical step has length 1.
    """
    before, after, actions = (column[~moves.terminal] for column in moves[:3])
    width = before.shape[1]
    if len(after) < 2:
        return np.zeros((width, 0)), np.zeros((width, 0))
    whitening, unseen = _whitening(after)
    causes = np.column_stack([before, actions[:, None] == np.unique(actions)[:MOST_WIDTH]])
    causes = (causes - causes.mean(axis=0)) @ _whitening(causes)[0]
    directions, correlations, _ = np.linalg.svd((after @ whitening).T @ causes / len(after), full_matrices=False)
    by_chance = 1.2 * (np.sqrt(whitening.shape[1]) + np.sqrt(causes.shape[1])) / np.sqrt(len(after))
    axes = whitening @ directions[:, correlations > np.clip(by_chance, LEAST_CORRELATION, MOST_CORRELATION)]
    if not axes.size:
        return axes, unseen
    changes = (after - before) @ axes
    squares, rotation = np.linalg.eigh(changes.T @ changes / len(changes))
    axes = axes @ rotation / np.sqrt(np.maximum(squares, LEAST_STEP**2))
    axes /= typical_step((after - before) @ axes)
    return axes, unseen * np.linalg.norm(axes, axis=0).max()


def typical_step(changes: np.ndarray) -> float:
    """Weighted by length, so that steps which only noise has moved count for little."""
    lengths = np.linalg.norm(changes, axis=1)
    return float(np.quantile(lengths, 0.35, weights=lengths, method="inverted_cdf")) if lengths.any() else 1.0


def wave_directions(moves: Moves, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random frequencies along the predictable directions, of shape (features, count), or 0 if those are many.

    With Fourier features a network's values can differ on the two sides of a wall. Beyond a few dimensions the data
    are too thin for such detail.
    """
    matrix = standardizing(moves, rng)
    axes, unseen = predictable(moves.projected(matrix))
    if axes.shape[1] > MOST_WAVE_AXES:
        return np.zeros((len(matrix), count))
    axes = matrix @ np.column_stack([axes, unseen])
    return axes @ rng.standard_normal((axes.shape[1], count)) / np.geomspace(*WAVE_LENGTHS, count) / (2 * np.pi)


def _whitening(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions that vary, scaled to a variance of 1, and the others."""
    centred = x - x.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(x))
    varies = variances > 1e-9
    return directions[:, varies] / np.sqrt(variances[varies]), directions[:, ~varies]
