"""Random features of the input, which give a last layer a prior that does not vanish away from the data."""

import warnings
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops
from scipy import stats

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.layers import layer_generator

MOST_ROWS, MOST_LENGTH_SCALES = 400, 16
FEWEST_ROWS = 4  # Any so many points lie on some smooth curve.
SMOOTHNESS = 2.5  # Matérn's ν.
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
        self.units, self.length_scale = checks.whole("units", units), checks.positive("length_scale", length_scale)
        self.seed = None if seed is None else checks.whole("seed", seed, low=0)
        self.noise_scale: float | None = None

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        def frozen(name: str, value: np.ndarray) -> keras.Variable:
            return self.add_weight(value.shape, lambda *_, **__: value.astype("float32"), trainable=False, name=name)

        rng, width = layer_generator(self.seed), input_shape[-1]
        assert width is not None
        # A Matérn kernel's spectrum is a Student's t distribution.
        stretch = np.sqrt(2 * SMOOTHNESS / rng.chisquare(2 * SMOOTHNESS, self.units))
        self.frequencies = frozen("frequencies", rng.standard_normal((width, self.units)) * stretch)
        self.phases = frozen("phases", rng.uniform(0, 2 * np.pi, self.units))
        self.centre = frozen("centre", np.zeros(width))
        self.lengths = frozen("lengths", np.full(width, self.length_scale))
        self.amplitude = frozen("amplitude", np.ones(()))

    def adapt(self, x: Any, y: Any = None) -> None:
        """Measure `length_scale` in each input's standard deviations, or with `y` fit the scales to the targets.

        The fit maximises a Gaussian process's marginal likelihood on at most 400 rows. The features then have 2.5 times
        its amplitude, and a layer on them should have `prior_scale=1`.
        """
        x = np.asarray(x, np.float64)
        if x.ndim != 2 or not x.size or not np.isfinite(x).all():
            raise ValueError(f"`x` must be finite numbers of shape (rows, features). Received shape {x.shape}")
        if not self.built:
            self.build(x.shape)
        centre, spread = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
        lengths = np.full(x.shape[1], self.length_scale)
        if y is not None:
            y = np.asarray(y, np.float64)
            if len(y) != len(x) or not np.isfinite(y).all():
                raise ValueError(
                    f"`y` must be finite, with a row for each of the {len(x)} of `x`. Received shape {y.shape}"
                )
            rows = without_copies(x, y)
            x, y = x[rows], y[rows]
            rows = np.random.default_rng(0).permutation(len(x))[:MOST_ROWS]
            size = float(y.std(axis=0).mean()) or 1.0
            amplitude, lengths[:], noise = _fitted_kernel(
                (x[rows] - centre) / spread, (y[rows] - y.mean(axis=0)) / size
            )
            self.amplitude.assign(np.float32(WIDENING * size * amplitude))
            self.noise_scale = size * noise
        self.centre.assign(centre.astype("float32"))
        self.lengths.assign((lengths * spread).astype("float32"))

    def call(self, inputs: Tensor) -> Tensor:
        angles = ops.matmul((inputs - self.centre) / self.lengths, self.frequencies) + self.phases
        return ops.cos(angles) * (self.amplitude * (2 / self.units) ** 0.5)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: getattr(self, name) for name in ("units", "length_scale", "seed")}


def _fitted_kernel(x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, float]:
    """The amplitude, length scales and noise of standardized data."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    width = x.shape[1]
    start = np.full(width if 1 < width <= MOST_LENGTH_SCALES else (), 0.5 * width**0.5)
    shape = kernels.Matern(start.tolist(), (1e-3, 1e3), SMOOTHNESS)
    # With few rows the likelihood often peaks at no noise at all. It takes many to show that there is none.
    least = min(max((FEWEST_ROWS / len(x)) ** 3, 1e-6), 0.5)
    kernel = kernels.ConstantKernel(1, (1e-2, 1e3)) * shape + kernels.WhiteKernel(max(0.1, least), (least, 10))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # An input that does not matter ends on its bound.
        found = GaussianProcessRegressor(kernel).fit(x, y).kernel_
    # The noise is itself an estimate, so a new target follows Student's t. This gives a normal the same 95% bar.
    widening = stats.t.ppf(0.975, max(len(x) - 2, 2)) / stats.norm.ppf(0.975)
    return found.k1.k1.constant_value**0.5, found.k1.k2.length_scale, float(widening * found.k2.noise_level**0.5)


def without_copies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The numbers of the rows, less those that say nothing new since they are copies.

    Discrete data repeat by chance, and their counts matter. So a repeat is a copy only if its `x` and its `y` occur
    with nothing else, or as far as every row is repeated alike.
    """
    xs, ys = (np.unique(each.reshape(len(each), -1), axis=0, return_inverse=True)[1] for each in (x, y))
    _, firsts, places, counts = np.unique_all(xs * len(x) + ys)
    is_alone = (np.bincount(xs[firsts])[xs[firsts]] == 1) & (np.bincount(ys[firsts])[ys[firsts]] == 1)
    kept = np.where(is_alone, 1, counts // np.gcd.reduce(counts))
    return np.flatnonzero(pd.Series(places).groupby(places).cumcount().to_numpy() < kept[places])
