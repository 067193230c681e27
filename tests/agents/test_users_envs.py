"""Envs as users bring them."""

import os
import signal
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import kerashyper
from kerashyper import HyperFQI, Preset
from kerashyper.callbacks import Checkpoint
from tests.envs.test_codecs import NESTED
from tests.support import QUICK, Altered, Clock, Sampled, assert_same_state, collector, fitted, stored


@pytest.mark.parametrize(
    "make",
    [
        partial(Sampled, NESTED, spaces.MultiDiscrete([2, 3])),
        partial(Sampled, spaces.Box(-1, 1, (), np.float64), spaces.Discrete(3, start=-1)),
        partial(Sampled, spaces.Discrete(4, start=10), spaces.MultiBinary(2)),
        partial(gymnasium.make, "Blackjack-v1"),
    ],
)
@pytest.mark.slow
def test_any_spaces_train_act_and_save(make):
    fitted(make).save("agent.kh")
    agent = kerashyper.load("agent.kh")
    vector = SyncVectorEnv([make] * 3)
    observation, _ = make().reset(seed=0)
    assert make().action_space.contains(agent.act(observation))
    actions = agent.predict(vector.reset(seed=0)[0])
    assert vector.action_space.contains(actions)
    np.testing.assert_array_equal(actions[0], agent.act(observation))


def reuse_buffer(result, _, buffer=np.zeros(4, np.float32)):  # noqa: B008
    buffer[:] = result[0]
    return buffer, *result[1:]


@pytest.mark.parametrize(
    "bend",
    [
        lambda r, _: (r[0].tolist(), *r[1:]),
        lambda r, _: (r[0].astype(np.float64), int(r[1]), int(r[2]), np.bool_(r[3]), None),
        lambda r, _: [r[0], np.array([r[1]]), np.array([r[2]]), *r[3:]],
        lambda r, _: (None if r[2] else r[0], *r[1:]),
        lambda r, _: (*r[:3], r[2], r[4]),
        reuse_buffer,
    ],
)
def test_a_bent_env_gives_the_same_result_as_a_tidy_one(bend):
    assert_same_state(collector(Altered(gymnasium.make("CartPole-v1"), bend)), collector())


def explode(*_):
    raise KeyError("lost the robot")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda r: (r[0], float("nan"), *r[2:]), "reward is NaN"),
        (lambda r: (r[0], None, *r[2:]), "`reward` must be a single number"),
        (lambda r: (r[0] * np.inf, r[1], False, *r[3:]), "NaN or an infinite"),
        (lambda r: (r[0][:3], r[1], False, *r[3:]), r"shape \(3,\)"),
        (lambda r: (r[0], r[1], r[2], r[4]), "old gym"),
        (lambda r: (r[0], r[1], False, False, {"action_mask": [0, 0]}), "allows no action"),
        (explode, "KeyError: 'lost the robot'"),
    ],
)
def test_a_fault_names_its_step_and_leaves_the_agent_whole(fault, message):
    env = Altered(gymnasium.make("CartPole-v1"), lambda result, step: fault(result) if step == 40 else result)
    agent = HyperFQI(env, **QUICK)
    with pytest.raises((ValueError, RuntimeError), match=f"At step 40: .*{message}"):
        agent.fit(steps=100, verbose=False)
    assert agent.n_steps_ == len(stored(agent).actions) == 39
    agent.save("agent.kh")
    assert np.isfinite(agent.partial_fit(steps=20, verbose=False).q_values(np.zeros(4))).all()


@pytest.mark.parametrize(("signals", "steps"), [(1, 40), (2, 39)])
def test_ctrl_c_finishes_the_step_and_a_second_one_breaks_into_the_env(signals, steps):
    def interrupt(result, step):
        for _ in range(signals * (step == 40)):
            os.kill(os.getpid(), signal.SIGINT)
        return result

    with pytest.warns(UserWarning, match=f"interrupted after step {steps}"):
        agent = fitted(Altered(gymnasium.make("CartPole-v1"), interrupt), 100)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert agent.interrupted_
    assert agent.partial_fit(steps=10, verbose=False).n_steps_ == steps + 10


