"""Tasks on which a table of counts, or a short cut in the values, gives a wrong answer."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from kerashyper import HyperFQI
from kerashyper.exploration import budget, graph
from kerashyper.learner import Update
from recipes.tasks.disguises import disguised
from tests.support import Sampled, assert_same_state, fitted

pytestmark = pytest.mark.slow


class Rule(gymnasium.Env):
    """`move(state, action, rng)` gives the next state, or None for the end, and the reward."""

    def __init__(self, move, n_states, mask=lambda state, rng: None):
        self.move = move
        self.mask = mask
        self.observation_space = spaces.Discrete(n_states)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state, reward = self.move(self.state, action, self.np_random)
        mask = None if self.state is None else self.mask(self.state, self.np_random)
        return self.state or 0, reward, self.state is None, False, {"action_mask": mask}


def trained(env, steps, **settings):
    return HyperFQI(env, random_state=0, **settings).fit(steps=steps, verbose=False)


def test_an_action_that_is_allowed_a_quarter_of_the_time_is_worth_a_quarter():
    def move(state, action, _):
        return (1, 0.0) if (state, action) == (0, 1) else (None, float(action) if state else 0.6)

    agent = trained(Rule(move, 2, lambda _, rng: np.array([1, rng.random() < 0.25])), 2500)
    np.testing.assert_allclose(agent.q_values(0)[0], [0.6, 0.25], atol=0.08)


@pytest.mark.parametrize(("prize", "best"), [(30, 1), (2, 0)])
def test_a_gamble_that_pays_one_time_in_25_is_tried_until_it_is_known(prize, best):
    def move(state, action, rng):
        if not action:
            return None, 0.3
        return (state + 1, 0.0) if state < 2 else (None, prize * (rng.random() < 0.04))

    assert trained(Rule(move, 3), 4000).act(0) == best


class Patience(gymnasium.Env):
    """Action 0 takes 1 at once. Eight of action 1 earn 1.5. The second feature is new in each episode."""

    observation_space = spaces.Box(0, 8, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.random()], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 1
        has_ended = not action or self.state[0] == 8
        return self.state.copy(), has_ended * (1.5 if action else 1.0), bool(has_ended), False, {}


def test_both_values_are_discounted_as_the_settings_say_though_no_episode_is_like_another():
    means, _ = trained(Patience, 3000, gamma=0.98).q_values([0, 0.5])
    np.testing.assert_allclose(means, [1, 1.5 * 0.98**7], atol=0.04)


def test_planning_over_a_thousand_actions_works_only_on_those_that_were_tried(monkeypatch):
    work = []
    plan = graph.Graph.plan
    monkeypatch.setattr(graph.Graph, "plan", lambda self: (work.append(plan(self)), work[-1])[1])
    agent = fitted(Sampled(spaces.Discrete(1000), spaces.Discrete(1000), length=50), 600, updates_per_step=0.05)
    assert agent.state_.experience.explorer.graph.pairs.size <= 600
    assert 0 < max(work) < 1000 * 1000 / 10


def test_a_subclass_whose_update_changes_nothing_makes_the_same_run():
    class Same(HyperFQI):
        def make_update(self, network, settings):
            return Update(network, settings)

    ours = fitted(steps=300)
    theirs = fitted(steps=300, kind=Same)
    assert ours.settings_ == theirs.settings_
    assert_same_state(ours, theirs)


@pytest.mark.parametrize(
    "space", [spaces.Box(3, 3, (1,)), spaces.Box(3, 3, (40,)), spaces.Box(3, 3, (6, 6, 1))], ids=str
)
def test_a_point_is_placed_well_though_the_observation_never_varies(space):
    class Placing(Sampled):
        def step(self, action):
            return np.full(space.shape, 3.0), -float(np.abs(action - [0.3, -0.6]).sum()), True, False, {}

    agent = trained(Placing(space, spaces.Box(-1, 1, (2,))), 1500)
    np.testing.assert_allclose(agent.act(np.full(space.shape, 3.0)), [0.3, -0.6], atol=0.2)


def test_the_deviation_covers_the_error_of_a_value_that_has_not_converged():
    def make():
        # With a second action later on, the residuals of the two could cancel.
        rule = Rule(lambda state, *_: (1, 50.0 * (state == 0)), 2, lambda *_: np.array([1, 0]))
        return gymnasium.wrappers.TimeLimit(rule, 20)

    # The first step pays 50 and no other pays. A target that never moves leaves every later value wrong.
    means, deviations = trained(make, 2000, target_period=10**6, n_step=1, reward_scale=100.0, prior_scale=3).q_values(
        0
    )
    error = abs(means.max() - 50)
    assert error / 2 < deviations[means.argmax()] < 3 * error + 1


@pytest.mark.parametrize("way", ["mixed", "picture", "joystick"])
def test_the_spread_finds_a_disguised_treasure(way):
    found = [
        max(trained(disguised("Sea", way, 7), 6000, updates_per_step=0.1, prior_scale=scale).history_["return"]) > 0.9
        for scale in (0.5, 0)
    ]
    assert found == [True, False]


class BusyRoad(gymnasium.Env):
    """Sixty steps up pay 1. The walker is one dim pixel, among bright cars that move whatever it does."""

    observation_space = spaces.Box(0, 255, (12, 12, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cars = self.np_random.uniform(0, 11, 12)
        self.height = self.time = 0
        return self.picture(), {}

    def picture(self):
        picture = np.zeros((12, 12, 1), np.uint8)
        picture[np.arange(12), 1 + self.cars.astype(int)] = 255
        picture[self.height // 6, 0] = 40
        return picture

    def step(self, action):
        self.cars = (self.cars + np.linspace(-1.9, 2.3, 12)) % 11
        self.height = max(self.height + int(action) - 1, 0)
        self.time += 1
        return self.picture(), float(self.height == 60), self.height == 60, self.time == 150, {}


def test_long_holds_are_what_crosses_a_picture_whose_regions_change_by_themselves(monkeypatch):
    def crossings():
        return sum(trained(BusyRoad, 12_000, updates_per_step=0.02).history_["return"])

    with_holds = crossings()
    monkeypatch.setattr(budget, "RARE_AFTER", np.inf)
    assert with_holds > 2 * crossings() + 1


def test_novelty_is_1_until_every_action_has_been_tried():
    agent = trained(Rule(lambda *_: (None, 0.0), 2), 300)
    known, unknown = agent.novelty([0, 1])
    assert (0 < known < 0.05, unknown) == (True, 1)
    with pytest.raises(ValueError, match="patience=0"):
        agent.set_params(patience=0).learn(1).novelty([0])
