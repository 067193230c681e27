"""That the presets hold what they promise, that every setting matters, and that some can move during a run."""

import json
import pickle
from dataclasses import fields
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.base import clone

from kerashyper import HyperFQI, Preset, Schedule, load
from kerashyper.baselines import BootstrappedDQN, EpinetDQN
from kerashyper.callbacks import Callback
from kerashyper.learner import Update
from kerashyper.settings import Settings
from tests.examples import ROOT
from tests.support import QUICK, Clock, Sampled, assert_same_state, collector, fitted, stored

PAPER = {
    "index": "sphere", "index_dim": 4, "resample": "episode", "target_index": "independent", "optimism": 1,
    "loss_samples": 0, "prior_scale": 10, "posterior_scale": 1, "noise_scale": 0,
    "gamma": 0.99, "n_step": 1, "double_q": True, "learning_rate": 1e-3, "adam_epsilon": 1.5e-4, "batch_size": 128,
    "buffer_size": 1_000_000, "learning_starts": 128, "updates_per_step": 1, "updates_per_call": 4, "target_period": 4,
    "target_rate": 1, "recency": 1, "reward_scale": 1, "cache_prior": True,
    "emulators": 1, "stride": 1, "bins": 17, "caution": 0.015, "width": 64, "memory": 1,
}  # fmt: skip
PAPER_ATARI = PAPER | {
    "prior_scale": 0.1, "posterior_scale": 0.1, "noise_scale": 0.01, "weight_penalty": 0.01, "n_step": 5,
    "learning_rate": 1e-4, "batch_size": 32, "buffer_size": 500_000, "learning_starts": 2000, "updates_per_call": 5,
    "target_period": 5, "clip_rewards": True, "life_loss_is_terminal": True, "sticky_actions": 0.25,
}  # fmt: skip


@pytest.mark.parametrize(("env", "expected"), [("CartPole-v1", PAPER), ("ALE/Alien-v5", PAPER_ATARI)])
def test_the_paper_preset_stays_as_it_is(env, expected):
    settings = HyperFQI(env, preset="paper").fit(steps=0, verbose=False).settings_
    # Whatever is not listed is off.
    assert {name: value for name, value in settings.items() if value or name in expected} == expected


class Varied(Sampled):
    """Has lives, and rewards of many sizes."""

    def step(self, action):
        observation, _, terminated, *_ = super().step(action)
        return observation, self.np_random.normal() * 3, terminated, False, {"lives": 5 - self.time // 3}


# Each is another value than in BASE or the auto preset. The network is the smallest that the setting can reach.
BASE = {"noise_scale": 0.1, "target_period": 4, "average_over": 0, "learning_starts": 32, "batch_size": 8}
OTHERS = {
    "index": "gaussian", "index_dim": 3, "resample": "reset", "target_index": "acting", "optimism": 2,
    "loss_samples": 2, "prior_scale": 1.0, "posterior_scale": 0.5, "noise_scale": 0.5,
    "weight_penalty": 1.0, "epsilon": 0.5,
    "epsilon_steps": 1000, "gamma": 0.5, "n_step": 1, "double_q": False, "learning_rate": 0.01,
    "adam_epsilon": 0.01, "recency": 4.0, "batch_size": 4, "buffer_size": 20, "learning_starts": 40,
    "updates_per_step": 0.5, "updates_per_call": 2, "target_period": 8, "target_rate": 0.5,
    "average_over": 100, "layer_norm": False, "sparse_updates": False, "scale_observations": False,
    "scale_prior": False, "reward_scale": 2.0, "clip_rewards": True, "life_loss_is_terminal": True,
    "mixed_precision": True, "small_convolutions": False, "scale_pixels": False, "shift": 2,
    "dueling": False, "patience": 0, "advantage_learning": 0, "fourier_features": 0, "stride": 2,
    "marginals": True, "halve_pictures": True, "weight_decay": 10.0, "width": 32,
}  # fmt: skip

SPACES = {
    "vectors": (spaces.Box(-1, 1, (3,)), np.full(3, 0.5)),
    "states": (spaces.Discrete(4), 1),
    "pixels": (spaces.Box(0, 255, (36, 36), np.uint8), np.full((36, 36), 9)),
}
KINDS = {"sparse_updates": "states"}
KINDS |= dict.fromkeys(("small_convolutions", "marginals", "halve_pictures", "scale_pixels", "shift"), "pixels")
# These change where the work is done, and each has tests of its own.
ELSEWHERE = ("cache_prior", "emulators", "replay_on_device")
ELSEWHERE += ("bins", "actor_critic", "action_noise")  # These need a `Box` of actions.
ELSEWHERE += ("caution", "channels_first", "hindsight", "memory")  # And these a log, a torso, goals or a past.


@cache
def values_after_training(kind, steps, **changes):
    space, observation = SPACES[kind]
    preset = Preset(**BASE | {"gamma": 0.6, "prior_scale": 9.0} | changes)
    agent = HyperFQI(Varied(space), preset=preset, random_state=0).fit(steps=steps, verbose=False)
    return np.array(agent.q_values(observation))


@pytest.mark.slow
@pytest.mark.parametrize("name", [spec.name for spec in fields(Settings) if spec.name not in ELSEWHERE])
def test_every_setting_changes_what_is_learnt(name):
    task = KINDS.get(name, "vectors"), 400 if name == "average_over" else 100
    # The two networks pick different actions only once the target is stale.
    base = {"target_period": 64, "learning_rate": 0.01} if name == "double_q" else {}
    changed = values_after_training(*task, **base | {name: OTHERS[name]})
    assert np.abs(changed - values_after_training(*task, **base)).max() > 1e-3


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "kind", [HyperFQI, *(pytest.param(k, marks=pytest.mark.slow) for k in (BootstrappedDQN, EpinetDQN))]
)
def test_caching_the_prior_saves_work_and_changes_no_result(kind):
    cached, plain = (fitted(steps=60, kind=kind, n_step=2, preset=Preset(cache_prior=on)) for on in (True, False))
    assert stored(plain).priors is None
    assert stored(cached).priors.any()
    np.testing.assert_allclose(plain.q_values(np.ones(4)), cached.q_values(np.ones(4)), rtol=1e-3, atol=1e-4)


