"""Rare rewards, drift, arms that come and go, slates and sparse features."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kerashyper
from kerashyper import HyperBandit, LinearHyperBandit, load
from kerashyper.bandits.choice import Chooser
from kerashyper.bandits.relevance import estimate_penalties
from recipes.helpers.campaign_peers import NoContext
from recipes.tasks.campaigns import Campaign, by_nothing, by_segment
from tests.bandits.support import both, logged, regret, snapshot


def campaign_regret(policy, appeal, seed):
    return regret(policy, *Campaign(appeal, rows=20_000).stream(seed), batch=500).sum()


@pytest.mark.parametrize(("appeal", "most"), [(by_segment, 0.7), (by_nothing, 1.5)])
def test_rare_clicks_beside_sampling_with_no_context(appeal, most):
    ours = sum(campaign_regret(LinearHyperBandit(5, random_state=seed), appeal, seed) for seed in range(6))
    assert ours < most * sum(campaign_regret(NoContext(5, seed), appeal, seed) for seed in range(6))


def test_only_the_feature_that_matters_gets_a_small_penalty():
    # Over 10,000 rows of variance 1, the first has a weight of 0.1, and the others are one standard error from 0.
    penalties = estimate_penalties(np.full((1, 4), 1e4), np.array([[1000.0, 100, -100, 100]]), np.ones(1), 1e4, 0)
    assert penalties[0] <= 256  # That shrinks it by under 3%.
    assert penalties[1:].min() >= 16 * penalties[0]


def test_a_feature_that_matters_only_beside_another_is_learnt():
    signal, nuisance = np.random.default_rng(0).normal(size=(2, 5000))
    bandit = LinearHyperBandit(1).fit(np.column_stack([signal + nuisance, nuisance]), [0] * 5000, signal)
    assert bandit.q_values([[1, 1]])[0] == pytest.approx(0, abs=0.05)


@both
def test_means_of_clicks_are_probabilities(kind):
    x = np.linspace(-1, 1, 200)[:, None]
    bandit = kind(1, random_state=0).fit(x, [0] * 200, x[:, 0] > 0)
    np.testing.assert_allclose(bandit.q_values([[-50], [50]])[0][:, 0], [0, 1], atol=0.1)


@both
def test_it_recovers_when_arms_trade_places_and_not_before(kind):
    rng = np.random.default_rng(0)
    rates = np.repeat([[0.5, 0.2], [0.2, 0.5]], [2500, 1000], axis=0)
    contexts = rng.normal(size=(3500, 2))
    clicks = rng.random(rates.shape) < rates
    assert regret(bandit := kind(2, random_state=0), contexts, rates, clicks, batch=50)[-500:].mean() < 0.06
    assert 2500 <= bandit.changes_[0] <= 2800
    stubborn = LinearHyperBandit(2, half_life=math.inf, random_state=0)
    assert regret(stubborn, contexts, rates, clicks, batch=50)[-500:].mean() > 0.15


def test_clicks_that_arrive_before_the_rows_without_one_are_no_change():
    rng = np.random.default_rng(0)
    bandit = LinearHyperBandit(2, random_state=0)
    for _ in range(20):
        arms = rng.integers(2, size=1000)
        clicks = rng.random(1000) < 0.1
        for rows in (clicks, ~clicks):
            bandit.partial_fit(None, arms[rows], clicks[rows])
        if bandit.n_steps_ == 2000:
            early = bandit.changes_
    assert bandit.changes_ == early


def test_a_half_life_halves_the_weight_of_rewards():
    # The last 160 rewards weigh 1, and all the earlier ones 1/2 + 1/4 + ... = 1.
    bandit = LinearHyperBandit(1, half_life=160).fit(None, [0] * 3360, [0] * 3200 + [1] * 160)
    assert bandit.q_values()[0] == pytest.approx(0.5, abs=0.01)


@both
def test_arms_come_and_go_across_a_save(kind):
    x, arms, rewards = logged(300)
    bandit = kind(["a", "b", "c"], random_state=0).fit(x, np.array(["a", "b", "c"])[arms], rewards)
    before = bandit.q_values(x)[0]
    bandit.retire_arms("a").save("bandit.kh")
    bandit = kerashyper.load("bandit.kh").add_arms(["new"])
    assert bandit.arms_.tolist() == ["b", "c", "new"]
    np.testing.assert_allclose(bandit.q_values(x)[0][:, :2], before[:, 1:], atol=1e-4)
    assert set(chosen := bandit.act(x)) == {"b", "c", "new"}
    assert np.mean(chosen == "new") > 0.3
    np.testing.assert_allclose(bandit.add_arms("a").q_values(x)[0][:, 3], before[:, 0], atol=1e-4)
    assert bandit.retire_arms("a").partial_fit(x[:2], ["a", "new"], [1, 0]).n_steps_ == 302
    bandit.save("bandit.kh")
    assert snapshot(kerashyper.load("bandit.kh")) == snapshot(bandit)
    with pytest.raises(ValueError, match="'typo'"):
        bandit.retire_arms("typo")


def test_a_slate_s_propensities_are_how_often_each_arm_is_in_each_position():
    rng = np.random.default_rng(0)
    chooser = Chooser(3, rng)
    coefficients = rng.normal(size=(1, 5, 4))
    allowed = np.array([[1, 1, 1, 1, 0]]) > 0
    coefficients[0, 1] = coefficients[0, 0]
    for floor in (0, 0.1):
        chosen = chooser.choose(coefficients.repeat(20_000, 0), allowed.repeat(20_000, 0), 3, floor)
        assert (np.diff(np.sort(chosen)) > 0).all()
        stated = chooser.propensities(coefficients.repeat(30, 0), allowed.repeat(30, 0), chosen[:30], floor)
        np.testing.assert_allclose(stated, (chosen[:30, None] == chosen).mean(axis=1), atol=0.015)
        assert stated.min() >= floor


@both
def test_slates_are_learnt_from_the_positions_that_were_seen(kind):
    bandit = kind(5, random_state=0)
    pays = np.array([0, 3, 1, 4, 2.0])
    for _ in range(10):
        rewards = pays[slates := bandit.act(np.ones((6, 1)), k=3)]
        rewards[::2, 1:] = np.nan
        bandit.partial_fit(np.ones((6, 1)), slates, rewards)
    assert bandit.n_steps_ == 10 * (3 * 3 + 3)
    assert bandit.predict([[1]], k=3).tolist() == [[3, 1, 4]]
    with pytest.raises(ValueError, match="only 2 arms available"):
        bandit.act([[1]], k=3, available=[0, 1])


def test_a_floor_keeps_a_hopeless_arm_in_the_log():
    bandit = LinearHyperBandit(2, random_state=0).fit(None, [0, 1] * 50, [0, 1] * 50)
    assert bandit.predict_proba().tolist() == [[0, 1]]
    np.testing.assert_allclose(bandit.predict_proba(floor=0.05), [[0.05, 0.95]])
    with pytest.raises(ValueError, match="at most 1/2"):
        bandit.act(floor=0.6)


def hashed(rng, kinds, n_words):
    columns = np.column_stack([kinds, rng.integers(10, 1 << 18, size=(len(kinds), n_words - 1))])
    entries = np.ones(columns.size), columns.ravel(), np.arange(len(kinds) + 1) * n_words
    return sparse.csr_array(entries, (len(kinds), 1 << 18))


@pytest.mark.parametrize(
    ("kind", "n_described"), [(LinearHyperBandit, 0), (LinearHyperBandit, 10_000), (HyperBandit, 0)]
)
def test_wide_sparse_features_are_learnt_in_little_memory(kind, n_described):
    rng = np.random.default_rng(0)
    kinds = rng.integers(2, size=400)
    contexts = hashed(rng, kinds, 5)
    options = {"arm_features": hashed(rng, np.arange(n_described) % 2, 2)} if n_described else {}
    bandit = kind(None if options else 2, random_state=0)
    arms = rng.integers(n_described or 2, size=350)
    tracemalloc.start()
    bandit.fit(contexts[:350], arms, arms % 2 == kinds[:350], **options)
    best = bandit.predict(contexts[350:], **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(best % 2 == kinds[350:]) > 0.9
    assert peak < 350e6  # Dense, the contexts alone are 839 MB.
    bandit.save("bandit.kh")
    assert snapshot(kerashyper.load("bandit.kh")) == snapshot(bandit)


def test_a_narrow_sparse_matrix_gives_what_the_dense_one_does():
    x, arms, rewards = logged()
    means = [
        LinearHyperBandit(3).fit(form(x), arms, rewards).q_values(x)[0] for form in (sparse.csr_matrix, pd.DataFrame)
    ]
    np.testing.assert_allclose(*means)


@pytest.mark.parametrize(("n_lost", "n_changes"), [(1, 0), (2, 1)])
def test_one_batch_of_zeros_is_an_outage_and_a_second_is_a_change(n_lost, n_changes):
    rng = np.random.default_rng(0)
    bandit = LinearHyperBandit(3, random_state=0)
    for hour in range(40 + n_lost + 10):
        arms = bandit.act(contexts := rng.normal(size=(200, 2)))
        is_lost = 40 <= hour < 40 + n_lost
        bandit.partial_fit(contexts, arms, (rng.random(200) < 0.3 + 0.1 * arms) & (not is_lost))
    assert len(bandit.changes_) == n_changes


def campaign(bandit, hours, level=lambda hour: 1, batch=200, reloads_at=None):
    """Each hour's regret, where the rates of four arms depend on the context and are multiplied by `level`."""
    rng = np.random.default_rng(0)
    regrets = []
    slopes = rng.normal(0, 0.08, (3, 4))
    for hour in range(hours):
        if hour == reloads_at:
            bandit.save("bandit.kh")
            bandit = load("bandit.kh")
        contexts = rng.normal(size=(batch, 3))
        rates = (0.3 + contexts @ slopes).clip(0.01, 0.7)
        earned = rates[np.arange(batch), arms := bandit.act(contexts)]
        bandit.partial_fit(contexts, arms, rng.random(batch) < earned * level(hour))
        regrets.append((rates.max(axis=1) - earned).mean())
    return np.array(regrets), bandit


