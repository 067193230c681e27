"""Logs as people keep them give the clean result or name the cause, and every row is accounted for."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerashyper import HyperFQI, LinearHyperBandit, Log, estimate_return
from kerashyper.callbacks import Checkpoint
from tests.support import Sampled, stored

QUIET = {"steps": 0, "verbose": False}


def walks(n_episodes=30, length=8, seed=0, ends=True):
    rng = np.random.default_rng(seed)
    count = n_episodes * length
    episode, step = np.divmod(np.arange(count), length)
    columns = {"episode": episode, "step": step, "x": rng.random(count), "action": rng.integers(3, size=count)}
    table = pd.DataFrame(columns | {"reward": rng.random(count)})
    return table.assign(terminated=(step == length - 1) & ends)


def as_set(log):
    """Each transition with its next observation and its successor's reward, in an order of their own."""
    own = log.transitions
    x = log.transitions.observations["x"]
    columns = x[own.starts], own.actions[""], own.rewards, x[own.arrivals], own.terminated, own.rewards[own.successors]
    return sorted(zip(*columns, strict=True))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(["shared", "own", "dates"]))
def test_order_names_clocks_and_rows_after_an_end_change_nothing(seed, clock):
    rng = np.random.default_rng(seed)
    clean = walks(12, 6, seed)
    clean["terminated"] &= clean.episode % 3 > 0
    late = clean[clean.terminated].sample(3, random_state=seed).assign(step=6, reward=np.nan if seed % 2 else 9.0)
    table = pd.concat([clean, late, late.assign(step=7, terminated=False, x=np.nan)], ignore_index=True)
    ticks = rng.integers(1, 10 ** rng.integers(1, 6), (12, 8)).cumsum(axis=1) + 1_700_000_000
    times = ticks[table.episode if clock == "own" else 0, table.step]
    table["step"] = pd.to_datetime(times, unit="s").astype(str) if clock == "dates" else times
    table["episode"] = np.array([rng.bytes(8).hex() for _ in range(12)])[table.episode]
    log = Log(table.sample(frac=1, random_state=seed))
    assert as_set(log) == as_set(Log(clean))
    assert "78 read, 68 used" in str(log)


def test_days_as_numbers_and_row_numbers_lose_nothing_and_missing_steps_are_still_gaps():
    table = walks()
    days = pd.date_range("2024-01-27", periods=40).strftime("%Y%m%d").astype(int).to_numpy()
    for steps in (days[table.step], days[table.step + table.episode], table.step * 30 + table.episode):
        assert as_set(Log(table.assign(step=steps))) == as_set(Log(table))
    for steps in (table.step, days[table.step], table.step**2, table.step * 3600 + table.episode * 100_003):
        assert len(Log(table.assign(step=steps).drop(index=[3, 12]))) == 240 - 4


def test_the_report_accounts_for_every_row(capsys):
    table = walks(3, 4).assign(note="a", town=["Rome", "Oslo"] * 6)
    table.loc[3, "terminated"] = False
    table.loc[5, "terminated"] = True
    log = Log(pd.concat([table.drop(index=9), table[:1]]), observation=["x", "town"])
    assert str(log).splitlines()[:8] == [
        "Rows: 12 read, 7 used",
        "  1 left out: exact repeats of another row",
        "  2 left out: after their episode had terminated",
        "  1 left out: last in an episode that was cut short, with no next observation",
        "  1 left out: before a gap in the steps, with no next observation",
        "Episodes: 3, of 2 to 4 steps: 2 terminated, 1 cut short",
        "Observation: 'x' (number), 'town' (category)",
        "Action: number",
    ]
    assert str(log).endswith("Columns not used: 'note'")
    HyperFQI().fit(log, steps=0)
    assert str(log) in capsys.readouterr().err


def unended():
    return walks().drop(columns="terminated").rename(columns={"step": "day"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (unended()[::-1], "'day' looks like a time.*step='day'"),
        (unended().sample(frac=1, random_state=0), "'day' looks like a time"),
        (walks().drop(columns="step")[::-1], "newest row came first"),
        (walks().assign(at=1.7e9 + np.arange(240) * 60.5), "'at'.*timestamps"),
        (walks().assign(line=range(240)), "'line'.*every row.*observation="),
        (walks().assign(user_id=lambda table: table.episode * 7919 % 1009), "'user_id'.*every episode"),
        (
            walks().assign(episode=lambda table: table.episode % 2, step=range(240)),
            "after their episode has terminated",
        ),
        (walks().assign(step="1/2/2024"), "'step'.*pandas.to_datetime"),
        ({"observations": [1, 2], "actions": [0, 1]}, "no 'rewards'"),
    ],
)
def test_what_is_ambiguous_is_an_error_that_names_the_column(table, message):
    with pytest.raises(ValueError, match=message):
        HyperFQI().fit(table, **QUIET)


def test_features_that_resemble_ids_and_times_are_kept():
    incomes = np.random.default_rng(0).integers(20_000, 90_000, 30)
    table = walks().assign(income=lambda own: incomes[own.episode], fuel=lambda own: 8 - own.step)
    assert len(Log(table.drop(columns="step"))) == 240


