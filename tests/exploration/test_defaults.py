"""What the defaults do with rare rewards, dense rewards and hidden state."""

import math

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward

from kerashyper import HyperFQI, Preset, load
from kerashyper.export import to_keras
from kerashyper.scaling.values import Normalizer
from recipes.tasks.operations import Maintenance
from recipes.tasks.sparse import Lock, Maze, River, winding
from tests.support import Clock, Cue, Sampled, assert_same_state, collector, fitted

pytestmark = pytest.mark.slow


def trained(make, steps, **settings):
    return HyperFQI(make, random_state=20, **settings).fit(steps=steps, verbose=False)


def test_a_maze_in_odd_coordinates_is_solved_and_valued_by_its_shortest_path():
    agent = trained(lambda: Maze(winding(20, side=7), distance=30, is_turned=True), 4000)
    assert agent.score(episodes=1) == 1
    assert agent.q_values(agent.make_env().reset()[0])[0].max() == pytest.approx(0.99**29, rel=0.05)


def test_the_spread_is_what_opens_a_lock_that_pays_a_little_for_giving_up():
    assert trained(lambda: Lock(20), 2500).score(episodes=1) == 1
    assert max(trained(lambda: Lock(20), 2500, prior_scale=0).history_["return"]) == 0.05


def test_a_large_reward_that_is_seldom_reached_outweighs_a_small_one_that_is_always_there():
    assert trained(River, 5000).score(episodes=3) > 200


def test_dense_noisy_costs_are_valued_as_they_are_whatever_is_added_to_them():
    plain, shifted = (trained(lambda c=c: TransformReward(Maintenance(), lambda r: r + c), 4000) for c in (0, 1e6))
    # Random play scores about -7,000.
    assert min(plain.score(episodes=10), shifted.score(episodes=10) - 1e8) > -4400
    values = [agent.q_values([0, 0])[0].max() for agent in (plain, shifted)]
    # A step costs about 39 under a good policy.
    assert values[0] == pytest.approx(-3900, rel=0.15)
    assert values[1] - 1e6 / (1 - float(np.float32(0.99))) == pytest.approx(-3900, rel=0.15)
    exported = to_keras(shifted, values=True).predict(np.zeros((1, 2)), verbose=0)
    np.testing.assert_allclose(exported[0], shifted.q_values([0, 0])[0], rtol=1e-6)


def test_the_unit_and_the_centre_by_hand():
    scale = Normalizer()
    goes_on = np.zeros(8, bool)
    assert (scale.review(np.full(8, -5.0), goes_on, -np.inf, 0.5), scale.centre(0.5), scale.has_rewards) == (1, -10, 0)
    assert (scale.review(np.array([97.0, 103] * 4), goes_on, -np.inf, 0.5), scale.unit, scale.level) == (1, 3, 100)
    # One outlier is no reason to change the unit. A value far above the centre is, and the values keep their meaning.
    assert scale.review(np.array([1e9, 103, *[97, 103] * 3]), goes_on, -np.inf, 0.5) == 1
    assert (scale.review(np.array([97.0, 103] * 4), goes_on, 950, 0.5), scale.unit) == (0.1, 30)
    # Once an episode has terminated the centre stays, even if the replay no longer holds that step.
    for terminals in (~goes_on, goes_on):
        scale.review(np.array([0.0] * 7 + [200]), terminals, -np.inf, 0.5)
        assert (scale.unit, scale.level) == (pytest.approx(100), 100)


def test_greedy_episodes_take_about_a_twentieth_of_the_steps_and_show_what_was_predicted_and_realised():
    def make():
        return TimeLimit(Sampled(spaces.Discrete(1), length=None), 4)

    history = fitted(make, 832, gamma=0.5).history_
    greedy = [number for number, value in enumerate(history["greedy_return"]) if not math.isnan(value)]
    assert np.diff(greedy).tolist() == [21] * 9
    last = {name: column[greedy[-1]] for name, column in history.items()}
    assert (last["greedy_return"], last["predicted_value"]) == (4, pytest.approx(2, abs=0.05))
    assert last["realised_value"] == pytest.approx(1.875 + 2 / 16, abs=0.01)
    assert last["spread"] < history["spread"][greedy[0]] / 5


