"""The tasks of `recipes.suite`. Each is made from a seed, which picks its layout where it has one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from kerashyper.envs import DeepSea
from recipes.helpers import operations
from recipes.helpers.disguises import DISGUISES, SPARSE, disguised
from recipes.helpers.sparse_tasks import Ball, Catch, Lock, Maze, River, four_rooms, sea_as_floats, winding


class Task(NamedTuple):
    make: Callable[[int], gymnasium.Env]
    steps: int
    success: float | None = None  # The return that shows that a sparse reward was found.


def _registered(name: str, steps: int, **options: Any) -> Task:
    return Task(lambda _: gymnasium.make(name, **options), steps)


def _plain(kind: Callable[[], gymnasium.Env], steps: int) -> Task:
    return Task(lambda _: kind(), steps)


def _three_torques() -> gymnasium.Env:
    torques = np.array([[-2], [0], [2]], np.float32)
    return wrappers.TransformAction(gymnasium.make("Pendulum-v1"), lambda action: torques[action], spaces.Discrete(3))


def _positions_alone() -> gymnasium.Env:
    space = spaces.Box(-np.inf, np.inf, (2,))
    return wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda state: state[::2], space)


TUNED_ON = {
    "Stock": _plain(operations.Stock, 15_000),
    "Queue": _plain(operations.Queue, 10_000),
    "Pricing": _plain(operations.Pricing, 10_000),
    "Maintenance": _plain(operations.Maintenance, 10_000),
    "Lock": Task(Lock, 5000),
    "BaitedRooms": _plain(lambda: Maze(four_rooms(), 24, bait=0.05), 10_000),
    "FourRooms": _plain(lambda: Maze(four_rooms(), 24), 10_000),
    "DeepSea-floats": Task(lambda seed: sea_as_floats(20, seed), 10_000),
    "CartPole": _registered("CartPole-v1", 20_000),
    "MountainCar": _registered("MountainCar-v0", 30_000),
    "CliffWalking": _registered("CliffWalking-v1", 10_000, max_episode_steps=200),
    "FrozenLake": _registered("FrozenLake-v1", 15_000),
    "Pendulum": _plain(_three_torques, 10_000),
}
HELD_OUT = {
    "Battery": _plain(operations.Battery, 10_000),
    "Heating": _plain(operations.Heating, 10_000),
    "River": _plain(River, 10_000),
    "Acrobot": _registered("Acrobot-v1", 20_000),
    "Blackjack": _registered("Blackjack-v1", 10_000),
    "Catch": _plain(Catch, 5000),
    "Taxi": _registered("Taxi-v4", 30_000),
}
SUITE = TUNED_ON | HELD_OUT
OTHERS = {
    "Stock-long": _plain(operations.Stock, 60_000),
    "CartPole-positions": _plain(_positions_alone, 30_000),
    "Maze": Task(lambda seed: Maze(winding(seed)), 15_000),
    "Maze-turned": Task(lambda seed: Maze(winding(seed), is_turned=True), 15_000),
    "Maze-noisy": Task(lambda seed: Maze(winding(seed), noise=0.2), 40_000),
    "Maze-noisy-turned": Task(lambda seed: Maze(winding(seed), noise=0.2, is_turned=True), 40_000),
    "Ball": Task(Ball, 40_000, 0.3),
    "LunarLander": _registered("LunarLander-v3", 100_000),
    **{
        f"{task}-{way}": Task(partial(disguised, task, way), sparse.steps * (1 + (way == "picture")), 0.5)
        for task, sparse in SPARSE.items()
        for way in DISGUISES
    },
    "DeepSea-100": Task(lambda seed: DeepSea(100, seed), 60_000),
    **{
        name: _registered(f"minigrid:MiniGrid-{name}-v0", steps)
        for name, steps in {
            "Empty-5x5": 20_000,
            "Empty-8x8": 20_000,
            "DoorKey-5x5": 50_000,
            "Unlock": 50_000,
            "DoorKey-8x8": 125_000,
            "KeyCorridorS3R2": 250_000,
            "MultiRoom-N4-S5": 250_000,
        }.items()
    },
}
