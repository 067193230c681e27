"""Threads share an estimator, and its copies draw independently."""

import copy
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kerashyper import HyperBandit, HyperFQI, LinearHyperBandit, TabularHyperFQI, estimator, load
from kerashyper.learner import learner
from kerashyper.runtime.locks import FairLock
from tests.support import Altered, Clock, assert_same_state, collector, fitted, run_python, stored

KINDS = [HyperFQI, TabularHyperFQI, HyperBandit, LinearHyperBandit]


def started(kind, seed):
    if kind in (HyperFQI, TabularHyperFQI):
        return collector(kind=kind, random_state=seed)
    return kind(3, random_state=seed).fit(np.zeros((6, 1)), [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1])


def draws(each):
    if hasattr(each, "sample_index"):
        return tuple(each.sample_index().tobytes() for _ in range(2))
    return tuple(each.act(np.zeros((60, 1))))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_copies_draw_independently_unless_they_have_a_seed(kind):
    for seed, n_distinct in ((None, 5), (0, 1)):
        (original := started(kind, seed)).save("it.kh")
        copies = [load("it.kh"), load("it.kh"), pickle.loads(pickle.dumps(original)), copy.deepcopy(original)]
        assert len({draws(each) for each in [*copies, original]}) == n_distinct
    workers = [load("it.kh").set_params(random_state=seed) for seed in (1, 1, 2, None, None)]
    assert len(set(map(draws, workers))) == 4
    assert_same_state(workers[0], workers[3])


FORKS = """
import multiprocessing, numpy as np, kerashyper
bandit = kerashyper.LinearHyperBandit(3).fit(np.zeros((6, 1)), [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1])

def first_choice(_):
    return bandit.act([[0]])[0]

with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(*np.bincount(pool.map(first_choice, range(30), chunksize=1), minlength=3))
"""


@pytest.mark.slow
def test_forked_workers_draw_independently():
    assert max(map(int, run_python(FORKS).split())) < 28


def test_a_lock_goes_to_the_thread_that_waits():
    lock = FairLock()
    order = []

    def wait():
        with lock:
            order.append("waiter")

    with lock:
        (waiter := threading.Thread(target=wait)).start()
        while not lock._next_in_line.locked():
            time.sleep(0.001)
    with lock:
        order.append("holder")
    waiter.join()
    assert order == ["waiter", "holder"]


def test_threads_save_to_one_path_while_another_loads_it():
    (bandit := started(LinearHyperBandit, 0)).save("it.kh")
    jobs = [lambda: bandit.save("it.kh")] * 2 + [lambda: assert_same_state(bandit, load("it.kh"))]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda job: [job() for _ in range(40)], jobs))
    assert [path.name for path in Path().iterdir()] == ["it.kh"]


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.parametrize("kind", [HyperFQI, TabularHyperFQI])
def test_threads_act_observe_and_save_while_one_trains(kind):
    agent = fitted(kind=kind)
    observation = agent.make_env().reset(seed=0)[0]
    saved = []

    def save():
        agent.save(path := f"{len(saved)}.kh")
        saved.append(path)

    def repeat(job):
        count = 0
        while not training.done():
            job()
            count += 1
            time.sleep(0.02 * (job is save))
        return count

    jobs = [
        lambda: agent.observe(observation, 0, 0.0, observation),
        lambda: (agent.act(observation, explore=True), agent.predict([observation]), agent.device_),
        lambda: agent.score(episodes=1),
        save,
    ]
    with ThreadPoolExecutor(5) as pool:
        training = pool.submit(agent.partial_fit, steps=300, verbose=False)
        counts = list(pool.map(repeat, jobs))
    assert min(counts) > 0
    assert training.result().n_steps_ >= 364
    for snapshot in map(load, saved[:: len(saved) // 4 + 1]):
        if kind is HyperFQI:
            assert len(stored(snapshot).actions) == snapshot.n_steps_
            assert snapshot.n_updates_ + snapshot.state_.updates_owed == snapshot.n_steps_ - 31
        else:
            assert snapshot.state_.counts.visits.sum() == snapshot.n_steps_


def from_another_thread(job):
    """Raises if the job would have to wait for this thread."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(job).result(timeout=60)
    finally:
        pool.shutdown(wait=False)


def test_acting_waits_neither_for_the_env_nor_for_a_save_nor_for_a_compiler(monkeypatch):
    acted = []

    def acting(name, function):
        def call(*arguments, **options):
            acted.append((name, from_another_thread(lambda: agent.act([0, 0]))))
            return function(*arguments, **options)

        return call

    agent = collector(Altered(Clock(), acting("env", lambda result, _: result)), 0)
    agent.partial_fit(steps=1, verbose=False)
    monkeypatch.setattr(HyperFQI, "_write", acting("save", HyperFQI._write))
    agent.save("agent.kh")
    monkeypatch.setattr(learner.Step, "__call__", acting("compiler", learner.Step.__call__))
    agent.learn(1)
    assert {name for name, _ in acted} == {"env", "save", "compiler"}


@pytest.mark.parametrize("kind", [HyperBandit, LinearHyperBandit])
def test_a_bandit_acts_in_the_middle_of_a_batch_and_saves_only_whole_ones(kind, monkeypatch):
    bandit = started(kind, 0)
    seen = []
    saves = []
    monkeypatch.setattr(bandit.state_.model, "rows_a_call", 2)
    release = estimator.Locks.__exit__

    def between_pieces(locks, *_):
        release(locks)
        seen.append(from_another_thread(lambda: (bandit.act([[0]]), bandit.n_steps_)[1]))
        saves.append(pool.submit(bandit.save, f"{len(saves)}.kh"))

    with ThreadPoolExecutor(3) as pool, monkeypatch.context() as patch:
        patch.setattr(estimator.Locks, "__exit__", between_pieces)
        bandit.partial_fit(np.zeros((6, 1)), [0] * 6, [1] * 6)
    assert seen == [8, 10, 12]
    assert load("0.kh").n_steps_ == 12
