"""Playing whole episodes without learning."""

import warnings
from collections import defaultdict

import numpy as np

from kerashyper.agents.run import Lane, Run
from kerashyper.envs.actions import Code
from kerashyper.envs.atari import IdleWatch
from kerashyper.envs.drivers import make_driver
from kerashyper.envs.source import Env


def evaluate(run: Run, env: Env, episodes: int, explore: bool, rng: np.random.Generator, max_steps: int) -> np.ndarray:
    """Return the true returns of `episodes` episodes."""
    driver = make_driver(env, int(rng.integers(2**31 - 1024)))
    # Each lane plays a fixed share, since taking the first episodes to end would favour short ones.
    owed = [len(share) for share in np.array_split(range(episodes), len(driver.waiting))]
    lanes: dict[int, Lane] = {}
    watches: dict[int, IdleWatch] = defaultdict(IdleWatch)
    returns: list[float] = []

    def finish(key: int) -> None:
        returns.extend([lanes.pop(key).total_reward][: owed[key]])
        owed[key] = max(owed[key] - 1, 0)
        watches.pop(key, None)

    while any(owed):
        lanes |= {start.lane: Lane(run.check(start)) for start in driver.starts()}
        actions = dict(zip(lanes, _choose(run, list(lanes.values()), explore, rng), strict=True))
        # One game of several cannot be reset alone, so random play ends one that has been scored as idle.
        spare = [key for key in driver.waiting if key not in lanes and run.task.is_atari]
        actions |= {key: run.actions.random(rng, None) for key in spare}
        has_idled = False
        for outcome in driver.step([run.actions.decode(actions.get(key, run.actions.first)) for key in driver.waiting]):
            if (lane := lanes.get(outcome.lane)) is None:
                continue
            if lane.advance(outcome, None if outcome.truncated else run.check(outcome)):
                finish(outcome.lane)
            elif run.task.is_atari and watches[outcome.lane].is_idle(lane.seen.encoded[0], outcome.reward):
                warnings.warn("An evaluation game was ended early, since the agent had stopped playing.", stacklevel=3)
                finish(outcome.lane)
                has_idled = True
        if overdue := [key for key, lane in lanes.items() if lane.length >= max_steps]:
            warnings.warn(f"An evaluation episode was cut at {max_steps:,} steps. Set `max_steps`.", stacklevel=3)
            for key in overdue:
                finish(key)
        if overdue or (has_idled and not any(owed[key] for key in lanes)):
            lanes.clear()
            watches.clear()
            driver.abandon()
    return np.array(returns)


def _choose(run: Run, lanes: list[Lane], explore: bool, rng: np.random.Generator) -> list[Code]:
    seen = [lane.seen for lane in lanes]
    with run.locks.acting:
        if explore or not seen:
            run.look(seen)
            return run.explore(lanes, rng, is_training=False)
        means, _ = run.moments([each.encoded for each in seen])
    return [run.actions.best(mean[:, None], each.allowed) for mean, each in zip(means, seen, strict=True)]
