"""Thompson sampling from coefficients, with exact propensities."""

import itertools

import numpy as np

N_INDICES = 4096
VALUES_A_PIECE = 1 << 20


class Chooser:
    """Draws each index from a fixed pool of Gaussian ones.

    The chance of an arm under a truly Gaussian index has no closed form, and an estimate of it can be 0 for an arm
    that was chosen. Over a pool it is a count, so it is exact, and importance weights are never infinite.
    """

    def __init__(self, index_dim: int, rng: np.random.Generator) -> None:
        half = rng.standard_normal((N_INDICES // 2, index_dim))
        self.pool = np.concatenate([np.ones((N_INDICES, 1)), np.concatenate([half, -half])], axis=1)
        self._rng = rng

    def choose(self, coefficients: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """(rows, arms, 1 + M) and (rows, arms) to the position of one arm a row."""
        draws = self._rng.random((len(allowed), 1 + allowed.shape[1]))
        indices = self.pool[(draws[:, 0] * N_INDICES).astype(np.intp)]
        is_best = _is_best(np.matmul(coefficients, indices[:, :, None]), allowed)[..., 0]
        return np.argmax(is_best * (1 + draws[:, 1:]), axis=1)

    def chances(self, coefficients: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The chance that `choose` picks each arm, of shape (rows, arms)."""
        wins, size = np.zeros(allowed.shape), max(VALUES_A_PIECE // allowed.shape[1], 1)
        for row, start in itertools.product(range(len(allowed)), range(0, N_INDICES, size)):
            values = coefficients[row] @ self.pool[start : start + size].T
            is_best = _is_best(values[None], allowed[row, None])[0]
            wins[row] += is_best @ (1 / is_best.sum(axis=0))
        return wins / N_INDICES


def _is_best(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """(rows, arms, indices) to whether each arm is best. Arms that differ only by rounding are tied."""
    values = np.where(allowed[:, :, None], values, -np.inf)
    best = values.max(axis=1, keepdims=True)
    return values >= best - 1e-13 * np.abs(best)
