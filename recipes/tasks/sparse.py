"""Tasks whose best reward is hard to find, and one that is seen as a small picture."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from kerashyper.envs import DeepSea

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
Step = tuple[Any, float, bool, bool, dict]


def winding(seed: int, side: int = 10) -> np.ndarray:
    """Which squares are free, in a maze of side × side junctions with one way between any two."""
    places = np.argwhere(np.ones((side, side)))
    lengths = _are_neighbours(places) * np.random.default_rng(seed).uniform(1, 2, (len(places),) * 2)
    one, other = minimum_spanning_tree(lengths).nonzero()
    free = np.zeros((2 * side + 1,) * 2, bool)
    free[1::2, 1::2] = free[tuple((places[one] + places[other] + 1).T)] = True
    return free


def four_rooms(side: int = 6) -> np.ndarray:
    free = np.pad(np.ones((2 * side + 1,) * 2, bool), 1)
    wall = side + 1
    doors = [2, 2 * side - 1]
    free[wall] = free[:, wall] = False
    free[wall, doors] = free[doors, wall] = True
    return free


def _are_neighbours(places: np.ndarray) -> np.ndarray:
    return np.abs(places[:, None] - places).sum(axis=-1) == 1


class Maze(gymnasium.Env):
    """Seen as (x, y). The goal pays 1, and is the square whose distance from the corner is nearest to `distance`.

    Args:
        noise: Of each move, along each axis. Positions are then continuous.
        is_turned: The coordinates are scaled, shifted and rotated.
        bait: What a square near the start pays. It too ends the episode.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(4)

    def __init__(
        self, free: np.ndarray, distance: int = 50, noise: float = 0, is_turned: bool = False, bait: float = 0
    ) -> None:
        places = np.argwhere(free)
        distances = dijkstra(_are_neighbours(places), indices=0)
        self.free = free
        self.noise = noise
        self.is_turned = is_turned
        self.pays = {tuple(places[np.abs(distances - distance).argmin()]): 1.0} | ({(3, 3): bait} if bait else {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = np.ones(2)
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        move = MOVES[action] + (self.noise * self.np_random.standard_normal(2) if self.noise else 0)
        # One axis at a time, and never by more than a square, so that no wall is jumped.
        for along in np.diag(move.clip(-1, 1)):
            if self.free[tuple(np.rint(self.position + along).astype(int))]:
                self.position = self.position + along
        reward = self.pays.get(tuple(np.rint(self.position).astype(int)), 0.0)
        self.time = self.time + 1
        return self._observe(), reward, reward > 0, self.time >= 300, {}

    def _observe(self) -> np.ndarray:
        turned = self.position @ [[0.8, 0.6], [-0.6, 0.8]] * [40, 0.01] + [-3000, 7]
        return (turned if self.is_turned else self.position).astype(np.float32)


class Ball(gymnasium.Env):
    """A ball with momentum in a smaller maze, seen as its position and velocity. Thrust is continuous, and costs."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, seed: int) -> None:
        self.maze = Maze(winding(seed, side=6), distance=24)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = np.ones(2)
        self.velocity = np.zeros(2)
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.velocity = 0.8 * self.velocity + 0.1 * np.asarray(action)
        self.time += 1
        for axis, along in enumerate(np.diag(self.velocity)):
            if self.maze.free[tuple(np.rint(self.position + along).astype(int))]:
                self.position = self.position + along
            else:
                self.velocity[axis] = 0
        prize = self.maze.pays.get(tuple(np.rint(self.position).astype(int)), 0.0)
        return self._observe(), prize - 0.001 * float(np.square(action).sum()), prize > 0, self.time >= 400, {}

    def _observe(self) -> np.ndarray:
        return np.append(self.position, self.velocity).astype(np.float32)


class Lock(gymnasium.Env):
    """Twenty keys out of four in a row pay 1. A wrong one pays 0.05 and ends the episode."""

    observation_space = spaces.Box(0, 1, (20,))
    action_space = spaces.Discrete(4)

    def __init__(self, seed: int) -> None:
        self.keys = np.random.default_rng(seed).integers(4, size=20)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.depth = 0
        return np.eye(1, 20, 0, np.float32)[0], {}

    def step(self, action: Any) -> Step:
        is_right = action == self.keys[self.depth]
        self.depth += is_right
        reward = float(self.depth == 20) if is_right else 0.05
        return np.eye(1, 20, self.depth, np.float32)[0], reward, reward > 0, False, {}


class River(gymnasium.Env):
    """Resting at the mouth pays 0.05. The source pays 10, and swimming up to it succeeds only some of the time."""

    observation_space = spaces.Discrete(12)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def step(self, action: Any) -> Step:
        reward = {(0, 0): 0.05, (11, 1): 10.0}.get((self.place, action), 0.0)
        chance = self.np_random.random()
        move = (chance < 0.4) - (chance > 0.95) if action else -1
        self.place = min(max(self.place + move, 0), 11)
        self.time = self.time + 1
        return self.place, reward, False, self.time >= 100, {}


class Catch(gymnasium.Env):
    """Move a paddle under a falling ball, in a picture of 10 × 5."""

    observation_space = spaces.Box(0, 1, (10, 5, 1))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row = 0
        self.column = self.np_random.integers(5)
        self.paddle = 2
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.row = self.row + 1
        self.paddle = min(max(self.paddle + action - 1, 0), 4)
        has_landed = self.row == 9
        return self._observe(), has_landed * (1.0 if self.paddle == self.column else -1.0), has_landed, False, {}

    def _observe(self) -> np.ndarray:
        picture = np.zeros((10, 5, 1), np.float32)
        picture[self.row, self.column] = picture[9, self.paddle] = 1
        return picture


def sea_as_floats(size: int, seed: int) -> gymnasium.Env:
    return gymnasium.wrappers.TransformObservation(
        DeepSea(size, seed), lambda cell: np.array(divmod(cell, size), np.float32) / size, spaces.Box(0, 1, (2,))
    )