@pytest.mark.parametrize("kind", [LinearHyperBandit, pytest.param(HyperBandit, marks=pytest.mark.slow)])
def test_what_was_known_comes_back_after_a_long_outage_also_from_a_file(kind):
    def level(hour):
        return not 30 <= hour < 36

    regrets, bandit = campaign(kind(4, random_state=0), 46, level)
    assert len(bandit.changes_) == 1
    assert regrets[32:36].mean() > 0.05
    assert regrets[40:].mean() < 2 * regrets[24:30].mean() < 0.03
    assert bandit.state_.n_remembered > 6000
    np.testing.assert_array_equal(campaign(kind(4, random_state=0), 46, level, reloads_at=34)[0], regrets)


def test_a_daily_cycle_soon_stops_counting_as_a_change():
    regrets, bandit = campaign(LinearHyperBandit(4, random_state=0), 240, lambda hour: 1 + 0.4 * np.sin(hour / 3.8))
    assert max(bandit.changes_, default=0) < 100 * 200
    assert regrets[120:].mean() < 0.003


def test_an_arm_that_gets_better_is_learnt_again_and_the_others_are_not():
    rng = np.random.default_rng(0)
    bandit = LinearHyperBandit(6, random_state=0)
    for hour in range(110):
        arms = rng.integers(6, size=300)
        bandit.partial_fit(None, arms, rng.random(300) < 0.1 + 0.05 * arms + 0.4 * (arms == 0) * (hour >= 100))
    (means,), (spreads,) = bandit.q_values()
    assert means[0] == pytest.approx(0.5, abs=0.06)
    assert spreads[1:].max() < 0.01 < spreads[0]


