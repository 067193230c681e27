"""How often two standard deviations hold the truth: on the data, in a gap, and beyond it.

Curves have 120 noisy points on [-3, -1] and [1, 2.5], and are checked against the true function. Tables have no true
function, so they are checked against held-out targets, with the estimated noise added to the bars. Their gap is the
middle fifth of one column, and beyond is its top tenth. The seed picks the column.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.preprocessing import StandardScaler

from kerashyper import HypermodelDense, HypermodelLoss, HypermodelRegressor, moments, perturb
from kerashyper.tables import write_table
from recipes.helpers.options import make_parser

import keras  # isort: skip  After kerashyper, which picks an installed backend.

NOISE = 0.1
CURVES: dict[str, Callable] = {
    "sine": lambda x: np.sin(2 * x),
    "damped cosine": lambda x: np.exp(-0.3 * x) * np.cos(3 * x),
    "cubic": lambda x: x**3 / 10,
    "line": lambda x: 0.5 * x + 1,
    "absolute": np.abs,
    "sinc": lambda x: 2 * np.sinc(x),
    "step": lambda x: np.tanh(5 * x),
    "chirp": lambda x: np.sin(0.4 * (x + 4) ** 2),
    "two waves": lambda x: np.sin(x) + 0.3 * np.sin(5 * x),
    "exponential": lambda x: np.exp(x / 2),
    # The defaults were chosen without these.
    "parabola": lambda x: 0.3 * x**2 - x,
    "fast sine": lambda x: 0.7 * np.sin(6 * x + 1),
    "growing wave": lambda x: 0.5 * x * np.sin(2.5 * x),
    "logarithm": lambda x: np.log(x + 5),
    "two bumps": lambda x: np.exp(-((x + 1.2) ** 2)) - np.exp(-2 * (x - 2.6) ** 2),
}


def _first_column(load: Callable) -> Callable:
    return lambda: (load().data[:, 1:], load().data[:, 0])


TABLES: dict[str, Callable] = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "wine": _first_column(datasets.load_wine),
    "iris": _first_column(datasets.load_iris),
    "breast cancer": _first_column(datasets.load_breast_cancer),
}


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    regions: dict[str, tuple[np.ndarray, np.ndarray]]


def curve(name: str, rng: np.random.Generator) -> Problem:
    x = np.concatenate([rng.uniform(-3, -1, 60), rng.uniform(1, 2.5, 60)])
    spans = {"data": [(-3.0, -1.0), (1.0, 2.5)], "gap": [(-1.0, 1.0)], "beyond": [(-4.5, -3.0), (2.5, 4.5)]}
    grids = {region: np.concatenate([np.linspace(*span, 50) for span in own]) for region, own in spans.items()}
    regions = {region: (grid[:, None], CURVES[name](grid)) for region, grid in grids.items()}
    return Problem(x[:, None], CURVES[name](x) + rng.normal(0, NOISE, len(x)), regions)


def table(name: str, rng: np.random.Generator) -> Problem:
    x, y = TABLES[name]()
    column = x[:, rng.integers(x.shape[1])]
    rank = np.lexsort([rng.random(len(x)), column]).argsort() / len(x)
    where = np.select([rank >= 0.9, abs(rank - 0.5) < 0.1, rng.random(len(x)) < 0.2], ["beyond", "gap", "data"], "")
    regions = {region: (x[where == region], y[where == region]) for region in ("data", "gap", "beyond")}
    return Problem(x[where == ""], y[where == ""], regions)


def ours(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[Callable, float]:
    """A function from rows to their means and standard deviations, and the noise's."""
    regressor = HypermodelRegressor(random_state=seed).fit(x, y)
    return lambda rows: regressor.predict(rows, return_std=True), regressor.noise_scale_


def gaussian_process(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[Callable, float]:
    """The usual one: an RBF kernel and white noise, fitted by marginal likelihood."""
    kernel = kernels.ConstantKernel() * kernels.RBF(x.shape[1] ** 0.5) + kernels.WhiteKernel(0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=seed).fit(x, y)
    noise = fitted.kernel_.k2.noise_level
    process = GaussianProcessRegressor(fitted.kernel_.k1, alpha=noise, normalize_y=True, optimizer=None).fit(x, y)
    return lambda rows: process.predict(rows, return_std=True), noise**0.5 * y.std()


def learnt_features(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[Callable, float]:
    """The layer on a trained network's features alone. It is told the curves' noise."""
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu"), HypermodelDense(1, 8)])
    model.compile(keras.optimizers.Adam(0.003), HypermodelLoss())
    model.fit(np.tile(x, (300, 1)), np.tile(perturb(y, 8, NOISE, seed), (300, 1, 1)), verbose=0)
    return lambda rows: moments(model(rows.astype("float32"))[:, 0]), NOISE


def measure(name: str, seed: int) -> Iterator[dict]:
    is_curve = name in CURVES
    x, y, regions = (curve if is_curve else table)(name, np.random.default_rng([seed, len(name)]))
    scale = StandardScaler().fit(x).transform
    for model in (ours, gaussian_process, *[learnt_features] * is_curve):
        predict, noise = model(scale(x), y, seed)
        row = {"kind": "curve" if is_curve else "table", "task": name, "seed": seed, "model": model.__name__}
        for region, (rows, truth) in regions.items():
            mean, std = predict(scale(rows))
            std = std if is_curve else np.hypot(std, noise)
            row |= {region: np.mean(np.abs(mean - truth) <= 2 * std)} | (
                {"std": std.mean()} if region == "data" else {}
            )
        yield row


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=[0, 1, 2], tracks=False)
    parser.add_argument("--tasks", nargs="+", choices=[*CURVES, *TABLES], default=[*CURVES, *TABLES])
    args = parser.parse_args(argv)
    results = pd.DataFrame(row for name in args.tasks for seed in args.seeds for row in measure(name, seed))
    reference = results[results.model == "gaussian_process"].set_index(["task", "seed"])["std"]
    results["width"] = results.pop("std") / reference.loc[list(zip(results.task, results.seed, strict=True))].to_numpy()
    write_table(args.output / "error_bars.csv", results.round(3))
    for keys in (["model", "task"], ["kind", "model"]):
        print(results.groupby(keys)[["data", "gap", "beyond", "width"]].mean().round(2).to_string())


if __name__ == "__main__":
    main()
