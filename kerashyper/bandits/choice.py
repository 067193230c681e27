"""Thompson sampling from coefficients, with exact propensities."""

import itertools
from collections.abc import Iterator

import numpy as np

N_INDICES = 4096
VALUES_A_PIECE = 1 << 20
TIE = 1e-13  # Values that differ by less than this share differ only by rounding.


class Chooser:
    """Draws each index from a fixed pool of Gaussian ones.

    The chance of an arm under a truly Gaussian index has no closed form, and an estimate of it can be 0 for an arm
    that was chosen. Over a pool it is a count, so it is exact, and importance weights are never infinite.

    Coefficients are of shape (rows, arms, 1 + M), and `allowed` of shape (rows, arms). With a `floor`, just enough rows
    are chosen uniformly for each allowed arm to have that chance in each position.
    """

    def __init__(self, index_dim: int, rng: np.random.Generator) -> None:
        half = rng.standard_normal((N_INDICES // 2, index_dim))
        self.pool = np.concatenate([np.ones((N_INDICES, 1)), np.concatenate([half, -half])], axis=1)
        self._rng = rng

    def choose(self, coefficients: np.ndarray, allowed: np.ndarray, k: int = 1, floor: float = 0) -> np.ndarray:
        """The k best arms of each row under one index, best first, of shape (rows, k)."""
        draws = self._rng.random((len(allowed), 1 + allowed.shape[1]))
        indices = self.pool[(draws[:, 0] * N_INDICES).astype(np.intp)]
        values = np.matmul(coefficients, indices[:, :, None])
        if floor:
            values[self._rng.random(len(allowed)) < floor * allowed.sum(axis=1)] = 0
        left = allowed.copy()
        chosen = np.empty((len(allowed), k), np.intp)
        for position in range(k):
            if position:
                left[np.arange(len(left)), chosen[:, position - 1]] = False
            chosen[:, position] = np.where(_is_best(values, left)[..., 0], draws[:, 1:], -1).argmax(axis=1)
        return chosen

    def chances(self, coefficients: np.ndarray, allowed: np.ndarray, floor: float = 0) -> np.ndarray:
        """The chance that each arm comes first, of shape (rows, arms)."""
        wins = np.zeros(allowed.shape)
        for row, values in self._over_the_pool(coefficients):
            is_best = _is_best(values[None], allowed[row, None])[0]
            wins[row] += is_best @ (1 / is_best.sum(axis=0))
        return _with_floor(wins / N_INDICES, allowed, floor) * allowed

    def propensities(
        self, coefficients: np.ndarray, allowed: np.ndarray, chosen: np.ndarray, floor: float = 0
    ) -> np.ndarray:
        """The chance that each of `chosen` had of being in its position, of shape (rows, k)."""
        hits = np.zeros(chosen.shape)
        for row, values in self._over_the_pool(coefficients):
            rivals = values[allowed[row]]
            for position, own in enumerate(values[chosen[row]]):
                margin = TIE * np.abs(own)
                ahead = (rivals > own + margin).sum(axis=0)
                not_behind = (rivals >= own - margin).sum(axis=0)
                hits[row, position] += ((ahead <= position) & (position < not_behind)) @ (1 / (not_behind - ahead))
        return _with_floor(hits / N_INDICES, allowed, floor)

    def _over_the_pool(self, coefficients: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        size = max(VALUES_A_PIECE // coefficients.shape[1], 1)
        for row, start in itertools.product(range(len(coefficients)), range(0, N_INDICES, size)):
            yield row, coefficients[row] @ self.pool[start : start + size].T


def _with_floor(chances: np.ndarray, allowed: np.ndarray, floor: float) -> np.ndarray:
    return floor + (1 - floor * allowed.sum(axis=1, keepdims=True)) * chances


def _is_best(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """(rows, arms, indices) to whether each arm is best."""
    values = np.where(allowed[:, :, None], values, -np.inf)
    best = values.max(axis=1, keepdims=True)
    return values >= best - TIE * np.abs(best)
