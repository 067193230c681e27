"""Classification with a `HypermodelDense` whose units are logits."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike
from scipy import special

from kerashyper.backend import Tensor
from kerashyper.nn.indices import checked_coefficients

TRAINING_INDICES = 32
PREDICTING_INDICES = 512
NUMBERS_A_PIECE = 1 << 21


def fixed_indices(count: int, index_dim: int) -> np.ndarray:
    """Rows (1, ξ) with exactly the mean and covariance of a standard Gaussian, and at least two for each dimension.

    Logits are linear in ξ, so what holds on these holds between them, and a loss needs no random state.
    """
    n_pairs = max(count // 2, index_dim)
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((n_pairs, index_dim)))[0] * n_pairs**0.5
    return np.insert(np.concatenate([half, -half]), 0, 1, axis=1).astype(np.float32)


@keras.saving.register_keras_serializable(package="kerashyper")
class HypermodelCrossEntropy(keras.losses.Loss):
    """The cross-entropy of a `HypermodelDense` layer with one unit a class, averaged over a Gaussian index.

    Targets are class numbers of shape (n,), or one-hot rows of shape (n, classes).
    """

    def __init__(self, name: str = "hypermodel_cross_entropy", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        true_shape = tuple(y_true.shape)
        shape = tuple(y_pred.shape)
        if len(shape) != 3 or shape[1] < 2:
            raise ValueError(
                "HypermodelCrossEntropy needs coefficients of shape (batch, classes, 1 + index_dim), from a "
                f"HypermodelDense with a unit for each of two or more classes. Received shape {shape}"
            )
        if true_shape[1:] in ((), (1,)):
            y_true = ops.cast(ops.reshape(y_true, (-1, 1)) == ops.arange(shape[1], dtype=y_true.dtype), y_pred.dtype)
            # A label that is no class would otherwise be ignored in silence.
            y_true = y_true / ops.sum(y_true, axis=1, keepdims=True)
        elif true_shape[1:] != shape[1:2]:
            raise ValueError(f"Targets must be class numbers, or {shape[1]} wide. Received shape {true_shape}")
        indices = ops.convert_to_tensor(fixed_indices(TRAINING_INDICES, shape[2] - 1).T, y_pred.dtype)
        log_chances = ops.log_softmax(ops.matmul(y_pred, indices), axis=1)
        return -ops.sum(y_true * ops.mean(log_chances, axis=2), axis=1)


def class_probabilities(coefficients: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's probability, averaged over a Gaussian index, and each row's epistemic uncertainty.

    That uncertainty is the mutual information between the label and the index, in nats. It is the part of the label's
    entropy that more data would remove, and is near 0 where the sampled models agree, even on an even chance.

    Args:
        coefficients: What `HypermodelDense` returns with no index, of shape (rows, classes, 1 + index_dim).

    Returns:
        NumPy arrays of shape (rows, classes) and (rows,).
    """
    if (coefficients := checked_coefficients(coefficients)).ndim != 3:
        raise ValueError(f"`coefficients` must have shape (rows, classes, 1 + index_dim), not {coefficients.shape}.")
    n_rows, n_classes, depth = coefficients.shape
    indices = fixed_indices(PREDICTING_INDICES, depth - 1).astype(np.float64)
    probabilities = np.empty((n_rows, n_classes))
    noise = np.empty(n_rows)
    for start in range(0, n_rows, size := max(NUMBERS_A_PIECE // (n_classes * len(indices)), 1)):
        rows = slice(start, start + size)
        chances = special.softmax(coefficients[rows] @ indices.T, axis=1)
        probabilities[rows] = chances.mean(axis=2)
        noise[rows] = special.entr(chances).sum(axis=1).mean(axis=1)
    return probabilities, np.maximum(special.entr(probabilities).sum(axis=1) - noise, 0)
