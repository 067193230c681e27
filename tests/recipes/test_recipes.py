import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from kerashyper import load
from recipes import check_device, deep_sea, deep_sea_study, service, speed, suite, tabular
from recipes.helpers.episodes import Episode
from recipes.tasks import swingup
from recipes.tasks.control import Shelves
from recipes.tasks.pictures import drawn_catch
from recipes.tasks.sparse import MOVES, Maze, winding


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


def only_run(store, experiment):
    client = MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run, {artifact.path for artifact in client.list_artifacts(run.info.run_id)}


def test_deep_sea_resumes_into_the_same_run_and_draws_its_picture(store, capsys):
    for episodes in ("10", "500", "500"):
        deep_sea.main(["--size", "8", "--episodes", episodes, "--tracking-uri", store])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Seed")]
    assert ["not solved" in line for line in lines] == [True, False, False]
    assert lines[1] == lines[2]
    run, artifacts = only_run(store, "deep_sea")
    assert (run.data.metrics["solved"], artifacts) == (1, {"agent.kh", "deep_sea.png"})
    agent = load(next(Path("runs").rglob("checkpoint.kh")))
    assert [sum(row) for row in agent.metadata_["visits"]] == [agent.n_episodes_] * 8


def test_the_deep_sea_study_grows_the_sea_until_an_agent_fails(store):
    options = ["--agents", "DoubleDQN", "--sizes", "2", "14", "20", "--seeds", "0", "--episodes", "150"]
    deep_sea_study.main(["scaling", *options, "--tracking-uri", store])
    rows = list(csv.DictReader(Path("runs/deep-sea-scaling.csv").read_text().splitlines()))
    assert [(row["size"], row["solved"]) for row in rows] == [("2", "1"), ("14", "0")]
    assert (rows[1]["training_episodes"], rows[1]["updates"]) == ("150", "1972")
    assert Path("runs/deep-sea-scaling.png").exists()


def test_the_best_return_of_a_dirichlet_mdp_by_hand():
    env = tabular.DirichletMDP(0, width=2, n_actions=2)
    # Action 0 stays in state 0 and pays half the time. Action 1 pays nothing, and leads to where all steps pay.
    env.chances[:, 0] = [[0.5, 0, 0.5, 0], [0, 1, 0, 0]]
    env.chances[:, 1] = [0, 0, 0, 1]
    assert env.best_return == 9
    env.reset(seed=0)
    assert [env.step(1)[:3] for _ in range(10)][-2:] == [(19, 1, False), (1, 1, True)]


def test_uncertainty_flows_backwards_to_what_can_reach_the_unknown_action():
    spreads = tabular.four_state_spreads(visits=200)
    assert (spreads[:, 3, 1] > 0.5).all()
    # At time 4, only a move into state 4 leads to the unknown. At time 0, even state 1 can get there.
    assert spreads[4, 2, 1] > 2 * spreads[4, 2, 0]
    assert spreads[2, 0, 1] > 2 * spreads[3, 0, 1]


def test_the_tabular_recipe_reports_regret(store):
    tabular.main(["--episodes", "20", "--seeds", "0", "--workers", "1", "--tracking-uri", store])
    rows = list(csv.DictReader(Path("runs/tabular/tabular.csv").read_text().splitlines()))
    assert len(rows) == 6
    # Twenty episodes are too few to find the treasure more than a few times, and each miss costs about 0.99.
    assert all(10 < float(row["regret"]) < 20 for row in rows if row["env"] == "DeepSea-10")


def test_the_suite_scales_returns_back_and_tracks_each_run(store):
    options = ["--seeds", "0", "--fraction", "0.005", "--tracking-uri", store, "--agents", "HyperFQI", "SB3-DQN"]
    suite.main(["--tasks", "MountainCar-reward-x100", *options])
    rows = csv.DictReader(Path("runs/suite/results.csv").read_text().splitlines())
    assert [(row["agent"], row["return"]) for row in rows] == [("HyperFQI", "-200.0"), ("SB3-DQN", "-200.0")]
    client = MlflowClient(store)
    runs = client.search_runs([client.get_experiment_by_name("suite").experiment_id], "params.budget = '150'")
    assert {run.data.params["variant"]: run.data.params.get("gamma") for run in runs} == {
        "HyperFQI": "0.99",
        "SB3-DQN": None,
    }


def test_the_suite_reports_when_a_mark_is_reached_and_skips_what_a_peer_cannot_play(monkeypatch, store):
    monkeypatch.setitem(suite.TASKS, "Reacher", replace(suite.TASKS["Pendulum-continuous"], steps=100, mark=-2000))
    monkeypatch.setitem(suite.TASKS, "Shelves", replace(suite.TASKS["Shelves"], steps=100))
    monkeypatch.setattr(suite, "FINAL_STEPS", 0)
    agents = ["--agents", "HyperFQI", "SB3-DQN", "SB3-SAC", "classifier", "random"]
    suite.main(["--tasks", "Reacher", "Shelves", "--seeds", "0", "--tracking-uri", store, *agents])
    rows = csv.DictReader(Path("runs/suite/results.csv").read_text().splitlines())
    assert [(row["agent"], row["steps"], row["steps_to_mark"]) for row in rows] == [
        ("HyperFQI", "100", "5.0"),
        ("SB3-SAC", "100", "5.0"),
        ("random", "0", ""),
        ("HyperFQI", "100", ""),
        ("random", "0", ""),
    ]


