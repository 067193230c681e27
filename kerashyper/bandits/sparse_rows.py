"""Rows of features that are too many to be made dense."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

FOLDED_WIDTH = 256


class SparseRows(NamedTuple):
    """Contexts, and for arms with features, those and the row of them for each context and arm."""

    contexts: sparse.csr_array
    features: sparse.csr_array | None
    places: np.ndarray

    def take(self, rows: slice) -> "SparseRows":
        return SparseRows(self.contexts[rows], self.features, self.places[rows])

    def folded(self) -> np.ndarray:
        """Dense rows for a network, with each feature added to one of a few columns with a fixed sign."""
        contexts = _fold(self.contexts)
        if self.features is None:
            return contexts
        features = _fold(self.features[self.places.ravel()])
        return np.concatenate([contexts.repeat(self.places.shape[1], axis=0), features], axis=1)


def _fold(rows: sparse.csr_array) -> np.ndarray:
    bits = scrambled(rows.indices)
    signed = np.where(bits >> np.uint64(63), -rows.data, rows.data)
    columns = (bits % np.uint64(FOLDED_WIDTH)).astype(np.intp)
    return sparse.csr_array((signed, columns, rows.indptr), (rows.shape[0], FOLDED_WIDTH)).toarray()


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """Well-mixed 64 bits. Saved weights are found by them, so they must never change."""
    bits = numbers.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        bits = bits * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return bits
