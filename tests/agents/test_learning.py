"""That agents learn."""

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

from kerashyper import HyperFQI, TabularHyperFQI
from kerashyper.baselines import PSRL, RLSVI, BootstrappedDQN, DoubleDQN, EpinetDQN, HyperDQN, HyperModelDQN
from kerashyper.callbacks import Evaluation
from tests.support import SEA, Cue, Sampled, fitted

pytestmark = pytest.mark.slow


def solves_deep_sea(kind, size, episodes, seed=0, **settings):
    agent = kind(SEA, env_kwargs={"size": size}, random_state=seed, **settings)
    # An explorer never stops looking for a rare outcome, so its agent is judged on the greedy policy.
    samples = kind is not DoubleDQN and not agent.fit(steps=0, verbose=False).settings_.get("patience")
    check = Evaluation(every=20 * size, episodes=10, explore=samples, stop_at=0.99)
    return agent.fit(steps=episodes * size, callbacks=[check], verbose=False).evaluations_[-1]["return"] > 0.98


@pytest.mark.every_backend
def test_hyperfqi_solves_deep_sea():
    assert solves_deep_sea(HyperFQI, 14, episodes=400)


def test_epsilon_greedy_solves_a_shallow_sea_but_not_that_one():
    assert solves_deep_sea(DoubleDQN, 4, episodes=400)
    # Now and then a network's first values happen to lead the right way.
    assert sum(solves_deep_sea(DoubleDQN, 14, 400, seed, epsilon_steps=2000) for seed in range(4)) <= 1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"index": "gaussian", "resample": "step", "optimism": 5},
        {"index": "one_hot", "index_dim": 16, "loss_samples": 20},
        {"target_index": "acting", "noise_scale": 0.01},
    ],
)
def test_the_papers_variants_solve_deep_sea(settings):
    assert solves_deep_sea(HyperFQI, 8, episodes=500, preset="paper", **settings)


def test_the_explore_preset_solves_a_sea_that_the_paper_does_not_in_as_many_episodes():
    assert solves_deep_sea(HyperFQI, 40, episodes=300, preset="explore")
    assert not solves_deep_sea(HyperFQI, 40, episodes=300, preset="paper")


@pytest.mark.parametrize(
    ("kind", "size", "settings"),
    [
        (BootstrappedDQN, 8, {"index_dim": 8}),
        (BootstrappedDQN, 8, {"index_dim": 4, "optimism": 4, "bootstrap": False, "noise_scale": 0.01}),
        (HyperDQN, 8, {}),
        (EpinetDQN, 8, {}),
        (HyperModelDQN, 8, {}),
        (TabularHyperFQI, 10, {}),
        (RLSVI, 10, {}),
        (PSRL, 8, {}),
    ],
)
def test_the_family_solves_deep_sea(kind, size, settings):
    assert sum(solves_deep_sea(kind, size, 1000, seed, **settings) for seed in range(3)) >= 2


def test_optimism_does_not_run_away_where_the_agent_can_walk_in_circles():
    agent = HyperFQI("CliffWalking-v1", env_kwargs={"max_episode_steps": 100}, random_state=0)
    assert agent.fit(steps=10_000, verbose=False).score(episodes=1) >= -17
    # Every step costs, so no value can be positive.
    assert agent.q_values(36)[0].max() < 0


def test_cart_pole_is_learnt_step_for_step_the_same_in_any_units():
    def make():
        # Powers of two change no rounding.
        env = TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward / 128)
        return TransformObservation(env, lambda x: x * 1024, spaces.Box(-np.inf, np.inf, (4,)))

    plain, scaled = (HyperFQI(env, random_state=0).fit(steps=12_000, verbose=False) for env in ("CartPole-v1", make))
    assert plain.history_["length"] == scaled.history_["length"]
    assert scaled.score(episodes=5) * 128 > 150


