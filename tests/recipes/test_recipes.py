import csv
import json
from pathlib import Path

import pytest
from mlflow import MlflowClient

from kerashyper import load
from recipes import atari, check_device, classic, deep_sea, speed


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


def test_atari_resumes_and_evaluates(store):
    for steps in ("20", "40"):
        options = ["--steps", steps, "--evaluate-every", "20", "--episodes", "1", "--tracking-uri", store]
        atari.main(["--game", "Qbert", "--sticky", "0", *options])
    run, _ = only_run(store, "atari")
    assert run.data.params["sticky_actions"] == "0.0"
    assert [each["step"] for each in load(next(Path("runs").rglob("checkpoint.kh"))).evaluations_] == [20, 40]


def test_classic_scales_returns_back(store):
    options = ["--seeds", "0", "--fraction", "0.005", "--tracking-uri", store, "--agents", "HyperFQI", "SB3-DQN"]
    classic.main(["--tasks", "MountainCar-reward-x100", *options])
    rows = csv.DictReader(Path("runs/classic/results.csv").read_text().splitlines())
    assert [(row["agent"], row["return"]) for row in rows] == [("HyperFQI", "-200.0"), ("SB3-DQN", "-200.0")]


def test_speed_reports_both_trainers():
    speed.main(["--work", "DeepSea-20", "--backends", "jax", "--turns", "1", "--seconds", "0.01"])
    peer, ours = json.loads(next(Path("runs/speed").iterdir()).read_text())
    assert (peer["entry"], ours["entry"]) == ("DeepSea-20, SB3", "DeepSea-20, jax")
    assert ours["ratio"] == pytest.approx(ours["steps_per_s"] / peer["steps_per_s"], abs=0.01)


def test_check_device_fails_when_the_weights_are_elsewhere():
    with pytest.raises(SystemExit, match="not the tpu"):
        check_device.main(["--device", "tpu"])
