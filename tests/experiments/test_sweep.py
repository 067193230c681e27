import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import psutil
import pytest
from mlflow import MlflowClient

from kerashyper import HyperFQI, TabularHyperFQI, load
from kerashyper.baselines import RLSVI
from kerashyper.callbacks import Evaluation
from kerashyper.experiments import Problem, Protocol, Sweep, read_curves, read_trials
from tests.experiments.envs import sea
from tests.support import SEA, assert_same_state

AGENTS = {"ours": TabularHyperFQI(), "it's = RLSVI / ..": RLSVI()}
SMALL = Problem(SEA, {"size": 4}, seed_kwarg="mapping_seed")


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def sweep(uri, request):
    options = {"seeds": 1, "steps": 120, "protocol": Protocol(episodes=1), "checkpoint_every": 20}
    return Sweep(request.node.name, {"ours": TabularHyperFQI()}, {"sea": SMALL}, tracking_uri=uri, **options)


def here(sweep, **changes):
    with ThreadPoolExecutor(1) as executor:
        return replace(sweep, **changes).run(executor, verbose=False)


def faulty(*faults):
    Path("flag").touch()
    return {fault: Problem(sea, {"fault": fault, "flag": str(Path("flag").resolve())}) for fault in faults}


def checkpoint(name):
    return load(next(Path("runs").glob(f"*/*{name}*/checkpoint.kh")))


def test_each_trial_is_a_run_under_the_sweeps_and_gives_what_a_plain_fit_gives(sweep, uri):
    table = here(sweep, agents=AGENTS, seeds=[3, 5])
    assert list(zip(table.agent, table.seed, strict=True)) == [(name, seed) for seed in (3, 5) for name in AGENTS]
    plain = TabularHyperFQI(SEA, env_kwargs={"size": 4, "mapping_seed": 5}, random_state=5).fit(steps=120)
    assert_same_state(checkpoint("ours-sea-5"), plain)
    assert table.iloc[2][["score", "steps", "training_episodes"]].tolist() == [plain.score(episodes=1), 120, 30]
    client = MlflowClient(uri)
    (parent,) = {client.get_run(run_id).data.tags["mlflow.parentRunId"] for run_id in table.run_id}
    assert (client.get_run(parent).info.run_name, client.get_run(parent).info.status) == (sweep.name, "FINISHED")
    assert read_trials(sweep.name, uri)[table.columns].equals(table)
    assert read_curves(table.iloc[2:3], uri).value.tolist() == plain.history_["return"]


def test_running_again_skips_what_is_finished_and_extends_to_a_larger_budget(sweep, uri):
    first = here(sweep)
    written = next(Path("runs").rglob("checkpoint.kh")).stat().st_mtime_ns
    assert here(sweep, seeds=2).iloc[:1].equals(first)
    assert next(Path("runs").glob("*/ours-sea-0*/checkpoint.kh")).stat().st_mtime_ns == written
    longer = here(sweep, steps=200)
    assert (longer.run_id[0], longer.steps[0]) == (first.run_id[0], 200)
    assert read_curves(longer, uri).step.tolist() == list(range(4, 201, 4))


@dataclass(frozen=True)
class StopsAtOnce(Protocol):
    def callbacks(self, agent, folder):
        return [Evaluation(every=8, episodes=1, stop_at=-1)]


def test_a_vector_env_is_scored_too(sweep):
    assert here(sweep, envs={"two": lambda: gymnasium.make_vec(SEA, 2, size=2)}).score[0] == pytest.approx(0.99)


def test_a_trial_that_stopped_itself_stays_stopped(sweep):
    assert [here(sweep, protocol=StopsAtOnce(), steps=steps).steps[0] for steps in (100, 200)] == [8, 8]


def test_the_best_policy_in_hindsight_is_the_one_scored(sweep, monkeypatch):
    monkeypatch.setattr(TabularHyperFQI, "score", lambda agent, *_, **__: -abs(agent.n_steps_ - 80.0))
    assert here(sweep, protocol=Protocol(evaluate_every=40, keep_best=True), keep_checkpoints=False).score[0] == 0
    assert not list(Path("runs").rglob("checkpoint.kh"))


def test_changed_settings_are_never_passed_off_as_finished(sweep):
    here(sweep)
    for change, name in [
        ({"agents": {"ours": TabularHyperFQI(gamma=0.5)}}, "gamma"),
        ({"envs": {"sea": replace(SMALL, kwargs={"size": 5})}}, "env_kwargs"),
        ({"protocol": Protocol(episodes=2)}, "protocol"),
    ]:
        with pytest.raises(ValueError, match=f"'ours / sea / 0' has been run with another {name}\\."):
            here(sweep, **change)


