from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from keras import layers, ops

from kerashyper import HyperFQI, Preset, backend
from kerashyper.agents.neural.caution import Caution
from kerashyper.learner import Scalars, Update
from kerashyper.networks.convolution import Convolutions, convolve_batch_last
from kerashyper.nn import losses, optimizers
from kerashyper.replay import Batch
from kerashyper.settings import Settings

pytestmark = pytest.mark.every_backend
numpy = ops.convert_to_numpy
tensor = ops.convert_to_tensor


def one_transition(**settings):
    """A learner, and one transition whose every number is known. Its reward is 2."""
    agent = HyperFQI(preset="paper", index_dim=2, random_state=0, **settings)
    learner = agent.setup(spaces.Box(-1, 1, (2,)), spaces.Discrete(2)).state_.learner
    here, there = np.array([[[1, 2]], [[-1, 0.5]]], np.float32)
    ones = np.ones((1, 1, 1), np.float32)
    batch = Batch(
        [here[None]], np.ones((1, 1), np.int32), 2 * ones, np.float32([[[0.6, 0.8]]]), 0.5 * ones, [there[None]],
        ones.repeat(2, 2), target_indices=np.float32([[[[1, 0, -1]]]]),
    )  # fmt: skip
    return learner, here, there, batch


@pytest.mark.parametrize(("double_q", "ceiling"), [(False, 1e38), (True, 1e38), (False, -50.0)])
def test_loss_of_each_update_by_hand_as_the_target_lags_and_is_synchronized(double_q, ceiling):
    learner, here, there, batch = one_transition(target_period=2, double_q=double_q)
    batch = batch._replace(bounds=np.float32([[[-1e38, ceiling]]]))
    index = np.float32([1, 0, -1])
    running = 0.0
    frozen = learner.forward("greedy", [there])[0] @ index
    for update in range(3):
        online = learner.forward("greedy", [there])[0] @ index
        if update == 2:
            assert abs(online.max() - frozen.max()) > 0.01
            frozen = online
        y = 2 + 0.5 * min(frozen[online.argmax()] if double_q else frozen.max(), ceiling)
        mean, *spread = learner.forward("greedy", [here])[0, 1]
        expected = (mean - y) ** 2 + ((spread[0] - 1.2) ** 2 + (spread[1] - 1.6) ** 2) / 2
        learner.learn(batch, Scalars(0.01, 2.0), None)
        running = 0.99 * running + 0.01 * expected
        assert float(numpy(learner.state.figures["loss"])) == pytest.approx(running, rel=1e-4)
        assert learner.figure("error") == pytest.approx(mean - y, rel=1e-4)


def test_objective_by_hand():
    update = Update(SimpleNamespace(sizes=(2,), narrowed=lambda same: same), Settings(index_dim=1, index="gaussian"))
    learnt, target, next_priors = map(tensor, np.float32([[[[9, 9], [1, 2]]], [[[1, 1], [2, 0]]], [[[0, 1], [0, 0]]]]))
    own = {"returns": [[3]], "perturbations": [[-1]], "discounts": [[0.5]], "next_allowed": [[1, 1]]}
    own |= {"priors": [[10, 20]], "target_indices": [[[1, 2]]]}
    terms = Batch(
        [], tensor(np.int32([1])), next_priors=next_priors, **{k: tensor(np.float32(v)) for k, v in own.items()}
    )
    loss, errors = update.objective(learnt, target, None, terms, Scalars(None, 4.0))
    # The best next value is 1 + (1 + 1) · 2 = 5, so y = 5.5. The prediction is (11, 22), and σz is -4.
    assert numpy(errors).tolist() == [[5.5, 26]]
    assert float(numpy(loss)) == 5.5**2 + 26**2


@pytest.mark.parametrize(
    ("sizes", "actions", "penalty"),
    [
        # Means plus spreads are 1 + 3, 2 + 0, 0 + 4 and 5 + 1, and the temperature is 2.
        ((4,), np.int32([1]), 2 * np.log(np.exp(2) + np.exp(1) + np.exp(2) + np.exp(3)) - 2),
        # With two dimensions, each has its own soft maximum, and the action is worth the mean of 2 and 4.
        ((2, 2), np.float32([[0, 0.5, 0.5, 0]]), np.log(np.exp(2) + np.exp(1)) + np.log(np.exp(2) + np.exp(3)) - 3),
    ],
)
def test_the_conservative_penalty_by_hand(sizes, actions, penalty):
    update = Update(SimpleNamespace(sizes=sizes), Settings(index_dim=1, index="gaussian"))
    outputs = tensor(np.float32([[[1, 3], [2, 0], [0, -4], [5, 1]]]))
    batch = Batch([], tensor(actions), None, None)
    found = update.conservatism(outputs, batch, Scalars(None, None, caution=0.5, temperature=2.0))
    assert numpy(found).tolist() == pytest.approx([0.5 * penalty], rel=1e-5)


def test_the_penalty_lowers_each_mean_by_its_softmax_share_raises_the_logged_one_and_leaves_the_spreads():
    update = Update(SimpleNamespace(sizes=(2,)), Settings(index_dim=1, index="gaussian"))
    batch = Batch([], tensor(np.int32([0])), None, None)

    def penalty(tensors):
        return ops.sum(update.conservatism(tensors[0], batch, Scalars(None, None, caution=2.0, temperature=1.0))), []

    # The second action's spread puts it log 3 above the first, so its share is 3/4.
    _, _, (gradient,) = backend.value_and_grad(penalty, [tensor(np.float32([[[0, 1], [0, 1 + np.log(3)]]]))])
    np.testing.assert_allclose(numpy(gradient)[0], [[-1.5, 0], [1.5, 0]], atol=1e-5)