def test_a_day_of_shelves_by_hand():
    (env := Shelves()).reset(seed=0)
    env.demand = np.array([0] * 9 + [1000])
    # Two cases are sold, twenty are bought, two of them beyond the van, and eighteen are left.
    assert env.step(np.full(10, 2))[1] == pytest.approx(6 - 20 - 2 - 5.4)


def test_speed_reports_both_trainers():
    speed.main(["--work", "DeepSea-20", "--backends", "jax", "--turns", "1", "--seconds", "0.01"])
    peer, ours = json.loads(next(Path("runs/speed").iterdir()).read_text())
    assert (peer["entry"], ours["entry"]) == ("DeepSea-20, SB3", "DeepSea-20, jax")
    assert ours["ratio"] == pytest.approx(ours["steps_per_s"] / peer["steps_per_s"], abs=0.01)


def test_the_timing_of_pictures_has_the_default_network_and_the_schedule_of_a_long_run():
    entries = speed.entries_of("pictures", ["torch", "jax"])
    assert [trainer for trainer, _ in entries.values()] == ["torch", "jax", "torch", "torch", "torch"]
    train, act, space = speed.our_trainer(entries["Catch, RGB of 96 × 96, torch"][1], {})
    train(1)
    settings = act.__self__.settings_
    assert (space.shape, settings["batch_size"], settings["updates_per_step"]) == ((96, 96, 3), 32, 1 / 8)


def test_catch_is_drawn_with_a_ball_at_the_top_and_a_paddle_at_the_bottom():
    screen, _ = drawn_catch(20).reset(seed=0)
    assert (screen[18:, 8:12] == [230, 140, 40]).all()
    assert screen.any(axis=2).sum(axis=1).tolist() == [4, 4] + [0] * 16 + [4, 4]
    assert drawn_catch(20, frames=4).reset(seed=0)[0].shape == (4, 20, 20)


def test_two_workers_serve_new_models_without_an_error_and_log_true_propensities(capsys):
    service.main(["--requests", "4000", "--seconds-a-model", "0.3"])
    report = {name: float(value) for name, value in (line.split(": ") for line in capsys.readouterr().out.splitlines())}
    assert (report["choices"], report["errors"], report["rewards learnt"]) == (4000, 0, 3200)
    assert report["models that served"] > 1
    assert report["largest error of a logged propensity"] < 1e-9
    assert report["largest z of choices against chances"] < 6


@pytest.mark.full
def test_check_device_writes_its_figures_and_their_table(capsys):
    check_device.main(["--device", "cpu", "--seconds", "0.3", "--minutes", "0.05"])
    report = json.loads(Path("runs/device.json").read_text())
    assert set(report["differences"].values()) == {0}
    assert report["repeats"]
    assert all(report["profile of Pong"][stage] > 0 for stage in ("updating", "acting", "storing"))
    capsys.readouterr()
    check_device.main(["--table", "runs/device.json", "runs/device.json"])
    rate = report["steps a second"]["Pong"]
    assert f"| Steps a second: Pong | {rate:,} | {rate:,} |" in capsys.readouterr().out


def test_check_device_fails_when_the_weights_are_elsewhere():
    with pytest.raises(SystemExit, match="not the tpu"):
        check_device.main(["--device", "tpu"])


def test_the_suite_scores_from_random_play_to_the_best_rival(capsys, store):
    returns = {"easy": [9, 6, 4, 2], "hard": [10, 0.5, 0, 0]}
    rows = [
        {"task": task, "agent": agent, "return": value}
        for task, values in returns.items()
        for agent, value in zip(["HyperFQI", "paper", "SB3-PPO", "random"], values, strict=True)
    ]
    np.testing.assert_allclose(suite.normalized(pd.DataFrame(rows)), [[1.75, 1, 0.5], [1, 0.05, 0]])
    options = ["--tasks", "Stock", "--seeds", "0", "--fraction", "0.001", "--agents", "HyperFQI", "SB3-DQN", "random"]
    for _ in range(2):
        suite.main([*options, "--tracking-uri", store, "--set", "memory=2"])
    assert capsys.readouterr().out.count('"Stock", "budget": 15,') == len(pd.read_csv("runs/suite/results.csv")) == 3


@pytest.mark.parametrize(("terminated", "value"), [(True, 4 + 2 / 2), (False, 4 + 2 / 2 + 2 / 4 * 2)])
def test_an_episode_s_value_goes_on_past_a_time_limit(terminated, value):
    assert Episode(0, np.array([4, 2]), terminated).value(0.5) == value


@pytest.mark.parametrize("seed", range(5))
def test_a_maze_s_goal_is_as_far_away_as_it_says(seed):
    maze = Maze(winding(seed))
    reached = {(1, 1)}
    for _ in range(50):
        assert not reached & maze.pays.keys()
        reached |= {(x + a, y + b) for x, y in reached for a, b in MOVES if maze.free[x + a, y + b]}
    assert reached & maze.pays.keys()


@pytest.mark.parametrize(("returns", "score"), [([-50, 100], 25 / 1400), ([-500, 101], 0.5), ([0, 700], 0.75)])
def test_swingup_scores_half_for_the_mean_and_half_for_one_good_episode(returns, score):
    assert swingup.figures(returns)["bsuite_score"] == pytest.approx(score)