def test_trials_under_an_old_default_are_not_mixed_with_new_ones(sweep, monkeypatch):
    sweep = replace(sweep, agents={"ours": HyperFQI()}, steps=10)
    here(sweep)
    monkeypatch.setattr(HyperFQI, "adapt_preset", lambda _, settings: replace(settings, gamma=0.5))
    with pytest.warns(UserWarning, match=r"gamma from 0\.99 to 0\.5"):
        assert here(sweep, seeds=2).score.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": [TabularHyperFQI()]}, "`agents` must be like"),
        ({"envs": {"made": sea()}}, "give an id or a function"),
        ({"envs": [sea]}, "need names"),
        ({"seeds": 10**12}, "to 100,000"),
        ({"seeds": []}, "seeds"),
        ({"steps": 0}, "steps=0"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(sweep, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        here(sweep, **change, tracking_uri="new.db")
    assert not os.listdir()


def test_a_trial_that_raises_or_a_worker_that_dies_costs_that_trial_alone(sweep, uri):
    lock = threading.Lock()
    sweep.envs = faulty("kill", "raise") | {"unpicklable": lambda: lock and sea(), "sound": sea}
    with pytest.warns(UserWarning, match="(?s)3 of 4 trials failed.*worker died.*simulator is gone.*pickle"):
        table = sweep.run(workers=1, verbose=False)
    assert table.state.tolist() == ["failed", "failed", "failed", "finished"]
    assert [MlflowClient(uri).get_run(run_id).info.status for run_id in table.run_id] == ["FAILED"] * 3 + ["FINISHED"]
    assert checkpoint("kill").n_steps_ == 40

    Path("flag").unlink()
    again = here(sweep)
    assert (again.state.tolist(), again.run_id.tolist()) == (["finished"] * 4, table.run_id.tolist())
    assert_same_state(checkpoint("kill"), checkpoint("sound"))


def test_ctrl_c_saves_the_trial_under_way_and_leaves_no_process(sweep, uri):
    sweep.envs = faulty("slow")
    sweep.seeds = 2
    sweep.checkpoint_every = 1000

    def interrupt(flag):
        deadline = time.monotonic() + 120
        while not flag.read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, args=[Path("flag").resolve()]).start()
    with pytest.raises(KeyboardInterrupt):
        sweep.run(workers=1, verbose=False)
    worker, threads = Path("flag").read_text().split()
    assert (psutil.pid_exists(int(worker)), threads) == (False, "1")
    assert 50 <= checkpoint("slow-0").n_steps_ < 120
    assert read_trials(sweep.name, uri).state.tolist() == ["unfinished"] * 2


@pytest.fixture
def server(uri):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", *options], env=environment, stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(600):
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        for each in [*process.children(recursive=True), process]:
            each.kill()


def test_on_a_dask_cluster_with_an_mlflow_server_a_killed_workers_trial_resumes(sweep, server):
    from distributed import Client, LocalCluster

    sweep.tracking_uri = server
    sweep.envs = faulty("kill once") | {"sound": sea, "unknown": "Unknown-v0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, pytest.warns(UserWarning, match="1 of 3 trials failed"):
        table = sweep.run(client.get_executor(pure=False), verbose=False)
    assert (table.state.tolist(), Path("flag").exists()) == (["finished", "finished", "failed"], False)
    assert_same_state(checkpoint("kill"), checkpoint("sound"))
    assert read_curves(table.iloc[:1], server).step.tolist() == list(range(4, 121, 4))
    assert load(MlflowClient(server).download_artifacts(table.run_id[0], "agent.kh", ".")).n_steps_ == 120


def test_the_compare_recipe_shows_every_seed_and_the_failures(sweep, uri, capsys):
    from recipes import compare

    with pytest.warns(UserWarning, match="failed"):
        here(sweep, agents=AGENTS | {"broken": RLSVI(horizon=0)}, seeds=2)
    compare.main([sweep.name, "--tracking-uri", uri])
    assert "broken / sea / 1: failed. ValueError: `horizon`" in capsys.readouterr().out
    assert {path.stem for path in Path("runs/comparison").glob("*.png")} == {
        "curves",
        "seeds",
        "iqm",
        "profiles",
        "improvements",
    }
    with pytest.raises(SystemExit, match=f"no sweep 'typo'.*{sweep.name}"):
        compare.main(["typo", "--tracking-uri", uri])
    with pytest.raises(SystemExit, match="no MLflow store"):
        compare.main([sweep.name])
