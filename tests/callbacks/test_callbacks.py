import re

import pytest

from kerashyper import HyperFQI, load
from kerashyper.callbacks import Callback, Checkpoint, Episode, Evaluation
from tests.support import Altered, Clock, collector


class Recorder(Callback):
    def __init__(self):
        self.events = []

    def on_fit_begin(self, agent, steps):
        self.events.append(f"begin {steps}")

    def on_episode_end(self, agent, episode):
        self.events.append(episode)

    def on_step(self, agent):
        self.events.append(agent.n_steps_)

    def on_fit_end(self, agent, error):
        self.events.append(f"end {error}")


def test_order_of_calls():
    collector(Clock(2), 3, callbacks=[recorder := Recorder()])
    assert recorder.events == ["begin 3", 1, Episode(3.0, 2, 2), 2, 3, "end None"]


def test_progress_bar_shows_speed_return_and_time_left(capsys):
    HyperFQI(Clock(2)).fit(steps=10)
    assert re.search(r"10/10 \[\d\d:\d\d<\d\d:\d\d, *[\d.]+ steps/s, return 3\]", capsys.readouterr().err)


@pytest.mark.parametrize(("length", "expected"), [(4, [0, 12, 20, 32]), (1000, [0, 15, 25])])
def test_checkpoint_waits_a_little_for_an_episode_to_end(length, expected, monkeypatch):
    saved = []
    monkeypatch.setattr(HyperFQI, "save", lambda agent, *_, **__: saved.append(agent.n_steps_))
    collector(Clock(length), 33, callbacks=[Checkpoint("agent.kh", every=10)])
    assert saved == [*expected, 33]


def test_checkpoint_is_written_when_training_fails():
    env = Altered(Clock(), lambda result, step: result if step < 8 else 1 / 0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        collector(env, 20, callbacks=[Checkpoint("new/folder/agent.kh")])
    assert load("new/folder/agent.kh").n_steps_ == 7


def test_evaluation_keeps_the_best_across_a_resume_and_stops_at_its_threshold(monkeypatch):
    scores = iter([1, 5, 2, 4, 9])
    monkeypatch.setattr(HyperFQI, "score", lambda *_, **__: next(scores))
    callbacks = [Evaluation(every=10, best_path="best.kh", stop_at=9), Checkpoint("last.kh")]
    collector(steps=35, callbacks=callbacks)
    agent = load("last.kh").partial_fit(steps=10, callbacks=callbacks, verbose=False)
    assert load("best.kh").n_steps_ == 20
    assert agent.partial_fit(steps=100, callbacks=callbacks, verbose=False).n_steps_ == 50
    assert [each["return"] for each in agent.evaluations_] == [1, 5, 2, 4, 9]


def test_a_callback_that_cannot_work_fails_before_training(tmp_path):
    for callback, message in [
        (Evaluation("Pendulum-v1"), "observation_space"),
        (Checkpoint(tmp_path), "folder"),
        (print, "instance"),
    ]:
        with pytest.raises((ValueError, OSError, TypeError), match=message):
            collector(env := Clock(), callbacks=[callback])
        assert env.episode == -1
