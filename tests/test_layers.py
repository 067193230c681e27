import keras
import numpy as np
import pytest
from keras import ops

from kerashyper import HypermodelDense, HypermodelLoss, backend, moments, perturb

pytestmark = pytest.mark.every_backend
numpy = ops.convert_to_numpy


def test_output_by_hand():
    layer = HypermodelDense(1, index_dim=1, prior_scale=10, posterior_scale=2)
    layer.build((None, 2))
    layer.set_weights([np.array([[1, 2], [3, 4]]), np.array([[0, 1], [1, 0]])])
    x = np.array([[1.0, 1.0]])
    index = np.array([[0.5]])
    assert numpy(layer(x)).tolist() == [[[2 * 4 + 10, 2 * 6 + 10]]]
    assert numpy(layer(x, index)).tolist() == [[18 + 0.5 * 22]]
    assert numpy(layer(x, index, prior_features=np.array([[0.0, 3.0]]))).tolist() == [[8 + 30 + 0.5 * 12]]


def test_no_gradient_reaches_the_prior_features_which_may_have_their_own_width():
    layer = HypermodelDense(2, seed=0)
    x = ops.ones((1, 3))
    frozen = ops.ones((1, 5))
    layer(x, prior_features=frozen)
    *_, gradients = backend.value_and_grad(lambda t: (ops.sum(layer(t[0], prior_features=t[1])), []), [x, frozen])
    assert numpy(gradients[0]).all()
    assert not numpy(gradients[1]).any()


def test_functional_model_saves_and_keeps_its_prior_frozen():
    x = keras.Input((3,))
    index = keras.Input((4,))
    head = HypermodelDense(2, prior_scale=3.0, kernel_regularizer="l2", name="head")
    model = keras.Model([x, index], head(keras.layers.Dense(5)(x), index, prior_features=x))
    assert model.output_shape == (None, 2)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    inputs = [np.ones((2, 3)), np.ones((2, 4))]
    np.testing.assert_allclose(numpy(loaded(inputs)), numpy(model(inputs)), rtol=1e-6)
    loaded.trainable = False
    loaded.trainable = True
    loaded.compile("sgd", "mse")
    loaded.train_on_batch(inputs, np.zeros((2, 2)))
    np.testing.assert_array_equal(loaded.get_layer("head").prior_kernel.numpy(), head.prior_kernel.numpy())
    assert not np.array_equal(loaded.get_layer("head").kernel.numpy(), head.kernel.numpy())


def test_mixed_precision_and_sequences():
    x = np.ones((2, 7, 3), np.float32)
    index = np.ones((2, 4), np.float32)
    low = HypermodelDense(5, seed=0, dtype="mixed_bfloat16")(x, index)
    assert keras.backend.standardize_dtype(low.dtype) == "bfloat16"
    assert tuple(low.shape) == (2, 7, 5)
    np.testing.assert_allclose(numpy(ops.cast(low, "float32")), numpy(HypermodelDense(5, seed=0)(x, index)), atol=0.1)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="units=0"):
        HypermodelDense(0)
    with pytest.raises(ValueError, match=r"\(batch, 4\)"):
        HypermodelDense(1)(np.ones((1, 2)), np.ones((1, 3)))


def fit_whole_batches(model, x, targets, steps, rate):
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, steps))
    model.compile(optimizer, HypermodelLoss("gaussian"))
    repeated = np.tile(x, (steps, 1)), np.tile(targets, (steps, 1, 1))
    model.fit(*repeated, batch_size=len(x), shuffle=False, verbose=0)


def test_fit_finds_the_exact_linear_gaussian_posterior():
    rng = np.random.default_rng(0)
    n = 40
    noise = 0.3
    index_dim = 256
    x = rng.normal(size=(n, 3)) * [1, 1, 0.03]  # The data say little about the third weight.
    y = x @ [1.0, -2.0, 0.5] + noise * rng.normal(size=n)
    head = HypermodelDense(1, index_dim, kernel_regularizer=keras.regularizers.L2(noise**2 / n), seed=0)
    model = keras.Sequential([keras.Input((3,)), head])
    fit_whole_batches(model, x, perturb(y, index_dim, noise, seed=0), steps=300, rate=0.1)

    covariance = np.linalg.inv(x.T @ x / noise**2 + np.eye(3))
    exact_mean = covariance @ (x.T @ y / noise**2 + head.prior_kernel.numpy()[:, 0])
    mean, std = moments(model(np.eye(3)), "gaussian")
    np.testing.assert_allclose(mean[:, 0], exact_mean, atol=0.02)
    np.testing.assert_allclose(std[:, 0], np.sqrt(covariance.diagonal()), rtol=0.15)


def test_fit_is_sure_on_the_data_and_unsure_in_a_gap():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.linspace(-3, -1.5, 30), np.linspace(1.5, 3, 30)])[:, None]
    hidden = keras.layers.Dense(64, "relu")
    model = keras.Sequential([keras.Input((1,)), hidden, HypermodelDense(1, index_dim=8, seed=0)])
    hidden.set_weights([rng.normal(size=(1, 64)), rng.normal(size=64)])
    fit_whole_batches(model, x, perturb(np.sin(x), 8, 0.05, seed=0), steps=500, rate=0.02)
    mean, on_data = moments(model(x))
    assert np.abs(mean - np.sin(x)).mean() < 0.1
    assert moments(model(np.linspace(-0.5, 0.5, 5)[:, None]))[1].mean() > 5 * on_data.mean()


@pytest.mark.parametrize("n", [2, 5])
def test_several_indices_a_row_give_as_many_samples_even_if_they_number_the_units(n):
    rng = np.random.default_rng(0)
    layer = HypermodelDense(2, 3, seed=0)
    x = rng.normal(size=(4, 6)).astype("float32")
    indices = rng.normal(size=(4, n, 3)).astype("float32")
    one_by_one = np.stack([ops.convert_to_numpy(layer(x, indices[:, at])) for at in range(n)], axis=1)
    np.testing.assert_allclose(ops.convert_to_numpy(layer(x, indices)), one_by_one, atol=1e-5)
    assert layer(keras.Input((6,)), keras.Input((n, 3))).shape == (None, n, 2)
