"""scikit-learn estimators with a hypermodel as their last layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.checks import Seed
from kerashyper.nn.classification import HypermodelCrossEntropy, class_probabilities
from kerashyper.nn.fourier import FourierFeatures
from kerashyper.nn.indices import moments
from kerashyper.nn.kernel import without_copies
from kerashyper.nn.layers import HypermodelDense, xavier
from kerashyper.tables import TableLike

ROWS_A_CALL = 256
WIDTH = 64
PRIOR_FEATURES = 128
PRIOR_LENGTH = 1.5  # Times the length of a typical standardized row.
BATCH_SIZE = 64
STEPS_A_FIT = 250
LEARNING_RATE = 3e-3
DECAY = 0.3  # Over the number of rows, as for a prior of fixed width.


def coefficients_of(estimator: BaseEstimator, x: TableLike) -> np.ndarray:
    """Each call has the same shape, so nothing is compiled twice and no row's result depends on the others."""
    check_is_fitted(estimator)
    x = estimator.scaler_.transform(validate_data(estimator, x, reset=False, dtype=np.float64))
    return _in_pieces(estimator.model_, x)


def _in_pieces(model: Callable, x: np.ndarray) -> np.ndarray:
    padded = np.pad(x.astype(np.float32), [(0, -len(x) % ROWS_A_CALL), (0, 0)]).reshape(-1, ROWS_A_CALL, x.shape[1])
    return np.concatenate([keras.ops.convert_to_numpy(model(piece)) for piece in padded])[: len(x)]


@dataclass(eq=False, repr=False, kw_only=True)
class HypermodelRegressor(RegressorMixin, BaseEstimator):
    """Regression with error bars: a `HypermodelDense`, solved exactly, on `FourierFeatures` fitted to the data.

    It approximates a Gaussian process, at a cost that is linear in the rows. Nothing needs scaling.

    Args:
        n_features: The number of random features.
        index_dim: M. A standard deviation has a relative error of about 1 / √(2M).
        noise_scale: σ, the standard deviation of the noise in `y`. None estimates it.
        random_state: A seed or a NumPy generator.

    Attributes:
        noise_scale_: The σ that was used.
        model_: The Keras model, which maps standardized rows to standardized targets.
    """

    n_features: int = 2048
    index_dim: int = 128
    noise_scale: float | None = None
    random_state: Seed = None

    def fit(self, X: TableLike, y: Any) -> Self:
        x, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        rows = without_copies(x, y)
        x = x[rows]
        y = y[rows]
        seeds = np.random.default_rng(checks.seed(self.random_state)).integers(1 << 31, size=3).tolist()
        features = FourierFeatures(checks.whole("n_features", self.n_features), seed=seeds[0])
        head = HypermodelDense(1, self.index_dim, seed=seeds[1])
        y = y.astype(np.float64)
        scaler = StandardScaler().fit(x)
        centre = y.mean()
        unit = y.std() or 1.0
        x = scaler.transform(x)
        y = (y - centre) / unit
        features.adapt(x, y)
        given = self.noise_scale
        noise_scale = features.noise_scale if given is None else checks.positive("noise_scale", given) / unit
        assert noise_scale is not None
        head.solve(_in_pieces(features, x), y, noise_scale, seeds[2])
        self.model_ = keras.Sequential([keras.Input(x.shape[1:]), features, head])
        self.scaler_ = scaler
        self._centre = centre
        self._unit = unit
        self.noise_scale_ = noise_scale * unit
        return self

    def predict(self, X: TableLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the mean, and if asked its standard deviation, which leaves out the noise, `noise_scale_`."""
        mean, std = np.array(moments(coefficients_of(self, X)[:, 0]), np.float64) * self._unit
        return (mean + self._centre, std) if return_std else mean + self._centre


@dataclass(eq=False, repr=False, kw_only=True)
class HypermodelClassifier(ClassifierMixin, BaseEstimator):
    """A network of two layers of 64 and a `HypermodelDense`, whose prior reads `FourierFeatures` of the inputs.

    Args:
        index_dim: M, the dimension of the Gaussian index.
        prior_scale: The prior standard deviation of a logit.
        steps: Updates, each on 64 rows. None is 1,000, or 20 passes over the rows if that is more.
        random_state: A seed or a NumPy generator.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        model_: The Keras model, which reads standardized rows.
    """

    index_dim: int = 8
    prior_scale: float = 2.0
    steps: int | None = None
    random_state: Seed = None

    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        x, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"`y` has only one class, {classes[0]!r}, and two or more are needed.")
        steps = max(1000, 20 * len(x) // BATCH_SIZE) if self.steps is None else checks.whole("steps", self.steps)
        rng = np.random.default_rng(checks.seed(self.random_state))
        scaler = StandardScaler().fit(x)
        seeds = rng.integers(1 << 31, size=2).tolist()
        inputs = keras.Input(x.shape[1:])
        prior = FourierFeatures(PRIOR_FEATURES, length_scale=PRIOR_LENGTH * x.shape[1] ** 0.5, seed=seeds[0])
        head = HypermodelDense(len(classes), self.index_dim, self.prior_scale, seed=seeds[1])
        model = keras.Model(inputs, head(_hidden_layers(inputs, rng), prior_features=prior(inputs)))
        _train(model, scaler.transform(x), labels, steps, rng)
        # The copy has no optimizer, so a pickle of it opens on any backend.
        self.model_ = keras.Model(model.input, model.output)
        self.scaler_ = scaler
        self.classes_ = classes
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the probabilities, averaged over the posterior, of shape (rows, classes)."""
        return class_probabilities(coefficients_of(self, X))[0]

    def epistemic_uncertainty(self, X: TableLike) -> np.ndarray:
        """Return the entropy that more data would remove from each row's label, in nats. See `class_probabilities`."""
        return class_probabilities(coefficients_of(self, X))[1]

    def sample_logits(self, X: TableLike, n_samples: int = 1, random_state: Seed = None) -> np.ndarray:
        """Return logits of shape (samples, rows, classes). Each sample is one model, the same for all rows."""
        coefficients = coefficients_of(self, X)
        rng = np.random.default_rng(checks.seed(random_state))
        indices = rng.standard_normal((checks.whole("n_samples", n_samples), coefficients.shape[2] - 1))
        return coefficients[..., 0] + np.tensordot(indices, coefficients[..., 1:], (1, 2))


def _hidden_layers(inputs: Tensor, rng: np.random.Generator) -> Tensor:
    for _ in range(2):
        layer = keras.layers.Dense(WIDTH, "relu", kernel_initializer=xavier(rng))
        inputs = layer(inputs)
        layer.kernel_initializer = keras.initializers.GlorotNormal()  # A function cannot be saved.
    return inputs


def _train(model: keras.Model, x: np.ndarray, y: np.ndarray, steps: int, rng: np.random.Generator) -> None:
    """Keras spends longer on starting an epoch than on a small table's batches, so each epoch is many passes."""
    penalty = keras.regularizers.L2(DECAY / len(x))
    for weight in model.trainable_weights:
        weight.regularizer = penalty if len(weight.shape) > 1 else None
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps)
    model.compile(keras.optimizers.Adam(rate), HypermodelCrossEntropy())
    for done in range(0, steps, STEPS_A_FIT):
        rows = rng.integers(len(x), size=min(STEPS_A_FIT, steps - done) * BATCH_SIZE)
        model.fit(x[rows].astype(np.float32), y[rows], BATCH_SIZE, shuffle=False, verbose=0)
