"""Four sparse tasks of different kinds, each shown in five ways. The disguises change nothing that a policy needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from recipes.tasks.sparse import MOVES, Maze, Step, sea_as_floats, winding

N_NOISE_CHANNELS = 10
SIDE = 48
SPRITE = 3
GRAIN = 0.1


class KeyAndDoor(gymnasium.Env):
    """Three rooms in a row. The goal is in the first, behind a door whose key is in the far corner of the last.

    It is seen as (x, y, whether the key is held). A tile beside the start pays 0.05, and also ends the episode.
    """

    observation_space = spaces.Box(0, 20, (3,))
    action_space = spaces.Discrete(4)

    def __init__(self, seed: int) -> None:
        self.free = np.pad(np.ones((7, 19), bool), 1)
        self.free[:, [3, 9, 15]] = False
        rows = np.random.default_rng(seed).integers(1, 8, 3)
        self.free[rows, [3, 9, 15]] = True
        self.door = (rows[0], 3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = (4, 5)
        self.has_key = False
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        target = tuple(self.position + MOVES[action])
        if self.free[target] and (self.has_key or target != self.door):
            self.position = target
        self.has_key |= self.position == (7, 19)
        reward = {(1, 1): 1.0, (7, 6): 0.05}.get(self.position, 0.0)
        self.time = self.time + 1
        return self._observe(), reward, reward > 0, self.time >= 300, {}

    def _observe(self) -> np.ndarray:
        return np.array([*self.position, self.has_key], np.float32)


class Crate(gymnasium.Env):
    """A long hall, with a crate on a rail down its middle. It must be pushed from the far end back to the start.

    It is seen as (x, y, where the crate is). Once it is against the far wall, nothing can get behind it. A tile near
    the start pays 0.05, and ends the episode.
    """

    observation_space = spaces.Box(0, 16, (3,))
    action_space = spaces.Discrete(4)

    def __init__(self, seed: int) -> None:
        self.first_place = 12 + seed % 3

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = (0, 0)
        self.crate = self.first_place
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        row, column = (self.position + MOVES[action]).clip(0, (2, 16))
        push = MOVES[action][1]
        if (row, column) != (1, self.crate):
            self.position = row, column
        elif push and self.crate + push <= 16:
            self.position = (row, column)
            self.crate = self.crate + push
        reward = 1.0 if self.crate == 0 else 0.05 * (self.position == (2, 3))
        self.time += 1
        return self._observe(), float(reward), bool(reward), self.time >= 300, {}

    def _observe(self) -> np.ndarray:
        return np.array([*self.position, self.crate], np.float32)


def _lamp(state: np.ndarray) -> tuple[float, float, float]:
    return 0, 1, 0.7 * state[2:].sum()


class Sparse(NamedTuple):
    make: Callable[[int], gymnasium.Env]
    high: tuple[float, ...]  # Each feature runs from 0 to this.
    steps: int  # To train for, or twice as many as a picture.
    mark: Callable = _lamp  # From features between 0 and 1, a second square's row and column, and its brightness.


def mixed(env: gymnasium.Env, task: Sparse, seed: int) -> gymnasium.Env:
    """Channels of white noise, about as wide as the features, and then a random rotation of all of them."""
    rng = np.random.default_rng(seed)
    width = len(task.high) + N_NOISE_CHANNELS
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]

    def show(state: np.ndarray) -> np.ndarray:
        return (np.append(state / task.high, rng.normal(0, 0.3, N_NOISE_CHANNELS)) @ rotation).astype(np.float32)

    return gymnasium.wrappers.TransformObservation(env, show, spaces.Box(-np.inf, np.inf, (width,)))


def with_clock(env: gymnasium.Env, task: Sparse, seed: int) -> gymnasium.Env:
    return gymnasium.wrappers.TimeAwareObservation(gymnasium.wrappers.TimeLimit(env, 300))


def as_picture(env: gymnasium.Env, task: Sparse, seed: int) -> gymnasium.Env:
    """A bright square at the first two features, with another for a third, on a grainy ground."""
    rng = np.random.default_rng(seed)

    def show(state: np.ndarray) -> np.ndarray:
        picture = np.full((SIDE, SIDE, 1), 0.2)
        row, column = np.rint(state[:2] / task.high[:2] * (SIDE - SPRITE)).astype(int)
        picture[row : row + SPRITE, column : column + SPRITE] = 0.9
        *place, brightness = task.mark(state / task.high)
        row, column = np.rint(np.multiply(place, SIDE - SPRITE)).astype(int)
        picture[row : row + SPRITE, column : column + SPRITE] += brightness
        return (255 * (picture + rng.normal(0, GRAIN, picture.shape)).clip(0, 1)).astype(np.uint8)

    return gymnasium.wrappers.TransformObservation(env, show, spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8))


def with_joystick(env: gymnasium.Env, task: Sparse, seed: int) -> gymnasium.Env:
    """Two actions become the sign of one number, and four the main direction of a push in the plane."""
    directions = MOVES if env.action_space == spaces.Discrete(4) else np.array([[-1], [1]])
    space = spaces.Box(-1, 1, directions.shape[1:])
    return gymnasium.wrappers.TransformAction(env, lambda push: int((directions @ push).argmax()), space)


SPARSE = {
    "Maze": Sparse(lambda seed: Maze(winding(seed)), (20, 20), 15_000),
    "Sea": Sparse(lambda seed: sea_as_floats(20, seed), (1, 1), 8000),
    "Key": Sparse(KeyAndDoor, (8, 20, 1), 15_000),
    "Crate": Sparse(Crate, (2, 16, 16), 20_000, lambda state: (0.5, state[2], 0.45)),
}
DISGUISES: dict[str, Callable] = {
    "plain": lambda env, *_: env,
    "mixed": mixed,
    "clock": with_clock,
    "picture": as_picture,
    "joystick": with_joystick,
}


def disguised(task: str, disguise: str, seed: int) -> gymnasium.Env:
    return DISGUISES[disguise](SPARSE[task].make(seed), SPARSE[task], seed)
