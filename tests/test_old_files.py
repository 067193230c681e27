"""What users saved with any release opens whole."""

import contextlib
import gc
import json
import pickle
import re
import tracemalloc
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops
from packaging.version import Version

from kerashyper import Schedule, load
from kerashyper.features.memory import _sketch
from kerashyper.scaling.observations import scaled
from recipes.tasks.goals_and_memory import BitFlip
from tests.support import assert_same_state, stored

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())
TRANSITIONS = np.load(SAVED / "v2_transitions.npz")
with_saved_torsos = pytest.mark.skipif(Version(keras.__version__) < Version("3.16"), reason="Keras 3.16 wrote them")


def assert_values(agent, expected, key="q_values", rtol=1e-4, atol=1e-5):
    observation = expected["observation"]
    if np.isscalar(observation) and agent.observation_space_.shape:
        observation = np.full(agent.observation_space_.shape, observation)
    np.testing.assert_allclose(agent.q_values(observation), expected[key], rtol=rtol, atol=atol)


@pytest.mark.every_backend
@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.kh")))
@pytest.mark.slow
def test_files_of_every_format_version_open_and_go_on(name):
    agent = load(SAVED / f"{name}.kh")
    expected = EXPECTED[name]
    assert_values(agent, expected)
    agent.save("again.kh")
    assert_same_state(agent, load("again.kh"))
    if "bandit" in name:
        agent.partial_fit(expected["observation"], ["a"], [1.0])
        assert_values(agent, expected, "later", rtol=1e-3, atol=1e-4)
    else:
        agent.learn(8) if "stacked" in name else agent.partial_fit(steps=8, verbose=False)
        assert agent.n_updates_ == expected["n_updates"] + expected.get("more_updates", 8)


@pytest.mark.parametrize("name", sorted({key.split("/")[0] for key in TRANSITIONS}))
@with_saved_torsos
def test_the_steps_recovered_from_finished_returns_give_the_transitions_that_version_2_sampled(name):
    agent = load(SAVED / f"{name}.kh")
    batch = stored(agent)._asdict()
    going = TRANSITIONS[f"{name}/discounts"] > 0
    for field in (key.split("/")[1] for key in TRANSITIONS if key.startswith(f"{name}/")):
        found = batch[field]
        rows = going if field.startswith("next") else slice(None)
        if field.endswith("observations"):
            found = ops.convert_to_numpy(scaled(found, agent.state_.learner.frozen)[0])
        np.testing.assert_allclose(found[rows], TRANSITIONS[f"{name}/{field}"][rows], atol=1e-4, err_msg=field)
    rewards = agent.state_.replay.steps["reward"][: len(going)]
    # A step that lost a life just before its episode's end cannot be told from the next, and the two become one.
    assert set(rewards.round(4)) - {1.9} == ({-1, 0, 1, 2} if "stacked" in name else {1})


def damaged(data, rng):
    """Half of the damage is to the headers and the directory, which are a small share of the bytes."""
    marks = [found.start() for found in re.finditer(rb"PK\x01\x02|PK\x03\x04|\x93NUMPY", data)]
    at = min(rng.choice(marks) + rng.integers(100), len(data) - 1) if rng.random() < 0.5 else rng.integers(len(data))
    noise = rng.bytes(rng.integers(1, 9))
    flipped = bytes([data[at] ^ 1 << rng.integers(8)])
    tails = [b"", flipped + data[at + 1 :], noise + data[at + len(noise) :], noise + data[at:], data[at + 512 :]]
    return data[:at] + [*tails, bytes(512) + data[at + 512 :]][rng.integers(6)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "v1_cart_pole",
        "v2_bandit",
        "v2_tabular",
        "v3_states",
        "v4_stacked_pixels",
        "v5_dueling",
        "v6_transformer_bandit",
    ],
)
def test_a_damaged_file_gives_the_same_estimator_or_a_value_error_and_takes_no_more_memory(name):
    data = (SAVED / f"{name}.kh").read_bytes()
    rng = np.random.default_rng(0)
    n_refused = 0
    whole = load(SAVED / f"{name}.kh")
    tracemalloc.start()
    try:
        load(SAVED / f"{name}.kh")
        usual = tracemalloc.get_traced_memory()[1]
        for _ in range(20):
            Path("damaged.kh").write_bytes(damaged(data, rng))
            gc.collect(1)
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            found = None
            with contextlib.suppress(ValueError):
                found = load("damaged.kh")
            assert tracemalloc.get_traced_memory()[1] - before < usual + 2e6
            if found is None:
                n_refused += 1
            else:
                assert_same_state(whole, found)
    finally:
        tracemalloc.stop()
    assert n_refused > 10


