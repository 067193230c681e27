"""Values over the bins of continuous actions, learnt from coarse to fine."""

import itertools

import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.spaces.dimensions import Dimensions

FINER = 0.7  # The size of each level's corrections, beside those of the level before.


def coarse_to_fine(n_bins: int) -> np.ndarray:
    """A matrix from one dimension's outputs to its bins' values, with rows of length 1.

    Two outputs give a straight line between the bounds. The next bends it at the middle, two more at the quarters, and
    so on. A step in one bin so teaches its neighbours too, and many bins are learnt about as fast as three.
    """
    places = np.arange(n_bins)
    basis = np.zeros((n_bins, n_bins), np.float32)
    basis[:, 0] = np.linspace(1, 0, n_bins)
    basis[:, -1] = np.linspace(0, 1, n_bins) if n_bins > 1 else 1
    spans = [(0, n_bins - 1, FINER)]
    for low, high, size in spans:
        if high - low > 1:
            middle = (low + high) // 2
            basis[:, middle] = np.interp(places, [low, middle, high], [0, size, 0])
            spans += [(low, middle, size * FINER), (middle, high, size * FINER)]
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def over_bins(outputs: Tensor, dimensions: Dimensions | None) -> Tensor:
    """Apply that to each binned dimension of a head's outputs, of shape (batch, n, 1 + index_dim)."""
    if dimensions is None or not any(dimensions.is_binned):
        return outputs
    pieces = []
    end = 0
    depth = outputs.shape[-1]
    for (size, is_binned), alike in itertools.groupby(zip(dimensions.sizes, dimensions.is_binned, strict=True)):
        width = size * len(list(alike))
        piece = outputs[:, end : (end := end + width)]
        if is_binned:
            rows = ops.reshape(ops.transpose(piece, (0, 2, 1)), (-1, size))
            piece = ops.transpose(ops.reshape(ops.matmul(rows, coarse_to_fine(size).T), (-1, depth, width)), (0, 2, 1))
        pieces.append(piece)
    return pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=1)
