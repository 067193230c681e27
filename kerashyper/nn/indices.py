"""Index distributions.

A hypermodel's output is linear in its index ξ: f = μ + mᵀξ. We call (μ, m) the *coefficients*, and give
every index a leading 1, so that f is the dot product of the two along their last axis.
"""

from collections.abc import Sequence

import keras
import numpy as np
from numpy.typing import ArrayLike

INDEX_NAMES = ("sphere", "gaussian", "one_hot")


def unit_vectors(rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    """Draw vectors uniformly from the unit sphere, along the last axis of `shape`."""
    vectors = rng.standard_normal(shape, dtype=np.float32)
    # In one dimension a float32 draw is exactly zero every few million times.
    vectors += np.float32(1e-15)
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]


def with_leading_one(index: ArrayLike, index_dim: int) -> np.ndarray:
    indices = np.atleast_2d(np.asarray(index, np.float32))
    if indices.ndim != 2 or indices.shape[1] != index_dim or not np.isfinite(indices).all():
        raise ValueError(f"`index` must be {index_dim} finite numbers, or rows of them. Received: index={index!r}")
    return np.insert(indices, 0, 1, axis=1)


class IndexDistribution:
    """The distribution of (1, ξ), with ξ of dimension `dim`. With `dim=0` a network is a point estimate.

    Attributes:
        mean: E[(1, ξ)], of shape (1 + dim,).
        second_moment: E[(1, ξ)(1, ξ)ᵀ], of shape (1 + dim, 1 + dim).
    """

    def __init__(self, name: str, dim: int) -> None:
        if name not in INDEX_NAMES:
            raise ValueError(f"`index` must be one of {INDEX_NAMES}. Received: index={name!r}")
        self.name = name
        self.dim = dim
        share = 1 / max(dim, 1)
        self.mean = np.array([1] + [share if name == "one_hot" else 0] * dim, np.float32)
        self.second_moment = np.diag([1] + [1 if name == "gaussian" else share] * dim).astype(np.float32)
        self.second_moment[0] = self.second_moment[:, 0] = self.mean

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw indices of shape (*shape, 1 + dim)."""
        indices = np.ones((*shape, 1 + self.dim), np.float32)
        if not indices.size:
            return indices
        if self.name == "sphere":
            indices[..., 1:] = unit_vectors(rng, (*shape, self.dim))
        elif self.name == "gaussian":
            indices[..., 1:] = rng.standard_normal((*shape, self.dim), dtype=np.float32)
        else:
            indices[..., 1:] = rng.integers(self.dim, size=(*shape, 1)) == np.arange(self.dim)
        return indices

    def moments(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = coefficients[..., 1:]
        if self.name == "one_hot":
            std = spread.std(axis=-1)
        else:
            std = np.sqrt(spread**2 @ self.second_moment.diagonal()[1:])
        return self.means(coefficients), std

    def means(self, coefficients: np.ndarray) -> np.ndarray:
        # With `@`, OpenBLAS's kernel for five columns reads stale memory, and NumPy now and then warns of a NaN.
        return np.vecdot(coefficients, self.mean)


class IndexStream:
    """An endless list of random indices, drawn in blocks because single draws are slow."""

    BLOCK = 256

    def __init__(self, distribution: IndexDistribution, seed: int) -> None:
        self._distribution = distribution
        self._seed = seed
        self._key: tuple[int, int] | None = None

    def at(self, first: int, count: int, width: int) -> np.ndarray:
        """Return `count` consecutive entries, each of `width` indices: (count, width, 1 + dim)."""
        block, position = divmod(first, self.BLOCK)
        if self._key != (block, width):
            rng = np.random.default_rng([self._seed, block])
            self._block = self._distribution.sample(rng, (self.BLOCK, width))
            self._key = (block, width)
        found = self._block[position : position + count]
        if len(found) == count:
            return found
        return np.concatenate([found, self.at(first + len(found), count - len(found), width)])


def moments(coefficients: ArrayLike, index: str = "gaussian") -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of a hypermodel's output over its index.

    Args:
        coefficients: What `HypermodelDense` returns with no index, of shape (..., units, 1 + index_dim).
        index: `"gaussian"`, `"sphere"` or `"one_hot"`: the distribution that the model was trained for.

    Returns:
        Two NumPy arrays of shape (..., units).
    """
    coefficients = checked_coefficients(coefficients)
    return IndexDistribution(index, coefficients.shape[-1] - 1).moments(coefficients)


def checked_coefficients(coefficients: ArrayLike) -> np.ndarray:
    if keras.ops.is_tensor(coefficients):
        coefficients = keras.ops.convert_to_numpy(coefficients)
    coefficients = np.asarray(coefficients, np.float32)
    if coefficients.ndim < 2 or coefficients.shape[-1] < 2:
        raise ValueError(
            f"`coefficients` must have shape (..., units, 1 + index_dim). Received shape {coefficients.shape}"
        )
    return coefficients
