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
from kerashyper.agents import NeuralAgent
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Callback
from kerashyper.loading import AGENTS
from tests.support import QUICK, SEA, Sampled, assert_same_state, collector, fitted


@pytest.fixture(params=AGENTS.values(), ids=AGENTS)
def kind(request):
    return request.param


neural = pytest.mark.parametrize("kind", [kind for kind in AGENTS.values() if issubclass(kind, NeuralAgent)])


def observations_for(agent, count):
    if isinstance(agent, NeuralAgent):
        return np.random.default_rng(0).normal(size=(count, 4)) * 0.1
    return np.arange(count)


def test_constructor_only_stores(kind):
    shared = {"env": Sampled()} | ({"torso": lambda shape: None} if issubclass(kind, NeuralAgent) else {})
    agent = kind(**shared, gamma="nonsense")
    assert vars(agent) == agent.get_params(deep=False)
    copy = clone(agent.set_params(gamma=0.5))
    assert copy.gamma == 0.5
    assert all(getattr(copy, name) is value for name, value in shared.items())
    assert pickle.loads(pickle.dumps(kind(SEA, gamma=0.5))).get_params() == kind(SEA, gamma=0.5).get_params()


def test_use_before_fitting(kind):
    agent = kind(SEA)
    for use in (agent.evaluate, agent.make_env, lambda: agent.act(0), lambda: agent.save("a"), lambda: agent.n_steps_):
        with pytest.raises(NotFittedError):
            use()
    assert not os.listdir()


@pytest.mark.every_backend
@pytest.mark.slow
def test_nothing_between_steps_changes_the_course_of_training(kind):
    class Meddler(Callback):
        def on_step(self, agent):
            np.random.rand()  # noqa: NPY002
            random.random()
            if agent.n_steps_ % 25 == 0:
                observation = observations_for(agent, 1)[0] * 90
                agent.act(observation, explore=True)
                agent.predict([observation])
                agent.q_values(observation)
                agent.evaluate(episodes=1, explore=True)
                agent.save("agent.kh")
                getattr(agent, "network_", None)

    globals_before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    plain = fitted(steps=100, kind=kind)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == globals_before  # noqa: NPY002
    assert not os.listdir()
    meddled = fitted(steps=55, kind=kind, callbacks=[Meddler()]).partial_fit(steps=45, callbacks=[Meddler()])
    assert plain.n_updates_ == 68 if isinstance(plain, NeuralAgent) else plain.n_updates_ >= plain.n_episodes_ > 0
    assert_same_state(plain, meddled)


def test_fit_starts_afresh_and_seeds_matter(kind):
    agent = collector(kind=kind).fit(steps=30, verbose=False)
    assert_same_state(agent, collector(steps=30, kind=kind))
    assert collector(kind=kind).history_ != collector(kind=kind, random_state=1).history_


@pytest.mark.slow
def test_acting_methods_agree(kind):
    agent = fitted(kind=kind)
    observations = observations_for(agent, 11)
    only = np.eye(agent.action_space_.n, dtype=int)
    values = [agent.q_values(observation) for observation in observations]
    actions = [agent.act(observation.tolist()) for observation in observations]
    assert actions == agent.predict(observations).tolist() == [mean.argmax() for mean, _ in values]
    assert all((std > 0).all() == (kind is not DoubleDQN) for _, std in values)
    assert agent.predict([]).shape == (0,)
    assert {agent.act(observations[0], explore=True, action_mask=only[1]) for _ in range(20)} == {1}
    assert agent.predict(observations[:2], action_masks=only[:2]).tolist() == [0, 1]
    assert agent.score(episodes=3, seed=1) == agent.evaluate(episodes=3, seed=1).mean()
    if kind is not DoubleDQN:
        untrained = fitted(kind=kind, steps=0)
        cases = [(observation, untrained.sample_index()) for observation in observations for _ in range(5)]
        first, again = ([untrained.act(observation, index=index) for observation, index in cases] for _ in range(2))
        assert first == again
        assert np.ptp(np.reshape(first, (-1, 5)), axis=1).any()
    with pytest.raises(ValueError, match="one observation"):
        agent.predict(observations[0])