@with_saved_torsos
def test_pickles_of_version_2_open():
    estimators = pickle.loads((SAVED / "v2_pickled.pickle").read_bytes())
    for estimator, name in zip(estimators, ("v1_double_dqn_torso", "v2_tabular", "v2_bandit_torso"), strict=True):
        assert_values(estimator, EXPECTED[name])


@with_saved_torsos
def test_pickles_of_version_8_open_though_their_modules_have_moved():
    found = pickle.loads((SAVED / "v8_pickled.pickle").read_bytes())
    agent = found["agent"]
    np.testing.assert_allclose(agent.q_values([0, 0, 0.1, 0])[0], [0.5936024, -0.6075149], atol=1e-5)
    assert agent.preset.changes["n_step"] == Schedule(4, 2, 100)
    assert 5 < agent.partial_fit(steps=8, verbose=False).score(episodes=1) <= 500
    agent.save("again.kh")
    assert (load("again.kh").n_steps_, list(load("again.kh").preset.changes)) == (48, ["n_step"])
    assert found["regressor"].predict([[0.5]]) == pytest.approx([0.24992312], abs=1e-4)
    assert (found["log"].returns.tolist(), found["estimate"].high, found["space"].labels.tolist()) == (
        [1, 5],
        2,
        ["x", "y"],
    )


def test_an_agent_that_had_a_planner_keeps_its_replay_and_history_and_learns_on_with_the_explorer():
    agent = load(SAVED / "v7_planned.kh")
    assert (len(stored(agent).actions), agent.n_episodes_, agent.settings_.patience) == (300, 75, 1000)
    agent.partial_fit(steps=8, verbose=False)
    # The cells are laid out from the saved steps, which had tried everything in this sea of 4 × 4.
    assert agent.novelty([0, 4, 5, 10, 15]).max() < 0.2
    assert agent.partial_fit(steps=400, verbose=False).q_values(0)[0].max() == pytest.approx(0.96, abs=0.03)


def test_a_file_with_goals_a_long_memory_and_demonstrations_opens_and_goes_on():
    agent = load(SAVED / "features" / "v9_goals_memory_demonstrations.kh", env=BitFlip(3))
    actor = agent.actor()
    for bits, goal in (([0, 1, 1], [1, 1, 1]), ([1, 1, 0], [0, 1, 1]), ([1, 0, 0], [1, 0, 0])):
        actor.act({"observation": bits, "achieved_goal": bits, "desired_goal": goal}, -1.0)
    np.testing.assert_allclose(actor.q_values()[0], [0.2448, 0.4019, 0.4735], atol=1e-4)
    assert len(agent.state_.experience.demonstrations.replay) == 6
    assert agent.partial_fit(steps=8, verbose=False).n_updates_ == 2024


def test_a_file_with_an_actor_opens_and_goes_on():
    agent = load(SAVED / "features" / "v9_actor_critic.kh")
    means = [1.0185, 2.3471, 0.3407, 1.0796, 2.3471, -0.237, 0.8134, 2.3471, 1.3534]
    np.testing.assert_allclose(agent.q_values([0.5, 0, -0.5])[0], means, atol=2e-4)
    assert agent.learn(8).n_updates_ == 88


def test_the_projection_that_saved_memories_rely_on_stays_as_it_is():
    assert zlib.crc32((_sketch(40, 32) > 0).tobytes()) == 588837349
