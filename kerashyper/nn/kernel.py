"""Fitting a Matérn kernel's scales to data."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

SMOOTHNESS = 2.5  # Matérn's ν.
MOST_LENGTH_SCALES = 16
FEWEST_ROWS = 4  # Any so many points lie on some smooth curve.


def fitted_kernel(x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, float]:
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
