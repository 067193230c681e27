"""The hypermodel layer."""

import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.nn.indices import unit_vectors
from kerashyper.nn.losses import perturb
from kerashyper.runtime.archive import Json

Shape = tuple[int | None, ...]


def layer_generator(seed: int | None) -> np.random.Generator:
    # Python's generator is the one that `keras.utils.set_random_seed` sets for unseeded layers.
    return np.random.default_rng(random.getrandbits(64) if seed is None else seed)


def xavier(rng: np.random.Generator, gain: float = 1.0) -> Callable:
    """A Xavier normal initializer that draws in NumPy, so that a seed means the same on every backend."""

    def initializer(shape: tuple[int, ...], dtype: object = None) -> np.ndarray:
        fans = np.prod(shape[:-2]) * (shape[-2] + shape[-1])
        return rng.standard_normal(shape, dtype=np.float32) * np.float32(np.sqrt(2 / fans)) * np.float32(gain)

    return initializer


@keras.saving.register_keras_serializable(package="kerashyper")
class HypermodelDense(keras.layers.Layer):
    """A last layer whose weights are a linear function of a random index ξ, plus a frozen prior.

    For each unit, f(x, ξ) = posterior_scale · ⟨Aξ + b, x⟩ + prior_scale · ⟨A⁰ξ + b⁰, x⁰⟩ = μ + mᵀξ.

    Args:
        units: The number of outputs.
        index_dim: M, the dimension of ξ.
        prior_scale: Multiplies the prior. With a Gaussian index it is each weight's prior standard deviation.
        posterior_scale: Multiplies the learnt part.
        kernel_regularizer: Regularizes A and b.
        seed: Seeds the weights, which are then the same on every backend.

    Call arguments:
        features: x, of shape (batch, ..., width).
        index: ξ, of shape (batch, index_dim). With it the result is f, of shape (batch, ..., units).
            One of shape (batch, ..., n, index_dim) gives n samples a row, of shape (batch, ..., n, units).
            Without it the result is the coefficients (μ, m), of shape (batch, ..., units, 1 + index_dim).
        prior_features: x⁰, which takes no gradient. The default is `features`.
    """

    def __init__(
        self,
        units: int,
        index_dim: int = 4,
        prior_scale: float = 1.0,
        posterior_scale: float = 1.0,
        kernel_regularizer: keras.Regularizer | str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = checks.whole("units", units)
        self.index_dim = checks.whole("index_dim", index_dim)
        self.prior_scale = checks.number("prior_scale", prior_scale)
        self.posterior_scale = checks.number("posterior_scale", posterior_scale)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.seed = None if seed is None else checks.whole("seed", seed, low=0)

    def build(
        self, features_shape: Shape, index_shape: Shape | None = None, prior_features_shape: Shape | None = None
    ) -> None:
        rng = layer_generator(self.seed)
        columns = self.units * (1 + self.index_dim)

        def initializer(draw_spread: Callable) -> Callable:
            def draw(shape: tuple[int, int], dtype: object = None) -> np.ndarray:
                rows = shape[0] * self.units
                mean = unit_vectors(rng, (rows,))[:, None]
                return np.concatenate([mean, draw_spread((rows, self.index_dim))], axis=1).reshape(shape)

            return draw

        shape = (features_shape[-1], columns)
        prior_shape = ((prior_features_shape or features_shape)[-1], columns)
        draw = initializer(xavier(rng))
        draw_prior = initializer(lambda shape: unit_vectors(rng, shape))
        self.kernel = self.add_weight(shape, draw, regularizer=self.kernel_regularizer, name="kernel")
        self.prior_kernel = self.add_weight(prior_shape, draw_prior, trainable=False, name="prior_kernel")

    def solve(self, features: Tensor, y: ArrayLike, noise_scale: float, seed: int | None = None) -> None:
        """Set the weights to the exact minimum of `HypermodelLoss` for these features, in place of training them.

        With a Gaussian index that is Bayesian linear regression, with N(0, `prior_scale`²) on each weight.

        Args:
            features: The layer's inputs, of shape (n, width).
            y: Targets of shape (n,) or (n, units).
            noise_scale: σ, the standard deviation of the noise in `y`.
            seed: Seeds the perturbations.
        """
        x = np.asarray(ops.convert_to_numpy(features) if ops.is_tensor(features) else features)
        noise_scale = checks.positive("noise_scale", noise_scale)
        targets = perturb(y, self.index_dim, noise_scale, seed)
        if x.ndim != 2 or targets.shape[:2] != (len(x), self.units) or not np.isfinite(x).all():
            raise ValueError(
                f"`features` must be finite, of shape (n, width), and `y` of shape (n, {self.units}). "
                f"Received shapes {x.shape} and {np.shape(y)}"
            )
        if not self.built:
            self.build(x.shape)
        prior = checks.positive("prior_scale", self.prior_scale) * self.prior_kernel.numpy().astype(np.float64)
        if not x.shape[1] == self.kernel.shape[0] == len(prior):
            raise ValueError(f"`solve` needs the layer and its prior both to read these {x.shape[1]} features.")
        centred = prior.reshape(len(prior), self.units, -1).copy()
        centred[..., 0] = 0
        centred = centred.reshape(prior.shape)
        x = x.astype(np.float64)
        residuals = targets.reshape(len(x), -1) - x @ centred
        penalty = (noise_scale / self.prior_scale) ** 2
        if len(x) < x.shape[1]:
            change = x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(len(x)), residuals)
        else:
            change = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ residuals)
        self.kernel.assign(((centred + change - prior) / self.posterior_scale).astype(self.kernel.dtype))

    def learnt(self, features: Tensor) -> Tensor:
        """The learnt part of the coefficients."""
        return self._coefficients(features, self.kernel, self.posterior_scale)

    def prior(self, features: Tensor) -> Tensor:
        """The prior's part of the coefficients."""
        return self._coefficients(features, self.prior_kernel, self.prior_scale)

    def _coefficients(self, features: Tensor, kernel: keras.Variable, scale: float) -> Tensor:
        if features.shape[-1] != kernel.shape[0]:
            raise ValueError(
                f"This layer was built for features of width {kernel.shape[0]}. Received shape {tuple(features.shape)}"
            )
        flat = ops.matmul(ops.cast(features, self.compute_dtype), kernel)
        if scale != 1:
            flat = flat * scale
        return ops.reshape(flat, (*ops.shape(features)[:-1], self.units, 1 + self.index_dim))

    def call(self, features: Tensor, index: Tensor = None, prior_features: Tensor = None) -> Tensor:
        frozen = features if prior_features is None else ops.stop_gradient(prior_features)
        coefficients = self.learnt(features) + self.prior(frozen)
        if index is None:
            return coefficients
        self._check_index(index.shape)
        index = ops.cast(index, self.compute_dtype)
        if len(index.shape) == len(coefficients.shape):
            coefficients = ops.expand_dims(coefficients, -3)
        while len(index.shape) < len(coefficients.shape):
            index = ops.expand_dims(index, -2)
        return coefficients[..., 0] + ops.sum(coefficients[..., 1:] * index, axis=-1)

    def _check_index(self, shape: Shape) -> None:
        if len(shape) == 0 or shape[-1] != self.index_dim:
            raise ValueError(f"`index` must have shape (batch, {self.index_dim}). Received shape {tuple(shape)}")

    def compute_output_shape(
        self, features_shape: Shape, index_shape: Shape | None = None, prior_features_shape: Shape | None = None
    ) -> Shape:
        if index_shape is None:
            return (*features_shape[:-1], self.units, 1 + self.index_dim)
        self._check_index(index_shape)
        n_samples = index_shape[-2:-1] if len(index_shape) > len(features_shape) else ()
        return (*features_shape[:-1], *n_samples, self.units)

    def get_config(self) -> Json:
        plain = {name: getattr(self, name) for name in ("units", "index_dim", "prior_scale", "posterior_scale", "seed")}
        regularizer = keras.regularizers.serialize(self.kernel_regularizer)
        return super().get_config() | plain | {"kernel_regularizer": regularizer}
