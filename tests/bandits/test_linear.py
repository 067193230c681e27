"""The closed form, against values worked out by hand and against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from kerashyper import LinearHyperBandit
from tests.bandits.support import logged, regret

PLAIN = {"fit_intercept": False, "scale_contexts": False, "random_state": 0}


def test_by_hand():
    bandit = LinearHyperBandit(2, noise_scale=0.5, l2=4, index_dim=1024, **PLAIN).fit([[1], [2]], [0, 0], [1, 4])
    mean, std = bandit.q_values([[3]])
    # Λ = 4 + 1 + 4 and Σ r x = 9. The second arm has its prior: 3 σ / √λ.
    np.testing.assert_allclose(mean, [[3, 0]])
    np.testing.assert_allclose(std, [[0.5, 0.75]], rtol=0.05)


def test_the_spread_is_the_exact_posteriors():
    x, _, rewards = logged(30)
    bandit = LinearHyperBandit(1, noise_scale=0.3, l2=2, index_dim=1024, scale_contexts=False, random_state=0)
    for row in range(30):
        bandit.partial_fit(x[row, None], [0], rewards[row, None])
    design, queries = (np.column_stack([rows, np.ones(len(rows))]) for rows in (x, 3 * x[:5]))
    covariance = 0.3**2 * np.linalg.inv(design.T @ design + np.diag([2, 2, 2, 0]))
    exact = np.sqrt(np.diag(queries @ covariance @ queries.T))
    np.testing.assert_allclose(bandit.q_values(3 * x[:5])[1][:, 0], exact, rtol=0.07)


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), n_batches=st.integers(1, 80), intercept=st.booleans())
def test_any_order_batches_and_units_give_scikit_learns_ridge(seed, n_batches, intercept):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (80, 16)) * 10.0 ** rng.integers(-6, 7, 16)
    x[:, 0] = rng.random(80) < 0.1
    x[:, 1] = 1.7e9 * intercept + 100 * rng.random(80)
    arms = rng.integers(2, size=80)
    rewards = rng.normal(size=80)
    bandit = LinearHyperBandit(2, l2=3, fit_intercept=intercept)
    for rows in np.array_split(rng.permutation(80), n_batches):
        bandit.partial_fit(x[rows], arms[rows], rewards[rows])
    centred = x - intercept * x.mean(axis=0)
    scales = np.append(1, 2 ** np.round(np.log2(np.sqrt(np.mean(centred[:, 1:] ** 2, axis=0)))))
    for arm in range(2):
        oracle = Ridge(3, fit_intercept=intercept).fit(centred[arms == arm] / scales, rewards[arms == arm])
        np.testing.assert_allclose(bandit.q_values(x)[0][:, arm], oracle.predict(centred / scales), atol=1e-5)


def test_huge_unscaled_and_repeated_features_stay_accurate():
    x, _, _ = logged(60)
    x = 1e12 * x[:, [0, 0, 1]]
    bandit = LinearHyperBandit(1, **PLAIN)
    for row in x:
        bandit.partial_fit([row], [0], [row[0] / 1e12])
    np.testing.assert_allclose(bandit.q_values(x)[0][:, 0], x[:, 0] / 1e12, atol=0.02)


def test_the_noise_is_estimated_in_the_rewards_units():
    x, arms, rewards = logged(6000)
    noisy = rewards + np.random.default_rng(1).normal(0, 2, 6000)
    assert LinearHyperBandit(3).fit(x, arms, noisy).settings_.noise_scale == pytest.approx(0.75 * 2, rel=0.03)


def test_an_arm_with_no_rewards_is_tried():
    bandit = LinearHyperBandit(2, random_state=0).fit(None, [0] * 99, [-5] * 99)
    assert bandit.predict_proba()[0, 1] == pytest.approx(0.5)


def test_one_unlucky_reward_does_not_lose_the_best_arm():
    means = np.tile([0.4, 0.7], (400, 1))
    for seed in range(3):
        clicks = np.random.default_rng(seed).random(means.shape) < means
        bandit = LinearHyperBandit(2, random_state=seed).fit(None, [0, 1], [1, 0])
        assert regret(bandit, np.zeros((400, 0)), means, clicks, batch=4)[300:].mean() < 0.05