@pytest.mark.slow
def test_divergence_is_reported_and_never_checkpointed():
    env = Altered(Sampled(), lambda r, step: (r[0], 1e38 if step > 400 else 1.0, *r[2:]))
    with pytest.raises(FloatingPointError, match="diverged"):
        fitted(env, 3000, reward_scale=1.0, callbacks=[Checkpoint("agent.kh", every=300)])
    assert kerashyper.load("agent.kh").n_steps_ == 300


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_no_transition_joins_two_episodes_in_any_autoreset_mode(kind, mode):
    with closing(kind([partial(Clock, 3), partial(Clock, 5, 1000)], autoreset_mode=mode)) as env:
        agent = collector(env, 60, n_step=2, gamma=0.5)
    batch = stored(agent)
    (episodes, times) = batch.observations[0].T
    (next_episodes, next_times) = batch.next_observations[0].T
    lengths = np.where(episodes < 1000, 3, 5)
    going = batch.discounts > 0
    assert len(times) == agent.n_steps_
    assert set(agent.history_["return"]) == {6, 15}
    assert (times < lengths).all()
    assert (episodes == next_episodes)[going].all()
    assert (~going == ((episodes % 2 == 0) & (times + 2 >= lengths)))[:-4].all()
    assert (next_times == np.minimum(times + 2, lengths))[:-4][going[:-4]].all()
    assert (batch.returns == times + 1 + (times + 1 < lengths) * 0.5 * (times + 2))[:-4].all()


@pytest.mark.parametrize("how", ["vector_entry_point", "sync", "async"])
@pytest.mark.slow
def test_each_env_of_a_vector_explores_with_its_own_index(how):
    each_its_own = Preset(resample="reset", patience=0)  # A greedy episode has no index.
    agent = fitted(gymnasium.make_vec("CartPole-v1", 4, how), 100, preset=each_its_own)
    shared = []
    for _ in range(10):
        lanes = agent.state_.lanes
        samples = [lanes.samples[row].tobytes() for row in np.flatnonzero(lanes.is_live & lanes.has_sample)]
        shared.append((len(samples), len(set(samples))))
        agent.partial_fit(steps=1, verbose=False)
    assert (4, 4) in shared
    assert all(lanes == distinct for lanes, distinct in shared)
    assert agent.evaluate(episodes=3).min() >= 8
    assert len(agent.evaluate(gymnasium.make_vec("CartPole-v1", 2), episodes=5)) == 5


class Forbidding(Sampled):
    """Forbids one action in each state, and all of them at the end."""

    def __init__(self, where):
        space = spaces.Dict(action_mask=spaces.MultiBinary(3)) if where == "observation" else spaces.Discrete(1)
        super().__init__(space, spaces.Discrete(3))
        self.where = where
        if where == "method":
            self.action_masks = lambda: self.mask

    def show(self):
        self.mask = (np.arange(3) != self.np_random.integers(3)) & (self.time < 5)
        observation = {"action_mask": self.mask} if self.where == "observation" else 0
        return observation, {"action_mask": self.mask} if self.where == "info" else {}

    def reset(self, **kwargs):
        super().reset(**kwargs)
        return self.show()

    def step(self, action):
        assert self.mask[action]
        self.time += 1
        observation, info = self.show()
        return observation, 1.0, self.time == 5, False, info


@pytest.mark.parametrize("where", ["info", "observation", "method"])
@pytest.mark.parametrize("n_envs", [0, 2])
@pytest.mark.slow
def test_masks_are_respected_wherever_they_are_given(where, n_envs):
    make = partial(Forbidding, where)
    agent = fitted((lambda: SyncVectorEnv([make] * n_envs)) if n_envs else make, 100)
    assert (stored(agent).next_allowed.sum(axis=1) == 2).all()
    assert np.isfinite(agent.loss_)
    assert agent.score(episodes=5) == agent.score(episodes=5, explore=True) == 5


