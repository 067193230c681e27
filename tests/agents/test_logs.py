"""Learning from logs: reading them, the cautious policy, its estimated return, and going on from there."""

from pathlib import Path

import gymnasium
import minari
import mlflow.pyfunc
import numpy as np
import pandas as pd
import polars
import pytest
from gymnasium import spaces

import kerashyper
from kerashyper import HyperFQI, Log, Preset, TabularHyperFQI, estimate_return, export
from kerashyper.baselines import BootstrappedDQN, DoubleDQN, EpinetDQN
from kerashyper.callbacks import Checkpoint, MLflowLogger
from kerashyper.nn import losses
from recipes.helpers.episodes import mean_return
from recipes.tasks.logged import TASKS
from tests.support import assert_same_state, stored

QUIET = {"verbose": False}


def shop(n_episodes=40, seed=0):
    """Three steps an episode. A gift costs 1 and turns a cold customer warm, and selling to a warm one pays 5."""
    rng = np.random.default_rng(seed)
    rows = []
    for episode in range(n_episodes):
        mood = "cold"
        for step in range(3):
            action = rng.choice(["gift", "sell"])
            reward = -1 if action == "gift" else 5 * (mood == "warm")
            rows.append((f"visit {episode:03}", step, mood, 2 - step, action, reward, step == 2))
            mood = "warm" if action == "gift" else mood
    return pd.DataFrame(rows, columns=["episode", "step", "mood", "left", "action", "reward", "terminated"])


def loaded(log):
    return stored(HyperFQI(n_step=3, random_state=0).fit(log, steps=0, **QUIET))


def assert_same_transitions(first, second):
    for name in ("observations", "actions", "returns", "discounts"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def test_transitions_by_hand():
    # Episode 1 has a gap after step 1 and is cut off. Episode 2 ends with a row that holds only an observation.
    frame = pd.DataFrame(
        {
            "episode": [1, 1, 1, 1, 2, 2, 3],
            "step": [0, 1, 3, 4, 0, 1, 0],
            "x": [10, 11, 13, 14, 20, 21, 30],
            "action": [0, 5, 5, 0, 9, None, 0],
            "reward": [1, 2, 3, 4, 5, None, 6],
            "terminated": [0, 0, 0, 0, 0, 0, 1],
        }
    )
    agent = HyperFQI(gamma=0.5, n_step=3).fit(frame, steps=0, **QUIET)
    batch = stored(agent)
    assert batch.observations[0][:, 0].tolist() == [10, 13, 20, 30]
    assert batch.next_observations[0][:3, 0].tolist() == [11, 14, 21]
    assert (batch.returns.tolist(), batch.discounts.tolist()) == ([1, 3, 5, 6], [0.5, 0.5, 0.5, 0])
    assert agent.action_space_.labels[batch.actions].tolist() == [0, 5, 9, 0]
    assert Log(frame).returns.tolist() == [10, 5, 6]


def via_csv(frame):
    frame.to_csv("log.csv")
    return pd.read_csv("log.csv")


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame.sample(frac=1, random_state=0).iloc[:, ::-1],
        lambda frame: pd.concat([frame, frame[5:20]]),
        lambda frame: frame.set_index(["episode", "step"]),
        lambda frame: frame.drop(columns="step"),
        lambda frame: frame.assign(step=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.step**2, "D")),
        lambda frame: frame.assign(terminated=frame.terminated.map({True: "Yes", False: "No"})),
        lambda frame: Log(frame.rename(columns={"action": "a", "terminated": "done"}), action="a", terminated="done"),
        lambda frame: polars.DataFrame(frame.to_dict("list")),
        lambda frame: with_cell("mood", frame.mood[4].title() + " "),
        lambda frame: frame.rename(columns={name: name.upper() for name in frame if name not in ("mood", "left")}),
        via_csv,
    ],
)
def test_a_log_as_people_keep_it_gives_the_clean_transitions(form):
    assert_same_transitions(loaded(form(shop())), loaded(shop()))


