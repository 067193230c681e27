"""Playing whole episodes without learning."""

import warnings
from typing import Any

import numpy as np

from kerashyper.agents.policy import Policy
from kerashyper.envs import atari
from kerashyper.envs.drivers import Outcome, make_driver

DEFAULT_MAX_STEPS = 10_000


def step_limit(env: Any) -> int:
    """The env's own time limit, if it declares one."""
    limits = [getattr(layer, "_max_episode_steps", None) for layer in atari.layers_of(env)]
    limits += [env.spec and env.spec.max_episode_steps, atari.is_atari(env) and atari.MAX_GAME_STEPS]
    return max((limit for limit in limits if limit), default=DEFAULT_MAX_STEPS)


def play(
    policy: Policy, env: Any, episodes: int, explore: bool, rng: np.random.Generator, max_steps: int, n_steps: int
) -> np.ndarray:
    """Return the true returns of `episodes` episodes. `n_steps` places an epsilon-greedy agent in its schedule."""
    driver = make_driver(env, int(rng.integers(2**31 - 1024)))
    lanes = range(driver.n_lanes)
    # Each lane plays a fixed share, since taking the first episodes to end would favour short ones.
    owed = [len(share) for share in np.array_split(range(episodes), driver.n_lanes)]
    latest: dict[int, Outcome] = {}
    totals, lengths, indices, returns = [0.0] * len(lanes), [0] * len(lanes), {}, []

    def finish(lane: int) -> None:
        del latest[lane]
        if owed[lane]:
            owed[lane] -= 1
            returns.append(totals[lane])

    while any(owed):
        for start in driver.starts():
            latest[start.lane], totals[start.lane], lengths[start.lane] = start, 0.0, 0
        actions = [0] * len(lanes)
        encoded = [policy.observations.encode(outcome.observation) for outcome in latest.values()]
        appraisals = policy.appraise(encoded, greedy=not explore) if encoded else []
        for (lane, outcome), appraisal in zip(latest.items(), appraisals, strict=True):
            allowed = policy.actions.mask(outcome.observation, outcome.mask)
            if explore and (policy.redraws_each_step or lengths[lane] == 0):
                indices[lane] = policy.draw_indices(rng)
            if explore:
                actions[lane] = policy.explore(appraisal, allowed, indices[lane], rng, n_steps)
            else:
                actions[lane] = policy.choose(appraisal, allowed)
        for outcome in driver.step([policy.actions.decode(action) for action in actions]):
            latest[outcome.lane] = outcome
            totals[outcome.lane] += outcome.reward
            lengths[outcome.lane] += 1
            if outcome.terminated or outcome.truncated:
                finish(outcome.lane)
        if overdue := [lane for lane in latest if lengths[lane] >= max_steps]:
            warnings.warn(f"An evaluation episode was cut at {max_steps:,} steps. Set `max_steps`.", stacklevel=3)
            for lane in overdue:
                finish(lane)
            latest.clear()
            driver.abandon()
    return np.array(returns)
