"""Playing whole episodes without learning."""

import warnings
from collections import defaultdict

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.agents.run import Run
from kerashyper.envs.atari import IdleWatch
from kerashyper.envs.drivers import make_driver
from kerashyper.envs.members import Env


def evaluate(run: Run, env: Env, episodes: int, explore: bool, rng: np.random.Generator, max_steps: int) -> np.ndarray:
    """Return the true returns of `episodes` episodes."""
    driver = make_driver(env, int(rng.integers(2**31 - 1024)))
    # Each lane plays a fixed share, since taking the first episodes to end would favour short ones.
    owed = [len(share) for share in np.array_split(range(episodes), driver.n_lanes)]
    lanes = run.new_lanes(driver.n_lanes)
    watches: dict[int, IdleWatch] = defaultdict(IdleWatch)
    returns: list[float] = []

    def finish(row: int) -> None:
        returns.extend([lanes.total_reward.item(row)][: owed[row]])
        owed[row] = max(owed[row] - 1, 0)
        lanes.is_live[row] = False
        watches.pop(row, None)

    while any(owed):
        if (starts := driver.starts()) and (seen := run.check(starts)):
            seen.encoded = run.features.added_to(seen.encoded)
            lanes.begin(starts.lanes, seen)
        _choose(run, lanes, explore, rng)
        if (outcomes := driver.step(lanes.action, run.actions)) is None:
            continue
        has_ended = outcomes.terminated | outcomes.truncated
        if seen := run.check(ending := outcomes._replace(terminated=has_ended)):
            run.add_features(lanes, lanes.action[outcomes.lanes], ending, seen)
            lanes.seen.put(outcomes.lanes[~has_ended], seen)
        lanes.advance(outcomes)
        has_idled = False
        for row, reward, is_over in zip(outcomes.lanes.tolist(), outcomes.rewards, has_ended, strict=True):
            if not lanes.is_live[row]:
                continue
            if is_over:
                finish(row)
            elif run.task.is_atari and watches[row].is_idle(lanes.seen.encoded[0][row], reward):
                warnings.warn("An evaluation game was ended early, since the agent had stopped playing.", stacklevel=3)
                finish(row)
                has_idled = True
        if overdue := np.flatnonzero(lanes.is_live & (lanes.length >= max_steps)).tolist():
            warnings.warn(f"An evaluation episode was cut at {max_steps:,} steps. Set `max_steps`.", stacklevel=3)
            for row in overdue:
                finish(row)
        if overdue or (has_idled and not any(owed[row] for row in lanes.live())):
            lanes.is_live[:] = False
            watches.clear()
            driver.abandon()
    return np.array(returns)


def _choose(run: Run, lanes: Lanes, explore: bool, rng: np.random.Generator) -> None:
    if len(rows := lanes.live()):
        seen = lanes.seen.take(rows)
        with run.locks.acting:
            if explore:
                run.policy.look(seen)
                lanes.seen.put(rows, seen)
                lanes.action[rows] = run.policy.explore(lanes, rows, rng, is_training=False)
            else:
                lanes.action[rows] = run.policy.greedy(seen)
    if run.task.is_atari:
        # One game of several cannot be reset alone, so random play ends one that has been scored as idle.
        for row in np.flatnonzero(~lanes.is_live):
            lanes.action[row] = run.actions.random(rng, None)
