"""The tasks of `recipes.suite`, in groups, with their budgets and marks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from kerashyper.envs import DeepSea
from recipes.tasks import operations, swingup
from recipes.tasks.control import Shelves, SparseSwingUp
from recipes.tasks.demonstrations import Episodes, landings, slow_climb
from recipes.tasks.disguises import DISGUISES, SPARSE, disguised
from recipes.tasks.goals_and_memory import BitFlip, TMaze
from recipes.tasks.sparse import Ball, Catch, Lock, Maze, River, four_rooms, sea_as_floats, winding


@dataclass(frozen=True)
class Task:
    """`make` is given a seed, which picks the layout where there is one.

    Attributes:
        mark: The score to reach. It is checked `n_checks` times within `steps`, on `check_episodes`.
        by_success: The score is the share of episodes that end in success, and not their return.
        reward_unit: What returns are divided by, for an env whose rewards have been multiplied.
        episodes: Training also ends after so many.
        training_figures: More figures, from the training episodes' returns.
    """

    make: Callable[[int], gymnasium.Env]
    steps: int
    mark: float | None = None
    n_checks: int = 20
    check_episodes: int = 10
    by_success: bool = False
    reward_unit: float = 1.0
    episodes: float = math.inf
    settings: dict[str, Any] = field(default_factory=dict)
    demonstrations: Callable[[int], Episodes] | None = None
    training_figures: Callable[[list[float]], dict[str, float]] | None = None


def _task(env: str | Callable[[], gymnasium.Env], steps: int, mark: float | None = None, **others: Any) -> Task:
    """For an env that is the same for every seed."""
    return Task(lambda _: gymnasium.make(env) if isinstance(env, str) else env(), steps, mark, **others)


def _sparse(make: Callable[[int], gymnasium.Env], steps: int, mark: float) -> Task:
    return Task(make, steps, mark, n_checks=steps // 1000, check_episodes=1)


def _three_torques() -> gymnasium.Env:
    torques = np.array([[-2], [0], [2]], np.float32)
    return wrappers.TransformAction(gymnasium.make("Pendulum-v1"), lambda action: torques[action], spaces.Discrete(3))


def _observing(task: Task, change: Callable[[np.ndarray], np.ndarray], width: int) -> Task:
    space = spaces.Box(-np.inf, np.inf, (width,))
    return replace(task, make=lambda seed: wrappers.TransformObservation(task.make(seed), change, space))


def _paying(task: Task, factor: float) -> Task:
    def make(seed: int) -> gymnasium.Env:
        return wrappers.TransformReward(task.make(seed), lambda reward: float(reward) * factor)

    return replace(task, make=make, reward_unit=factor)


_TUNED_ON = {
    "Stock": _task(operations.Stock, 15_000),
    "Queue": _task(operations.Queue, 10_000),
    "Pricing": _task(operations.Pricing, 10_000),
    "Maintenance": _task(operations.Maintenance, 10_000),
    "Lock": Task(Lock, 5000),
    "BaitedRooms": _task(lambda: Maze(four_rooms(), 24, bait=0.05), 10_000),
    "FourRooms": _task(lambda: Maze(four_rooms(), 24), 10_000),
    "DeepSea-floats": Task(partial(sea_as_floats, 20), 10_000),
    "CartPole": _task("CartPole-v1", 20_000),
    "MountainCar": _task("MountainCar-v0", 30_000),
    "CliffWalking": _task(partial(gymnasium.make, "CliffWalking-v1", max_episode_steps=200), 10_000),
    "FrozenLake": _task("FrozenLake-v1", 15_000),
    "Pendulum": _task(_three_torques, 10_000),
}
_HELD_OUT = {
    "Battery": _task(operations.Battery, 10_000),
    "Heating": _task(operations.Heating, 10_000),
    "River": _task(River, 10_000),
    "Acrobot": _task("Acrobot-v1", 20_000),
    "Blackjack": _task("Blackjack-v1", 10_000),
    "Catch": _task(Catch, 5000),
    "Taxi": _task("Taxi-v4", 30_000),
}
_RESCALED = {
    f"{name}-{how}": task
    for name, width in (("CartPole", 4), ("MountainCar", 2))
    for how, task in {
        "obs-x1000": _observing(_TUNED_ON[name], lambda state: 1000 * state, width),
        "reward-x100": _paying(_TUNED_ON[name], 100),
        "reward-x0.01": _paying(_TUNED_ON[name], 0.01),
    }.items()
}
_MINIGRID_STEPS = {
    "Empty-5x5": 20_000,
    "Empty-8x8": 20_000,
    "DoorKey-5x5": 50_000,
    "Unlock": 50_000,
    "DoorKey-8x8": 125_000,
    "KeyCorridorS3R2": 250_000,
    "MultiRoom-N4-S5": 250_000,
}
_POPGYM_MARKS = {"RepeatFirstMedium": 0.9, "PositionOnlyCartPoleHard": 0.9, "RepeatPreviousMedium": 0.8}
_LONG_MEMORY = {"memory": 100}

GROUPS = {
    "twenty": _TUNED_ON | _HELD_OUT,
    "rescaled": _RESCALED,
    "disguises": {
        f"{name}-{way}": _sparse(partial(disguised, name, way), sparse.steps * (1 + (way == "picture")), 0.5)
        for name, sparse in SPARSE.items()
        for way in DISGUISES
    },
    "minigrid": {name: _task(f"minigrid:MiniGrid-{name}-v0", steps) for name, steps in _MINIGRID_STEPS.items()},
    "bsuite": {
        f"Swingup-{level}": Task(
            partial(swingup.Swingup, level), 1_001_000, episodes=1000, training_figures=swingup.figures
        )
        for level in range(swingup.N_LEVELS)
    },
    "control": {
        "Pendulum-continuous": _task("Pendulum-v1", 20_000, -200),
        "MountainCar-continuous": _task("MountainCarContinuous-v0", 30_000, 90),
        "InvertedPendulum": _task("InvertedPendulum-v5", 50_000, 950),
        "LunarLander-continuous": _task("LunarLanderContinuous-v3", 200_000, 200),
        "SparseSwingUp": _task(SparseSwingUp, 20_000, 100),
        "Shelves": _task(Shelves, 30_000),
        "Reacher": _task("Reacher-v5", 50_000),
        "InvertedDoublePendulum": _task("InvertedDoublePendulum-v5", 100_000, 9000),
    },
    "walking": {
        **{name: _task(f"{name}-v5", 100_000) for name in ("Hopper", "Walker2d", "HalfCheetah", "Ant")},
        "BipedalWalker": _task("BipedalWalker-v3", 100_000),
    },
    "goals": {
        "Bits": _task(BitFlip, 50_000, 0.9, by_success=True),
        "FetchReach": _task("gymnasium_robotics:FetchReach-v4", 20_000, 0.9, by_success=True),
        "UMaze": _task("gymnasium_robotics:PointMaze_UMaze-v3", 50_000, 0.9, by_success=True),
        "MediumMaze": _task("gymnasium_robotics:PointMaze_Medium-v3", 200_000, 0.9, by_success=True),
    },
    "memory": {
        **{
            name: _task(f"popgym:popgym-{name}-v0", 100_000, mark, settings=_LONG_MEMORY)
            for name, mark in _POPGYM_MARKS.items()
        },
        "TMaze": _task(TMaze, 100_000, 0.9, by_success=True, settings=_LONG_MEMORY),
    },
    "demonstrations": {
        "Landing": _task("LunarLander-v3", 100_000, 200),
        "Landing-shown": _task("LunarLander-v3", 40_000, 200, demonstrations=landings),
        "Landing-no-rewards": _task("LunarLander-v3", 40_000, 200, demonstrations=partial(landings, rewards=False)),
        "Climb": _task("MountainCar-v0", 40_000, -150),
        "Climb-shown": _task("MountainCar-v0", 40_000, -150, demonstrations=slow_climb),
    },
    "others": {
        "Stock-long": _task(operations.Stock, 60_000),
        "CartPole-positions": _observing(_task("CartPole-v1", 30_000), lambda state: state[::2], 2),
        "FrozenLake8x8": _task("FrozenLake8x8-v1", 60_000),
        "Maze": Task(lambda seed: Maze(winding(seed)), 15_000),
        "Maze-turned": Task(lambda seed: Maze(winding(seed), is_turned=True), 15_000),
        "Maze-noisy": Task(lambda seed: Maze(winding(seed), noise=0.2), 40_000),
        "Maze-noisy-turned": Task(lambda seed: Maze(winding(seed), noise=0.2, is_turned=True), 40_000),
        "Ball": _sparse(Ball, 40_000, 0.3),
        "LunarLander": _task("LunarLander-v3", 100_000),
        "DeepSea-100": Task(partial(DeepSea, 100), 60_000),
        "Swingup": Task(partial(swingup.Swingup, 10), 150_000),
    },
}
TASKS = {name: task for group in GROUPS.values() for name, task in group.items()}