def test_the_penalty_grows_with_the_returns_spread_and_as_the_logger_is_more_predictable():
    scalars = Caution(return_spread=12.0, randomness=0.5).added_to(Scalars(None, None), weight=0.1, unit=3.0)
    assert (scalars.caution, scalars.temperature) == pytest.approx((0.1 * 4 / 0.25, 0.02 * 4))


def test_adam_by_hand():
    gradient = tensor(np.float32([1.5e-4, -1.0]))
    step, first, second = optimizers.adam(gradient, gradient * 0, gradient * 0, tensor(np.int32(1)), 1.0)
    np.testing.assert_allclose(numpy(step), [0.5, -1 / 1.00015], rtol=1e-3)
    step, _, _ = optimizers.adam(gradient * 0, first, second, tensor(np.int32(2)), 1.0)
    assert numpy(step)[1] == pytest.approx(-(0.09 / 0.19) / (0.000999 / 0.001999) ** 0.5, rel=1e-3)
    assert [float(numpy(optimizers.clip_factor(tensor(x)))) for x in (4.0, 400.0)] == pytest.approx([1, 0.5])


def test_row_adam_moves_as_far_at_once_as_adam_does_over_the_idle_updates():
    gradient = tensor(np.float32([[0.3]]))
    second = tensor(np.float32([[0.01]]))
    at_once, _ = optimizers.row_adam(gradient, second, tensor(np.int32([50])), tensor(np.int32(9050)), 1.0)
    first = gradient * 0
    total = 0.0
    for count in range(9001, 9120):
        step, first, second = optimizers.adam(
            gradient * float(count == 9050), first, second, tensor(np.int32(count)), 1.0
        )
        total += numpy(step).item()
    assert numpy(at_once).item() == pytest.approx(total, rel=0.01)


def test_first_sparse_update_equals_the_dense_one_when_states_repeat():
    weights = []
    for sparse in (True, False):
        agent = HyperFQI(sparse_updates=sparse, random_state=0).setup(spaces.Discrete(9), spaces.Discrete(2))
        before = agent.network_.get_weights()
        for state in range(4):
            agent.observe(state, state % 2, 1.0, state + 1, learn=False)
        weights.append(agent.learn(1).network_.get_weights())
    for sparse, dense in zip(*weights, strict=True):
        np.testing.assert_allclose(sparse, dense, atol=2e-6)
    table = next(position for position, weight in enumerate(before) if weight.shape == (9, 64))
    assert (weights[0][table] != before[table]).any(axis=1).tolist() == [True] * 4 + [False] * 5


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_matrix_convolution_equals_the_backends(size, stride):
    rng = np.random.default_rng(0)
    # Whole numbers, whose products are exact on a GPU too.
    images = rng.integers(99, size=(2, 23, 18, 3)).astype(np.float32)
    kernel = rng.integers(99, size=(size, size, 3, 5)).astype(np.float32)
    ours = numpy(convolve_batch_last(tensor(images.transpose(3, 1, 2, 0).copy()), tensor(kernel), stride))
    np.testing.assert_allclose(ours.transpose(3, 1, 2, 0), numpy(ops.conv(images, kernel, stride)), rtol=1e-4)


@pytest.mark.parametrize("as_matrices", [False, True])
@pytest.mark.parametrize("normalizes", [False, True])
def test_marginal_features_by_hand(monkeypatch, as_matrices, normalizes):
    monkeypatch.setattr("kerashyper.backend.PREFERS_MATRIX_CONVOLUTIONS", as_matrices)
    same = layers.Conv2D(1, 1, kernel_initializer="ones")
    picture = np.float32([[1, 0, -5, 0], [0, 2, 0, 0], [0, 0, 0, 3]])
    features = Convolutions((3, 4, 1), [same], marginals=True, normalizes=normalizes).call(
        tensor(picture[None, ..., None])
    )
    # Each column's maximum, each row's, and that of each whole block of 2 × 2.
    maxima = np.array([1, 2, 0, 3, 1, 2, 3, 2, 0])
    np.testing.assert_allclose(numpy(features)[0], maxima / np.sqrt(maxima**2 + 0.05 if normalizes else 1), rtol=1e-5)


def test_narrowing_by_hand():
    means = tensor(np.float32([[5, 4, -5, 0, 1]]))
    # Gaps are taken within each dimension, and count up to 2.
    assert numpy(losses.narrowing(means, 0.75, (3, 2))).tolist() == [[0, 0.75, 1.5, 0.75, 0]]


def test_advantage_learning_widens_the_gap_in_the_network_and_not_in_the_values():
    settings = {"preset": Preset(advantage_learning=0.8), "reward_scale": 1.0, "random_state": 0}
    settings["learning_rate"] = 1e-4  # On one noiseless state, Adam at the default rate never settles.
    agent = HyperFQI(**settings).setup(spaces.Discrete(1), spaces.Discrete(2))
    for action, reward in [(0, 1.0), (1, 0.9)] * 16:
        agent.observe(0, action, reward, None, terminated=True, learn=False)
    np.testing.assert_allclose(agent.learn(2400).q_values(0)[0], [1, 0.9], atol=0.01)
    network = agent.network_
    state = [tensor(np.zeros(1, np.int32))]
    held = numpy(network.learnt(network.torso.encode(state)) + network.prior(state))[0, :, 0]
    np.testing.assert_allclose(held, [1, 0.5], atol=0.05)