def with_cell(column, value):
    frame = shop().astype({column: object})
    frame.loc[4, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (with_cell("left", None), "'left'.*row 4"),
        (with_cell("mood", None), "'mood'.*row 4"),
        (with_cell("reward", None), "'reward'.*row 4"),
        (with_cell("reward", "1,5"), "'reward'.*'1,5' in row 4"),
        (with_cell("left", "n/a"), "'left'.*'n/a' in row 4"),
        (with_cell("terminated", "maybe"), "'terminated'.*'maybe' in row 4"),
        (with_cell("step", 0), "Rows 3 and 4.*differ in column"),
        (shop().rename(columns={"terminated": "done"}), "'done'.*terminated='done'"),
        (shop().drop(columns="reward"), "no column 'reward'"),
        (shop().drop(columns="episode"), "needs a column 'episode'"),
        (shop().assign(next_left=0), "no column 'next_mood'"),
        (shop().assign(day="2024-03-01"), "'day'.*dates"),
        (shop()[:0], "no rows"),
    ],
)
def test_a_fault_is_named_with_its_row_and_column(frame, message):
    with pytest.raises(ValueError, match=message):
        HyperFQI().fit(frame, **QUIET)


def test_rewards_that_come_only_at_unmarked_ends_bring_a_warning():
    frame = shop().drop(columns="terminated")
    with pytest.warns(UserWarning, match="no column 'terminated'.*unusual rewards"):
        Log(frame.assign(reward=frame.step == 2))


@pytest.mark.filterwarnings("ignore")
def test_arrays_tables_and_minari_agree_with_observe(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=15))
    rows = []
    one_by_one = HyperFQI(n_step=3, target_index="independent").setup(env.observation_space, env.action_space)
    for episode in range(8):
        (observation, _) = env.reset(seed=episode)
        ended = False
        while not ended:
            after, reward, terminated, truncated, _ = env.step(action := len(rows) // 7 % 2)
            rows.append((observation, action, reward, after, terminated, truncated))
            one_by_one.observe(*rows[-1], learn=False)
            observation = after
            ended = terminated or truncated
    x, actions, rewards, after, terminated, truncated = map(np.array, zip(*rows, strict=True))
    frame = pd.DataFrame(np.hstack([x, after]), columns=[*"wxyz", *(f"next_{name}" for name in "wxyz")])
    frame = frame.assign(action=actions, reward=rewards, terminated=terminated)
    for log in (
        env.create_dataset("cart/test-v0"),
        Log.from_arrays(x, actions, rewards, terminated, truncated, after),
        frame,
    ):
        agent = HyperFQI("CartPole-v1", n_step=3).fit(log, steps=0, **QUIET)
        assert_same_transitions(stored(agent), stored(one_by_one))
    with pytest.raises(ValueError, match=r"'action' of the log has 2\.0 in row 0, which is outside"):
        HyperFQI("CartPole-v1").fit(frame.assign(action=2))


def test_the_soft_maximum_by_hand():
    values = np.log(np.array([[1, 3, 2, 2, 5]], "float32")) / 2
    assert float(losses.soft_best(values, 0.5, (2, 3))[0]) == pytest.approx(np.log(4 * 9) / 4)


@pytest.mark.every_backend
def test_from_a_table_to_a_saved_policy_that_takes_rows():
    HyperFQI(random_state=0).fit(shop(), steps=640, **QUIET).save("shop.kh", replay=False)
    agent = kerashyper.load("shop.kh")
    rows = pd.DataFrame({"mood": ["cold", "warm", "cold"], "left": [2, 1, 0], "step": 7})
    assert agent.predict(rows).tolist() == ["gift", "sell", "sell"]
    assert agent.act(rows[:1]) == agent.act(rows.iloc[0]) == agent.act({"left": 2, "mood": "cold"}) == "gift"
    assert agent.score(shop(100, seed=1)) == pytest.approx(9, abs=0.3)
    supports = agent.support(rows.assign(left=[2, 1, -500]))
    assert supports[:2].min() > 0.5 > 0.2 > supports[2]
    with pytest.raises(ValueError, match="'hot', which is outside"):
        agent.act({"left": 2, "mood": "hot"})


def test_nested_observations_and_many_part_actions_reach_an_mlflow_model():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 1500)
    gear = rng.choice(["low", "high"], 1500)
    force = rng.uniform(-1, 1, 1500)
    frame = pd.DataFrame({"arm": [{"x": each} for each in x], "action.gear": gear, "action.force": force})
    frame = frame.assign(reward=(gear == "high") - 3 * (force - x) ** 2, episode=range(1500), terminated=True)
    agent = HyperFQI(random_state=0).fit(frame, steps=1600, **QUIET)
    action = agent.act({"arm": {"x": 0.5}})
    assert action in agent.action_space_
    assert action == {"gear": "high", "force": pytest.approx(0.5, abs=0.3)}
    export.to_mlflow(agent, "policy")
    assert mlflow.pyfunc.load_model("policy").predict(pd.DataFrame({"arm.x": [1]}))["action_gear"].tolist() == ["high"]