@pytest.mark.parametrize(("n_step", "reward"), [(1, 1.0), (5, 1.0), (1, 100.0)])
def test_a_time_limit_bootstraps_and_values_are_in_the_rewards_units(n_step, reward):
    env = gymnasium.wrappers.TimeLimit(Sampled(spaces.Discrete(1), spaces.Discrete(1), length=None), 5)
    agent = fitted(TransformReward(env, lambda _: reward), 1500, gamma=0.9, n_step=n_step)
    assert agent.q_values(0)[0] == pytest.approx([10 * reward], rel=0.02)


def picture(shape):
    def show(cue, rng):
        image = rng.integers(40, size=shape, dtype=np.uint8)
        image[:, cue * shape[1] // 2 :][:, : shape[1] // 2] += 200
        return image[::-1]  # A flipped view, as image code often gives.

    return lambda: Cue(spaces.Box(0, 255, shape, np.uint8), show)


@pytest.mark.parametrize(
    "shape", [pytest.param((10, 10, 2), marks=pytest.mark.every_backend), (3, 40, 36), (150, 200, 3)]
)
def test_learns_from_pixels(shape):
    agent = fitted(picture(shape), 150)
    assert agent.score(episodes=20) == 1
    assert agent.state_.replay.rows["observation_0"].dtype == np.uint8


def test_learns_from_the_one_useful_entry_of_a_dict_with_an_image_in_mixed_precision():
    space = spaces.Dict(view=spaces.Box(0, 255, (6, 6, 1), np.uint8), cue=spaces.Discrete(2))

    def show(cue, rng):
        return {"view": rng.integers(255, size=(6, 6, 1), dtype=np.uint8), "cue": cue}

    assert fitted(lambda: Cue(space, show), 400, mixed_precision=True).score(episodes=20) == 1


@pytest.mark.every_backend
def test_the_users_torso_learns_and_its_prior_differs_and_stays_frozen():
    def torso(shape):
        seeded = keras.initializers.HeNormal(seed=1)
        layers = [keras.layers.Dense(16, "relu", kernel_initializer=seeded, kernel_regularizer="l2")]
        return keras.Sequential(
            [keras.Input(shape), *layers, keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
        )

    agent = fitted(lambda: Cue(spaces.Discrete(2), lambda cue, _: cue), 0, torso=torso, learning_rate=0.01)
    learnt = agent.network_.torso.get_weights()
    prior = agent.network_.prior_torso.get_weights()
    assert not np.array_equal(learnt[0], prior[0])
    assert agent.partial_fit(steps=300, verbose=False).score(episodes=20) == 1
    assert all(map(np.array_equal, prior, agent.network_.prior_torso.get_weights()))
    assert not np.array_equal(learnt[0], agent.network_.torso.get_weights()[0])


def test_learns_from_a_shuffled_log_and_is_unsure_of_what_it_lacks():
    agent = HyperFQI(gamma=0.5, n_step=3, random_state=0).setup(spaces.Discrete(5), spaces.Discrete(2))
    log = [(state, 1, float(state == 2), state + 1, state == 2) for state in range(3)]
    log += [(state, 0, 0.0, None, True) for state in range(3)]
    for row in np.random.default_rng(0).integers(len(log), size=60):
        agent.observe(*log[row], learn=False, stream=int(row))
    agent.learn(1500)
    means, stds = np.transpose([agent.q_values(state) for state in range(5)], (1, 0, 2))
    np.testing.assert_allclose(means[:3], [[0, 0.25], [0, 0.5], [0, 1]], atol=0.04)
    assert stds[4].min() > 5 * stds[:3].max()


def test_explores_deeply_in_the_users_own_loop():
    env = gymnasium.make(SEA, size=12)
    agent = HyperFQI(random_state=0).setup(env.observation_space, env.action_space)
    for _ in range(250):
        (observation, _) = env.reset()
        index = agent.sample_index()
        ended = False
        while not ended:
            action = agent.act(observation, index=index)
            after, reward, ended, truncated, _ = env.step(action)
            agent.observe(observation, action, reward, after, ended, truncated)
            observation = after
    assert agent.n_episodes_ == 250
    assert agent.score(env, episodes=1) == pytest.approx(0.99)
