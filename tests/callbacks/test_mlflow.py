import contextlib
import http.server
import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import pytest
from mlflow import MlflowClient

from kerashyper import HyperFQI, backend, load
from kerashyper.callbacks import Callback, Evaluation, MLflowLogger, mlflow_logger
from kerashyper.experiments import Sweep, read_curves
from kerashyper.tracking import mlflow_store
from kerashyper.tracking.outbox import Outbox
from recipes.helpers.servers import TrackingServer
from tests.support import Clock, collector, fitted, run_python


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


def steps_of(uri, logger, key):
    return [point.step for point in MlflowClient(uri).get_metric_history(logger.run_id, key)]


def test_a_run_has_settings_versions_curves_and_the_agent(uri):
    logger = MLflowLogger("first", uri)
    agent = fitted(steps=200, callbacks=[Evaluation(every=100, episodes=1), logger], gamma=0.9)
    client = MlflowClient(uri)
    run = client.get_run(logger.run_id)
    assert run.info.status == "FINISHED"
    assert (run.data.params["gamma"], run.data.params["env"]) == ("0.9", "CartPole-v1")
    assert (run.data.tags["backend"], run.data.tags["device"]) == (backend.NAME, agent.device_)
    assert run.data.tags[f"version.{backend.NAME}"] == backend.VERSION
    assert [point.value for point in client.get_metric_history(logger.run_id, "return")] == agent.history_["return"]
    assert steps_of(uri, logger, "evaluation_return") == [100, 200]
    assert run.data.metrics["loss"] == pytest.approx(agent.loss_)
    assert not os.listdir()
    assert mlflow.active_run() is None
    assert load(client.download_artifacts(logger.run_id, "agent.kh", ".")).n_steps_ == 200


def test_a_resumed_agent_goes_on_in_its_run_and_logs_no_step_twice(uri):
    first = MLflowLogger(tracking_uri=uri)
    second = MLflowLogger(tracking_uri=uri)
    agent = collector(Clock(2), 10, callbacks=[first])
    agent.save("checkpoint.kh")
    agent.partial_fit(steps=6, callbacks=[first], verbose=False)
    load("checkpoint.kh").set_params(batch_size=5).partial_fit(Clock(2), steps=10, callbacks=[second], verbose=False)
    assert second.run_id == first.run_id
    assert steps_of(uri, second, "return") == list(range(2, 21, 2))
    assert MlflowClient(uri).get_run(second.run_id).data.tags["changed.batch_size"] == "5"
    agent.fit(steps=2, callbacks=[first], verbose=False)
    assert second.run_id != first.run_id


