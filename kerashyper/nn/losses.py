"""Losses and targets, as pure functions of values. `indices` explains coefficients."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.nn.indices import INDEX_NAMES, IndexDistribution, unit_vectors
from kerashyper.runtime.archive import Json

WIDEST_GAP = 2.0  # In the network's units. Beyond it, a gap is plain enough as it is.
LEAST_LEAD = 0.5  # In the network's units, before `narrowing`.
LEAD_WEIGHT = 0.2
FEW_ACTIONS = 8  # Up to here, XLA is faster with a product and a sum than with a batch of matrix products.


def exact_loss(errors: Tensor, distribution: IndexDistribution) -> Tensor:
    """E (errors · (1, ξ))², in closed form: (..., 1 + M) -> (...).

    `errors` is the prediction's coefficients less the target's, (μ - y, m - σz).
    """
    moment = distribution.second_moment
    weighted = (
        ops.matmul(errors, moment) if distribution.name == "one_hot" else ops.multiply(errors, moment.sum(axis=0))
    )
    return ops.sum(weighted * errors, axis=-1)


def taken(outputs: Tensor, actions: Tensor) -> Tensor:
    """The outputs of the actions taken: (batch, actions, n), (batch,) -> (batch, n).

    Decoupled actions come as each output's share in their value, of shape (batch, actions).
    """
    if len(actions.shape) == 2:
        return ops.matmul(actions[:, None], outputs)[:, 0]
    # The gradient of a gather is a scatter, which is slower than this product.
    chosen = ops.cast(actions[:, None] == ops.arange(outputs.shape[1], dtype="int32"), "float32")
    return ops.sum(outputs * chosen[:, :, None], axis=1)


def sampled_loss(errors: Tensor, indices: Tensor) -> Tensor:
    """The paper's estimate of `exact_loss`: (batch, 1 + M), (batch, samples, 1 + M) -> (batch,)."""
    return ops.mean(ops.square(ops.sum(errors[:, None] * indices, axis=-1)), axis=-1)


