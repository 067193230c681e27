import numpy as np
import pytest
from keras import ops

from kerashyper import HypermodelLoss, moments, perturb
from kerashyper.nn.indices import INDEX_NAMES, IndexDistribution
from kerashyper.nn.losses import best_value, exact_loss, misranking, sampled_loss

pytestmark = pytest.mark.every_backend


def call(function, *arrays):
    tensors = (ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x for x in arrays)
    return ops.convert_to_numpy(function(*tensors))


@pytest.mark.parametrize(
    ("name", "expected"), [("gaussian", 1 + 4 + 9), ("sphere", 1 + 13 / 2), ("one_hot", (9 + 4) / 2)]
)
def test_exact_loss_by_hand(name, expected):
    errors = np.array([[1, 2, -3]], np.float32)
    assert call(exact_loss, errors, IndexDistribution(name, 2)) == pytest.approx([expected])


@pytest.mark.parametrize("name", INDEX_NAMES)
def test_exact_loss_is_the_limit_of_the_papers_sampled_loss(name):
    rng = np.random.default_rng(0)
    distribution = IndexDistribution(name, 4)
    mean, y = rng.normal(size=(2, 3, 1))
    spread, noise = rng.normal(size=(2, 3, 4))
    indices = distribution.sample(rng, (3, 100_000))
    xi = indices[..., 1:]
    papers = ((mean + np.einsum("bm,bsm->bs", spread, xi) - y - np.einsum("bm,bsm->bs", noise, xi)) ** 2).mean(1)
    errors = np.concatenate([mean - y, spread - noise], axis=1).astype(np.float32)
    np.testing.assert_allclose(call(sampled_loss, errors, indices), papers, rtol=1e-3)
    np.testing.assert_allclose(call(exact_loss, errors, distribution), papers, rtol=0.02)


@pytest.mark.parametrize("name", INDEX_NAMES)
def test_moments_match_simulation(name):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=(3, 5))
    values = coefficients @ IndexDistribution(name, 4).sample(rng, (200_000,)).T
    np.testing.assert_allclose(moments(coefficients, name), [values.mean(1), values.std(1)], atol=0.02)


def test_best_value_by_hand():
    # The actions are worth 1 + 2ξ, 2 and 3 - ξ.
    coefficients = np.array([[[1, 2], [2, 0], [3, -1]]], np.float32)
    up = np.array([[[1, 2]]], np.float32)
    both = np.array([[[1, 2], [1, -3]]], np.float32)
    every = np.array([[True] * 3])
    not_first = np.array([[False, True, True]])
    assert call(best_value, coefficients, up, every) == [5]
    assert call(best_value, coefficients, up, not_first) == [2]
    assert call(best_value, coefficients, both, every) == [6]
    prefers_last = np.array([[[9, 0], [0, 0], [8, 0]]], np.float32)
    assert call(best_value, coefficients, up, not_first, prefers_last) == [1]


def test_keras_loss_takes_plain_and_perturbed_targets():
    coefficients = np.array([[[2, 1, 0]], [[0, 0, 2]]], np.float32)
    loss = HypermodelLoss("gaussian")
    for plain in (np.array([1.0, 1.0]), np.array([[1.0], [1.0]])):
        assert float(loss(plain, coefficients)) == pytest.approx((2 + 5) / 2)
    assert float(loss(coefficients, coefficients)) == 0
    with pytest.raises(ValueError, match="index_dim"):
        loss(perturb([1, 1], index_dim=3, noise_scale=1), coefficients)
    with pytest.raises(ValueError, match="no index"):
        loss(np.ones(2), np.ones((2, 1)))


def test_perturb_keeps_targets_and_adds_noise_of_the_given_length():
    y = np.arange(6.0).reshape(3, 2)
    targets = perturb(y, index_dim=4, noise_scale=0.1, seed=0)
    np.testing.assert_array_equal(targets[..., 0], y)
    np.testing.assert_allclose(np.linalg.norm(targets[..., 1:], axis=-1), 0.1, rtol=1e-5)
    np.testing.assert_array_equal(targets, perturb(y, 4, 0.1, seed=0))
    with pytest.raises(ValueError, match="finite"):
        perturb([np.nan], 4, 0.1)


def test_misranking_by_hand():
    means = np.array([[1.0, 0.8, 0.0, 2.0, 3.0]], np.float32)
    # The last action leads all the others by a half or more. The fourth is 1 behind it, and well ahead of the rest.
    found = [call(misranking, means, np.array([n], np.int32), (5,))[0] for n in (4, 3)]
    np.testing.assert_allclose(found, [0, 0.2 * 1.5**2])
    # Each dimension's choice is compared within its dimension alone.
    both = call(misranking, means, np.array([[0.5, 0, 0, 0.5, 0]], np.float32), (3, 2))
    np.testing.assert_allclose(both, [0.2 * (0.3**2 + 1.5**2)], rtol=1e-6)
