"""Error bars and class probabilities from the layer, and the scikit-learn estimators."""

import math

import keras
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils.estimator_checks import check_estimator

from kerashyper import (
    FourierFeatures,
    HypermodelClassifier,
    HypermodelCrossEntropy,
    HypermodelDense,
    HypermodelRegressor,
    class_probabilities,
    moments,
)

to_numpy = keras.ops.convert_to_numpy


@pytest.mark.every_backend
def test_fourier_features_approximate_the_matern_kernel_and_are_saved():
    x = np.random.default_rng(0).normal(size=(6, 2)).astype("float32")
    model = keras.Sequential([keras.Input((2,)), FourierFeatures(20_000, length_scale=1.5, seed=0)])
    features = to_numpy(model(x))
    np.testing.assert_allclose(features @ features.T, Matern(1.5, nu=2.5)(x), atol=0.03)
    model.layers[0].adapt(10 * x + 3)
    model.save("model.keras")
    np.testing.assert_allclose(to_numpy(keras.saving.load_model("model.keras")(x)), to_numpy(model(x)))


@pytest.mark.parametrize("n_rows", [2, 30])
def test_solve_is_bayesian_linear_regression(n_rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 3))
    y = rng.normal(size=n_rows)
    layer = HypermodelDense(1, 4000, 2.0, 0.5, seed=0)
    layer.solve(x, y, noise_scale=0.5, seed=1)
    covariance = np.linalg.inv(x.T @ x / 0.25 + np.eye(3) / 4)
    mean, std = moments(layer(np.eye(3, dtype="float32"))[:, 0])
    np.testing.assert_allclose(mean, covariance @ x.T @ y / 0.25, atol=1e-4)
    np.testing.assert_allclose(std, covariance.diagonal() ** 0.5, rtol=0.05)


@pytest.mark.every_backend
def test_error_bars_are_narrow_on_the_data_and_hold_the_truth_beyond_it():
    def curve(x):
        return 1e6 + 1000 * np.exp(-0.3 * x) * np.cos(3 * x)

    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 100)
    grid = np.linspace(-4, 4, 81)
    regressor = HypermodelRegressor(random_state=0).fit(x[:, None], curve(x) + rng.normal(0, 100, 100))
    mean, std = regressor.predict(grid[:, None], return_std=True)
    assert regressor.noise_scale_ == pytest.approx(100, rel=0.25)
    assert np.mean(abs(mean - curve(grid)) < 2 * std) > 0.9
    assert std[abs(grid) < 1.8].max() < 100 < 1000 < std[abs(grid) > 3].min()


@pytest.mark.every_backend
def test_cross_entropy_by_hand():
    sure = np.array([[[math.log(3), 0], [0, 0]]] * 2, "float32")
    loss = HypermodelCrossEntropy()
    for targets in ([0, 1], [[0], [1]], [[1, 0], [0, 1]]):
        assert float(loss(np.array(targets), sure)) == pytest.approx(-(math.log(3 / 4) + math.log(1 / 4)) / 2)
    # For a small spread s of the logits' difference, the loss is log 2 + s² / 8.
    assert float(loss(np.array([0]), np.array([[[0, 0.2], [0, 0]]]))) == pytest.approx(math.log(2) + 0.005, abs=1e-4)
    assert math.isnan(float(loss(np.array([0, 2]), sure)))


def test_an_even_chance_is_epistemic_only_if_the_samples_disagree():
    probabilities, information = class_probabilities([[[0, 0], [0, 0]], [[0, 1000], [0, 0]]])
    np.testing.assert_allclose(probabilities, 0.5)
    np.testing.assert_allclose(information, [0, math.log(2)], atol=0.01)


@pytest.mark.every_backend
def test_the_classifier_tells_noise_from_a_lack_of_data():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.repeat([-1, 1], 200), np.zeros(400)]) + rng.normal(0, 0.1, (400, 2))
    labels = np.where((x[:, 0] > 0) | (rng.random(400) < 0.5), "yes", "no")
    classifier = HypermodelClassifier(steps=500, random_state=0).fit(x, labels)
    rows = [[-1, 0], [1, 0], *[[-1, far] for far in (-0.6, 0.6)]]
    np.testing.assert_allclose(classifier.predict_proba(rows)[:2], [[0.5, 0.5], [0, 1]], atol=0.12)
    information = classifier.epistemic_uncertainty(rows)
    assert information[2:].mean() > 5 * information[:2].max()
    chances = keras.ops.softmax(classifier.sample_logits(rows, 4000, random_state=0))
    np.testing.assert_allclose(to_numpy(chances).mean(axis=0), classifier.predict_proba(rows), atol=0.03)


def test_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(RobustScaler(), HypermodelClassifier(steps=200, random_state=0))
    assert cross_val_score(pipeline, *load_wine(return_X_y=True), cv=2).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [HypermodelRegressor(n_features=256, index_dim=4), HypermodelClassifier(index_dim=2, steps=100)]
)
def test_scikit_learn_s_own_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


def noisy_line(seed, n_rows):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n_rows, 1))
    return x, 2 * x[:, 0] + rng.normal(0, 0.5, n_rows)


@pytest.mark.slow
def test_error_bars_hold_from_six_rows():
    shares = []
    for seed in range(10):
        x, y = noisy_line(seed, 206)
        model = HypermodelRegressor(n_features=256, random_state=0).fit(x[:6], y[:6])
        mean, std = model.predict(x[6:], return_std=True)
        shares.append(np.mean(abs(y[6:] - mean) < 1.96 * np.hypot(std, model.noise_scale_)))
    assert np.mean(shares) > 0.9
    assert min(shares) > 0.6


def test_copies_of_rows_change_nothing_and_repeats_by_chance_count():
    x, y = noisy_line(0, 30)
    rows = np.r_[0:30, 0:30, 0:7]
    once, again = (HypermodelRegressor(n_features=256, random_state=0).fit(x[at], y[at]) for at in (rows[:30], rows))
    np.testing.assert_array_equal(once.predict(x, return_std=True), again.predict(x, return_std=True))
    groups = np.repeat([[0.0], [1.0]], 100, axis=0)
    clicks = np.r_[[1] * 11, [0] * 89, [1] * 80, [0] * 20]
    model = HypermodelRegressor(n_features=256, random_state=0).fit(groups, clicks)
    np.testing.assert_allclose(model.predict([[0], [1]]), [0.11, 0.8], atol=0.02)
