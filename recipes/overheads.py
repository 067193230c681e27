"""Measure what a long run costs besides its steps: memory over time, memory to save, and time to track."""

import argparse
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from kerashyper import HyperFQI
from kerashyper.callbacks import MLflowLogger


class Screens(gymnasium.Env):
    """Atari's frames and its largest action space, without the emulator's cost."""

    observation_space, action_space = spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(18)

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
        logger.seconds, began = {}, time.perf_counter()
        HyperFQI("kerashyper/DeepSea-v0", env_kwargs={"size": 1}).fit(steps=5000, callbacks=[logger], verbose=False)
        total, spent = time.perf_counter() - began, logger.seconds
        shares = ", ".join(f"{name} {seconds * 1000:.0f} ms ({seconds / total:.1%})" for name, seconds in spent.items())
        print(f"Tracking 5,000 one-step episodes in {occasion}, in a fit of {total:.1f} s: {shares}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500_000, help="the Atari replay's size (default: %(default)s)")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        tracking(folder)
        flatness(args.steps)
        atari_replay(folder, args.steps)


if __name__ == "__main__":
    main()
