"""That each baseline computes what its paper says."""

from dataclasses import dataclass

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

from kerashyper import HyperFQI, load
from kerashyper.baselines import BootstrappedDQN, DoubleDQN, EpinetDQN, HyperDQN, HyperModelDQN
from kerashyper.learner import Scalars, Update
from kerashyper.replay import Batch
from tests.support import Sampled, collector, fitted, stored

HERE, THERE = np.float32([[[1, 2]], [[-1, 0.5]]])
PERTURBATION = np.float32([0.6, -0.8])
INDICES = np.float32([[1, 0.5, -1], [1, 2, 0.3]])
MEMBERS = np.float32([[1, 1, 0], [1, 0, 1]])


def learner_of(kind, **settings):
    agent = kind(preset="paper", index_dim=2, double_q=False, random_state=0, **settings)
    return agent.setup(spaces.Box(-1, 1, (2,)), spaces.Discrete(2)).state_.learner


def loss_of_one_update(learner, target_indices, loss_indices):
    """Action 1 is taken HERE, pays 2 and leads THERE, with a discount of a half."""
    ones = np.ones((1, 1, 1), np.float32)
    batch = Batch(
        [HERE[None]], np.ones((1, 1), np.int32), 2 * ones, PERTURBATION[None, None], 0.5 * ones, [THERE[None]],
        ones.repeat(2, 2), target_indices=target_indices[None, None], loss_indices=loss_indices[None, None],
    )  # fmt: skip
    learner.learn(batch, Scalars(1e-3, learner.update.noise_scale), np.random.default_rng(0))
    return learner.figure("loss")


def values(learner, x, indices):
    return learner.forward("sampled", [x], indices)[0]


@pytest.mark.parametrize("kind", [HyperDQN, EpinetDQN, HyperModelDQN])
@pytest.mark.slow
def test_each_index_is_fitted_to_its_own_future(kind):
    learner = learner_of(kind, loss_samples=2, noise_scale=3.0)
    targets = 2 + 3 * INDICES[:, 1:] @ PERTURBATION + 0.5 * values(learner, THERE, INDICES).max(axis=0)
    expected = np.square(values(learner, HERE, INDICES)[1] - targets).mean()
    assert loss_of_one_update(learner, INDICES[:1] * 99, INDICES) == pytest.approx(expected, rel=1e-4)


def test_a_member_learns_only_from_its_own_half_and_shares_no_weight():
    learner = learner_of(BootstrappedDQN)
    before = values(learner, HERE, MEMBERS)
    error = before[1, 0] - 2 - 0.5 * values(learner, THERE, MEMBERS)[:, 0].max()
    assert loss_of_one_update(learner, MEMBERS[:1], MEMBERS[:0]) == pytest.approx(error**2, rel=1e-4)
    assert (values(learner, HERE, MEMBERS) != before).any(axis=0).tolist() == [True, False]


def test_lsvi_phe_maximises_over_all_members_and_perturbs_each_ones_reward():
    learner = learner_of(BootstrappedDQN, optimism=2, bootstrap=False, noise_scale=3.0)
    assert (learner.update.distribution.sample(np.random.default_rng(0), (50, 2)).sum(axis=1) == [2, 1, 1]).all()
    targets = 2 + 3 * np.sqrt(2) * PERTURBATION + 0.5 * values(learner, THERE, MEMBERS).max()
    expected = np.square(values(learner, HERE, MEMBERS)[1] - targets).sum()
    assert loss_of_one_update(learner, MEMBERS, MEMBERS[:0]) == pytest.approx(expected, rel=1e-4)


def test_the_whole_hypermodel_is_an_mlp_whose_every_weight_is_linear_in_the_index():
    learner = learner_of(HyperModelDQN, prior_scale=0)
    stack = learner.publish().torso
    for index, found in zip(INDICES, values(learner, HERE, INDICES).T, strict=True):
        w1, b1, w2, b2, w3, b3 = (np.tensordot(index, w.numpy(), 1) for w in (*stack.stacked, stack.kernel, stack.bias))
        np.testing.assert_allclose(
            found, np.maximum(np.maximum(HERE[0] @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3, atol=1e-5
        )


def test_no_gradient_reaches_the_features_through_the_epinet():
    learner = learner_of(EpinetDQN, loss_samples=2)
    network = learner.network
    arrays = learner.arrays()
    names = {id(learner.step.variables[name]): f"online/{name}" for name in learner.step.dense}
    # With the base network's last layer at zero, the epinet is the only way back to the torso.
    arrays[names[id(network.head.kernel)]][:] = 0
    learner.restore(arrays)
    loss_of_one_update(learner, INDICES[:1], INDICES)
    moved = {name for name in names.values() if (learner.arrays()[name] != arrays[name]).any()}
    assert names[id(network.from_features)] in moved
    assert not moved & {names[id(weight)] for weight in network.torso.weights}


def seeded_torso(shape):
    dense = keras.layers.Dense(8, "relu", kernel_initializer=keras.initializers.GlorotUniform(1))
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), dense, keras.layers.BatchNormalization()])


