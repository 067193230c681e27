import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from kerashyper import HyperFQI, load
from kerashyper.features.memory import slot_rates
from recipes.tasks.demonstrations import recorded
from recipes.tasks.goals_and_memory import TMaze
from tests.support import Clock, Sampled, assert_same_state, collector, fitted, stored


class Late(gymnasium.Env):
    """Shows a cue, then 24 blank steps and a question, and pays for naming the cue."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.time = 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return 2 + (self.time == 25), float(self.time == 26 and action == self.cue), self.time == 26, False, {}


def test_a_state_by_hand():
    agent = HyperFQI(memory=16).setup(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
    agent.observe([5], 1, 0.5, [7], learn=False).observe([7], 0, -2, [4], learn=False)
    # The observation; the steps, the first observation and the change; then (observation, action, reward) slots.
    start, *_ = stored(agent).observations[0]
    assert start.tolist() == [5, 1, 5, 0] + [5, 0, 0, 0] * 16
    assert (
        stored(agent).next_observations[0][1].tolist() == [4, 3, 5, -3, 4, 1, 0, -2, 7, 0, 1, 0.5] + [5, 0, 0, 0] * 14
    )


@pytest.mark.parametrize("length", [48, 49, 100, 5000])
def test_the_slots_reach_back_as_far_as_was_asked_at_one_cost(length):
    rates = slot_rates(48, length)
    assert (rates[:36] == 1).all()
    assert (1 / rates).sum() == pytest.approx(length)
    assert collector(steps=0, memory=length).state_.features.parts[0].shape == (4 + 9 + 48 * 7,)


def expected_states(episode, actions):
    """Of a `Clock`'s episode, through `observe`."""
    agent = HyperFQI(memory=20).setup(Clock.observation_space, Clock.action_space)
    for time, action in enumerate(actions):
        agent.observe([episode, time], action, time + 1.0, [episode, time + 1], learn=False)
    return stored(agent).observations[0]


@pytest.mark.parametrize("source", ["single", "log", *AutoresetMode])
def test_envs_vectors_and_logs_store_the_same_states(source):
    if source == "log":
        log = recorded(Clock(), lambda observation: int(observation[1]) % 2, range(4))
        agent = HyperFQI(Clock, memory=20).fit(log, steps=0, verbose=False)
    elif source == "single":
        agent = collector(Clock, 16, memory=20)
    else:
        agent = collector(SyncVectorEnv([Clock, lambda: Clock(3, 11)], autoreset_mode=source), 30, memory=20)
    states = stored(agent).observations[0]
    actions = stored(agent).actions
    episodes = np.unique(states[:, 0])
    assert len(episodes) >= 4
    for episode in episodes:
        own = states[:, 0] == episode
        np.testing.assert_array_equal(states[own], expected_states(episode, actions[own]))


@pytest.mark.every_backend
def test_a_late_question_is_answered_by_evaluate_by_an_actor_and_after_loading():
    HyperFQI(Late, memory=50, gamma=0.8, random_state=0).fit(steps=2000, verbose=False).save("late.kh")
    agent = load("late.kh", env=Late)
    env = Late()
    assert agent.score(episodes=10, seed=0) == 1
    for seed in range(4):
        actor = agent.actor()
        (observation, _) = env.reset(seed=seed)
        reward = None
        ended = False
        while not ended:
            # As a service would, that keeps nothing between requests.
            state = pickle.dumps(actor.state)
            actor = agent.actor()
            actor.state = pickle.loads(state)
            observation, reward, ended, _, _ = env.step(actor.act(observation, reward))
        assert (reward, actor.q_values()[0].argmax()) == (1, env.cue)


def test_the_counts_are_of_plain_observations_and_give_no_bounds():
    explorer = fitted(lambda: TMaze(3), 400, memory=16).state_.experience.explorer
    # The end, two signs, the corridor and the junction.
    assert (explorer.graph.cells.size, explorer.bounds) == (5, None)
    assert not explorer.graph.pairs.has_prize.any()


def test_what_has_no_state_is_refused_with_the_way_out():
    agent = collector(steps=0, memory=16)
    for method in (agent.act, agent.q_values):
        with pytest.raises(ValueError, match=r"memory=16.*agent\.actor"):
            method(np.zeros(4))
    (actor := agent.actor()).act(np.zeros(4))
    before = actor.state
    with pytest.raises(ValueError, match=r"needs the last action's `reward`.*reset"):
        actor.act(np.zeros(4))
    with pytest.raises(ValueError, match="NaN"):
        actor.act(np.full(4, np.nan), 1.0)
    assert actor.state is before


def test_an_actor_obeys_masks_and_keeps_one_sample_for_an_episode():
    actor = fitted(memory=16).actor(explore=True)
    assert [actor.act(np.zeros(4), 0, action_mask=np.eye(2)[at]) for at in (0, 1, 0)] == [0, 1, 0]
    indices = actor.state["indices"]
    actor.act(np.zeros(4), 0)
    assert actor.state["indices"] is indices


def test_a_run_with_pictures_and_many_part_actions_resumes_exactly():
    def env():
        return Sampled(spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Box(-1, 1, (2,)))

    agent = fitted(env, 40, memory=30)
    agent.save("memory.kh")
    assert_same_state(load("memory.kh").learn(4), agent.learn(4))


def test_a_stack_is_the_same_for_an_untidy_env_and_for_an_actor():
    class Untidy(gymnasium.Env):
        """It reuses its array, has text beside it, and ends with None."""

        observation_space = spaces.Dict(count=spaces.Box(0, 9, (1,)), mission=spaces.Text(9))
        action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.seen = {"count": np.zeros(1, np.float32), "mission": "count"}
            return self.seen, {}

        def step(self, action):
            self.seen["count"] += 1
            return None if (ended := self.seen["count"][0] == 4) else self.seen, 0.0, ended, False, {}

    with pytest.warns(UserWarning, match="text"):
        agent = collector(Untidy, 4, memory=3)
    windows = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert stored(agent).observations[0].tolist() == windows
    actor = agent.actor()
    env = Untidy()
    observation, _ = env.reset()
    for window in windows:
        observation, *_ = env.step(actor.act(observation))
        assert actor.state["encoded"][0].tolist() == [window]
