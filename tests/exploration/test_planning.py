"""Cells, the model and its lessons, on cases that can be worked out by hand. Nothing here trains a network."""

import numpy as np
import pytest

from kerashyper.envs.observations import Part
from kerashyper.exploration import Planner, planner
from kerashyper.exploration.cells import Cells
from kerashyper.replay import Layout, Replay, Seen

RNG = np.random.default_rng


def seen(state, allowed=None):
    return Seen([np.array(state, np.int32)], None if allowed is None else np.array(allowed, bool))


def planned(steps, gamma=0.5, capacity=1000):
    """From (state, action, reward, next state or None) among numbered states with two actions."""
    replay = Replay(Layout([Part("state", (), "int32", 100)], n_actions=2, index_dim=1), capacity)
    for state, action, reward, after in steps:
        replay.add(seen(state), action, reward, np.ones(1), None if after is None else seen(after), after is None)
    (made := Planner(replay)).review(len(steps), gamma, has_rewards=True, rng=RNG(0))
    return made


def by_state(made, table, n_states):
    return table[[made.cells.numbers[made.cells.key(seen(state).encoded)] for state in range(n_states)]]


# Action 1 goes along 0, 1, 2 and then pays 8. Action 0 stays put.
CHAIN = [(0, 0, 0, 0), (0, 1, 0, 1), (1, 0, 0, 1), (1, 1, 0, 2), (2, 0, 0, 2), (2, 1, 8, None)]


def test_doubt_reaches_back_from_the_one_untried_action_and_the_plan_leads_there():
    made = planned(CHAIN[:-1])
    np.testing.assert_array_equal(by_state(made, made.spreads, 3), [[0, 0], [0, 0], [0, 1]])
    np.testing.assert_allclose(by_state(made, made.ahead, 3), 0.995 ** np.array([[3, 2], [2, 1], [1, np.inf]]))
    assert [made.narrow(seen(state), 0.99, 0.8).tolist() for state in range(3)] == [[False, True]] * 3
    assert made.narrow(seen(0, [1, 0]), 0.99, 0.8).tolist() == [True, False]
    # An episode with a low draw, an unknown state, and an agent with no boldness are left to the network.
    assert all(made.narrow(seen(s), draw, b) is None for s, draw, b in [(0, 0.1, 0.8), (7, 0.99, 0.8), (0, 0.99, 0)])
    assert made.narrow(seen(0), 0.0, 4.0) is None


def test_once_everything_is_tried_there_is_no_doubt_and_the_bounds_are_the_true_values():
    made = planned(CHAIN * 3)
    assert made.narrow(seen(0), 0.99, 4.0) is None
    np.testing.assert_allclose(by_state(made, made.lessons.bounds, 3), [[2, 2], [4, 4], [8, 8]])
    np.testing.assert_allclose(by_state(made, made.lessons.gaps, 3), [[1, 0], [2, 0], [4, 0]])
    assert set(made.replay.steps["action"][made.lessons.best_slots]) == {1}


def test_an_untried_action_lifts_the_ceiling_of_the_states_that_can_reach_it():
    made = planned((CHAIN[:2] + CHAIN[3:]) * 4)
    np.testing.assert_allclose(by_state(made, made.lessons.bounds, 3), [[2, np.inf], [4, np.inf], [8, 8]])


def test_only_a_narrow_gap_is_widened_and_by_no_more_than_a_tenth_of_the_value():
    def margin(gamma):
        return planned(CHAIN * 3, gamma).guide(np.array([4, 5]), n_step=1, unit=100)[0]

    np.testing.assert_allclose([margin(0.99), margin(0.95), margin(0.5)], [[0.4, 0], [0.4, 0], [0, 0]], atol=1e-9)