@pytest.mark.every_backend
@pytest.mark.parametrize("kind", [BootstrappedDQN, HyperModelDQN])
@pytest.mark.slow
def test_copies_of_the_users_torso_differ_and_come_back_from_a_file(kind):
    agent = fitted(Sampled(spaces.Box(0, 255, (6, 6, 1), np.uint8)), 34, kind, index_dim=2, torso=seeded_torso)
    kernels = [copy for weight in agent.network_.weights if weight.shape[1:] == (36, 8) for copy in weight.numpy()]
    assert len(kernels) >= 4
    assert (np.abs(np.corrcoef(np.reshape(kernels, (len(kernels), -1))) - np.eye(len(kernels))) < 0.5).all()
    agent.save("agent.kh")
    picture = np.full((6, 6, 1), 200, np.uint8)
    np.testing.assert_allclose(load("agent.kh").q_values(picture), agent.q_values(picture), rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (BootstrappedDQN, {"optimism": 21}, "optimism=21"),
        (BootstrappedDQN, {"noise_scale": 0.1}, "bootstrap=False"),
        (HyperDQN, {"loss_samples": 0}, "loss_samples=0"),
    ],
)
def test_settings_that_make_no_sense_are_named(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        collector(kind=kind, **settings)


class Myopic(Update):
    def next_value(self, outputs, selector, terms):
        return ops.zeros_like(terms.returns)


@dataclass(eq=False, repr=False, kw_only=True)
class MyopicFQI(HyperFQI):
    note: str = "mine"

    def make_update(self, network, settings):
        return Myopic(network, settings)


def test_a_method_of_ones_own_trains_and_is_never_loaded_as_another():
    agent = fitted(steps=600, kind=MyopicFQI, note="changed", n_step=1, learning_rate=0.01)
    assert agent.q_values(np.zeros(4))[0] == pytest.approx([1, 1], abs=0.2)
    agent.save("agent.kh")
    with pytest.raises(ValueError, match=r"custom_objects=\{'MyopicFQI': MyopicFQI\}"):
        load("agent.kh")
    loaded = load("agent.kh", custom_objects={"MyopicFQI": MyopicFQI})
    assert (type(loaded), loaded.note) == (MyopicFQI, "changed")


class Toll(gymnasium.Env):
    """One state, in which action 1 costs 1."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -float(action), False, False, {}


class Dice(HyperFQI):
    def make_explorer(self):
        return lambda means, spreads, rng: rng.random(means.shape)


@pytest.mark.parametrize("agent", [DoubleDQN(epsilon=1.0), Dice()], ids=["epsilon", "own explorer"])
def test_random_actions_do_not_count_in_the_greedy_policy_s_values(agent):
    # The best policy never pays. Returns of three random steps would make the free action's value -3/7.
    agent.set_params(gamma=0.5, random_state=0).fit(Toll, steps=2000, verbose=False)
    np.testing.assert_allclose(agent.q_values(0)[0], [0, -1], atol=0.15)


@pytest.mark.parametrize("kind", [HyperFQI, DoubleDQN])
def test_nor_do_the_random_actions_that_a_user_has_observed(kind):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (2001, 3))  # They never repeat, so no counts bound the values.
    agent = kind(gamma=0.5, random_state=0).setup(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))
    for state, action, after in zip(states, rng.integers(2, size=2000), states[1:], strict=False):
        agent.observe(state, action, -float(action), after, False, False)
    np.testing.assert_allclose(agent.q_values(states[0])[0], [0, -1], atol=0.15)
    # Returns do go on through the free action, which is half of them.
    assert np.mean(stored(agent).discounts[-1000:] < 0.5) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("preset", "discount"), [("auto", 0.5), ("paper", 0.125)])
def test_only_the_published_returns_go_on_through_the_warm_up_s_random_actions(preset, discount):
    agent = collector(Toll, 20, DoubleDQN, preset=preset, gamma=0.5, n_step=3)
    assert stored(agent).discounts[:-2].tolist() == [discount] * 18
