"""Scores come from the env that was trained on, or the agent asks for one."""

import enum
import multiprocessing
import threading
import warnings
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from kerashyper import HyperFQI, export, load
from kerashyper.envs import atari
from kerashyper.envs.registered import Origin
from tests.agents.test_users_envs import Forbidding
from tests.envs.test_atari import preprocessed
from tests.support import TAXI, Clock, assert_same_state, collector, stored


@dataclass
class Rules:
    prize: float = 1.0
    visits: int = 0


class Shop(gymnasium.Env):
    """One step, which pays what its settings say."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)
    bonus = 0.0

    def __init__(self, **arguments):
        self.arguments = arguments
        self.rules = Rules()
        self.prices = np.zeros(3)
        self.sold = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rules.visits += 1
        return 0, {}

    def step(self, action):
        self.sold = action
        return 0, self.pay(), True, False, {}

    def pay(self):
        return float(self.rules.prize + self.prices.sum() + self.bonus)


class Simulator(Shop, EzPickle):
    def __init__(self):
        Shop.__init__(self)
        EzPickle.__init__(self)


gymnasium.register("tests/Shop-v0", Shop)
gymnasium.register("tests/Simulator-v0", Simulator)


@pytest.mark.parametrize(
    "alter",
    [
        lambda env: setattr(env.rules, "prize", 5.0),
        lambda env: env.prices.fill(4 / 3),
        lambda env: setattr(env, "bonus", 4.0),
        lambda env: setattr(env, "pay", lambda: 5.0),
    ],
)
@pytest.mark.parametrize("name", ["Shop", "Simulator"])
@pytest.mark.parametrize("when", ["before", "between"])
def test_an_altered_instance_is_scored_as_it_is_and_never_saved_as_its_id(alter, name, when):
    env = gymnasium.make(f"tests/{name}-v0")
    if when == "before":
        alter(env.unwrapped)
    agent = collector(env, 3)
    if when == "between":
        assert agent.score() == 1
        alter(env.unwrapped)
        agent.partial_fit(steps=3, verbose=False)
    visits = env.unwrapped.rules.visits
    assert [agent.score(), agent.score(env)] == pytest.approx([5, 5])
    assert env.unwrapped.rules.visits == visits
    agent.save("agent.kh")
    with pytest.raises(ValueError, match="`env=`"):
        load("agent.kh").score()


def test_the_training_instance_is_scored_with_what_was_set_after_training():
    env = gymnasium.make("tests/Shop-v0")
    agent = collector(env, 3)
    env.unwrapped.bonus = 4.0
    assert (agent.score(), agent.score(env)) == (1, 5)


def test_training_on_an_instance_makes_no_second_env(monkeypatch):
    env = gymnasium.make("tests/Shop-v0")
    monkeypatch.setattr(Shop, "__init__", lambda *_, **__: pytest.fail("Another env was made."))
    assert collector(env, 3).n_episodes_ == 3


@pytest.mark.parametrize("make", [threading.Lock, multiprocessing.Pipe])
def test_an_instance_that_cannot_be_copied_trains_and_asks_for_an_env_to_score(make):
    env = Shop(handle=make())
    agent = collector(env, 3)
    with pytest.raises(ValueError, match=r"cannot be copied.*`env=`"):
        agent.score()
    assert agent.score(Shop()) == 1


def test_an_instance_with_no_spec_and_wrappers_of_its_own_is_scored():
    env = gymnasium.wrappers.TransformReward(Shop(), lambda reward: 3 * reward)
    assert collector(env, 3).score() == 3


@pytest.mark.parametrize("name", ["tests/Shop-v0", "tests/Simulator-v0", "CartPole-v1", TAXI, "Blackjack-v1"])
def test_an_instance_is_saved_as_its_id_only_if_it_was_new(name):
    env = gymnasium.make(name)
    env.action_space.sample()
    for saved_as in (name, None):
        agent = collector(env, 30)
        assert agent.make_env().spec.id == name
        agent.save("agent.kh")
        assert load("agent.kh").env == saved_as


def test_a_vector_env_that_was_made_from_a_generator_is_copied():
    env = gymnasium.vector.SyncVectorEnv(lambda: gymnasium.make("CartPole-v1") for _ in range(2))
    env.set_attr("gravity", [9.8, 1.0])
    assert collector(env, 50).make_env().get_attr("gravity") == (9.8, 1.0)


@pytest.mark.parametrize("how", ["sync", "async", "vector_entry_point"])
def test_a_vector_env_is_scored_as_one_env_unless_it_has_been_altered(how):
    with closing(gymnasium.make_vec("CartPole-v1", 2, how)) as env:
        assert collector(env, 50).make_env().unwrapped.gravity == 9.8
    with closing(gymnasium.make_vec("CartPole-v1", 2, how)) as env:
        env.set_attr("gravity", [9.8, 1.0]) if hasattr(env, "set_attr") else setattr(env, "gravity", 1.0)
        agent = collector(env, 50)
        copy = agent.make_env()
        assert (copy.get_attr("gravity") if hasattr(env, "set_attr") else (9.8, copy.gravity)) == (9.8, 1.0)
        assert len(agent.evaluate(episodes=3)) == 3


@pytest.mark.slow
def test_a_copy_of_an_atari_game_that_has_been_trained_on_skips_as_many_frames():
    env = gymnasium.make("ALE/Pong-v5")
    assert Origin(env).registered.id == "ALE/Pong-v5"
    env.reset(seed=0)
    copy = collector(env, 4).make_env()
    before = copy.reset(seed=0)[1]["episode_frame_number"]
    assert copy.unwrapped.ale is not env.unwrapped.ale
    assert copy.step(0)[4]["episode_frame_number"] == before + 4


def test_a_functions_vector_of_unlike_envs_is_evaluated_whole():
    def make():
        env = gymnasium.make_vec("tests/Shop-v0", 2, "sync")
        env.set_attr("bonus", [0.0, 4.0])
        return env

    assert sorted(collector(make, 4).evaluate(episodes=4)) == [1, 1, 5, 5]


def test_env_kwargs_come_back_with_their_types():
    arguments = {"goal": (2, 3), "tips": {7: 10.0, (1, 2): {4}}, "rate": np.float32(0.5), "limit": float("inf")}
    arguments |= {"map": np.eye(2, dtype=np.int8), "names": np.array(["a", "bc"]), "odd": {"kerashyper.type": "x"}}
    collector("tests/Shop-v0", 0, env_kwargs=arguments).save("agent.kh")
    assert repr(load("agent.kh").make_env().unwrapped.arguments) == repr(arguments)
    collector("tests/Shop-v0", 0, env_kwargs={"level": enum.IntEnum("Level", "EASY").EASY}).save("agent.kh")
    with pytest.raises(ValueError, match="`env=`"):
        load("agent.kh").make_env()


def normalized():
    return NormalizeReward(NormalizeObservation(Clock(4)))


@pytest.mark.parametrize("make", [normalized, lambda: SyncVectorEnv([normalized])], ids=["single", "sync"])
@pytest.mark.filterwarnings("error")
def test_evaluation_has_the_statistics_of_training_and_true_returns(make):
    agent = collector(make, 40)
    agent.save("agent.kh")
    (trained,) = agent.state_.connection.statistics["obs_rms"]
    assert trained["count"] > 40
    for each in (agent, load("agent.kh", env=make)):
        assert each.score() == 1 + 2 + 3 + 4
        first = np.ravel(each.make_env().reset()[0])
        np.testing.assert_allclose(first, -trained["mean"] / np.sqrt(trained["var"]), rtol=1e-5)
    with pytest.warns(UserWarning, match="NormalizeObservation keeps statistics"):
        agent.score(normalized())


def test_a_run_with_statistics_resumes_exactly():
    def make():
        return NormalizeObservation(gymnasium.make("CartPole-v1"))

    unbroken = collector(make, 100)
    collector(make, middle := unbroken.history_["step"][1]).save("agent.kh")
    assert_same_state(unbroken, load("agent.kh").partial_fit(make, steps=100 - middle, verbose=False))
    with pytest.warns(UserWarning, match="does not hold its statistics"):
        export.to_keras(unbroken)


class Centred(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Clock())
        self.mean = np.zeros(2)

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


@pytest.mark.parametrize("make", [Centred, lambda: AsyncVectorEnv([normalized])], ids=["own", "async"])
def test_statistics_that_cannot_be_copied_are_warned_of(make):
    with pytest.warns(UserWarning, match="keeps statistics"):
        collector(make, 20).score(episodes=1)


def test_an_async_env_has_the_masks_of_a_sync_one():
    makers = [partial(Forbidding, "method")] * 2
    with closing(AsyncVectorEnv(makers)) as env:
        agent = collector(env, 40)
    assert (stored(agent).next_allowed.sum(axis=1) == 2).all()
    assert_same_state(agent, collector(SyncVectorEnv(makers), 40))


@pytest.mark.slow
def test_an_async_atari_env_has_the_settings_and_refusals_of_a_sync_one():
    with closing(AsyncVectorEnv([preprocessed], context="spawn")) as env:
        agent = collector(env, 4)
    assert agent.settings_ == collector(SyncVectorEnv([preprocessed]), 4).settings_
    assert agent.settings_.clip_rewards
    assert agent.state_.replay.layout.depth == 4
    raw = partial(gymnasium.make, "ale_py:ALE/Pong-v5")
    with closing(AsyncVectorEnv([raw], context="spawn")) as env, pytest.raises(ValueError, match="raw Atari screens"):
        collector(env)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_a_game_with_no_no_op_trains(preset):
    agent = collector("ALE/Backgammon-v5", 40, preset=preset)
    assert agent.n_steps_ == 40
    assert agent.make_env().reset()[0].shape == (4, 84, 84)


@pytest.mark.slow
@pytest.mark.parametrize("n_envs", [0, 2])
def test_an_agent_that_never_serves_does_not_idle_to_the_frame_limit(n_envs, monkeypatch):
    n_steps = []
    monkeypatch.setattr(atari, "IDLE_STEPS", 100)
    monkeypatch.setattr("kerashyper.agents.neural.policy.NeuralPolicy.greedy", lambda *_: n_steps.append(1) or 0)
    env = gymnasium.make_vec("ALE/Breakout-v5", n_envs, reward_clipping=False) if n_envs else None
    with pytest.warns(UserWarning, match="stopped playing"):
        assert len(collector("ALE/Breakout-v5", 0).evaluate(env, episodes=3)) == 3
    assert 200 < len(n_steps) < 1000


@pytest.mark.slow
@pytest.mark.parametrize(("options", "frames", "depth"), [({"frameskip": 8}, 8, 4), ({"stack_num": 2}, 4, 2)])
def test_ales_own_preprocessing_holds_in_evaluation(options, frames, depth):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        agent = collector(gymnasium.make_vec("ALE/Pong-v5", 2, **options), 4)
    env = agent.make_env()
    observations, before = env.reset(seed=0)
    after = env.step(np.zeros(1, int))[4]
    assert observations.shape == (1, depth, 84, 84)
    assert after["episode_frame_number"] - before["episode_frame_number"] == frames
    assert not env.spec.kwargs["reward_clipping"]
    agent.save("agent.kh")
    assert load("agent.kh").env is None


@pytest.mark.parametrize("options", [{"episodic_life": True}, {"life_loss_info": True}, {"batch_size": 1}])
def test_ales_options_that_break_up_games_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        HyperFQI(gymnasium.make_vec("ALE/Pong-v5", 2, **options)).fit()


class Prices(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, table):
        self.table = table

    def reset(self, *, seed=None, options=None):
        return self.table.iloc[0].to_numpy("float32")[:1], {}

    def step(self, action):
        return self.table[["price"]].loc["b"].to_numpy("float32"), self.table["price"].sum(), True, False, {}


def test_an_env_that_only_reads_its_table_or_whose_table_was_changed_is_scored(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Prices-v0", gymnasium.envs.registration.EnvSpec("Prices-v0", Prices))
    table = pd.DataFrame({"price": [1.0, 2.0], "stock": [3, 4]}, index=["a", "b"])
    assert collector(gymnasium.make("Prices-v0", table=table), 10).score(episodes=1) == 3
    changed = gymnasium.make("Prices-v0", table=table)
    changed.unwrapped.table = table * 2
    assert collector(changed, 10).score(episodes=1) == 6


def test_an_env_for_several_agents_is_named_as_such():
    env = type("Parallel", (), {"possible_agents": ["left", "right"]})
    for given in (env(), env):
        with pytest.raises(TypeError, match="PettingZoo"):
            collector(given)