def by_dimension(values: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
    """(..., sum of sizes) -> a (..., count, size) for each run of dimensions that have one size."""
    groups = []
    end = 0
    for size, alike in itertools.groupby(sizes):
        count = len(list(alike))
        own = values if count == len(sizes) else values[..., end : end + count * size]
        groups.append(ops.reshape(own, (-1, *values.shape[1:-1], count, size)))
        end += count * size
    return groups


def best_joint(values: Tensor, selector: Tensor | None, sizes: tuple[int, ...]) -> Tensor:
    """The mean over dimensions of the value of each one's best choice: (..., sum of sizes) -> (...)."""
    groups = by_dimension(values, sizes)
    if selector is None:
        bests = [ops.max(group, axis=-1) for group in groups]
    else:
        picks = (ops.argmax(group, axis=-1)[..., None] for group in by_dimension(selector, sizes))
        bests = [ops.take_along_axis(group, pick, axis=-1)[..., 0] for group, pick in zip(groups, picks, strict=True)]
    return sum(ops.sum(best, axis=-1) for best in bests) / len(sizes)


def best_value(
    coefficients: Tensor, indices: Tensor, allowed: Tensor, selector: Tensor = None, sizes: tuple[int, ...] = ()
) -> Tensor:
    """The largest value over the allowed actions and the given indices.

    Args:
        coefficients: (batch, actions, 1 + M).
        indices: (batch, optimism, 1 + M).
        allowed: (batch, actions), boolean.
        selector: For double Q-learning, other coefficients that pick the action and index to value.
        sizes: For decoupled actions, how many outputs each dimension has. One index serves all of them.
    """

    def values(of: Tensor) -> Tensor:
        if of.shape[1] > FEW_ACTIONS:
            sampled = ops.transpose(ops.matmul(of, ops.transpose(indices, (0, 2, 1))), (0, 2, 1))
        else:
            sampled = ops.sum(of[:, None] * indices[:, :, None], axis=-1)
        return ops.where(allowed[:, None], sampled, -np.inf)

    own = values(coefficients)
    picking = None if selector is None else values(selector)
    if len(sizes) > 1:
        own = best_joint(own, picking, sizes)
        picking = None if picking is None else best_joint(picking, None, sizes)
    own = ops.reshape(own, (own.shape[0], -1))
    if picking is None:
        return ops.max(own, axis=1)
    best = ops.argmax(ops.reshape(picking, own.shape), axis=1)
    return ops.take_along_axis(own, best[:, None], axis=1)[:, 0]


def soft_best(values: Tensor, temperature: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """τ log Σ exp(value / τ) over each dimension's choices, averaged over the dimensions: (batch, n) -> (batch,)."""
    bests = (ops.logsumexp(group / temperature, axis=-1) for group in by_dimension(values, sizes))
    return temperature * sum(ops.sum(best, axis=-1) for best in bests) / len(sizes)


def narrowing(means: Tensor, share: float, sizes: tuple[int, ...]) -> Tensor:
    """What to add to a network's outputs, whose gaps to the best are widened, to make them values: (batch, n).

    Learning through this, with no gradient, is clipped advantage learning (Bellemare and others, 2016). A wasted step
    loses only 1 - γ of a value, which is within a network's error unless the network holds that gap magnified.
    """
    gaps = [ops.max(group, axis=-1, keepdims=True) - group for group in by_dimension(means, sizes)]
    gaps = [ops.reshape(each, (-1, each.shape[1] * each.shape[2])) for each in gaps]
    return share * ops.minimum(gaps[0] if len(gaps) == 1 else ops.concatenate(gaps, axis=1), WIDEST_GAP)


def misranking(means: Tensor, actions: Tensor, sizes: tuple[int, ...], lead: float = LEAST_LEAD) -> Tensor:
    """A margin loss, which is 0 if each dimension's other choices lie `lead` below the action's: (batch,).

    `means` is of shape (batch, n), and `actions` are as for `taken`.
    """
    is_taken = actions > 0 if len(actions.shape) == 2 else actions[:, None] == ops.arange(sum(sizes), dtype="int32")
    total = 0.0
    for group, own in zip(by_dimension(means, sizes), by_dimension(ops.cast(is_taken, "float32"), sizes), strict=True):
        leads = ops.sum(own * group, axis=-1, keepdims=True) - group
        total = total + ops.sum((1 - own) * ops.square(ops.relu(lead - leads)), axis=(1, 2))
    return LEAD_WEIGHT * total


@keras.saving.register_keras_serializable(package="kerashyper")
class HypermodelLoss(keras.losses.Loss):
    """The squared error of a `HypermodelDense` layer, averaged exactly over its index.

    For coefficients (μ, m) and a target y with perturbation σz, this is E (μ + mᵀξ - y - σ zᵀξ)².
    Targets come from `perturb`. Plain targets, of shape (n,) or (n, units), mean no noise.

    Args:
        index: `"gaussian"`, `"sphere"` or `"one_hot"`.
    """

    def __init__(self, index: str = "gaussian", name: str = "hypermodel_loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.index = checks.choice("index", index, INDEX_NAMES)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        true_shape = tuple(y_true.shape)
        shape = tuple(y_pred.shape)
        if len(shape) < 3:
            raise ValueError(
                "HypermodelLoss needs coefficients of shape (batch, units, 1 + index_dim), which "
                f"HypermodelDense returns when it is given no index. Received shape {shape}"
            )
        if len(true_shape) == len(shape) - 2:
            y_true = y_true[..., None]
        if len(y_true.shape) == len(shape) - 1:
            y_true = ops.pad(y_true[..., None], [(0, 0)] * (len(shape) - 1) + [(0, shape[-1] - 1)])
        if tuple(y_true.shape[-2:]) != shape[-2:]:
            raise ValueError(
                f"Targets of shape {true_shape} do not match coefficients of shape {shape}. "
                "Check `units`, and give `perturb` the layer's `index_dim`."
            )
        return ops.mean(exact_loss(y_pred - y_true, IndexDistribution(self.index, shape[-1] - 1)), axis=-1)

    def get_config(self) -> Json:
        return {**super().get_config(), "index": self.index}


def perturb(y: ArrayLike, index_dim: int, noise_scale: float, seed: int | None = None) -> np.ndarray:
    """Give each target its own perturbation σz, with z uniform on the unit sphere.

    Args:
        y: Targets of shape (n,) or (n, units).
        index_dim: The layer's `index_dim`.
        noise_scale: σ, the standard deviation of the noise in `y`.
        seed: Seeds the perturbations.

    Returns:
        Targets for `HypermodelLoss`, of shape (n, units, 1 + index_dim).
    """
    index_dim = checks.whole("index_dim", index_dim)
    noise_scale = checks.number("noise_scale", noise_scale)
    y = np.asarray(y, np.float32)
    if y.ndim == 0 or not np.isfinite(y).all():
        raise ValueError(f"`y` must be finite targets of shape (n,) or (n, units). Received: y={y}")
    if y.ndim == 1:
        y = y[:, None]
    perturbations = unit_vectors(np.random.default_rng(seed), (*y.shape, index_dim))
    return np.concatenate([y[..., None], noise_scale * perturbations], axis=-1)
