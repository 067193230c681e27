import numpy as np
import pytest
from gymnasium import spaces
from scipy.optimize import minimize

from kerashyper import TabularHyperFQI
from kerashyper.baselines import PSRL, RLSVI
from tests.support import fitted


def test_the_closed_form_is_the_minimum_of_the_loss():
    sigma = 0.7
    prior_scale = 1.5
    prior_mean = 0.4
    gamma = 0.9
    dim = 3
    agent = TabularHyperFQI(
        gamma=gamma, horizon=3, noise_scale=sigma, prior_scale=prior_scale, prior_mean=prior_mean, index_dim=dim
    ).set_params(random_state=0)
    state = agent.setup(spaces.Discrete(3), spaces.Discrete(2)).state_
    rng = np.random.default_rng(0)
    data = []
    for _ in range(12):
        # The last state is never left, so its values are the prior's.
        s = rng.integers(2)
        a = rng.integers(2)
        r = rng.normal()
        after = rng.integers(3)
        ends = rng.random() < 0.3
        before = state.counts.perturbation_sums[s, a].copy()
        agent.observe(s, a, r, after, terminated=ends)
        data.append((s, a, r, after, ends, state.counts.perturbation_sums[s, a] - before))
    prior = np.insert(prior_scale * state.planner.prior_directions.astype(float), 0, prior_mean, axis=2)
    acting = rng.normal(size=(3, dim))
    # These points have a standard Gaussian's mean and covariance, so a quadratic's mean over them is exact.
    indices = np.insert(np.sqrt(dim) * np.vstack([np.eye(dim), -np.eye(dim)]), 0, 1, axis=1)

    def loss(theta, future):
        f = (theta.reshape(prior.shape) + prior) @ indices.T
        errors = [
            f[s, a] - r - gamma * (not ends) * future[to] - sigma * indices[:, 1:] @ z for s, a, r, to, ends, z in data
        ]
        return np.square(errors).mean(axis=1).sum() + (sigma / prior_scale) ** 2 * theta @ theta

    values = np.zeros((3, 2))
    for _ in range(3):
        coefficients = minimize(loss, np.zeros(prior.size), (values.max(axis=1),)).x.reshape(prior.shape) + prior
        values = coefficients[..., 0] + np.einsum("sam,sm->sa", coefficients[..., 1:], acting)
    np.testing.assert_allclose(state.planner.values(acting), values, atol=1e-4)


@pytest.mark.parametrize(("dim", "holds"), [(256, True), (2, False)])
def test_the_spread_tracks_the_posterior_variance_at_all_times_if_the_index_is_wide_enough(dim, holds):
    agent = TabularHyperFQI(noise_scale=3, prior_scale=2, index_dim=dim, random_state=0)
    state = agent.setup(spaces.Discrete(1), spaces.Discrete(8)).state_
    ratios = []
    for _ in range(3000):
        variances = np.square(state.planner.spreads[0]).sum(axis=1)
        ratios.append(variances / (9 / (state.counts.visits[0] + 9 / 4)))
        # The choice depends on the perturbations so far, which is the hard case that the lemma covers.
        agent.observe(0, int(variances.argmax()), 0.0, None, terminated=True)
    assert (np.abs(np.array(ratios) - 1).max() < 0.5) == holds


@pytest.mark.parametrize("kind", [RLSVI, PSRL])
def test_samples_have_the_gaussian_posterior_of_a_reward(kind):
    agent = kind(horizon=1, noise_scale=2, prior_scale=1, prior_mean=1).setup(spaces.Discrete(1), spaces.Discrete(2))
    for reward in (1, 2, 3, 4, 10):
        agent.observe(0, 0, reward, None, terminated=True)
    rng = np.random.default_rng(0)
    samples = np.array([agent.state_.planner.sample(rng)[0] for _ in range(1500)])
    np.testing.assert_allclose([samples.mean(axis=0), samples.std(axis=0)], [[24 / 9, 1], [2 / 3, 1]], atol=0.07)


def test_psrl_draws_dirichlet_transitions():
    # Rewards are all but known to be 1, and the prior is worth 2 visits: one that ends and one that stays.
    agent = PSRL(gamma=1, horizon=2, noise_scale=2**0.5 * 1e-6, prior_scale=1e-6, prior_mean=1)
    agent.setup(spaces.Discrete(1), spaces.Discrete(1))
    for ends in (False, False, False, True):
        agent.observe(0, 0, 1.0, 0, terminated=ends)
    rng = np.random.default_rng(0)
    staying = np.array([agent.state_.planner.sample(rng).item() - 1 for _ in range(1500)])
    assert [staying.mean(), staying.var()] == pytest.approx([4 / 6, 8 / (36 * 7)], rel=0.08)


@pytest.mark.parametrize("kind", [TabularHyperFQI, RLSVI, PSRL])
def test_a_time_limit_bootstraps_and_a_masked_action_is_worth_nothing(kind):
    agent = kind(gamma=0.9, horizon=200, noise_scale=0.1, prior_scale=50, prior_mean=100, random_state=0)
    agent.setup(spaces.Discrete(1), spaces.Discrete(2))
    for step in range(2000):
        agent.observe(0, 0, 1.0, 0, truncated=step % 5 == 4, action_mask=[1, 0], next_action_mask=[1, 0])
    assert agent.q_values(0)[0][0] == pytest.approx(10, abs=0.05)


def test_what_is_kept_does_not_grow_with_the_episodes():
    agent = fitted("FrozenLake-v1", 3000, TabularHyperFQI)
    assert len(agent.state_.counts.moves) <= 11 * 4 * 3


def test_psrl_refuses_a_model_past_its_limit():
    with pytest.raises(ValueError, match="limit is 20,000,000"):
        PSRL().setup(spaces.Discrete(10_000), spaces.Discrete(2))