def test_rows_that_wait_are_in_every_report_and_in_the_file():
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(1005, 3))
    arms = rng.integers(2, size=1005)
    rewards = rng.normal(size=1005)
    bandit = LinearHyperBandit(2, random_state=0).fit(contexts[:1000], arms[:1000], rewards[:1000])
    for row in range(1000, 1005):
        bandit.partial_fit(contexts[[row]], arms[[row]], rewards[[row]])
    assert (bandit.n_steps_, bandit.state_.model.counts.sum()) == (1005, 1000)
    bandit.save("bandit.kh")
    at_once = LinearHyperBandit(2, random_state=0).fit(contexts, arms, rewards)
    for each in (bandit, load("bandit.kh")):
        np.testing.assert_allclose(each.q_values(contexts[:5]), at_once.q_values(contexts[:5]), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_luck_among_many_arms_and_rare_features_is_not_reported_as_a_high_rate(seed):
    # Every rate is 0.5%. The luckiest arm's own mean is about 2%, and one click beside a rare feature suggests 100%.
    rng = np.random.default_rng(seed)
    contexts = rng.integers(1, 4, (5000, 30)) * (rng.random((5000, 30)) < 0.003)
    bandit = LinearHyperBandit(30, random_state=0).fit(contexts, rng.integers(30, size=5000), rng.random(5000) < 0.005)
    assert bandit.q_values(contexts)[0].max(axis=1).mean() < 0.01