def test_pickled_and_saved_agents_come_back_whole(kind):
    agent = fitted(kind=kind, gamma=0.9)
    agent.save("agent.kh")
    for copy in (pickle.loads(pickle.dumps(agent)), kerashyper.load("agent.kh")):
        assert type(copy) is kind
        assert copy.get_params() == agent.get_params()
        assert_same_state(agent, copy)
    assert copy.partial_fit(steps=10, verbose=False).n_updates_ > agent.n_updates_


def test_a_vector_env_and_the_users_own_loop(kind):
    agent = collector(gymnasium.make_vec(SEA, 3, size=4), 24, kind)
    assert agent.history_["length"] == [4] * 6
    assert agent.observe(0, 1, 2.0, 5).observe(5, 0, 1.0, None, terminated=True).history_["return"][-1] == 3


def test_history_holds_true_returns(kind):
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CliffWalking-v1", max_episode_steps=200))
    agent = collector(env, 650, kind=kind, **({"clip_rewards": True} if issubclass(kind, NeuralAgent) else {}))
    assert agent.history_["return"] == list(env.return_queue)
    assert agent.history_["step"] == np.cumsum(env.length_queue).tolist()
    assert (agent.n_steps_, agent.n_episodes_) == (650, env.episode_count)


def test_a_fixed_parameter_says_so(kind):
    name = "buffer_size" if issubclass(kind, NeuralAgent) else "horizon"
    with pytest.raises(ValueError, match=f"`{name}` cannot change"):
        collector(steps=0, kind=kind).set_params(**{name: 500}).partial_fit(steps=1)


def test_a_wider_vector_env_must_fit_the_replay_too():
    with pytest.raises(ValueError, match="buffer_size=10"):
        collector(buffer_size=10).partial_fit(gymnasium.make_vec("CartPole-v1", 8))


@neural
@pytest.mark.slow
def test_set_params_reaches_a_run_or_says_that_it_cannot(kind):
    agent = kind("CartPole-v1", **QUICK | {"updates_per_step": 0}).partial_fit(steps=40, verbose=False)
    assert agent.set_params(updates_per_step=2).partial_fit(steps=5, verbose=False).n_updates_ == 10
    with pytest.raises(ValueError, match="`layer_norm` cannot change"):
        agent.set_params(layer_norm=False).partial_fit(steps=1)
    with pytest.raises(ValueError, match="trained on"):
        agent.set_params(layer_norm=None).partial_fit("Acrobot-v1")
    assert agent.partial_fit(steps=1, verbose=False).n_steps_ == 46


BAD_FOR_ALL = [
    ({"env": "CartPolo-v1"}, "CartPolo-v1.*not registered"),
    ({"env": Sampled(action_space=gymnasium.spaces.Box(0, float("inf")))}, "not bounded"),
    ({"env": None}, "no env"),
    ({"env": 3}, "must be a Gymnasium id"),
    ({"env": lambda: None}, "returned None"),
    ({"env": Sampled(), "env_kwargs": {"size": 3}}, "already been made"),
    ({"gamma": 1.5}, "gamma=1.5"),
    ({"random_state": -1}, "random_state=-1"),
]
BAD_FOR_NEURAL = [
    ({"learning_rate": float("nan")}, "learning_rate=nan"),
    ({"batch_size": 0}, "batch_size=0"),
    ({"n_step": 2.5}, "n_step=2.5"),
    ({"buffer_size": 3, "n_step": 5}, "buffer_size=3"),
    ({"env": gymnasium.make_vec("CartPole-v1", 8), "buffer_size": 10}, "buffer_size=10"),
    ({"double_q": "yes"}, "double_q='yes'"),
    ({"preset": "best"}, "preset='best'"),
    ({"torso": "mlp"}, "`torso` must be a function"),
]
BAD_FOR_TABULAR = [
    ({"horizon": 0}, "horizon=0"),
    ({"noise_scale": 0}, "noise_scale=0"),
    ({"env": "CartPole-v1"}, "needs a Discrete observation space"),
]


def test_bad_arguments_are_named_before_training(kind):
    for arguments, message in BAD_FOR_ALL + (BAD_FOR_NEURAL if issubclass(kind, NeuralAgent) else BAD_FOR_TABULAR):
        agent = kind(**{"env": SEA} | arguments)
        with pytest.raises((ValueError, TypeError), match=message):
            agent.fit(steps=10)
        assert not hasattr(agent, "n_steps_")