def test_arrays_that_go_on_after_an_end_or_have_no_ends_are_named():
    x = np.tile([0, 1, 2, 3, 3, 3, 3], 20)
    with pytest.raises(ValueError, match="recorded after its end"):
        Log.from_arrays(x, x % 2, x >= 2, terminated=x >= 2)
    with pytest.raises(ValueError, match=r"single episode.*`timeouts`"):
        estimate_return(lambda _: 0, Log.from_arrays(x, x % 2, x))


def test_a_minari_episode_may_lack_its_last_observation():
    def episode(n_seen, ends):
        steps = {"actions": np.zeros(3, int), "rewards": np.arange(3.0), "terminations": [False, False, ends]}
        return SimpleNamespace(observations=np.arange(float(n_seen)), **steps)

    episodes = [episode(4, False), episode(3, True), episode(3, False)]
    kinds = {"observation_space": spaces.Box(0, 9, ()), "action_space": spaces.Discrete(1)}
    log = Log(SimpleNamespace(iterate_episodes=lambda: episodes, **kinds)).transitions
    assert log.rewards.tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert log.observations[""][log.arrivals][~log.terminated].tolist() == [1, 2, 3, 1, 2, 1, 2]


def test_many_ids_stay_choices_and_amounts_get_bins():
    rng = np.random.default_rng(0)
    table = walks(100)
    ids = rng.choice(10_000, 70, replace=False)
    assert set(Log(table.assign(action=rng.choice(ids, 800))).task().action_space.labels) == set(ids)
    assert isinstance(Log(table.assign(action=rng.integers(300, size=800))).task().action_space, spaces.Box)


def test_a_mistyped_action_is_left_out_of_the_bins_and_a_later_log_may_reach_a_little_further():
    table = walks(100).assign(action=np.linspace(10, 20, 800))
    table.loc[100, "action"] = 1200
    agent = HyperFQI(n_step=1, random_state=0).fit(table, **QUIET)
    assert (agent.action_space_.low, agent.action_space_.high, len(stored(agent).returns)) == (10, 20, 799)
    assert "1 left out: with an action far outside the bins" in str(Log(table))
    later = table.assign(action=np.linspace(10, 20.3, 800))
    assert len(stored(agent.partial_fit(later, **QUIET)).returns) == 1599
    assert agent.score(later) == pytest.approx(4, abs=1)
    with pytest.raises(ValueError, match="outside the action's space"):
        agent.partial_fit(table.assign(action=np.linspace(10, 40, 800)), **QUIET)


def test_a_checkpoint_of_another_log_is_refused():
    def fit(table):
        return HyperFQI(random_state=0).fit(table, callbacks=[Checkpoint("run.kh", resume=True)], **QUIET)

    fit(walks())
    assert len(stored(fit(walks().sample(frac=1, random_state=0))).returns) == 240
    with pytest.raises(ValueError, match="on another log"):
        fit(walks(seed=1))


@pytest.mark.parametrize("has_times", [False, True])
def test_the_newest_episodes_are_stored_last_whatever_their_ids(has_times):
    table = walks()
    named = table.assign(episode=[f"{number * 7919 % 101:x}z" for number in table.episode])
    if has_times:
        named = named.assign(step=pd.date_range("2024-01-01", periods=240, freq="h")).sample(frac=1, random_state=0)
    assert Log(named).transitions.rewards.tolist() == table.reward.tolist()


def test_caution_goes_with_the_logged_steps_that_are_forgotten():
    agent = HyperFQI(Sampled(spaces.Box(0, 1, (1,)), spaces.Discrete(3)), updates_per_step=0).fit(walks(), **QUIET)
    agent.partial_fit(steps=100, verbose=False)
    assert agent.forget(keep=125).state_.experience.logged_share == 25 / 125
    assert agent.forget(keep=100).state_.experience.logged_share == 0


def test_logs_and_bandits_read_a_table_alike():
    table = walks().assign(device=["phone", "Phone", "phone ", "laptop"] * 60)
    agent = HyperFQI(random_state=0).fit(table, **QUIET)
    bandit = LinearHyperBandit(3).fit(table[["x", "device"]], table.action, table.reward)
    assert agent.observation_space_["device"].n == bandit.state_.inputs.contexts.width - 1 == 2
    row = {"x": 0.5, "device": "laptop"}
    shouted = {"x": 0.5, "Device": "LAPTOP"}
    np.testing.assert_array_equal(agent.q_values(shouted), agent.q_values(row))
    np.testing.assert_array_equal(bandit.q_values([shouted]), bandit.q_values([row]))
    for cells in (table.x.astype(str), table.x.map("{:.2f} €".format), ["2024-03-01"] * 240):
        messages = []
        for read in (Log, lambda own: LinearHyperBandit(2).act(own[["odd"]])):
            with pytest.raises(ValueError, match="Column 'odd' of") as error:
                read(table.assign(odd=cells))
            messages.append(str(error.value).partition(" holds ")[2])
        assert messages[0] == messages[1] != ""