def test_evaluation_never_steps_the_training_env():
    env = Sampled()
    agent = collector(env, 7)
    assert agent.score() == agent.score(env) == agent.score(Sampled()) == 5
    with pytest.raises(ValueError, match="returned the training env"):
        collector(lambda: env, 0).evaluate()
    assert len(env.actions) == 7


def test_an_instance_s_wrappers_are_copied_with_what_they_have_learnt():
    env = gymnasium.make("CartPole-v1", max_episode_steps=3)
    assert collector(gymnasium.wrappers.TransformReward(env, lambda r: 2 * r), 0).score() == 6
    normalized = gymnasium.wrappers.NormalizeObservation(env)
    agent = collector(normalized, 30)
    count = normalized.obs_rms.count
    copy = agent.make_env()
    copy.reset()
    assert copy.obs_rms.count == normalized.obs_rms.count == count > 30
    assert copy.obs_rms.mean.tolist() == normalized.obs_rms.mean.tolist()


def test_an_endless_episode_does_not_hang_evaluation():
    agent = collector(partial(Sampled, spaces.Discrete(1), length=None), 0)
    with pytest.warns(UserWarning, match="cut at 10,000 steps"):
        assert agent.evaluate(episodes=1).tolist() == [10_000]
    with pytest.warns(UserWarning, match="cut at 7 steps"):
        assert agent.evaluate(episodes=2, max_steps=7).tolist() == [7, 7]


def test_an_episode_goes_on_across_calls_unless_the_user_has_touched_the_env():
    env = Clock(length=10)
    agent = collector(env, 3).partial_fit(env, steps=3, verbose=False)
    env.step(0)
    agent.partial_fit(steps=2, verbose=False)
    assert stored(agent).observations[0].tolist() == [[0, time] for time in range(6)] + [[1, 0], [1, 1]]


def test_observe_joins_only_transitions_that_follow_each_other_and_refuses_cleanly():
    agent = HyperFQI(n_step=2, gamma=0.5, target_index="independent").setup(spaces.Discrete(9), spaces.Discrete(2))
    with pytest.raises(ValueError, match="no transitions"):
        agent.learn(1)
    agent.observe(0, 0, 1.0, 1).observe(5, 0, 8.0, 6, stream="other")
    for bad, message in [((1, 2, 0.0, 2), "action 2"), ((1, 0, np.nan, 2), "NaN"), ((1, 0, 0.0, 9), "outside")]:
        with pytest.raises(ValueError, match=message):
            agent.observe(*bad)
    agent.observe(1, 0, 2.0, 2).observe(7, 0, 4.0, 8)
    batch = stored(agent)
    rows = zip(batch.observations[0], batch.returns, batch.next_observations[0], strict=True)
    assert sorted(rows) == [(0, 2, 2), (1, 2, 2), (5, 8, 6), (7, 4, 8)]


def test_cached_priors_stay_true_as_features_start_to_vary():
    env = Altered(Sampled(), lambda r, step: (r[0] * [1, 1000, step > 50], *r[1:]))
    env.reset = lambda **kwargs: (env.env.reset(**kwargs)[0] * [1, 1000, 0], {})
    state = fitted(env, 100).state_
    rows = state.replay.observed_rows()
    fresh = state.learner.forward("prior", state.replay.rows.at(rows))
    np.testing.assert_allclose(state.replay.rows["prior"][rows], fresh, atol=1e-4)


def test_batches_of_changing_size_compile_only_for_powers_of_two(monkeypatch):
    agent = collector(steps=0)
    sizes = set()
    forward = agent.state_.learner.forward
    monkeypatch.setattr(agent.state_.learner, "forward", lambda name, x: sizes.add(len(x[0])) or forward(name, x))
    assert [len(agent.predict(np.zeros((size, 4)))) for size in (5, 6, 7, 8, 1029)] == [5, 6, 7, 8, 1029]
    assert sizes == {8, 1024}