def test_random_outcomes_keep_their_doubt_and_lower_the_floor_by_its_standard_error():
    made = planned([*CHAIN[:-1] * 4, *[(2, 1, reward, None) for reward in (5, 11, 5, 11)]])
    assert made.progress.randomness == pytest.approx(1 / 6)
    np.testing.assert_allclose(by_state(made, made.spreads, 3), 0.5 / 6**0.5)
    # One pair in six has a variance of 12, and each has been tried four times.
    assert by_state(made, made.lessons.bounds, 3)[2].tolist() == pytest.approx([8 - 2**0.5 / 2, np.inf])
    rewards = made.replay.steps["reward"][made.lessons.best_slots]
    assert rewards[rewards > 0].mean() == pytest.approx(8, abs=0.3)


def test_nothing_is_taught_from_mostly_random_outcomes_or_from_none_that_was_repeated():
    assert planned([(0, step % 2, reward, None) for step, reward in enumerate(RNG(0).random(40))]).lessons is None
    assert planned(CHAIN).lessons is None


def test_an_action_whose_steps_have_left_the_replay_is_in_doubt_again():
    made = planned(CHAIN + CHAIN[1:] * 2, capacity=10)
    np.testing.assert_array_equal(by_state(made, made.spreads, 3), [[1, 0], [0, 0], [0, 0]])


def test_it_rests_when_its_tables_would_be_too_large(monkeypatch):
    monkeypatch.setattr(planner, "MOST_PAIRS", 7)
    made = planned(CHAIN[:-1] * 3)
    assert made.narrow(seen(0), 0.99, 4.0) is None
    assert (made.arrays(), made.lessons) == ({}, None)


def test_an_episode_tries_each_action_of_a_cell_before_it_repeats_one():
    made, by_cell, taken = planned(CHAIN * 3), {}, []
    for _ in range(3):
        taken.append((left := made.untried(seen(0), by_cell)).argmax())
        left[taken[-1]] = False
    assert taken == [0, 1, 0]


def cells_along(path):
    path = np.asarray(path, np.float32)
    cells = Cells.fitted(lambda rows: [path[rows]], np.arange(len(path) - 1), np.arange(1, len(path)), RNG(0))
    return cells, cells.number_rows(lambda rows: [path[rows]], np.arange(len(path)))


@pytest.mark.parametrize("width", [2, 50])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e20, 0), (30, -5000)])
def test_observations_that_recur_each_get_a_cell_in_any_units(width, scale, shift):
    places = RNG(0).integers(-1, 2, (500, 2)).cumsum(axis=0)
    cells, numbers = cells_along(places @ RNG(1).standard_normal((2, width)) * scale + shift)
    assert cells.is_exact
    assert len(set(numbers)) == len(np.unique(places, axis=0)) == len(np.unique(np.c_[places, numbers], axis=0))


def test_continuous_observations_share_cells_that_are_revisited_and_are_numbered_alike_one_by_one():
    path = RNG(0).standard_normal((2000, 3)).cumsum(axis=0).astype(np.float32)
    cells, numbers = cells_along(path)
    assert not cells.is_exact
    assert 2000 / 32 < len(set(numbers)) <= 2000 / 8 + 1
    assert [cells.numbers[cells.key([each])] for each in path] == numbers.tolist()


@pytest.mark.parametrize(
    ("starts", "novelty"), [([0, 1, 2], 0), ([10, 11], 0.19), ([10, 10], 0.09), (range(10, 90), 1 - 0.9**80)]
)
def test_the_horizon_is_shortened_as_far_as_episodes_begin_in_new_cells(starts, novelty):
    made = planned(CHAIN * 3)
    for state in starts:
        made.replay.add(seen(state), 1, 0, np.ones(1), None, True)
        made.add(seen(state), None, has_ended=True, has_rewards=False, n_remembered=made.replay.n_steps)
    assert made.shortening == pytest.approx(1 - 0.15 * novelty)
    made.progress.impatience = planner.PATIENCE
    assert made.shortening == pytest.approx(1 - 0.075 * novelty)
    made.lessons = made.lessons._replace(can_end=np.array(False))
    assert made.shortening == 1
