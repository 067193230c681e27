"""Arms on offer, and propensities."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from kerashyper import LinearHyperBandit
from kerashyper.bandits.arms import Arms
from kerashyper.bandits.choice import Chooser
from tests.bandits.support import both

ARMS = list("abcde")


@both
def test_only_arms_on_offer_come_back(kind):
    bandit = kind(ARMS, random_state=0).fit(None, ARMS * 40, [9, 0, 0, 1, 0] * 40)
    contexts = np.zeros((40, 0))
    assert set(bandit.act(contexts, available=["b", "c"])) <= {"b", "c"}
    assert bandit.predict(contexts[:3], available=[ARMS, ["d", "e"], ["c"]]).tolist() == ["a", "d", "c"]
    chances = bandit.predict_proba(available=["b", "c"])[0]
    assert (chances[[0, 3, 4]].tolist(), chances.sum()) == ([0, 0, 0], pytest.approx(1))


@both
@pytest.mark.parametrize("means", [[0.0, 1.0, 0.0], [1.0, 1.0, 0.0]], ids=["one best", "two equal"])
def test_propensities_are_how_often_act_picks_each_arm(kind, means):
    arms = np.arange(300) % 3
    noise = np.repeat(np.random.default_rng(0).normal(0, 0.3, 100), 3)
    bandit = kind(3, random_state=0).fit(np.ones((300, 3)), arms, np.take(means, arms) + noise)
    chances = bandit.predict_proba(np.ones((1, 3)))[0]
    assert chances @ means > 0.99
    assert np.count_nonzero(chances > 0.02) == sum(means)
    np.testing.assert_allclose(np.bincount(bandit.act(np.ones((5000, 3))), minlength=3) / 5000, chances, atol=0.025)
    chosen, propensities = bandit.act(np.ones((20, 3)), return_propensities=True)
    np.testing.assert_allclose(propensities, chances[chosen], atol=1e-3)


def test_chances_are_those_of_a_gaussian_index_and_ties_are_shared():
    chooser = Chooser(2, np.random.default_rng(0))
    # The first arm wins when 1 + 3 ξ₁ > 4 ξ₂, and the other two are the same arm.
    coefficients = np.array([[[1.0, 3, 0], [0, 0, 4], [0, 0, 4]]])
    allowed = np.ones((1, 3), bool)
    expected = [norm.cdf(1 / 5), norm.sf(1 / 5) / 2, norm.sf(1 / 5) / 2]
    np.testing.assert_allclose(chooser.chances(coefficients, allowed)[0], expected, atol=0.015)
    chosen = chooser.choose(coefficients.repeat(9000, axis=0), allowed.repeat(9000, axis=0))
    np.testing.assert_allclose(np.bincount(chosen[:, 0]) / 9000, expected, atol=0.02)


@pytest.mark.parametrize(
    "available",
    [
        ["c", "a"],
        {"a", "c"},
        np.array(["a", "c"]),
        pd.Series(["a", "c"], [7, 8]),
        [True, False, True],
        [["a", "c"], ("c", "a")],
        np.array([[True, False, True]] * 2),
        pd.DataFrame({"c": [True] * 2, "b": False, "a": True}),
    ],
)
def test_ways_to_offer_arms(available):
    assert Arms(list("abc")).mask(available, 2).tolist() == [[True, False, True]] * 2


@pytest.mark.parametrize(
    ("available", "message"),
    [
        ([], "offers no arm"),
        ([[0], []], "Row 1 of `available` offers no arm"),
        ([[0]], "2 contexts, but `available` has 1"),
        ([7], "7, which is not one of the arms"),
        ([1, 0, 1], "make it boolean"),
        ([True, False], "mask of length 2"),
        (1, "must be a list"),
    ],
)
def test_bad_offers(available, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Arms(3).mask(available, 2)


@pytest.mark.parametrize("arms", [[], 0, "ab", ["a", "a"], [None, 1], [(1, 2)], {"a", "b"}, 10**9, [np.nan]])
def test_bad_arms(arms):
    with pytest.raises((TypeError, ValueError), match="`arms`"):
        LinearHyperBandit(arms).act([[0]])


@pytest.mark.parametrize("arms", [[10, "ten"], [False, True], [-1, 5], [0.5, 9.99]])
def test_names_come_back_as_they_were_given(arms):
    chosen = (
        LinearHyperBandit(arms).fit(None, arms * 3, [0, 1] * 3).predict(np.ones((2, 0)), available=[arms, arms[:1]])
    )
    assert [(name, type(name)) for name in chosen.tolist()] == [(name, type(name)) for name in arms[::-1]]