def test_no_greedy_return_is_reported_from_the_short_episodes_while_long_ones_are_cut(monkeypatch):
    """Greedy episodes begin at steps 45 and 255, and are cut after 10. From step 456 there is one in 84 steps."""

    class Shortening(Sampled):
        def reset(self, **arguments):
            self.length = 15 if len(self.actions) < 300 else 4
            return super().reset(**arguments)

    monkeypatch.setattr("kerashyper.agents.neural.policy.DRAW_PERIOD", 10)
    greedy = pd.DataFrame(fitted(Shortening(spaces.Discrete(1)), 800).history_).dropna(subset="spread")
    assert greedy.step.tolist() == [60, 270, 460, 544, 628, 712, 796]
    assert greedy.greedy_return.fillna(0).tolist() == [0, 0, 0, 0, 0, 4, 4]


def test_a_greedy_episode_that_is_cut_keeps_its_forecast_which_ends_there(monkeypatch):
    """Two rewards of 1 are followed by a value of 2. With the third as well, the end would make that 1.75."""
    monkeypatch.setattr("kerashyper.agents.neural.policy.DRAW_PERIOD", 2)
    monkeypatch.setattr("kerashyper.agents.neural.policy.NeuralPolicy._best_value", lambda *_: (2.0, 0.0))
    history = pd.DataFrame(fitted(Sampled(spaces.Discrete(1), length=3), 200, gamma=0.5).history_)
    assert set(history.realised_value.dropna()) == {1 + 1 / 2 + 2 / 4}
    assert history.greedy_return.isna().all()


def test_without_an_explorer_every_episode_has_a_forecast_that_ends_where_it_terminates():
    history = fitted(Clock(2), 42, preset="paper", gamma=0.5).history_
    assert history["realised_value"][-1] == 1 + 2 / 2
    assert np.isnan(history["greedy_return"]).all()


class Recall(gymnasium.Env):
    """Pays for naming the cue, one step after it has gone."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.time = 0
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), float(self.time == 2 and action == self.cue), self.time == 2, False, {}


def test_memory_holds_in_training_acting_evaluating_files_and_exports():
    fitted(Recall, 600, memory=2).save("recall.kh")
    agent = load("recall.kh", env=Recall)
    windows = np.array([[[-1], [0]], [[1], [0]]], np.float32)
    assert [agent.score(env, episodes=20) for env in (None, Recall(), agent.make_env())] == [1, 1, 1]
    assert [agent.act(each) for each in windows] == to_keras(agent).predict(windows, verbose=0).tolist() == [0, 1]
    assert fitted(Recall, 600).score(episodes=20) < 0.9
    with pytest.raises(ValueError, match=r"expects shape \(2, 1\).*make_env"):
        agent.act(np.zeros(1))


@pytest.mark.parametrize(
    ("env", "memory", "message"),
    [
        ("CartPole-v1", 0, "memory"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), 2, "single env"),
        ("ALE/Pong-v5", 2, "4 frames already"),
        (Sampled(spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.MultiBinary(2))), 2, "as info"),
    ],
)
def test_memory_is_refused_where_it_cannot_work(env, memory, message):
    with pytest.raises(ValueError, match=message):
        collector(env, memory=memory)


def test_text_in_an_observation_is_left_out_with_a_warning():
    def make():
        space = spaces.Dict(cue=spaces.Discrete(2), mission=spaces.Text(30))
        return Cue(space, lambda cue, _: {"cue": cue, "mission": "name the cue"})

    with pytest.warns(UserWarning, match=r"\['mission'\] is text, and is left out"):
        fitted(make, 200).save("cue.kh")
    agent = load("cue.kh", env=make)
    assert (agent.score(episodes=10), agent.act({"cue": 1}), list(to_keras(agent).input)) == (1, 1, ["cue"])


def test_a_run_with_exact_backups_resumes_exactly_and_forgets_its_model_with_its_steps():
    unbroken = fitted(lambda: Lock(0), 900, preset=Preset("explore"))
    assert unbroken.state_.experience.explorer.bounds is not None
    middle = next(step for step in unbroken.history_["step"] if step > 600)
    fitted(lambda: Lock(0), middle, preset=Preset("explore")).save("lock.kh")
    resumed = load("lock.kh", env=lambda: Lock(0)).partial_fit(steps=900 - middle, verbose=False)
    assert_same_state(unbroken, resumed)
    assert resumed.history_ == unbroken.history_
    # The keys have changed.
    assert resumed.forget().partial_fit(lambda: Lock(1), steps=3000, verbose=False).score(episodes=1) == 1
