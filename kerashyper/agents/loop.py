"""The one training loop, and playing whole episodes without learning."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kerashyper.agents.run import Episode, Lane, Run
from kerashyper.envs.actions import best_action
from kerashyper.envs.drivers import Driver, Outcome, make_driver
from kerashyper.envs.source import Env


class Interruption:
    """Holds Ctrl-C back until the agent is whole. A second Ctrl-C also breaks into an env or a callback."""

    def __init__(self) -> None:
        self.requested = False
        self.is_safe = True

    def _handle(self, *_: object) -> None:
        if self.requested and self.is_safe:
            raise KeyboardInterrupt
        self.requested = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        is_ours = threading.current_thread() is threading.main_thread()
        is_ours = is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_ours:
            signal.signal(signal.SIGINT, self._handle)
        try:
            yield
        finally:
            if is_ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Raise a Ctrl-C only after the block, which would leave the agent broken if it were cut short."""
    interruption = Interruption()
    interruption.is_safe = False
    with interruption.watching():
        yield
    if interruption.requested:
        raise KeyboardInterrupt


def train(run: Run, driver: Driver, interruption: Interruption) -> Iterator[list[Episode]]:
    """Step the env and learn, for ever. After each step, yield the episodes that it ended."""
    # An earlier call may have stopped with steps in hand.
    outcomes = [lane.outcome for lane in map(run.lanes.get, driver.waiting) if lane and lane.outcome]
    while True:
        while not outcomes:
            outcomes = _step(run, driver, interruption)
        interruption.is_safe = False
        due, outcomes = outcomes[: driver.steps_at_once], outcomes[driver.steps_at_once :]
        episodes = run.record(due)
        # On a GPU this only queues the updates, and the env takes its next step while they run.
        run.learn_on_schedule(len(due))
        interruption.is_safe = True
        yield episodes


def _step(run: Run, driver: Driver, interruption: Interruption) -> list[Outcome]:
    try:
        interruption.is_safe = True
        if starts := driver.starts():
            seen = [run.check(start) for start in starts]
            interruption.is_safe = False
            run.begin(starts, seen)
            interruption.is_safe = True
        lanes = [run.lanes.get(key) for key in driver.waiting]
        for lane in filter(None, lanes):
            lane.action = run.explore(lane, run.rngs["training"])
        # A vector env ignores the action of a lane that it is about to reset.
        outcomes = driver.step([run.actions.decode(lane.action if lane else 0) for lane in lanes])
        seen = [run.check(outcome) for outcome in outcomes]
        interruption.is_safe = False
    except BaseException as error:
        # The env's state is now unknown. What is stored stays, as if a time limit had ended the episode.
        driver.abandon()
        run.lanes.clear()
        if type(error) in (ValueError, RuntimeError):
            message = f"At step {run.n_steps + 1}: {error}"
            raise type(error)(message).with_traceback(error.__traceback__) from error.__cause__
        raise
    run.arrive(outcomes, seen)
    return outcomes


def evaluate(run: Run, env: Env, episodes: int, explore: bool, rng: np.random.Generator, max_steps: int) -> np.ndarray:
    """Return the true returns of `episodes` episodes."""
    driver = make_driver(env, int(rng.integers(2**31 - 1024)))
    # Each lane plays a fixed share, since taking the first episodes to end would favour short ones.
    owed = [len(share) for share in np.array_split(range(episodes), len(driver.waiting))]
    lanes: dict[int, Lane] = {}
    returns: list[float] = []

    def finish(key: int) -> None:
        returns.extend([lanes.pop(key).total_reward][: owed[key]])
        owed[key] = max(owed[key] - 1, 0)

    while any(owed):
        lanes |= {start.lane: Lane(run.check(start)) for start in driver.starts()}
        seen = [lane.seen for lane in lanes.values()]
        if explore or not seen:
            run.look(seen)
            chosen = [run.explore(lane, rng) for lane in lanes.values()]
        else:
            means, _ = run.moments([each.encoded for each in seen])
            chosen = [best_action(mean, each.allowed) for mean, each in zip(means, seen, strict=True)]
        actions = dict(zip(lanes, chosen, strict=True))
        for outcome in driver.step([run.actions.decode(actions.get(key, 0)) for key in driver.waiting]):
            if lanes[outcome.lane].advance(outcome, None if outcome.truncated else run.check(outcome)):
                finish(outcome.lane)
        if overdue := [key for key, lane in lanes.items() if lane.length >= max_steps]:
            warnings.warn(f"An evaluation episode was cut at {max_steps:,} steps. Set `max_steps`.", stacklevel=3)
            for key in overdue:
                finish(key)
            lanes.clear()
            driver.abandon()
    return np.array(returns)
