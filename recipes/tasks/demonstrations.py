"""Episodes that a rule has played, to imitate or to learn from."""

from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np

Episodes = dict[str, np.ndarray]


def recorded(env: gymnasium.Env, policy: Callable, seeds: range) -> Episodes:
    rows = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        ended = False
        while not ended:
            action = policy(observation)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, terminated, truncated, following))
            observation = following
            ended = terminated or truncated
    names = "observations", "actions", "rewards", "terminated", "truncated", "next_observations"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def landings(seed: int, rewards: bool = True) -> Episodes:
    """Five episodes of Gymnasium's own rule for landing."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    env = gymnasium.make("LunarLander-v3")
    episodes = recorded(env, partial(heuristic, env.unwrapped), range(100 * seed + 100, 100 * seed + 105))
    return {name: column for name, column in episodes.items() if rewards or name != "rewards"}


def slow_climb(seed: int) -> Episodes:
    """One episode that only just reaches the flag: it pushes the way that the car rolls, or half the time at random."""
    env = gymnasium.make("MountainCar-v0")
    rng = np.random.default_rng(seed)

    def policy(observation: np.ndarray) -> int:
        return int(rng.integers(3)) if rng.random() < 0.5 else 2 * int(observation[1] > 0)

    tries = (recorded(env, policy, range(start, start + 1)) for start in range(100, 10_000))
    return next(each for each in tries if each["terminated"][-1] and len(each["rewards"]) > 180)
