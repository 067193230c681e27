"""Measure what a long run costs besides its steps: memory over time and to save, time to track, and waits to act."""

import argparse
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from kerashyper import HyperBandit, HyperFQI, LinearHyperBandit
from kerashyper.callbacks import Callback, MLflowLogger
from recipes.helpers.servers import TrackingServer


class Screens(gymnasium.Env):
    """Atari's frames and its largest action space, without the emulator's cost."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = spaces.Discrete(18)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        draw = self.np_random.random()
        return np.full((84, 84), draw * 255, np.uint8), 0.0, draw < 0.001, False, {}


def megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def peak_growth(action: Callable[[], Any]) -> float:
    before = peak = megabytes()
    worker = threading.Thread(target=action)
    worker.start()
    while worker.is_alive():
        peak = max(peak, megabytes())
        worker.join(0.01)
    return peak - before


def atari_replay(folder: str, steps: int) -> None:
    agent = HyperFQI(FrameStackObservation(Screens(), 4), buffer_size=steps, learning_starts=10**9)
    agent.fit(steps=10, verbose=False)
    print(f"Filling an Atari replay of {steps:,} steps: {peak_growth(_training(agent, steps)):+,.0f} MB")
    print(f"Saving it: {peak_growth(lambda: agent.save(f'{folder}/agent.kh')):+,.0f} MB")


def _training(agent: HyperFQI, steps: int) -> Callable[[], Any]:
    return lambda: agent.partial_fit(steps=steps, verbose=False)


def flatness(steps: int) -> None:
    agent = HyperFQI("CartPole-v1", buffer_size=1000).fit(steps=3000, verbose=False)
    print(f"{steps // 10:,} more steps on a full replay: {peak_growth(_training(agent, steps // 10)):+.1f} MB")

    def act() -> None:
        for _ in range(steps // 5):
            agent.act(np.zeros(4))

    print(f"{steps // 5:,} calls of act: {peak_growth(act):+.1f} MB")


class TimedLogger(MLflowLogger):
    """Adds up the time spent in the logger, which is steadier than the difference between two runs."""

    seconds: dict[str, float]

    def __getattribute__(self, name: str) -> Any:
        attribute = super().__getattribute__(name)
        if name not in ("on_fit_begin", "on_step", "on_fit_end"):
            return attribute

        def timed(*args: Any) -> None:
            began = time.perf_counter()
            attribute(*args)
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - began

        return timed


def tracking(folder: str) -> None:
    logger = TimedLogger("overheads", f"sqlite:///{folder}/mlflow.db")
    for occasion in ("a new store", "an open store"):
        logger.seconds = {}
        began = time.perf_counter()
        HyperFQI("kerashyper/DeepSea-v0", env_kwargs={"size": 1}).fit(steps=5000, callbacks=[logger], verbose=False)
        total = time.perf_counter() - began
        spent = logger.seconds
        shares = ", ".join(f"{name} {seconds * 1000:.0f} ms ({seconds / total:.1%})" for name, seconds in spent.items())
        print(f"Tracking 5,000 one-step episodes in {occasion}, in a fit of {total:.1f} s: {shares}")


class Outage(Callback):
    """Kills the server a quarter of the way through, and starts it again half-way. It times training alone."""

    def __init__(self, server: TrackingServer, pool: ThreadPoolExecutor) -> None:
        self._server = server
        self._pool = pool

    def on_fit_begin(self, agent: Any, steps: int) -> None:
        self._events = {steps // 4: self._server.stop, steps // 2: self._server.start}
        self._last = agent.n_steps_ + steps
        self._began = time.thread_time()
        self._all_began = time.process_time()

    def on_step(self, agent: Any) -> None:
        if event := self._events.get(agent.n_steps_):
            self._pool.submit(event)
        if agent.n_steps_ == self._last:
            self.training = time.thread_time() - self._began
            self.others = time.process_time() - self._all_began - self.training


def outage(folder: str, steps: int) -> None:
    """The other threads are the logger's and the backend's, so their time is a bound on what writing takes."""
    from mlflow import MlflowClient

    with TrackingServer(Path(folder)) as server, ThreadPoolExecutor(1) as pool:
        logger = TimedLogger("overheads", server.uri)
        watch = Outage(server, pool)
        logger.seconds = {}
        agent = HyperFQI("kerashyper/DeepSea-v0", env_kwargs={"size": 10}).fit(steps=1000, verbose=False)
        agent.partial_fit(steps=steps - 1000, callbacks=[logger, watch], verbose=False)
        pool.shutdown()
        logger.log_metrics({}, 0)
        points = MlflowClient(server.uri).get_metric_history(logger.run_id, "return")
    gaps = set(np.diff([1000, *(point.step for point in points)]).tolist())
    own = logger.seconds["on_step"]
    print(f"Across a server's outage: {len(points)} points to step {points[-1].step:,}, {gaps} apart.")
    print(
        f"Training took {watch.training:.1f} s, {own:.2f} s of it in the logger. Other threads: {watch.others:.2f} s."
    )
    print(
        "It waited {on_fit_begin:.1f} s before the first step and {on_fit_end:.1f} s after the last.".format(
            **logger.seconds
        )
    )


def waits() -> None:
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200_000, 8)), rng.integers(4, size=200_000), rng.random(200_000)
    agent = HyperFQI("CartPole-v1").fit(steps=1000, verbose=False)
    _time_acting("HyperFQI", lambda: agent.act(np.zeros(4), explore=True), _training(agent, 2000))
    for kind, size in ((HyperBandit, 5000), (LinearHyperBandit, 200_000)):
        bandit = kind(4).fit(*(each[:100] for each in rows))
        learn = partial(bandit.partial_fit, *(each[:size] for each in rows))
        _time_acting(f"{kind.__name__}, batches of {size:,}", partial(bandit.act, rows[0][:1]), learn)


def _time_acting(name: str, act: Callable, learn: Callable) -> None:
    act()
    seconds: list[float] = []

    def keep_learning() -> None:
        while len(seconds) < 1000:
            learn()

    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(keep_learning)
        while len(seconds) < 1000:
            time.sleep(0.001)
            began = time.perf_counter()
            act()
            seconds.append(time.perf_counter() - began)
    learning.result()
    print(f"1,000 calls of act while {name} trains: median {np.median(seconds):.4f} s, slowest {max(seconds):.4f} s")


def main(argv: list[str] | None = None) -> None:
    parts = ["tracking", "outage", "waits", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500_000, help="the Atari replay's size (default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        if "tracking" in args.only:
            tracking(folder)
        if "outage" in args.only:
            outage(folder, max(args.steps // 2, 10_000))
        if "waits" in args.only:
            waits()
        if "memory" in args.only:
            flatness(args.steps)
            atari_replay(folder, args.steps)


if __name__ == "__main__":
    main()
