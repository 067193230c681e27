"""`estimate_return` on logs whose truth can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from kerashyper import estimate_return


def subscriptions(n_episodes, length, n_traits, seed=0):
    """A month pays 1, or 0.8 with an offer. The chance of leaving is 20%, or 4% with an offer."""
    rng = np.random.default_rng(seed)
    episode, step = np.divmod(np.arange(n_episodes * length), length)
    action = rng.integers(2, size=len(step))
    traits = {f"trait_{number}": rng.normal(size=n_episodes)[episode] for number in range(n_traits)}
    outcome = {"reward": 1 - 0.2 * action, "terminated": rng.random(len(step)) < np.where(action, 0.04, 0.2)}
    return pd.DataFrame({"episode": episode, "step": step, **traits, "action": action, **outcome})


def assert_holds(estimate, truth, widest):
    assert estimate.low < truth < estimate.high < estimate.low + widest


@pytest.mark.slow
def test_irrelevant_columns_do_not_hide_what_an_action_does():
    table = subscriptions(1000, 24, n_traits=15)
    assert_holds(estimate_return(lambda _: 1, table, horizon=24), 0.8 * (1 - 0.96**24) / 0.04, widest=4)
    assert_holds(estimate_return(lambda _: 0, table, horizon=24), (1 - 0.8**24) / 0.2, widest=2)


def test_a_reward_on_a_fixed_last_step_is_counted_once():
    table = subscriptions(400, 10, n_traits=1)
    table = table.assign(terminated=table.step == 9, reward=(table.step == 9) * (3.0 + table.action))
    assert_holds(estimate_return(lambda _: 1, table), 4, widest=0.5)


def test_a_sale_that_the_policys_rows_never_had_is_not_ruled_out():
    table = subscriptions(1000, 1, n_traits=1).assign(terminated=True, reward=0.0)
    table.loc[table.action.idxmin(), "reward"] = 100
    estimate = estimate_return(lambda _: 1, table)
    assert (estimate.low, estimate.value) == (0, 0)
    assert 100 / 500 < estimate.high < 100 / 100


def test_two_columns_that_matter_only_together_are_kept():
    table = subscriptions(2000, 1, n_traits=3).assign(terminated=True)
    table["reward"] = 1.0 * (table.action == (table.trait_0 * table.trait_1 > 0))
    assert estimate_return(lambda seen: int(seen["trait_0"] * seen["trait_1"] > 0), table).value > 0.85


def test_a_policy_may_read_columns_that_do_not_bear_on_the_reward():
    table = subscriptions(600, 24, n_traits=0)
    rng = np.random.default_rng(1)
    table = table.assign(usage=rng.normal(size=len(table)), plan=np.array(["basic", "full"])[table.episode % 2])
    both = (0.8 * (1 - 0.96**24) / 0.04 + (1 - 0.8**24) / 0.2) / 2
    assert_holds(estimate_return(lambda seen: int(seen["plan"] == "full"), table, horizon=24), both, widest=3)
    # An offer in 84% of the months.
    stays = 0.841 * 0.96 + 0.159 * 0.8
    pays = 1 - 0.2 * 0.841
    estimate = estimate_return(lambda seen: int(seen["usage"] < 1), table, horizon=24)
    assert_holds(estimate, pays * (1 - stays**24) / (1 - stays), widest=4)
