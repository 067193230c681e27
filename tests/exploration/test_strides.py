"""Holding actions: what is stored, what the values mean, and when it is chosen."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from kerashyper import HyperFQI, Preset, load
from tests.support import Altered, Clock, Sampled, assert_same_state, collector, fitted, stored


def held(stride):
    return Preset(stride=stride)


def test_held_steps_are_stored_as_one_with_their_discounted_reward():
    agent = collector(Clock(7), 14, preset=held(3), gamma=0.5, n_step=1)
    batch = stored(agent)
    assert batch.observations[0][:, 1].tolist() == [0, 3, 6] * 2
    assert batch.returns.tolist() == [1 + 2 / 2 + 3 / 4, 4 + 5 / 2 + 6 / 4, 7] * 2
    # The first episode terminates, and the second is cut short one step into a hold.
    assert batch.discounts.tolist() == [1 / 8, 1 / 8, 0, 1 / 8, 1 / 8, 1 / 2]
    assert (agent.n_steps_, agent.history_["length"], agent.history_["return"]) == (14, [7, 7], [28, 28])
    assert stored(agent.set_params(n_step=3).partial_fit(steps=1, verbose=False)).returns[0] == sum(
        (time + 1) / 2**time for time in range(7)
    )


def test_an_action_is_repeated_until_its_hold_ends_or_a_mask_forbids_it():
    collector(env := Sampled(action_space=spaces.Discrete(50), length=None), 40, preset=held(4))
    assert env.actions == np.repeat(env.actions[::4], 4).tolist()
    assert len(set(env.actions)) > 5

    def forbid_the_last(results, _):
        return *results[:4], {"action_mask": np.arange(50) != masked.actions[-1]}

    masked = Sampled(action_space=spaces.Discrete(50), length=None)
    collector(Altered(masked, forbid_the_last), 40, preset=held(4))
    assert np.diff(masked.actions).all()


@pytest.mark.slow
def test_values_are_discounted_for_each_step_and_a_run_resumes_exactly():
    def make():
        return gymnasium.wrappers.TimeLimit(Sampled(spaces.Discrete(1), length=None), 10)

    unbroken = fitted(make, 600, preset=held(4), gamma=0.8)
    np.testing.assert_allclose(unbroken.q_values(0)[0], 5, atol=0.1)
    fitted(make, 300, preset=held(4), gamma=0.8).save("held.kh")
    assert_same_state(unbroken, load("held.kh", env=make).partial_fit(steps=300, verbose=False))


class Drift(gymnasium.Env):
    """Four slow oscillators, each of which the action pushes a little. Nothing pays unless `is_dense`."""

    observation_space = spaces.Box(-np.inf, np.inf, (8,))
    action_space = spaces.Discrete(3)

    def __init__(self, speed, is_dense=False):
        self.turns = np.exp(1j * speed * np.array([0.7, 0.9, 1.1, 1.3]))
        self.is_dense = is_dense

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.exp(2j * np.pi * self.np_random.random(4))
        self.time = 0
        return self.state.view(float).astype(np.float32), {}

    def step(self, action):
        self.state = self.state * self.turns + 0.003 * (action - 1)
        self.time = self.time + 1
        reward = self.is_dense * self.np_random.normal()
        return self.state.view(float).astype(np.float32), reward, False, self.time == 200, {}


def measured(env, **settings):
    return HyperFQI(env, updates_per_step=0.05, random_state=0, **settings).fit(steps=2100, verbose=False)


@pytest.mark.slow
def test_small_steps_with_sparse_rewards_get_a_stride_and_a_discount_that_looks_as_many_strides_ahead():
    settings = measured(Drift(0.05)).settings_
    # A deviation is about 1 / 0.05 steps.
    assert 4 <= settings.stride <= 7
    assert settings.gamma**settings.stride == pytest.approx(0.99)
    assert measured(Drift(0.05), gamma=0.99).settings_.gamma == 0.99
    assert measured(Drift(0.3)).settings_.stride == 1
    assert measured(Drift(0.05, is_dense=True)).settings_.stride == 1


@pytest.mark.slow
def test_steps_that_the_user_gave_are_not_given_up_for_a_stride():
    agent = HyperFQI(Drift(0.05), updates_per_step=0.05, random_state=0).fit(steps=0, verbose=False)
    agent.observe(np.zeros(8), 0, 0.0, np.zeros(8), learn=False).partial_fit(steps=2100, verbose=False)
    assert (agent.settings_.stride, agent.state_.experience.n_remembered) == (1, 2101)


@pytest.mark.slow
def test_waves_are_as_long_after_a_stride_that_is_found_as_after_one_that_is_given():
    def trained(**settings):
        env = gymnasium.wrappers.TransformObservation(Drift(0.05), lambda x: x[:3], spaces.Box(-np.inf, np.inf, (3,)))
        return HyperFQI(env, updates_per_step=0.05, random_state=0, **settings).fit(steps=4500, verbose=False)

    def frequency(agent):
        return np.median(np.linalg.norm(agent.network_.torso.waves.kernel.numpy(), axis=0))

    found = trained()
    assert (stride := found.settings_.stride) >= 4
    assert frequency(found) == pytest.approx(frequency(trained(preset=held(stride))), rel=0.3)