def bridge(n_episodes=600):
    """At first, leaving pays 1. Two more good steps pay 5, but a bad one on the way costs 20."""
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(n_episodes):
        for step in range(3):
            goes_on = rng.random() < 0.5
            reward = (0, 0, 5)[step] if goes_on else (1, -20, -20)[step]
            rows.append((episode, step, "abc"[step], int(goes_on), reward, step == 2 or not goes_on))
            if not goes_on:
                break
    return pd.DataFrame(rows, columns=["episode", "step", "place", "action", "reward", "terminated"])


@pytest.mark.parametrize(("n_step", "going_on"), [(None, 0.99**2 * 5), (3, -13.6)])
def test_an_action_is_charged_with_the_loggers_next_ones_only_on_request(n_step, going_on):
    """After it the logger gets -20 / 2 + 0.99 (5 - 20) / 4, which is -13.7, a step later."""
    agent = HyperFQI(n_step=n_step, random_state=0).fit(bridge(), steps=2000, **QUIET)
    means, _ = agent.q_values(pd.DataFrame({"place": list("abc")}))
    np.testing.assert_allclose(means[0], [1, going_on], atol=1.5)


def test_a_log_that_is_added_later_has_returns_of_one_step_too():
    task = TASKS["CartPole"]
    agent = HyperFQI(task.make, random_state=0).fit(steps=40, **QUIET)
    agent.partial_fit(task.log("random", 0, 100), steps=0, **QUIET)
    assert agent.settings_.n_step == 3
    assert (agent.state_.replay.transitions_at(np.arange(40, 140), 3, 0.99).returns == 1).all()


def test_values_from_a_log_stay_within_what_its_rewards_can_add_up_to():
    log = TASKS["CartPole"].log("random", 0, 2000)
    agent = HyperFQI(random_state=0).fit(log, steps=8000, **QUIET)
    assert 50 < agent.q_values(log["observations"])[0].max(axis=1).mean() < 1 / (1 - 0.99)


def test_actions_that_the_log_lacks_are_not_chosen():
    # Every logged action costs, so one that was never tried would look best.
    rng = np.random.default_rng(0)
    log = Log.from_arrays(
        rng.normal(size=(500, 2)), [2] * 500, rng.normal(-10, 1, 500), np.ones(500), action_space=spaces.Discrete(6)
    )
    x = rng.normal(size=(200, 2))
    assert set(HyperFQI(random_state=0).fit(log, steps=480, **QUIET).predict(x)) == {2}
    assert set(HyperFQI(preset=Preset(caution=0), random_state=0).fit(log, steps=480, **QUIET).predict(x)) != {2}


@pytest.mark.parametrize("kind", [DoubleDQN, BootstrappedDQN, EpinetDQN])
@pytest.mark.slow
def test_baselines_learn_from_a_log(kind):
    assert kind(random_state=0).fit(shop(), steps=640, **QUIET).act({"left": 2, "mood": "cold"}) == "gift"


def test_a_tabular_agent_says_what_to_do_instead():
    with pytest.raises(TypeError, match="`observe`"):
        TabularHyperFQI().fit(shop())


def test_a_fit_on_a_log_is_tracked_and_resumes_exactly():
    whole = HyperFQI(random_state=0).fit(shop(), steps=64, **QUIET)
    for steps in (32, 64):
        callbacks = [Checkpoint("run.kh", resume=True), logger := MLflowLogger("logs", "sqlite:///mlflow.db")]
        agent = HyperFQI(random_state=0).fit(shop(), steps=steps, callbacks=callbacks, **QUIET)
    agent.metadata_.clear()
    assert_same_state(agent, whole)
    assert mlflow.MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db").get_metric_history(logger.run_id, "loss")
    assert len(agent.partial_fit(shop(), steps=16, **QUIET).state_.replay) == 120
    assert (
        len(agent.partial_fit(shop(10, seed=1), steps=16, **QUIET).partial_fit(steps=16, **QUIET).state_.replay) == 150
    )
    assert agent.n_updates_ == 112


