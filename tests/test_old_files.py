"""What users saved with any release opens whole."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from keras import ops

from kerashyper import load
from kerashyper.scaling import scaled
from tests.support import assert_same_state, stored

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())
TRANSITIONS = np.load(SAVED / "v2_transitions.npz")


def assert_values(agent, expected, key="q_values", rtol=1e-4, atol=1e-5):
    observation = expected["observation"]
    if np.ndim(observation) == 0 and agent.observation_space_.shape:
        observation = np.full(agent.observation_space_.shape, observation)
    np.testing.assert_allclose(agent.q_values(observation), expected[key], rtol=rtol, atol=atol)


@pytest.mark.every_backend
@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.kh")))
@pytest.mark.slow
def test_files_of_every_format_version_open_and_go_on(name):
    agent, expected = load(SAVED / f"{name}.kh"), EXPECTED[name]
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
def test_the_steps_recovered_from_finished_returns_give_the_transitions_that_version_2_sampled(name):
    agent = load(SAVED / f"{name}.kh")
    batch, going = stored(agent)._asdict(), TRANSITIONS[f"{name}/discounts"] > 0
    for field in (key.split("/")[1] for key in TRANSITIONS if key.startswith(f"{name}/")):
        found, rows = batch[field], going if field.startswith("next") else slice(None)
        if field.endswith("observations"):
            found = ops.convert_to_numpy(scaled(found, agent.state_.learner.frozen)[0])
        np.testing.assert_allclose(found[rows], TRANSITIONS[f"{name}/{field}"][rows], atol=1e-4, err_msg=field)
    rewards = agent.state_.replay.steps["reward"][: len(going)]
    # A step that lost a life just before its episode's end cannot be told from the next, and the two become one.
    assert set(rewards.round(4)) - {1.9} == ({-1, 0, 1, 2} if "stacked" in name else {1})


def test_pickles_of_version_2_open():
    estimators = pickle.loads((SAVED / "v2_pickled.pickle").read_bytes())
    for estimator, name in zip(estimators, ("v1_double_dqn_torso", "v2_tabular", "v2_bandit_torso"), strict=True):
        assert_values(estimator, EXPECTED[name])