class Spying(HyperFQI):
    """Counts how often the update is traced, and keeps what each call is given."""

    def make_update(self, network, settings):
        self.traces = traces = vars(self).get("traces", [])

        class Counting(Update):
            def loss(self, errors, terms):
                traces.append(1)
                return super().loss(errors, terms)

        return Counting(network, settings)

    def spy(self):
        learner = self.state_.learner
        calls = []
        learn = learner.learn
        learner.learn = lambda batch, scalars, *rest: (calls.append((batch, scalars)), learn(batch, scalars, *rest))
        return calls


@pytest.mark.every_backend
def test_returns_and_the_rate_follow_schedules_and_set_params_with_no_recompiling():
    schedules = {
        "n_step": Schedule(5, 1, 80),
        "gamma": Schedule(0.1, 0.9, 80),
        "learning_rate": Schedule(9e-3, 1e-3, 80),
    }
    agent = fitted(Clock(10**6), 36, Spying, reward_scale=1.0, patience=0, target_index="independent", **schedules)
    n_traces = len(agent.traces)
    calls = agent.spy()

    def assert_last_call(n, gamma, rate):
        batch, scalars = calls[-1]
        times = batch.observations[0][..., 1]
        lengths = np.minimum(agent.n_steps_ - times, n)
        returns = sum(gamma**k * (times + k + 1) * (k < lengths) for k in range(n))
        np.testing.assert_allclose(batch.returns[..., 0], returns, rtol=1e-5)
        np.testing.assert_allclose(batch.discounts[..., 0], gamma**lengths, rtol=1e-5)
        assert scalars.learning_rate == pytest.approx(rate)

    agent.partial_fit(steps=5, verbose=False)
    assert_last_call(3, 0.51, 4.9e-3)
    agent.partial_fit(steps=60, verbose=False)
    assert_last_call(1, 0.9, 1e-3)

    class Change(Callback):
        def on_step(self, agent):
            agent.set_params(n_step=4, gamma=0.5, learning_rate=0.02)

    agent.partial_fit(steps=4, callbacks=[Change()], verbose=False)
    assert_last_call(4, 0.5, 0.02)
    assert len(agent.traces) == n_traces > 0
    agent.set_params(double_q=False).partial_fit(steps=2, verbose=False)
    assert len(agent.traces) > n_traces


def test_schedules_and_presets_are_saved_cloned_and_resumed():
    settings = {
        "preset": Preset("paper", cache_prior=False, gamma=Schedule(0.5, 0.9, 99)),
        "n_step": Schedule(4, 1, 99),
    }
    unbroken = fitted(steps=120, **settings)
    middle = next(step for step in unbroken.history_["step"] if step > 40)
    fitted(steps=middle, **settings).save("agent.kh")
    loaded = load("agent.kh")
    for copy in (loaded, clone(loaded), pickle.loads(pickle.dumps(loaded))):
        assert copy.get_params() == HyperFQI("CartPole-v1", **QUICK | settings).get_params()
    assert_same_state(unbroken, loaded.partial_fit(steps=120 - middle, verbose=False))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: collector(gamma=Schedule(0.9, 1.1, 10)), "gamma=1.1"),
        (lambda: collector(n_step=Schedule(2.5, 1, 10)), "n_step=2.5"),
        (lambda: collector(batch_size=Schedule(8, 16, 10)), "`batch_size` must be a whole number"),
        (lambda: Schedule(1, 2, 0), "steps=0"),
        (lambda: Preset("auto", gama=0.9), "setting='gama'"),
        (lambda: Preset("best"), "preset='best'"),
        (lambda: Preset(cache_prior="no"), "cache_prior='no'"),
        (lambda: collector(gymnasium.make_vec("CartPole-v1", 4), buffer_size=7), "buffer_size=7"),
    ],
)
def test_bad_schedules_and_presets_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_atari_defaults_are_those_of_the_study():
    """Its games are played over many days. A change here means playing them all again."""
    pinned = json.loads((ROOT / "docs/data/atari/settings/HyperFQI.json").read_text())
    settings = HyperFQI("ALE/Pong-v5").fit(steps=0, verbose=False).settings_
    now = settings | settings.pop("schedules")
    assert {name: str(now[name]) for name in pinned} == pinned
