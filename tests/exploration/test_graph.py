"""The tabular hypermodel, value iteration on it, and the measured error of the values, by hand."""

import numpy as np
import pytest

from kerashyper.agents.neural.value_error import added_up
from kerashyper.exploration.backups import value_bounds
from kerashyper.exploration.budget import Budget, are_rare
from kerashyper.exploration.graph import DISCOUNT, END, Graph, Steps, actions_by_outcome


def graph_of(rows, n_allowed):
    """Each row is a cell, an action, a reward and the next cell. Every perturbation is (1, 0)."""
    start, action, reward, arrival = np.array(rows, float).T
    numbers = start.astype(int), action.astype(int), reward, arrival.astype(int)
    steps = Steps(*numbers, np.tile([1.0, 0], (len(rows), 1)), np.zeros(len(rows), bool))
    return Graph.of(steps, np.array([0, *n_allowed]))[0]


def test_the_spread_is_the_length_of_the_mean_perturbation():
    graph = graph_of([(1, 0, 0, END)], [2])
    assert (graph.spreads_ahead(1), graph.highest_spread(1)) == ({0: pytest.approx(0.15)}, 1)
    graph.add(Steps(1, 0, 0.0, END, np.array([0, 1.0]), False))
    graph.add(Steps(1, 1, 1.0, END, np.array([0, 1.0]), True))
    graph.add(Steps(1, 1, 1.0, END, np.array([0, 1.0]), True))
    # Only the first prize is a surprise.
    assert graph.spreads_ahead(1) == pytest.approx({0: 0.15 * 2**0.5 / 2, 1: 20.15 / 2})


def test_the_spread_is_carried_back_through_chance_and_small_steps():
    # In cell 1, action 0 stays three times in four, and action 1 reaches cell 2 or ends. Cell 2 has not been tried.
    graph = graph_of([*[(1, 0, 0, 1)] * 3, (1, 0, 0, 2), (1, 1, 0, 2), (1, 1, 0, END)], [2, 2])
    graph.plan()
    assert graph.spreads_ahead(1) == pytest.approx({0: DISCOUNT / 4 / (1 - DISCOUNT * 3 / 4), 1: DISCOUNT / 2})


def test_counting_steps_one_by_one_gives_what_counting_them_at_once_does():
    rng = np.random.default_rng(0)
    cells = rng.integers(1, 6, (2, 200))
    rewards = rng.integers(2, size=200) * (rng.random(200) < 0.1) * 1.0
    columns = cells[0], rng.integers(3, size=200), rewards, cells[1] - 1, rng.standard_normal((200, 4)), rewards > 0
    n_allowed = np.array([0] + [4] * 5)
    whole, _ = Graph.of(Steps(*columns), n_allowed)
    grown, _ = Graph.of(Steps(*(column[:5] for column in columns)), n_allowed)
    for row in zip(*(column[5:] for column in columns), strict=True):
        grown.add(Steps(*row))
    whole.plan()
    grown.plan()
    for cell in range(1, 6):
        for name in ("visits", "reward", "has_varied", "spread", "ahead"):
            own = [{a: getattr(g.pairs, name)[pair] for a, pair in g.tried[cell].items()} for g in (whole, grown)]
            assert own[0] == pytest.approx(own[1])


CHAIN = [(cell, 0, 0, cell + 1) for cell in range(1, 10)] * 2 + [(10, 0, 8, END)] * 2


def test_a_chain_is_worth_its_discounted_prize_and_perhaps_more_before_an_untried_action():
    bounds = value_bounds(graph_of(CHAIN, [1] * 8 + [2, 1]), 0.5, highest_reward=8)
    assert bounds[8:].tolist() == [[2, 8], [4, 8], [8, 8]]


def test_a_cell_with_a_random_outcome_has_no_floor_and_passes_on_its_mean():
    bounds = value_bounds(graph_of([*CHAIN, *[(10, 0, 0, END)] * 2], [1] * 10), 0.5, highest_reward=8)
    assert bounds[9:].tolist() == [[2, 8], [-np.inf, 8]]


def test_there_are_no_bounds_where_outcomes_are_often_random():
    assert (
        value_bounds(graph_of(CHAIN + [(cell, 0, 0, 1) for cell in range(2, 5)], [1] * 10), 0.5, highest_reward=8)
        is None
    )


def test_exploring_fades_only_once_rewards_have_differed():
    budget = Budget()
    budget.take_in(-1, -1, has_terminated=False)
    budget.spend(5)
    assert (budget.share(10), budget.share(0)) == (1, 0)
    budget.take_in(-1, -1, has_terminated=True)
    budget.spend(9.98)
    assert budget.share(10) == pytest.approx(0.5)


def test_half_of_the_steps_go_on_exploring_while_the_explorer_is_lost():
    assert [Budget(spent=90, is_lost=is_lost).share(10) for is_lost in (False, True)] == [0.1, 0.5]
    assert Budget(spent=90, is_lost=True).share(0) == 0


@pytest.mark.parametrize("usual", [0, -1])
@pytest.mark.parametrize(("n_steps", "n_paid", "expected"), [(4999, 0, False), (5000, 9, True), (5000, 10, False)])
def test_rewards_are_rare_below_one_in_500_steps_whatever_the_others_pay(usual, n_steps, n_paid, expected):
    assert are_rare(usual + (np.arange(n_steps) < n_paid)) == expected


def test_residuals_add_up_over_the_horizon_with_their_standard_error():
    # Their mean is 3, and its standard error 1. Half of the steps end an episode, so the horizon is 1 / (1 - 0.8 / 2).
    error = added_up(np.array([1.0, 5, 1, 5]), np.array([0, 0.8] * 2))
    assert error == pytest.approx(10**0.5 / 0.6)


def test_an_action_between_landmarks_counts_as_the_one_that_had_its_outcome():
    steps = Steps(np.ones(4, int), np.array([0, 1, 0, 0]), np.zeros(4), np.array([1, 2, 2, END]), None, None)
    assert actions_by_outcome(steps, np.array([True, True, False, False])).tolist() == [0, 1, 1, 0]
    graph = graph_of([(1, 0, 0, 1), (1, 1, 0, 2)], [2, 2])
    assert [graph.action_with(1, 0, arrival, default=0) for arrival in (2, END)] == [1, 0]
