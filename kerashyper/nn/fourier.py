"""Random Fourier features: cosines for a prior that stays away from the data, and cheaper waves for Q-networks."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.nn.kernel import SMOOTHNESS, fitted_kernel, without_copies
from kerashyper.nn.layers import layer_generator
from kerashyper.runtime.archive import Json

MOST_ROWS = 400
WAVE_HEIGHT = 0.5
# A fitted kernel describes the function where there are data, and is overconfident elsewhere. A wider prior has its
# full effect there, and little on the data.
WIDENING = 2.5


@keras.saving.register_keras_serializable(package="kerashyper")
class FourierFeatures(keras.layers.Layer):
    """Frozen random features whose inner product approximates a Matérn kernel: (batch, width) -> (batch, units).

    A trained network's features are nearly linear between and beyond the data, so a last layer on them alone is
    confident there. These are local, so each region keeps its uncertainty until it has data of its own.

    Args:
        units: The number of features.
        length_scale: The distance over which a function changes much, unless `adapt` finds it.
        seed: Seeds the features.

    Attributes:
        noise_scale: After `adapt` with targets, the estimated standard deviation of their noise.
    """

    def __init__(self, units: int = 1024, length_scale: float = 1.0, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.whole("units", units)
        self.length_scale = checks.positive("length_scale", length_scale)
        self.seed = None if seed is None else checks.whole("seed", seed, low=0)
        self.noise_scale: float | None = None

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        def frozen(name: str, value: np.ndarray) -> keras.Variable:
            return self.add_weight(value.shape, lambda *_, **__: value.astype("float32"), trainable=False, name=name)

        rng = layer_generator(self.seed)
        width = input_shape[-1]
        assert width is not None
        # A Matérn kernel's spectrum is a Student's t distribution.
        stretch = np.sqrt(2 * SMOOTHNESS / rng.chisquare(2 * SMOOTHNESS, self.units))
        self.frequencies = frozen("frequencies", rng.standard_normal((width, self.units)) * stretch)
        self.phases = frozen("phases", rng.uniform(0, 2 * np.pi, self.units))
        self.centre = frozen("centre", np.zeros(width))
        self.lengths = frozen("lengths", np.full(width, self.length_scale))
        self.amplitude = frozen("amplitude", np.ones(()))

    def adapt(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        """Measure `length_scale` in each input's standard deviations, or with `y` fit the scales to the targets.

        The fit maximises a Gaussian process's marginal likelihood on at most 400 rows. The features then have 2.5 times
        its amplitude, and a layer on them should have `prior_scale=1`.
        """
        x = np.asarray(x, np.float64)
        if x.ndim != 2 or not x.size or not np.isfinite(x).all():
            raise ValueError(f"`x` must be finite numbers of shape (rows, features). Received shape {x.shape}")
        if not self.built:
            self.build(x.shape)
        centre = x.mean(axis=0)
        spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
        lengths = np.full(x.shape[1], self.length_scale)
        if y is not None:
            y = np.asarray(y, np.float64)
            if len(y) != len(x) or not np.isfinite(y).all():
                raise ValueError(
                    f"`y` must be finite, with a row for each of the {len(x)} of `x`. Received shape {y.shape}"
                )
            rows = without_copies(x, y)
            x = x[rows]
            y = y[rows]
            rows = np.random.default_rng(0).permutation(len(x))[:MOST_ROWS]
            size = float(y.std(axis=0).mean()) or 1.0
            amplitude, lengths[:], noise = fitted_kernel((x[rows] - centre) / spread, (y[rows] - y.mean(axis=0)) / size)
            self.amplitude.assign(np.float32(WIDENING * size * amplitude))
            self.noise_scale = size * noise
        self.centre.assign(centre.astype("float32"))
        self.lengths.assign((lengths * spread).astype("float32"))

    def call(self, inputs: Tensor) -> Tensor:
        angles = ops.matmul((inputs - self.centre) / self.lengths, self.frequencies) + self.phases
        return ops.cos(angles) * (self.amplitude * (2 / self.units) ** 0.5)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> Json:
        return super().get_config() | {name: getattr(self, name) for name in ("units", "length_scale", "seed")}


def triangle_waves(phases: Tensor) -> Tensor:
    """Of period 1. They serve as Fourier features, and take a tenth of a cosine's time."""
    return WAVE_HEIGHT * (4 * ops.abs(phases - ops.floor(phases) - 0.5) - 1)
