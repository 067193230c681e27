"""How a network's outputs stand for actions: one for each action, or one for each choice of each dimension."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from kerashyper.spaces.dimensions import Dimensions, booleans

MAX_ACTIONS = 1024
DEFAULT_BINS = 17
MOST_AXES = 8  # That have landmarks of their own.
Code = Any  # An action as the replay holds it.


def action_codec(space: Space, bins: int = DEFAULT_BINS) -> "Actions":
    dimensions = Dimensions(space, bins)
    is_small = not any(dimensions.is_binned) and math.prod(dimensions.sizes) <= MAX_ACTIONS
    return ActionCodec(space) if is_small else DecoupledActions(dimensions)


class Actions(ABC):
    """The `n` outputs lie in groups of these `sizes`. An action takes one of each, and its value is their mean."""

    dimensions: Dimensions
    n: int
    sizes: tuple[int, ...]
    first: Code
    landmarks: np.ndarray  # The codes of a few actions that stand for all of them, in exploring.

    @property
    def space(self) -> Space:
        return self.dimensions.space

    @abstractmethod
    def decode(self, code: Code) -> Any: ...

    @abstractmethod
    def decode_batch(self, codes: np.ndarray) -> Any: ...

    @abstractmethod
    def encode(self, action: object) -> Code: ...

    @abstractmethod
    def random(self, rng: np.random.Generator, allowed: np.ndarray | None) -> Code: ...

    @abstractmethod
    def best(self, values: np.ndarray, allowed: np.ndarray | None) -> Code:
        """The action with the highest value in any of the functions, from values of shape (..., n, functions)."""

    @abstractmethod
    def flatten_mask(self, given: object) -> np.ndarray: ...

    @abstractmethod
    def nearest_landmarks(self, codes: np.ndarray) -> np.ndarray:
        """The position in `landmarks` for one code, or for each of a batch."""

    @abstractmethod
    def open_landmarks(self, allowed: np.ndarray | None) -> np.ndarray:
        """Which landmarks one mask allows, or each of a batch."""

    @abstractmethod
    def best_landmark(self, values: np.ndarray, choices: np.ndarray) -> Code:
        """As `best`, among the landmarks that `choices` marks."""

    def are_landmarks(self, codes: np.ndarray) -> np.ndarray | bool:
        return True

    def jittered(
        self, codes: np.ndarray, noise: float, allowed: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """A batch with each continuous dimension moved by Gaussian noise, whose deviation is in half ranges."""
        return codes

    def allows(self, allowed: np.ndarray, code: Code) -> bool:
        return bool(allowed[np.rint(code).astype(int)].all())

    def leaves_an_action(self, allowed: np.ndarray) -> bool:
        return bool(allowed.any())

    def of_whole_actions(self, coefficients: np.ndarray, means_of: Callable) -> np.ndarray:
        """Each output's coefficients as those of a whole action, in which every other dimension is greedy."""
        return coefficients

    def mask(self, observation: object, given: object, live: bool = True) -> np.ndarray | None:
        """Return which outputs are allowed, from `given` or else the observation, or None if all are."""
        if given is None and isinstance(observation, dict | Mapping):
            given = observation.get("action_mask")
        if given is None:
            return None
        if self.leaves_an_action(allowed := self.flatten_mask(given)):
            return allowed
        if live:
            raise ValueError("The action mask allows no action, in a state where the episode has not ended.")
        return None

    def stacked(self, masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
        """The results of `mask` for a batch, as one array; or None if everything is allowed."""
        if all(mask is None for mask in masks):
            return None
        return np.array([np.ones(self.n, bool) if mask is None else mask for mask in masks])


class ActionCodec(Actions):
    """Numbers the members of a small space from 0, with the last dimension changing fastest."""

    first = 0

    def __init__(self, space: Space) -> None:
        self.dimensions = dimensions = Dimensions(space, DEFAULT_BINS)
        self.n = math.prod(dimensions.sizes)
        self.sizes = (self.n,)
        self.landmarks = np.arange(self.n)
        self._all = np.ones(self.n, bool)
        places = np.unravel_index(np.arange(self.n), dimensions.sizes)
        self.table = np.stack([each[at] for each, at in zip(dimensions.choices, places, strict=True)], axis=1)
        self._numbers = {tuple(row): number for number, row in enumerate(self.table.tolist())}
        self._scalars = self.dimensions.unflatten(self.table).tolist() if space.shape == () else None

    def decode(self, code: int) -> Any:
        return self._scalars[code] if self._scalars else self.dimensions.unflatten(self.table[code])

    def decode_batch(self, codes: np.ndarray) -> Any:
        return self.dimensions.unflatten(self.table.take(codes, 0))

    def encode(self, action: object) -> int:
        if (number := self._numbers.get(tuple(self.dimensions.flatten(action).tolist()))) is None:
            raise self.dimensions.outside(action)
        return number

    def random(self, rng: np.random.Generator, allowed: np.ndarray | None) -> int:
        return int(rng.integers(self.n) if allowed is None else rng.choice(np.flatnonzero(allowed)))

    def best(self, values: np.ndarray, allowed: np.ndarray | None) -> Code:
        highest = values[..., 0] if values.shape[-1] == 1 else values.max(axis=-1)
        return (highest if allowed is None else np.where(allowed, highest, -np.inf)).argmax(-1)

    def nearest_landmarks(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def open_landmarks(self, allowed: np.ndarray | None) -> np.ndarray:
        return self._all if allowed is None else allowed

    def best_landmark(self, values: np.ndarray, choices: np.ndarray) -> int:
        return self.best(values, choices)

    def flatten_mask(self, given: object) -> np.ndarray:
        counts = self.dimensions.sizes
        if isinstance(given, dict | tuple) and self.space.shape is None:
            given = np.split(self.dimensions.joined_mask(given), np.cumsum(counts)[:-1])
            given = given if len(counts) > 1 else given[0]
        if len(counts) > 1 and isinstance(given, tuple | list) and tuple(map(np.size, given)) == counts:
            return functools.reduce(np.logical_and.outer, map(booleans, given)).ravel()
        mask = booleans(given)
        if mask.shape == counts:
            return mask.ravel()
        if mask.shape == (sum(counts),) == (self.n,):
            raise ValueError(
                f"A flat action mask of length {self.n} is ambiguous for {self.space}. "
                f"Give a tuple with one mask for each dimension, or an array of shape {counts}."
            )
        if mask.shape == (sum(counts),):
            return self.flatten_mask(np.split(mask, np.cumsum(counts)[:-1]))
        if mask.shape == (self.n,):
            return mask
        raise ValueError(f"The action mask has shape {mask.shape}, but {self.space} has {self.n} actions.")


class DecoupledActions(Actions):
    """Each dimension has values of its own (Seyde and others, 2023), so the cost grows with the sum of their sizes.

    A code holds the position of each dimension's output. A logged action between two bins has a fraction there.
    """

    def __init__(self, dimensions: Dimensions) -> None:
        self.dimensions = dimensions
        self.sizes = dimensions.sizes
        self.n = sum(dimensions.sizes)
        self._sizes = np.array(self.sizes)
        self._choices = np.concatenate(dimensions.choices, dtype=float)
        self.first = np.cumsum(self._sizes) - self._sizes
        # A row for each dimension, which repeats its last output until all are as long.
        self._places = self.first[:, None] + np.minimum(np.arange(max(self.sizes)), self._sizes[:, None] - 1)
        self._owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        # Half of the random choices among bins go to the bounds, which move a system furthest.
        self._odds = np.ones(self.n)
        for first, size in itertools.compress(zip(self.first, self.sizes, strict=True), dimensions.is_binned):
            self._odds[[first, first + size - 1]] = max(size / 2 - 1, 1)
        self.landmarks = self.first + np.unique(
            np.rint(_corners(len(self.sizes)) * (self._sizes - 1)).astype(int), axis=0
        )

    def decode(self, code: np.ndarray) -> Any:
        return self.dimensions.unflatten(self._choices[code])

    def decode_batch(self, codes: np.ndarray) -> Any:
        return self.decode(codes)

    def encode(self, action: object) -> np.ndarray:
        dimensions = self.dimensions
        code = self.first.astype(float)
        for at, (number, choices) in enumerate(zip(dimensions.flatten(action), dimensions.choices, strict=True)):
            low = float(choices[0])
            high = float(choices[-1])
            slack = 1e-6 * max(abs(low), abs(high))  # A log may hold a bound in another precision.
            if not (low - slack <= number <= high + slack if dimensions.is_binned[at] else number in choices):
                raise dimensions.outside(action)
            code[at] += np.interp(number, choices, np.arange(len(choices)))
        return code

    def weights(self, codes: np.ndarray) -> np.ndarray:
        """Each output's share in the value of each action: (..., dimensions) -> (..., n)."""
        distances = np.abs(codes[..., self._owners] - np.arange(self.n, dtype=np.float32))
        return np.maximum(1 - distances, 0) / np.float32(len(self.sizes))

    def random(self, rng: np.random.Generator, allowed: np.ndarray | None) -> np.ndarray:
        return self.best((-rng.exponential(size=self.n) / self._odds)[:, None], allowed)

    def best(self, values: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        rows = (values if allowed is None else np.where(allowed[..., None], values, -np.inf)).take(self._places, -2)
        if values.shape[-1] > 1:
            # One function chooses for all the dimensions.
            functions = rows.max(axis=-2, keepdims=True).sum(axis=-3, keepdims=True).argmax(axis=-1, keepdims=True)
            rows = np.take_along_axis(rows, functions, axis=-1)
        return self.first + rows[..., 0].argmax(axis=-1)

    def jittered(
        self, codes: np.ndarray, noise: float, allowed: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        deviations = noise * (self._sizes - 1) / 2 * self.dimensions.is_binned
        wanted = codes + deviations * rng.standard_normal(codes.shape)
        return self.best(-np.abs(np.arange(self.n) - wanted[..., self._owners])[..., None], allowed)

    def nearest_landmarks(self, codes: np.ndarray) -> np.ndarray:
        return np.square((codes[..., None, :] - self.landmarks) / self._sizes).sum(axis=-1).argmin(axis=-1)

    def open_landmarks(self, allowed: np.ndarray | None) -> np.ndarray:
        return np.asarray((np.ones(self.n, bool) if allowed is None else allowed)[..., self.landmarks].all(axis=-1))

    def best_landmark(self, values: np.ndarray, choices: np.ndarray) -> np.ndarray:
        own = self.landmarks[choices]
        return own[values[own].sum(axis=1).max(axis=1).argmax()]

    def are_landmarks(self, codes: np.ndarray) -> np.ndarray | bool:
        return (codes == self.landmarks[self.nearest_landmarks(codes)]).all(axis=-1)

    def flatten_mask(self, given: object) -> np.ndarray:
        return self.dimensions.joined_mask(given)

    def leaves_an_action(self, allowed: np.ndarray) -> bool:
        return bool(allowed[self._places].any(axis=1).all())

    def of_whole_actions(self, coefficients: np.ndarray, means_of: Callable) -> np.ndarray:
        greedy = self.first + means_of(coefficients)[:, self._places].argmax(axis=-1)
        best = np.take_along_axis(coefficients, greedy[..., None], axis=1)
        return best.mean(axis=1, keepdims=True) + (coefficients - best[:, self._owners]) / len(self.sizes)


def _corners(count: int) -> np.ndarray:
    """Points in a unit cube: a coarse grid, or in many dimensions its middle, the ends of its axes and some corners."""
    if count <= 2:
        return np.array(list(itertools.product(np.linspace(0, 1, 5 if count == 1 else 3), repeat=count)))
    corners = np.random.default_rng(0).choice([-1, 1], (4, count))
    directions = np.concatenate([np.eye(min(count, MOST_AXES), count), corners])
    return (1 + np.concatenate([np.zeros((1, count)), directions, -directions])) / 2
