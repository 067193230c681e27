"""What every agent promises."""

import os
import pickle
import random

import gymnasium
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import kerashyper
from kerashyper import HyperFQI
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Callback
from tests.support import QUICK, SEA, Sampled, assert_same_state, collector, fitted

pytestmark = pytest.mark.parametrize("kind", [HyperFQI, DoubleDQN])


def test_constructor_only_stores(kind):
    env, torso = Sampled(), lambda shape: None
    agent = kind(env, torso=torso, gamma="nonsense")
    assert vars(agent) == agent.get_params(deep=False)
    copy = clone(agent.set_params(gamma=0.5))
    assert (copy.env is env, copy.torso is torso, copy.gamma) == (True, True, 0.5)
    assert pickle.loads(pickle.dumps(kind(SEA, gamma=0.5))).get_params() == kind(SEA, gamma=0.5).get_params()


def test_use_before_fitting(kind):
    agent = kind(SEA)
    for use in (agent.evaluate, agent.make_env, lambda: agent.act(0), lambda: agent.save("a"), lambda: agent.n_steps_):
        with pytest.raises(NotFittedError):
            use()
    assert not os.listdir()


@pytest.mark.every_backend
def test_nothing_between_steps_changes_the_course_of_training(kind):
    class Meddler(Callback):
        def on_step(self, agent):
            np.random.rand(), random.random()  # noqa: NPY002
            if agent.n_steps_ % 25 == 0:
                observation = np.full(4, 9.0)
                (agent.act(observation, explore=True), agent.predict([observation]), agent.q_values(observation))
                agent.evaluate(episodes=1, explore=True), agent.save("agent.kh"), agent.network_

    globals_before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    plain = fitted(steps=100, kind=kind)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == globals_before  # noqa: NPY002
    assert not os.listdir()
    meddled = fitted(steps=55, kind=kind, callbacks=[Meddler()]).partial_fit(steps=45, callbacks=[Meddler()])
    assert plain.n_updates_ == 68
    assert_same_state(plain, meddled)


def test_fit_starts_afresh_and_seeds_matter(kind):
    agent = collector(kind=kind).fit(steps=30, verbose=False)
    assert_same_state(agent, collector(steps=30, kind=kind))
    assert collector(kind=kind).history_ != collector(kind=kind, random_state=1).history_


def test_acting_methods_agree(kind):
    agent = fitted(kind=kind)
    observations = np.random.default_rng(0).normal(size=(11, 4)) * 0.1
    values = [agent.q_values(observation) for observation in observations]
    actions = [agent.act(observation.tolist()) for observation in observations]
    assert actions == agent.predict(observations).tolist() == [mean.argmax() for mean, _ in values]
    assert all((std > 0).all() == (kind is HyperFQI) for _, std in values)
    assert agent.predict([]).shape == (0,)
    assert {agent.act(observations[0], explore=True, action_mask=[0, 1]) for _ in range(20)} == {1}
    assert agent.predict(observations[:2], action_masks=[[1, 0], [0, 1]]).tolist() == [0, 1]
    assert agent.score(episodes=3, seed=1) == agent.evaluate(episodes=3, seed=1).mean()
    with pytest.raises(ValueError, match="one observation"):
        agent.predict(observations[0])


def test_pickled_and_saved_agents_come_back_whole(kind):
    agent = fitted(kind=kind, gamma=0.9)
    agent.save("agent.kh")
    for copy in (pickle.loads(pickle.dumps(agent)), kerashyper.load("agent.kh")):
        assert type(copy) is kind
        assert copy.get_params() == agent.get_params()
        assert_same_state(agent, copy)
        assert copy.partial_fit(steps=10, verbose=False).n_updates_ == agent.n_updates_ + 10


def test_history_holds_true_returns(kind):
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Taxi-v4"))
    agent = collector(env, 650, kind=kind, clip_rewards=True)
    assert agent.history_["return"] == list(env.return_queue)
    assert agent.history_["step"] == np.cumsum(env.length_queue).tolist()
    assert (agent.n_steps_, agent.n_episodes_) == (650, env.episode_count)


def test_set_params_reaches_a_run_or_says_that_it_cannot(kind):
    agent = kind("CartPole-v1", **QUICK | {"updates_per_step": 0}).partial_fit(steps=40, verbose=False)
    assert agent.set_params(updates_per_step=2).partial_fit(steps=5, verbose=False).n_updates_ == 10
    with pytest.raises(ValueError, match="`gamma` cannot change"):
        agent.set_params(gamma=0.5).partial_fit(steps=1)
    with pytest.raises(ValueError, match="trained on"):
        agent.set_params(gamma=None).partial_fit("Acrobot-v1")
    assert agent.partial_fit(steps=1, verbose=False).n_steps_ == 46


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPolo-v1"}, "CartPolo-v1.*not registered"),
        ({"env": "Pendulum-v1"}, "continuous.*supports Discrete"),
        ({"env": Sampled(action_space=gymnasium.spaces.MultiDiscrete([10] * 20))}, "up to 1,024"),
        ({"env": None}, "no env"),
        ({"env": 3}, "must be a Gymnasium id"),
        ({"env": lambda: None}, "returned None"),
        ({"env": Sampled(), "env_kwargs": {"size": 3}}, "already been made"),
        ({"gamma": 1.5}, "gamma=1.5"),
        ({"learning_rate": float("nan")}, "learning_rate=nan"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"n_step": 2.5}, "n_step=2.5"),
        ({"buffer_size": 3, "n_step": 5}, "buffer_size=3"),
        ({"env": gymnasium.make_vec("CartPole-v1", 8), "buffer_size": 10}, "buffer_size=10"),
        ({"double_q": "yes"}, "double_q='yes'"),
        ({"preset": "best"}, "preset='best'"),
        ({"random_state": -1}, "random_state=-1"),
        ({"torso": "mlp"}, "`torso` must be a function"),
    ],
)
def test_bad_arguments_are_named_before_training(kind, arguments, message):
    agent = kind(**{"env": SEA} | arguments)
    with pytest.raises((ValueError, TypeError), match=message):
        agent.fit(steps=10)
    assert not hasattr(agent, "n_steps_")
