"""Any action space as a list of dimensions, each with a few choices."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from kerashyper.spaces.labels import Labels
from kerashyper.spaces.nesting import Path, leaves_of, name_of

MAX_CHOICES = 1024
MAX_CHOICES_IN_ALL = 8192
LARGEST_BOUND = 1e15  # Many envs write the largest float where they mean no bound.
_name = partial(name_of, "action")


class Dimensions:
    """A `Box` has `bins` evenly spaced choices in each dimension, with both bounds among them.

    Attributes:
        choices: The numbers that each dimension can take, in rising order.
        is_binned: Whether a dimension is a `Box`'s, so that neighbouring choices are alike.
    """

    def __init__(self, space: Space, bins: int) -> None:
        self.space = space
        self._bins = bins
        self.leaves = list(leaves_of(space, "action"))
        n_dimensions = sum(math.prod(leaf.shape) for _, leaf in self.leaves)
        self._refuse_beyond(MAX_CHOICES_IN_ALL, n_dimensions, "dimensions")
        if not n_dimensions:
            raise ValueError(f"The action space {space} is empty.")
        pairs = [(choices, leaf) for path, leaf in self.leaves for choices in self._choices(path, leaf, bins)]
        self.choices = [choices for choices, _ in pairs]
        self.is_binned = tuple(isinstance(leaf, spaces.Box) for _, leaf in pairs)
        self.sizes = tuple(map(len, self.choices))
        self._refuse_beyond(MAX_CHOICES_IN_ALL, sum(self.sizes), "choices over all its dimensions")

    @property
    def is_continuous(self) -> bool:
        """Whether every dimension is a range of floats, and so has as many choices as there are bins."""
        kinds = zip(self.choices, self.is_binned, strict=True)
        return all(is_binned and own.dtype.kind == "f" for own, is_binned in kinds) and set(self.sizes) == {self._bins}

    def _choices(self, path: Path, leaf: Any, bins: int) -> Iterator[np.ndarray]:
        if isinstance(leaf, spaces.Box):
            low = leaf.low.astype(float).ravel()
            high = leaf.high.astype(float).ravel()
            if not leaf.is_bounded() or np.abs([low, high]).max(initial=0) > LARGEST_BOUND:
                raise ValueError(
                    f"{_name(path)} has the space {leaf}, which is not bounded. Give it the lowest and the highest "
                    "useful values as `low` and `high`, since they are what the bins span."
                )
            for row in np.linspace(low, high, bins, axis=1):
                yield np.unique((row if leaf.dtype.kind == "f" else row.round()).astype(leaf.dtype))
            return
        is_binary = isinstance(leaf, spaces.MultiBinary)
        counts = np.full(leaf.shape, 2) if is_binary else leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        for count, start in zip(np.ravel(counts), np.ravel(0 * counts if is_binary else leaf.start), strict=True):
            self._refuse_beyond(MAX_CHOICES, int(count), "choices in one dimension")
            yield np.arange(int(start), int(start) + int(count)).astype(leaf.dtype)

    def _refuse_beyond(self, limit: int, count: int, unit: str) -> None:
        if count > limit:
            raise ValueError(f"The action space {self.space!s:.200} has {count:,} {unit}. The limit is {limit:,}.")

    def flatten(self, action: object) -> np.ndarray:
        """One number for each dimension."""
        pieces = []
        try:
            for path, leaf in self.leaves:
                value = leaf.positions(_pick(action, path)) if isinstance(leaf, Labels) else _pick(action, path)
                pieces.append(np.asarray(value).reshape(math.prod(leaf.shape)))
            return np.concatenate(pieces, dtype=float)
        except (LookupError, TypeError, ValueError):
            raise self.outside(action) from None

    def outside(self, action: object) -> ValueError:
        return ValueError(f"The action {action!r:.200} is outside the action space {self.space!s:.200}.")

    def unflatten(self, numbers: np.ndarray) -> Any:
        """A member of the space; or, from rows of numbers, a batch as a vector env takes it."""
        if (space := self.space).shape is not None:
            return member(space, numbers)
        ends = np.cumsum([math.prod(leaf.shape) for _, leaf in self.leaves])
        pieces = zip(np.split(numbers, ends[:-1], axis=-1), self.leaves, strict=True)
        arrays = ((member(leaf, piece), leaf) for piece, (_, leaf) in pieces)
        return nest(space, (x if isinstance(leaf, spaces.Box | Labels) else x[()] for x, leaf in arrays))

    def joined_mask(self, given: object) -> np.ndarray:
        """One mask over all the choices, from masks that are joined, listed by dimension, or nested as the space is.

        In the last form, an entry that is None or missing allows everything.
        """
        if isinstance(given, tuple | list) and all(map(_is_flat, given)) and tuple(map(len, given)) == self.sizes:
            return booleans(np.concatenate(given))
        if isinstance(given, Mapping | tuple) and self.space.shape is None and not _is_flat(given):
            if unknown := isinstance(given, Mapping) and set(given) - {path[0] for path, _ in self.leaves}:
                raise ValueError(f"The action mask has the entry {unknown.pop()!r}, which {self.space} lacks.")
            sizes = iter(self.sizes)
            pieces = []
            for path, leaf in self.leaves:
                count = sum(next(sizes) for _ in range(math.prod(leaf.shape)))
                piece = _pick_if_given(given, path)
                pieces.append(np.ones(count, bool) if piece is None else self._joined(piece, count, path))
            return np.concatenate(pieces)
        return self._joined(given, sum(self.sizes), ())

    def _joined(self, given: object, count: int, path: Path) -> np.ndarray:
        mask = booleans(np.concatenate(given, axis=None) if isinstance(given, tuple) and not _is_flat(given) else given)
        if mask.size != count:
            raise ValueError(f"{_name(path)} has {count} choices over its dimensions, but its mask has {mask.size}.")
        return mask.ravel()


def member(leaf: Any, numbers: np.ndarray) -> Any:
    """A member of a space that has no children, or a batch of them, from numbers along the last axis."""
    array = numbers.astype(leaf.dtype).reshape(numbers.shape[:-1] + leaf.shape)
    return leaf.labels[array] if isinstance(leaf, Labels) else array


def nest(space: Space, leaves: Iterator[Any]) -> Any:
    """The next of `leaves` for each leaf of the space, in its dicts and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: nest(child, leaves) for key, child in space.items()}
    return tuple(nest(child, leaves) for child in space) if isinstance(space, spaces.Tuple) else next(leaves)


def booleans(given: object) -> np.ndarray:
    mask = np.asarray(given)
    allowed = mask == 1
    if np.count_nonzero(mask) != np.count_nonzero(allowed):
        raise ValueError(f"An action mask holds 1 for allowed and 0 for forbidden. Received: {given!r:.200}")
    return allowed


def _is_flat(given: object) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim == 1 and given.dtype != object
    return isinstance(given, tuple | list) and all(map(np.isscalar, given))


def _pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def _pick_if_given(value: Any, path: Path) -> Any:
    for key in path:
        value = None if value is None else value.get(key) if isinstance(value, Mapping) else value[key]
    return value