def test_points_that_a_kill_lost_are_logged_from_the_checkpoint(uri, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(MLflowLogger, "_write", lambda logger: None)
        agent = collector(Clock(2), 10, callbacks=[MLflowLogger(tracking_uri=uri)])
    agent.evaluations_.append({"step": 8, "episodes": 4, "return": 3.0})
    agent.partial_fit(steps=4, callbacks=[logger := MLflowLogger(tracking_uri=uri)], verbose=False)
    assert steps_of(uri, logger, "return") == list(range(2, 15, 2))
    assert steps_of(uri, logger, "evaluation_return") == [8]


def test_the_users_own_run_is_used_and_left_open(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    mlflow_store.open_client(uri)
    logger = MLflowLogger(log_agent=False)
    with mlflow.start_run() as run:
        collector(Clock(2), 4, callbacks=[logger]).partial_fit(steps=2, callbacks=[logger], verbose=False)
        assert mlflow.active_run().info.run_id == logger.run_id == run.info.run_id
        assert MlflowClient().get_run(logger.run_id).info.status == "RUNNING"
    assert steps_of(uri, logger, "return") == [2, 4, 6]


@pytest.mark.filterwarnings("ignore:Training was interrupted")
@pytest.mark.parametrize(("error", "status"), [(ZeroDivisionError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_the_status_says_how_training_ended(uri, error, status):
    class Failing(Callback):
        def on_step(self, agent):
            raise error

    logger = MLflowLogger(tracking_uri=uri)
    with contextlib.suppress(ZeroDivisionError):
        collector(callbacks=[logger, Failing()])
    assert MlflowClient(uri).get_run(logger.run_id).info.status == status


def test_short_episodes_are_logged_as_means(uri):
    collector(Clock(1), 5000, callbacks=[logger := MLflowLogger(tracking_uri=uri)])
    assert steps_of(uri, logger, "return") == list(range(50, 5001, 50))


def test_a_failing_store_warns_once_and_training_goes_on(uri, monkeypatch):
    class Outage(Callback):
        def on_step(self, agent):
            if agent.n_steps_ == 100:
                for method in ("log_batch", "log_artifact", "set_terminated"):
                    monkeypatch.setattr(MlflowClient, method, lambda *_: 1 / 0)

    monkeypatch.setattr(mlflow_logger, "SECONDS_A_WRITE", 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent = collector(Clock(1), 200, callbacks=[Outage(), MLflowLogger(tracking_uri=uri)])
    assert agent.n_steps_ == 200
    assert sum("tracking failed" in str(warning.message) for warning in caught) == 1


def test_a_bad_name_loses_nothing_else(uri):
    class Mine(Callback):
        def on_step(self, agent):
            logger.log_metrics({"win %": 1.0, "wins": 2.0, "words": "many"}, agent.n_steps_)

    logger = MLflowLogger(tracking_uri=uri, tags={"lr (x10)": "1", "team": "blue"})
    with pytest.warns(UserWarning, match="left out") as caught:
        collector(Clock(2), 6, callbacks=[logger, Mine()])
    assert {str(each.message).split("'")[1] for each in caught} == {"lr (x10)", "win %", "words"}
    assert (steps_of(uri, logger, "return"), steps_of(uri, logger, "wins")) == ([2, 4, 6], [1, 2, 3, 4, 5, 6])
    run = MlflowClient(uri).get_run(logger.run_id)
    assert (run.data.tags["team"], run.data.params["gamma"], run.info.status) == ("blue", "0.99", "FINISHED")


def failing_once(monkeypatch, method, at=1):
    real = getattr(MlflowClient, method)
    calls = []

    def call(*arguments, **options):
        calls.append(1)
        if len(calls) == at:
            raise ConnectionError("the store is away")
        return real(*arguments, **options)

    monkeypatch.setattr(MlflowClient, method, call)
    return calls


@pytest.mark.parametrize(
    "method", ["get_experiment_by_name", "create_run", "log_batch", "log_artifact", "set_terminated"]
)
def test_one_failure_of_any_call_loses_nothing(uri, method, monkeypatch):
    calls = failing_once(monkeypatch, method)
    collector(Clock(2), 6, callbacks=[logger := MLflowLogger(tracking_uri=uri)])
    client = MlflowClient(uri)
    assert len(calls) > 1
    assert steps_of(uri, logger, "return") == [2, 4, 6]
    assert client.get_run(logger.run_id).info.status == "FINISHED"
    assert [each.path for each in client.list_artifacts(logger.run_id)] == ["agent.kh"]


def test_training_never_waits_for_a_store_that_hangs(uri, monkeypatch):
    is_over = threading.Event()
    log_batch = MlflowClient.log_batch

    class Hang(Callback):
        def on_step(self, agent):
            monkeypatch.setattr(MlflowClient, "log_batch", lambda *a, **k: is_over.wait() and log_batch(*a, **k))
            if agent.n_steps_ == 20:
                is_over.set()

    monkeypatch.setattr(mlflow_logger, "SECONDS_A_WRITE", 0)
    collector(Clock(2), 20, callbacks=[Hang(), logger := MLflowLogger(tracking_uri=uri)])
    assert steps_of(uri, logger, "return") == list(range(2, 21, 2))


def test_a_sweep_outlasts_a_failure_and_keeps_out_of_the_run_that_it_was_started_in(uri, monkeypatch):
    client = mlflow_store.open_client(uri)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_RUN_ID", outer := client.create_run("0").info.run_id)
    failing_once(monkeypatch, "create_run", at=2)
    failing_once(monkeypatch, "set_terminated", at=4)
    sweep = Sweep("flaky", {"a": HyperFQI(learning_starts=99)}, {"clock": Clock}, seeds=2, steps=8)
    with ThreadPoolExecutor(1) as executor:
        trials = sweep.run(executor, verbose=False)
    assert trials.state.tolist() == ["finished"] * 2
    assert read_curves(trials).step.tolist() == [4, 8] * 2
    assert not client.get_run(outer).data.metrics


def test_the_run_and_the_experiment_that_mlflow_has_been_given_are_used(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    client = mlflow_store.open_client(uri)
    mine = mlflow.set_experiment("mine")
    for name, expected in ((None, "mine"), ("named", "named")):
        collector(Clock(2), 2, callbacks=[logger := MLflowLogger(name)])
        assert client.get_experiment(client.get_run(logger.run_id).info.experiment_id).name == expected
    monkeypatch.setenv("MLFLOW_RUN_ID", given := client.create_run(mine.experiment_id).info.run_id)
    collector(Clock(2), 4, callbacks=[logger := MLflowLogger()])
    assert (logger.run_id, client.get_run(given).info.status) == (given, "RUNNING")
    assert steps_of(uri, logger, "return") == [2, 4]


def test_a_folder_without_hard_links_can_hold_a_store(monkeypatch):
    monkeypatch.delattr(os, "link")
    collector(Clock(2), 4, callbacks=[logger := MLflowLogger(tracking_uri="here.db")])
    assert steps_of(f"sqlite:///{Path.cwd()}/here.db", logger, "return") == [2, 4]
    assert sorted(os.listdir()) == ["here.db", "mlruns"]


def test_a_real_server_that_is_stopped_and_started_loses_no_point(monkeypatch):
    class Outage(Callback):
        def on_step(self, agent):
            {50: server.stop, 150: server.start}.get(agent.n_steps_, list)()
            while agent.n_steps_ == 100 and not Outbox.of(server.uri).error:
                time.sleep(0.01)

    monkeypatch.setattr(mlflow_logger, "SECONDS_A_WRITE", 0)
    monkeypatch.setattr(mlflow_logger, "SERVER_PATIENCE", 100)
    with TrackingServer(Path.cwd()) as server:
        with pytest.warns(UserWarning, match="will catch up"):
            collector(Clock(2), 200, callbacks=[Outage(), logger := MLflowLogger(tracking_uri=server.uri)])
        assert steps_of(server.uri, logger, "return") == list(range(2, 201, 2))
        assert MlflowClient(server.uri).get_run(logger.run_id).info.status == "FINISHED"
        assert load(MlflowClient(server.uri).download_artifacts(logger.run_id, "agent.kh", ".")).n_steps_ == 200


def test_a_run_that_ends_while_the_server_answers_503_is_kept_until_it_is_back(uri, monkeypatch):
    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever).start()
        logger = MLflowLogger(tracking_uri=(address := f"http://127.0.0.1:{server.server_port}"))
        with pytest.warns(UserWarning, match="will catch up.*503"):
            collector(Clock(2), 6, callbacks=[logger])
        server.shutdown()
    monkeypatch.setattr(mlflow_store, "open_client", lambda _, real=mlflow_store.open_client: real(uri))
    monkeypatch.setattr(mlflow_store, "check_is_up", lambda _: None)
    assert Outbox.of(address).wait(100)
    assert steps_of(uri, logger, "return") == [2, 4, 6]


RACE = """
import multiprocessing, sys
from kerashyper.tracking import mlflow_store
assert "mlflow" not in sys.modules
import mlflow.store.tracking.sqlalchemy_store

def open_store(_):
    uri = mlflow_store.resolve_uri("race.db")
    return mlflow_store.experiment_id(mlflow_store.open_client(uri), uri, "race")

with multiprocessing.get_context("fork").Pool(4) as pool:
    print(*pool.map(open_store, range(4), chunksize=1))
"""


def test_mlflow_is_imported_late_and_four_processes_can_create_one_store():
    assert run_python(RACE).split() == ["1"] * 4