def test_a_second_log_displaces_the_oldest_rows_of_a_full_replay():
    agent = HyperFQI(buffer_size=130, n_step=1).fit(shop(), steps=0, **QUIET)
    for seed in (1, 2, 3):
        agent.partial_fit(shop(seed=seed), steps=0, **QUIET)
    expected = pd.concat([shop(seed=2), shop(seed=3)])[-130:]
    assert stored(agent).returns.tolist() == expected.reward.tolist()
    assert stored(agent).observations[0][:, 2].tolist() == (expected.mood == "warm").tolist()


def test_stacked_frames_are_stored_as_they_were_logged():
    def make():
        env = gymnasium.wrappers.TransformObservation(
            gymnasium.make("CartPole-v1"),
            lambda x: np.full((16, 16), 9, np.uint8),
            spaces.Box(0, 255, (16, 16), np.uint8),
        )
        return gymnasium.wrappers.FrameStackObservation(env, 2)

    x = np.random.default_rng(0).integers(256, size=(30, 2, 16, 16), dtype=np.uint8)
    agent = HyperFQI(make, n_step=1).fit(Log.from_arrays(x, [0] * 30, np.ones(30)), steps=0, **QUIET)
    np.testing.assert_array_equal(stored(agent).next_observations[0], x[1:])


@pytest.mark.slow
def test_it_beats_a_middling_logger_and_goes_on_online():
    task = TASKS["Queue"]
    log = Log.from_arrays(**task.log("middling", 7, 8000))
    agent = HyperFQI(task.make, random_state=0).fit(log, steps=4000, **QUIET)
    halfway = (log.returns.mean() + mean_return(task.make(), task.good, 20, 0)) / 2
    assert agent.score(episodes=20, seed=0) > halfway
    assert np.mean(agent.partial_fit(steps=1500, **QUIET).history_["return"]) > log.returns.mean()


def test_the_estimated_return_of_a_rule_and_of_one_that_the_log_does_not_cover():
    task = TASKS["Queue"]
    truth = mean_return(task.make(), task.good, 300, 0)
    estimate = estimate_return(task.good, task.log("good", 7, 10_000))
    assert estimate.low < truth < estimate.high < estimate.low + 120
    with pytest.warns(UserWarning, match="unlike any in the log"):
        unknown = estimate_return(
            lambda _: 0, Log.from_arrays(**task.log("good", 7, 3000), action_space=spaces.Discrete(5))
        )
    assert unknown.high - unknown.low > 300


def test_forgetting_lets_an_agent_follow_a_changed_world():
    agent = HyperFQI(learning_starts=40, random_state=0).setup(spaces.Box(-1, 1, (1,)), spaces.Discrete(2))
    for best, count in ((0, 2000), (1, 100)):
        for step in range(count):
            agent.observe([step % 5 / 5], step % 2, step % 2 == best, None, terminated=True, learn=False)
    assert agent.learn(400).act([0]) == 0
    agent.forget(keep=100).save("agent.kh")
    assert kerashyper.load("agent.kh").learn(400).act([0]) == 1


@pytest.mark.slow
def test_a_rare_action_that_pays_is_learnt_from_a_logger_that_hardly_ever_takes_it():
    # A machine of age t costs t / 50 a step, and a new one 9. It is best replaced at about 30, and the logger waits 60.
    rng = np.random.default_rng(0)
    age = 0
    rows = []
    for _ in range(5000):
        replaces = int(rng.random() < 0.00045 * age)
        rows.append({"episode": 0, "age": float(age), "action": replaces, "reward": -9 if replaces else -age / 50})
        age = 0 if replaces else age + 1
    agent = HyperFQI(random_state=0).fit(pd.DataFrame(rows).assign(terminated=False), steps=12_000, **QUIET)
    assert 20 <= agent.predict(pd.DataFrame({"age": np.arange(100.0)})).argmax() <= 45
