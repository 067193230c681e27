import contextlib
import os
import warnings

import mlflow
import pytest
from mlflow import MlflowClient

from kerashyper import backend, load
from kerashyper.callbacks import Callback, Evaluation, MLflowLogger, mlflow_logger, mlflow_store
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
    first, second = MLflowLogger(tracking_uri=uri), MLflowLogger(tracking_uri=uri)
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


RACE = """
import multiprocessing, sys
from kerashyper.callbacks import mlflow_store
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
