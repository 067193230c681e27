"""Signals, failing side tasks, and going on afterwards."""

import errno
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from mlflow import MlflowClient

from kerashyper import HyperFQI, load
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Checkpoint, Evaluation, MLflowLogger
from kerashyper.experiments import read_trials
from tests.support import Altered, Clock, assert_same_state, collector

TERMINATED = """
import os, signal, sys, time
from kerashyper.runtime import interruptions
from kerashyper.callbacks import Checkpoint, MLflowLogger
from tests.support import Altered, Clock, collector

def terminate(result, step):
    if step == 40:
        print("unflushed")
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(float(sys.argv[1]))
    return result

interruptions.SECONDS_TO_BREAK_IN = 2
collector(Altered(Clock(), terminate), 100, callbacks=[Checkpoint("agent.kh"), MLflowLogger()])
print("went on")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("hang", "steps"), [(0, 40), (1000, 39)])
def test_sigterm_leaves_a_checkpoint_and_a_killed_run_and_shows_in_the_exit_status(hang, steps):
    result = subprocess.run([sys.executable, "-c", TERMINATED, str(hang)], capture_output=True, text=True, timeout=400)
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "unflushed\n"), result.stderr
    agent = load("agent.kh")
    assert agent.n_steps_ == steps
    run = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db").get_run(agent.metadata_["mlflow_run_id"])
    assert run.info.status == "KILLED"


def test_the_users_own_handler_is_left_alone():
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    try:
        env = Altered(Clock(), lambda result, _: os.kill(os.getpid(), signal.SIGTERM) or result)
        assert collector(env, 3).n_steps_ == len(heard) == 3
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


SWEEP = """
import os, signal, sys
from kerashyper import HyperFQI
from kerashyper.experiments import Sweep
from tests.support import Altered, Clock

def terminate(result, step):
    if step == 40:
        os.killpg(0, signal.SIGTERM) if sys.argv[1] == "group" else os.kill(os.getppid(), signal.SIGTERM)
    return result

def make():
    return Altered(Clock(), terminate)

if __name__ == "__main__":
    Sweep("stopped", {"a": HyperFQI(learning_starts=10**9)}, {"e": make}, seeds=2, steps=10**9).run(workers=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("whom", ["parent", "group"])
def test_sigterm_stops_a_sweep_with_its_trials_saved_and_not_failed(whom):
    Path("sweep.py").write_text(textwrap.dedent(SWEEP))
    result = subprocess.run(
        [sys.executable, "sweep.py", whom], capture_output=True, start_new_session=True, timeout=400
    )
    assert result.returncode == -signal.SIGTERM, result.stderr
    assert read_trials("stopped", "mlflow.db").state.tolist() == ["unfinished"] * 2
    (checkpoint,) = Path("runs").rglob("checkpoint.kh")
    assert load(checkpoint).n_steps_ >= 40


def test_a_failed_best_model_or_evaluation_warns_and_the_next_best_is_saved(monkeypatch):
    scores = iter([1, 9, None, 5])
    save = HyperFQI.save

    def save_unless_full(agent, *arguments, **options):
        if agent.n_steps_ == 20:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(agent, *arguments, **options)

    monkeypatch.setattr(HyperFQI, "score", lambda *_, **__: float(next(scores)))
    monkeypatch.setattr(HyperFQI, "save", save_unless_full)
    with pytest.warns(UserWarning, match="training goes on") as caught:
        agent = collector(steps=45, callbacks=[Evaluation(every=10, best_path="best.kh")])
    assert ["No space" in str(each.message) for each in caught] == [True, False]
    assert (agent.n_steps_, load("best.kh").n_steps_) == (45, 40)


def test_numpy_values_in_metadata_are_saved_and_others_only_cost_the_checkpoint():
    agent = collector(steps=0)
    agent.metadata_.update(count=np.int64(3), nested={"rate": np.float32(0.5), "row": np.arange(2), "ok": np.True_})
    agent.partial_fit(steps=5, callbacks=[Checkpoint("agent.kh")], verbose=False)
    assert load("agent.kh").metadata_ == {"count": 3, "nested": {"rate": 0.5, "row": [0, 1], "ok": True}}
    agent.metadata_["odd"] = print
    with pytest.warns(UserWarning, match="`metadata_`.*print"):
        agent.partial_fit(steps=5, callbacks=[Checkpoint("agent.kh")], verbose=False)
    assert (agent.n_steps_, load("agent.kh").n_steps_) == (10, 5)


@pytest.mark.parametrize(
    "make", [Checkpoint, lambda path: Evaluation(Clock, best_path=path), lambda path: MLflowLogger(tracking_uri=path)]
)
def test_a_wrong_path_fails_before_the_first_step(make):
    Path("file").touch()
    with pytest.raises(OSError, match="file"):
        collector(env := Clock(), callbacks=[make("file/inside.db")])
    assert env.episode == -1


def test_a_script_that_asks_for_the_remaining_steps_ends_quietly_once_a_vector_env_has_overshot():
    collector(gymnasium.make_vec("CartPole-v1", 7), 10).save("run.kh")
    agent = load("run.kh")
    assert agent.partial_fit(steps=10 - agent.n_steps_, verbose=False).n_steps_ == 14


def test_one_call_starts_or_resumes_or_has_nothing_left_to_do():
    unbroken = collector(steps=100)
    middle = unbroken.history_["step"][1]
    for steps, total in ((middle, middle), (100, 100), (100, 100), (50, 100)):
        agent = collector(steps=steps, callbacks=[Checkpoint("run.kh", resume=True)])
        assert agent.n_steps_ == load("run.kh").n_steps_ == total
    assert_same_state(agent, unbroken)
    assert collector(gamma=0.5, callbacks=[Checkpoint("run.kh", resume=True)]).settings_.gamma == 0.5


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"kind": DoubleDQN}, "holds a HyperFQI"),
        ({"random_state": 1}, "random_state=0"),
        ({"index_dim": 7}, "`index_dim` cannot change"),
        ({"env": "Acrobot-v1"}, "observation_space"),
    ],
)
def test_another_run_is_never_taken_for_this_one(other, message):
    collector(callbacks=[Checkpoint("run.kh")])
    before = Path("run.kh").read_bytes()
    with pytest.raises(ValueError, match=message):
        collector(callbacks=[Checkpoint("run.kh", resume=True)], **other)
    assert Path("run.kh").read_bytes() == before


def test_a_longer_run_is_not_overwritten_unasked():
    collector(steps=50, callbacks=[Checkpoint("run.kh")])
    with pytest.warns(UserWarning, match="holds a run of 50 steps"):
        collector(steps=20, callbacks=[Checkpoint("run.kh", every=5)])
    assert (load("run.kh").n_steps_, load("run.new.kh").n_steps_) == (50, 20)
    with pytest.warns(UserWarning, match="holds a run of 50 steps"):
        collector(steps=60, callbacks=[Checkpoint("run.kh", every=5)])
    assert (os.listdir(), load("run.kh").n_steps_) == (["run.kh"], 60)
    collector(steps=20, callbacks=[Checkpoint("run.kh", overwrite=True)])
    assert load("run.kh").n_steps_ == 20
