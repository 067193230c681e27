"""How a network's outputs stand for actions: one for each action, or one for each choice of each dimension."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from kerashyper.envs.dimensions import Dimensions, booleans

MAX_ACTIONS, DEFAULT_BINS = 1024, 17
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

    @property
    def space(self) -> Space:
        return self.dimensions.space

    @abstractmethod
    def decode(self, code: Code) -> Any: ...

    @abstractmethod
    def decode_batch(self, codes: Sequence[Code]) -> Any: ...

    @abstractmethod
    def encode(self, action: Any) -> Code: ...

    @abstractmethod
    def random(self, rng: np.random.Generator, allowed: np.ndarray | None) -> Code: ...

    @abstractmethod
    def best(self, values: np.ndarray, allowed: np.ndarray | None) -> Code:
        """The action with the highest value in any of the functions, from values of shape (n, functions)."""

    @abstractmethod
    def flatten_mask(self, given: Any) -> np.ndarray: ...

    def allows(self, allowed: np.ndarray, code: Code) -> bool:
        return bool(allowed[np.rint(code).astype(int)].all())

    def leaves_an_action(self, allowed: np.ndarray) -> bool:
        return bool(allowed.any())

    def of_whole_actions(self, coefficients: np.ndarray, mean_index: np.ndarray) -> np.ndarray:
        """Each output's coefficients as those of a whole action, in which every other dimension is greedy."""
        return coefficients

    def mask(self, observation: Any, given: Any, live: bool = True) -> np.ndarray | None:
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


class ActionCodec(Actions):
    """Numbers the members of a small space from 0, with the last dimension changing fastest."""

    first = 0

    def __init__(self, space: Space) -> None:
        self.dimensions = dimensions = Dimensions(space, DEFAULT_BINS)
        self.n = math.prod(dimensions.sizes)
        self.sizes = (self.n,)
        places = np.unravel_index(np.arange(self.n), dimensions.sizes)
        self.table = np.stack([each[at] for each, at in zip(dimensions.choices, places, strict=True)], axis=1)
        self._numbers = {tuple(row): number for number, row in enumerate(self.table.tolist())}
        self._scalars = self.dimensions.unflatten(self.table).tolist() if space.shape == () else None

    def decode(self, code: int) -> Any:
        return self._scalars[code] if self._scalars else self.dimensions.unflatten(self.table[code])

    def decode_batch(self, codes: Sequence[int]) -> Any:
        return self.dimensions.unflatten(self.table[list(codes)])

    def encode(self, action: Any) -> int:
        if (number := self._numbers.get(tuple(self.dimensions.flatten(action).tolist()))) is None:
            raise self.dimensions.outside(action)
        return number

    def random(self, rng: np.random.Generator, allowed: np.ndarray | None) -> int:
        return int(rng.integers(self.n) if allowed is None else rng.choice(np.flatnonzero(allowed)))

    def best(self, values: np.ndarray, allowed: np.ndarray | None) -> int:
        highest = values[:, 0] if values.shape[1] == 1 else values.max(axis=1)
        return int((highest if allowed is None else np.where(allowed, highest, -np.inf)).argmax())

    def flatten_mask(self, given: Any) -> np.ndarray:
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
        self.dimensions, self.sizes, self.n = dimensions, dimensions.sizes, sum(dimensions.sizes)
        self._sizes, self._choices = np.array(self.sizes), np.concatenate(dimensions.choices, dtype=float)
        self.first = np.cumsum(self._sizes) - self._sizes
        # A row for each dimension, which repeats its last output until all are as long.
        self._places = self.first[:, None] + np.minimum(np.arange(max(self.sizes)), self._sizes[:, None] - 1)
        self._owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        # Half of the random choices among bins go to the bounds, which move a system furthest.
        self._odds = np.ones(self.n)
        for first, size in itertools.compress(zip(self.first, self.sizes, strict=True), dimensions.is_binned):
            self._odds[[first, first + size - 1]] = max(size / 2 - 1, 1)

    def decode(self, code: np.ndarray) -> Any:
        return self.dimensions.unflatten(self._choices[code])

    def decode_batch(self, codes: Sequence[np.ndarray]) -> Any:
        return self.decode(np.array(codes, int).reshape(-1, len(self.sizes)))

    def encode(self, action: Any) -> np.ndarray:
        dimensions, code = self.dimensions, self.first.astype(float)
        for at, (number, choices) in enumerate(zip(dimensions.flatten(action), dimensions.choices, strict=True)):
            low, high = float(choices[0]), float(choices[-1])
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
        rows = (values if allowed is None else np.where(allowed[:, None], values, -np.inf))[self._places]
        # One function chooses for all the dimensions.
        function = 0 if values.shape[1] == 1 else rows.max(axis=1).sum(axis=0).argmax()
        return self.first + rows[..., function].argmax(axis=1)

    def flatten_mask(self, given: Any) -> np.ndarray:
        return self.dimensions.joined_mask(given)

    def leaves_an_action(self, allowed: np.ndarray) -> bool:
        return bool(allowed[self._places].any(axis=1).all())

    def of_whole_actions(self, coefficients: np.ndarray, mean_index: np.ndarray) -> np.ndarray:
        greedy = self.first + (coefficients @ mean_index)[:, self._places].argmax(axis=-1)
        best = np.take_along_axis(coefficients, greedy[..., None], axis=1)
        return best.mean(axis=1, keepdims=True) + (coefficients - best[:, self._owners]) / len(self.sizes)
