"""That a user's torso trains as it does in Keras."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import layers, ops

from kerashyper import HyperBandit, HyperFQI, load
from kerashyper.baselines import BootstrappedDQN, HyperModelDQN
from tests.support import Sampled, assert_same_state, collector, fitted

pytestmark = pytest.mark.every_backend


def torso_of(*makers):
    return lambda shape: keras.Sequential([keras.Input(shape), *(make() for make in makers)])


def after_updates(torso, updates, kind=HyperFQI, **settings):
    """One transition, from (3, -2), is all that the agent has seen."""
    agent = kind(torso=torso, preset="paper", batch_size=4, random_state=0, **settings)
    agent.setup(spaces.Box(-9, 9, (2,)), spaces.Discrete(2)).observe([3, -2], 0, 1.0, [7, 7], learn=False)
    return agent.learn(updates)


@pytest.mark.parametrize("kind", [HyperFQI, BootstrappedDQN, HyperModelDQN])
def test_batch_statistics_move_once_an_update_and_only_on_the_states_trained(kind):
    torso = torso_of(
        lambda: layers.BatchNormalization(momentum=0.5), lambda: layers.Dense(3), lambda: layers.Dropout(0.1)
    )
    agent = after_updates(torso, 3, kind, index_dim=2)
    agent.act([9, 9])
    agent.act([9, 9], explore=True)
    network = agent.network_
    mean, variance = (weight.numpy() for weight in network.torso.statistics)
    np.testing.assert_allclose(mean, np.broadcast_to(np.array([3, -2]) * (1 - 0.5**3), mean.shape), rtol=1e-5)
    np.testing.assert_allclose(variance, 0.5**3, rtol=1e-5)
    prior = network.priors if kind is HyperModelDQN else network.prior_torso
    assert not [weight for weight in prior.weights if np.isclose(weight.numpy(), 3 * (1 - 0.5**3)).any()]


def test_a_frozen_normalization_keeps_its_statistics():
    agent = after_updates(torso_of(lambda: layers.BatchNormalization(trainable=False), lambda: layers.Dense(3)), 2)
    assert agent.network_.torso.get_weights()[2].tolist() == [0, 0]


@pytest.mark.parametrize("seed", [None, 5])
def test_dropout_acts_in_each_update_afresh_and_nowhere_else(seed):
    dropping = torso_of(lambda: layers.Dense(32), lambda: layers.Dropout(0.5, seed=seed))
    agent = after_updates(dropping, 0, learning_rate=1e-12, gamma=0)
    errors = []
    for _ in range(4):
        errors.append(agent.learn(1).state_.learner.figure("error"))
    assert np.diff(np.sort(errors)).min() > 1e-4
    mean = agent.q_values([3, -2])[0][0]
    assert agent.q_values([3, -2])[0][0] == mean
    plain = after_updates(torso_of(lambda: layers.Dense(32)), 1, learning_rate=1e-12, gamma=0)
    assert plain.state_.learner.figure("error") == pytest.approx(plain.q_values([3, -2])[0][0] - 1, abs=1e-4)


def test_a_run_with_dropout_and_batch_normalization_resumes_bit_for_bit():
    torso = torso_of(lambda: layers.Dense(8), layers.BatchNormalization, lambda: layers.Dropout(0.3))
    unbroken = fitted(steps=110, torso=torso)
    middle = next(step for step in unbroken.history_["step"] if step > 40)
    fitted(steps=middle, torso=torso).save("agent.kh")
    assert_same_state(unbroken, load("agent.kh").partial_fit(steps=110 - middle, verbose=False))


def test_constraints_and_activity_penalties_apply():
    agent = after_updates(torso_of(lambda: layers.Dense(16, kernel_constraint="non_neg")), 1)
    assert agent.network_.torso.get_weights()[0].min() == 0
    plain, penalized = (
        after_updates(torso_of(lambda r=r: layers.Dense(4, activity_regularizer=r)), 1, learning_rate=1e-12)
        for r in (None, keras.regularizers.L2(10))
    )
    batch = np.float32([[3, -2]] * 4)
    model = penalized.network_.torso.model
    model(batch)
    assert penalized.loss_ - plain.loss_ == pytest.approx(float(ops.convert_to_numpy(sum(model.losses))), rel=1e-3)


def test_load_names_a_wrong_torso_or_env():
    fitted(steps=0, torso=torso_of(lambda: layers.Dense(8))).save("agent.kh")
    for wrong in (torso_of(lambda: layers.Dense(9)), torso_of(lambda: layers.Dense(8), lambda: layers.Dense(8))):
        with pytest.raises(ValueError, match="`torso=` does not make the torso"):
            load("agent.kh", torso=wrong)
    with pytest.raises(ValueError, match="observation_space of this `env=`"):
        load("agent.kh", env="Acrobot-v1")


def test_a_bandits_torso_trains_in_the_same_way():
    torso = torso_of(lambda: layers.BatchNormalization(momentum=0.5), lambda: layers.Dense(3))
    bandit = HyperBandit(2, torso=torso, scale_contexts=False, random_state=0).fit([[3, -2]] * 2, [0, 1], [0, 1])
    np.testing.assert_allclose(bandit.state_.model.network.learner.publish().torso.statistics[0].numpy(), [2.25, -1.5])


@pytest.mark.every_backend
@pytest.mark.parametrize(("given", "shape"), [(None, (3, 8, 9)), ("channels_last", (8, 9, 3))])
def test_a_torso_gets_the_layout_that_keras_is_set_to_unless_its_layers_insist(given, shape):
    def torso(shape):
        means = keras.layers.GlobalAveragePooling2D(data_format=given)
        return keras.Sequential([keras.Input(shape), means, keras.layers.Dense(4)])

    keras.config.set_image_data_format("channels_first")
    try:
        agent = fitted(Sampled(spaces.Box(0, 255, (8, 9, 3), np.uint8)), 40, torso=torso)
    finally:
        keras.config.set_image_data_format("channels_last")
    agent.save("agent.kh")
    picture = np.broadcast_to(np.uint8([255, 0, 51]), (1, 8, 9, 3))
    for each in (agent.network_.torso, load("agent.kh").network_.torso):
        assert each.model.input_shape[1:] == shape
        kernel, bias = each.model.get_weights()
        features = keras.ops.convert_to_numpy(each.features([keras.ops.convert_to_tensor(picture.copy())]))
        np.testing.assert_allclose(features[0], np.array([1, 0, 0.2]) @ kernel + bias, atol=1e-5)


@pytest.mark.every_backend
def test_gradients_too_small_for_float16_still_reach_a_mixed_precision_torso():
    def first_moments(policy):
        def torso(shape):
            return keras.Sequential([keras.Input(shape), keras.layers.Dense(4, "tanh", dtype=policy)])

        settings = {"preset": "paper", "prior_scale": 0, "reward_scale": 1e5, "posterior_scale": 1e-4}
        agent = collector(Sampled(), 40, torso=torso, **settings).learn(1)
        return agent.state_.learner.arrays()["adam/first/torso/model/kernel"]

    exact = first_moments("float32")
    assert 0 < np.abs(exact).max() < 1e-8
    np.testing.assert_allclose(first_moments("mixed_float16"), exact, atol=np.abs(exact).max() / 20)
    with pytest.raises(ValueError, match="mixed_float16"):
        first_moments("float16")
