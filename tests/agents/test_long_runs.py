"""What goes wrong only as a run, a log or a process goes on."""

import gc
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from kerashyper import HyperFQI, TabularHyperFQI, checks, load
from kerashyper.baselines import BootstrappedDQN, DoubleDQN, EpinetDQN, HyperModelDQN
from kerashyper.callbacks import Callback, Evaluation
from tests.support import SEA, Sampled, collector, fitted, stored


def test_a_tabular_agent_evaluates_on_what_it_knows_now():
    scores = []

    class Check(Callback):
        def on_step(self, agent):
            if agent.n_steps_ % 1000 == 5:
                agent.save("agent.kh")
                scores.append([each.score(explore=True, seed=0) for each in (agent, load("agent.kh"))])

    fitted(SEA, 2005, TabularHyperFQI, [Check()], env_kwargs={"size": 5})
    live, reloaded = np.transpose(scores)
    assert live.tolist() == reloaded.tolist()
    assert live[0] < 0.5 < live[-1]


def test_stacked_colour_frames_fill_the_replay_and_are_kept_once():
    env = FrameStackObservation(Sampled(spaces.Box(0, 255, (6, 6, 3), np.uint8), length=100), 4)
    agent = collector(env, 2000, buffer_size=1200, n_step=1)
    batch = stored(agent)
    going = stored(agent).discounts > 0
    assert len(batch.actions) == 1200
    assert agent.state_.replay.rows["observation_0"].nbytes < 1300 * 6 * 6 * 3
    np.testing.assert_array_equal(batch.observations[0][going, 3:], batch.next_observations[0][going, :-3])


@pytest.mark.slow
def test_one_huge_reward_leaves_the_values_of_other_states_as_they_were():
    agent = HyperFQI(gamma=0.9, random_state=0).setup(spaces.Discrete(3), spaces.Discrete(1))
    for _ in range(1500):
        agent.observe(0, 0, 1.0, 0)
    before = agent.q_values(0)[0]
    assert before == pytest.approx([10], rel=0.05)
    agent.observe(1, 0, 1000.0, None, terminated=True)
    assert agent.q_values(0)[0] == pytest.approx(before, rel=0.01)
    for _ in range(1500):
        agent.observe(0, 0, 1.0, 0)
    assert agent.q_values(0)[0] == pytest.approx([10], rel=0.2)


@pytest.mark.parametrize(
    "kind",
    [
        HyperFQI,
        *(pytest.param(k, marks=pytest.mark.slow) for k in (DoubleDQN, BootstrappedDQN, EpinetDQN, HyperModelDQN)),
    ],
)
def test_values_keep_their_meaning_when_huge_rewards_recur_and_the_unit_grows(kind):
    agent = fitted(steps=50, kind=kind)
    here = np.full(4, 0.02)
    run = agent.state_

    def values():
        """The deviation of `q_values` would also hold the error that the new rewards show."""
        return run.values.moments_of(run.values.forward("greedy", [here.astype(np.float32)[None]]))

    before = values()
    for _ in range(2):
        agent.observe(np.ones(4), 0, 1000.0, None, terminated=True, learn=False)
    run.experience.next_review_at = 0
    agent.set_params(learning_rate=1e-15).learn(2)
    # The cube root of the mean cube.
    assert run.values.unit == pytest.approx(1000 * (2 / 52) ** (1 / 3))
    np.testing.assert_allclose(values(), before, rtol=1e-3, atol=1e-4)
    rows = run.replay.observed_rows()
    fresh = run.learner.forward("prior", run.replay.rows.at(rows))
    np.testing.assert_allclose(run.replay.rows["prior"][rows], fresh, rtol=1e-3, atol=1e-7)


@pytest.mark.slow
def test_a_shuffled_log_and_streams_that_never_end_fill_the_replay_and_no_more():
    agent = HyperFQI(buffer_size=500).setup(spaces.Box(0, 1e6, (50,)), spaces.Discrete(2))
    held = []
    tracemalloc.start()
    for row in range(9000):
        agent.observe(np.full(50, row), 0, row, np.full(50, row + 0.5), stream=row, learn=False)
        if row % 500 == 0:
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[10:]) < 1.2 * max(held[:6])
    batch = stored(agent)
    assert batch.returns.tolist() == batch.observations[0][:, 0].tolist() == list(range(8500, 9000))
    assert (batch.next_observations[0][:, 0] == batch.returns + 0.5).all()
    agent.save("agent.kh")
    np.testing.assert_array_equal(stored(load("agent.kh")).next_observations, batch.next_observations)


@pytest.mark.parametrize(("resample", "draws"), [("episode", 1 + 0.2 * 999), ("reset", 1), ("step", 1000)])
def test_evaluation_redraws_the_index_as_training_does(resample, draws, monkeypatch):
    agent = collector(lambda: Sampled(length=1000), 0, resample=resample, gamma=0.8)
    calls = []
    draw = agent.state_.policy.draw_index
    monkeypatch.setattr(agent.state_.policy, "draw_index", lambda rng: calls.append(1) or draw(rng))
    agent.evaluate(episodes=1, explore=True, seed=0)
    assert len(calls) == pytest.approx(draws, rel=0.2)


def test_setup_remembers_the_env():
    env = gymnasium.make(SEA, size=4)
    agent = HyperFQI(SEA, env_kwargs={"size": 4}).setup(env.observation_space, env.action_space)
    assert len(agent.evaluate(episodes=2)) == 2
    assert agent.partial_fit(steps=8, verbose=False).history_["length"] == [4, 4]


class Closing(Sampled):
    is_open = True

    def close(self):
        self.is_open = False


def test_the_envs_that_we_make_are_closed_and_the_users_are_not():
    made = []
    own = Closing()
    lent = Closing()

    def make(**options):
        made.append(Closing(**options))
        return made[-1]

    agent = collector(make, 0)
    for _ in range(100):
        agent.fit(steps=0, verbose=False)
    agent.fit(steps=4, callbacks=[Evaluation(make, every=2, episodes=1)], verbose=False).evaluate(own, episodes=1)
    with pytest.raises(ValueError, match="trained on"):
        agent.make_env(lambda: make(action_space=spaces.Discrete(5)))
    assert sum(env.is_open for env in made) == 1
    del agent
    collector(own, 1)
    collector(lambda: lent, 1)
    gc.collect()
    assert (sum(env.is_open for env in made), own.is_open, lent.is_open) == (0, True, True)


@pytest.mark.parametrize(
    ("groups", "limit_file"),
    [
        ("0::/jobs/mine", "jobs/memory.max"),
        ("0::/", "memory.max"),
        ("7:cpu:/x\n4:memory:/x", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_replay_must_fit_the_container(groups, limit_file, monkeypatch):
    files = {"proc/self/cgroup": groups, "sys/fs/cgroup/jobs/mine/memory.max": "max\n"}
    for name, text in (files | {f"sys/fs/cgroup/{limit_file}": "500000000\n"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(checks, "SYSTEM", Path.cwd())
    with pytest.raises(ValueError, match=r"needs 1\.1 GB of memory, and this container has 0\.5 GB"):
        collector(buffer_size=10**7)
    assert collector(buffer_size=10**6).n_steps_ == 64
