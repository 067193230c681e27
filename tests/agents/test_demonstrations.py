import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from kerashyper import HyperFQI, Log, TabularHyperFQI, load
from kerashyper.agents.neural import demonstrations
from kerashyper.baselines import BootstrappedDQN, DoubleDQN
from kerashyper.callbacks import Checkpoint
from tests.support import QUICK, Cue, Sampled, assert_same_state, fitted

CUES = np.arange(20) % 2


def cue():
    return Cue(spaces.Box(0, 1, (1,)), lambda cue, _: np.float32([cue]))


def arrays(actions, **more):
    return {"observations": CUES[:, None] * 1.0, "actions": actions, "terminated": np.ones(20), **more}


@pytest.fixture(autouse=True)
def few_updates(monkeypatch):
    monkeypatch.setattr(demonstrations, "FIRST_UPDATES", 200)


def answers(agent):
    return agent.predict([[0.0], [1.0]]).tolist()


TABLE = pd.DataFrame({"episode": range(20), "cue": CUES, "action": 1 - CUES, "terminated": True})


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        pytest.param(HyperFQI, arrays(1 - CUES), marks=pytest.mark.every_backend),
        (HyperFQI, TABLE),
        (HyperFQI, Log(TABLE.rename(columns={"action": "move"}), action="move", reward=None)),
        (HyperFQI, arrays(1 - CUES, rewards=np.zeros(20))),
        (DoubleDQN, arrays(1 - CUES)),
        pytest.param(BootstrappedDQN, arrays(1 - CUES), marks=pytest.mark.slow),
    ],
)
def test_the_policy_starts_as_the_demonstrations(kind, shown):
    agent = kind(cue, **QUICK).fit(steps=0, demonstrations=shown, verbose=False)
    assert (answers(agent), agent.n_steps_) == ([1, 0], 0)


def test_wrong_demonstrations_fade_and_made_up_rewards_are_never_learnt(monkeypatch):
    monkeypatch.setattr(demonstrations, "QUICKEST_FADE", 1)
    agent = HyperFQI(cue, **QUICK).fit(steps=0, demonstrations=arrays(1 - CUES), verbose=False)
    assert agent.state_.replay.n_steps == 0
    assert [agent.state_.experience.demonstrations.strength(step) for step in (0, 150, 600, 900)] == [1, 0.75, 0, 0]
    assert answers(agent.partial_fit(steps=1200, verbose=False)) == [0, 1]
    np.testing.assert_allclose(agent.q_values([[0.0], [1.0]])[0], np.eye(2), atol=0.15)


def test_patience_grows_as_the_demonstrations_fade(monkeypatch):
    monkeypatch.setattr(demonstrations, "QUICKEST_FADE", 1)
    agent = HyperFQI(cue, patience=400, **QUICK).fit(steps=0, demonstrations=arrays(CUES), verbose=False)
    patiences = [agent.partial_fit(steps=steps, verbose=False).state_.experience.patience for steps in (0, 150, 500)]
    assert patiences == [0, 100, 400]


@pytest.mark.slow
def test_where_rewards_are_dense_training_keeps_to_fresh_demonstrations():
    observations = np.random.default_rng(0).normal(0, [0.1, 0.3, 0.05, 0.3], (1000, 4))
    shown = {"observations": observations, "actions": (observations @ [0, 0.1, 3, 1] > 0).astype(int)}
    agent = HyperFQI("CartPole-v1", random_state=0).fit(steps=1500, demonstrations=shown, verbose=False)
    assert np.mean(agent.history_["return"]) > 100  # With full patience from the start, seeds earn 46 to 91.


def test_continuous_actions_are_imitated_to_the_nearest_bin():
    env = Sampled(spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (2,)))
    actions = np.array([[0.49, -1], [-0.27, 0.76]])[CUES]
    agent = HyperFQI(env, **QUICK).fit(steps=0, demonstrations=arrays(actions), verbose=False)
    assert answers(agent) == [[0.5, -1], [-0.25, 0.75]]


def test_demonstrations_are_saved_and_a_resumed_fit_does_not_take_them_again():
    def fit(steps):
        callbacks = [Checkpoint("run.kh", resume=True)]
        shown = arrays(CUES, rewards=np.ones(20))
        return HyperFQI(cue, **QUICK).fit(steps=steps, demonstrations=shown, callbacks=callbacks, verbose=False)

    first = fit(40)
    assert load("run.kh").state_.replay.n_steps == 60
    assert_same_state(fit(80), first.partial_fit(steps=40, verbose=False))


@pytest.mark.parametrize(
    ("shown", "error", "message"),
    [
        (arrays(CUES + 5), ValueError, "outside the action's space"),
        (arrays(CUES[:7]), ValueError, "7 actions, but `observations` has 20"),
        ({"observations": CUES}, ValueError, "no 'actions'"),
        ("episodes.csv", TypeError, "must be a table"),
    ],
)
def test_bad_demonstrations_leave_the_agent_as_it_was(shown, error, message):
    agent = fitted(cue)
    twin = fitted(cue)
    for method in (agent.fit, agent.partial_fit):
        with pytest.raises(error, match=message):
            method(steps=1, demonstrations=shown)
    assert_same_state(agent, twin)


def test_where_demonstrations_do_not_belong():
    with pytest.raises(ValueError, match=r"no rewards.*demonstrations="):
        HyperFQI().fit(Log(TABLE, reward=None))
    with pytest.raises(ValueError, match="beside an env"):
        HyperFQI().fit(TABLE.assign(reward=0), demonstrations=TABLE)
    with pytest.raises(ValueError, match="holds rewards"):
        HyperFQI(cue, memory=16).fit(demonstrations=TABLE)
    with pytest.raises(TypeError, match="takes no demonstrations"):
        TabularHyperFQI("FrozenLake-v1").fit(demonstrations=TABLE)
