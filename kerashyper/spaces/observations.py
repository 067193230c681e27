"""Turning the observations of any supported Gymnasium space into arrays for a network."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, iterate

from kerashyper.spaces.config import is_text
from kerashyper.spaces.labels import Labels
from kerashyper.spaces.nesting import Path, leaves_of, name_of
from kerashyper.tables import as_frame
from kerashyper.tables.schema import spelt_as

MAX_STATES = 1_000_000
MAX_VECTOR_WIDTH = 100_000
_name = partial(name_of, "observation")
Shape = tuple[int, ...]
Encoded = list[np.ndarray]


class Part(NamedTuple):
    """One array of an encoded observation.

    A "state" is the number of a lone Discrete observation. A "vector" joins everything that is not an
    image, with categories as one-hot. An "image" has three axes, in the env's own order.
    """

    kind: str
    shape: tuple[int, ...]
    dtype: str
    n_states: int = 0
    channels_first: bool = False

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Height, width and channels."""
        return (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape

    def halved(self) -> "Part":
        height, width, channels = self.image_shape
        if self.dtype != "uint8" or height % 2 or width % 2 or min(height, width) < 10:
            return self
        sides = height // 2, width // 2
        return self._replace(shape=(channels, *sides) if self.channels_first else (*sides, channels))


class ObservationCodec:
    """Checks observations against their space and encodes them as `parts`: images first, then the rest.

    With `halves`, each picture of bytes whose sides are even is stored and learnt from at half its height and width.
    `images` has each one's part before that. With `as_vector`, a lone Discrete is one-hot too.
    """

    def __init__(self, space: Space, halves: bool = False, as_vector: bool = False) -> None:
        self.space = space
        every = list(leaves_of(space, "observation"))
        self.leaves = leaves = [(path, leaf) for path, leaf in every if not is_text(leaf)]
        self.left_out = [_name(path) for path, leaf in every if is_text(leaf)]
        if self.left_out and not leaves:
            raise ValueError(f"{self.left_out[0]} has a Text space, which is not supported. Turn it into numbers.")
        self.images = [(path, leaf, part) for path, leaf in leaves if (part := _image_part(leaf))]
        self.others = [(path, leaf) for path, leaf in leaves if not _image_part(leaf)]
        self.parts = [part.halved() if halves else part for _, _, part in self.images]
        self._is_state = len(leaves) == 1 and isinstance(leaves[0][1], spaces.Discrete) and not as_vector
        self._plain_states = (
            range(int(space.start), int(space.start + space.n))
            if type(space) is spaces.Discrete and self._is_state
            else None
        )
        if self._is_state:
            n_states = int(leaves[0][1].n)
            _refuse_beyond(MAX_STATES, n_states, "states", space)
            self.parts.append(Part("state", (), "int32", n_states))
        elif self.others:
            width = sum(spaces.flatdim(leaf) for _, leaf in self.others)
            _refuse_beyond(MAX_VECTOR_WIDTH, width, "numbers, counting categories as one-hot", space)
            self.parts.append(Part("vector", (width,), "float32"))
        if not self.parts or 0 in self.parts[-1].shape:
            raise ValueError(f"The observation space {space} is empty.")

    def encode(self, observation: object) -> Encoded:
        if hasattr(observation, "columns"):
            if len(rows := self.split(observation)) != 1:
                raise ValueError(f"One observation is one row, but this table has {len(rows)}. Use `predict`.")
            observation = rows[0]
        # A plain state is the commonest observation, and arrays would take most of its time.
        if self._plain_states and type(observation) is int and observation in self._plain_states:
            return [np.array(observation - self._plain_states.start, np.int32)]
        return self.encode_leaves(lambda path, leaf: _numbered(_pick(observation, path), leaf, path))

    def encode_each(self, observations: list) -> Encoded:
        """Each part stacked along a first axis."""
        return list(map(np.array, zip(*map(self.encode, observations), strict=True)))

    def encode_batch(self, batch: object, places: np.ndarray) -> Encoded:
        """The same for a vector env's batch, of which only the observations at `places` are read."""

        def pick(path: Path, leaf: Space) -> np.ndarray:
            return _numbered(np.asarray(_pick(batch, path)).take(places, 0), leaf, path)

        return self.encode_leaves(pick, (len(places),))

    def encode_leaves(self, pick: Callable[[Path, Space], object], rows: Shape = ()) -> Encoded:
        """`pick` gives each leaf's numbers, with labels as their positions, for one observation or for `rows`."""
        if self._is_state:
            path, leaf = self.others[0]
            return [np.array(_categories(pick(path, leaf), leaf, path, rows), np.int32)]
        encoded = self._resized([_image(pick(path, leaf), leaf, part, path, rows) for path, leaf, part in self.images])
        if self.others:
            pieces = [_vector(pick(path, leaf), leaf, path, rows) for path, leaf in self.others]
            encoded.append(pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1))
        return encoded

    def _resized(self, pictures: Encoded) -> Encoded:
        """From the shapes of `images` to those of `parts`, with any axes in front."""
        for number, part in enumerate(self.parts[: len(pictures)]):
            if pictures[number].shape[-3:] != part.shape:
                pictures[number] = _halved(pictures[number], part.channels_first)
        return pictures

    def is_batch(self, given: Any) -> bool:
        """Whether it has an axis more than one observation. What could be either, such as one row, is one."""
        if hasattr(given, "columns"):
            return len(given) != 1
        path, leaf = self.leaves[0]
        if isinstance(given, list) and (not given or (path and isinstance(given[0], dict))):
            return True
        if isinstance(given, list) and path and isinstance(path[0], int) and isinstance(given[0], tuple):
            return not isinstance(self.space[0], spaces.Tuple)  # type: ignore[index]
        value = _pick(given, path)
        if isinstance(value, tuple) and isinstance(value[-1], dict):
            return False  # What `reset` returns, which `encode` explains.
        shape = np.shape(value)
        return {shape, leaf.shape} != {(), (1,)} and shape != leaf.shape and shape[1:] == leaf.shape

    def split(self, batch: object) -> list[Any]:
        """Return the observations in a list, array or table of them, or in a batch as a vector env gives it."""
        if hasattr(batch, "columns") and isinstance(frame := as_frame(batch), pd.DataFrame):
            batch = (
                frame.rename(columns=str).to_dict("records")
                if isinstance(self.space, spaces.Dict)
                else frame.to_numpy()
            )
        is_dict = isinstance(self.space, spaces.Dict) and isinstance(batch, dict)
        if is_dict or (isinstance(self.space, spaces.Tuple) and isinstance(batch, tuple)):
            return list(iterate(batch_space(self.space), batch))
        rows = batch if isinstance(batch, list | tuple) else np.asarray(batch)
        shape = self.space.shape
        if isinstance(rows, np.ndarray) and shape is not None and rows.shape == shape:
            raise ValueError(f"This is one observation of shape {shape}, not a batch of them. Use `act`.")
        return list(rows)


def _image_part(space: Space) -> Part | None:
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    is_bytes = space.dtype.kind in "biu" and space.low.min(initial=0) >= 0 and space.high.max(initial=0) <= 255
    dtype = "uint8" if is_bytes else "float32"
    # A small matrix, or one of floats, is more often a table of features than a picture.
    if len(shape) == 2 and min(shape) >= (16 if is_bytes and space.high.max() > 1 else 64):
        return Part("image", (1, *shape), dtype, channels_first=True)
    if len(shape) == 4 and min(shape[1:3]) >= 5 and shape[3] <= 4:
        return Part("image", (shape[0] * shape[3], *shape[1:3]), dtype, channels_first=True)
    if len(shape) == 3:
        is_square_last = shape[1] == shape[2] != shape[0]
        channels_first = is_square_last or (shape[0] != shape[1] and shape[0] < shape[2])
        part = Part("image", shape, dtype, channels_first=channels_first)
        return part if min(part.image_shape[:2]) >= 5 else None
    return None


def _pick(observation: Any, path: Path) -> Any:
    whole = observation
    for depth, key in enumerate(path):
        try:
            observation = observation[key]
        except (KeyError, IndexError, TypeError):
            # A table spells nesting with dots.
            name = ".".join(map(str, path))
            if isinstance(whole, dict | pd.Series) and (given := spelt_as(name, whole.keys())) in whole:
                return whole[given]
            if len(path) == 1 and "." in name:
                return _pick(whole, tuple(name.split(".")))
            raise ValueError(f"{_name(path[:depth])} has no entry {key!r}, which its space declares.") from None
    return observation


def _array(value: object, space: Space, path: Path, rows: Shape) -> np.ndarray:
    """Here and below, `rows` is the shape of a batch, or empty for one observation."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        hint = " reset() returns (observation, info): pass the first." if isinstance(value, tuple) else ""
        raise ValueError(f"{_name(path)} must be numbers of shape {space.shape}. Received: {value!r:.200}.{hint}")
    if (shape := array.shape[len(rows) :]) != space.shape and {shape, space.shape} != {(), (1,)}:
        raise ValueError(
            f"{_name(path)} has shape {shape}, but the agent expects shape {space.shape}. "
            "`agent.make_env()` gives an env that is preprocessed as in training."
        )
    return array


def _finite(array: np.ndarray, path: Path) -> np.ndarray:
    array = array.astype(np.float32, copy=False)
    if np.count_nonzero(np.isfinite(array)) < array.size:  # This takes half the time of `all`.
        raise ValueError(f"{_name(path)} holds NaN or an infinite value.")
    return array


def _numbered(value: Any, space: Space, path: Path) -> Any:
    if not isinstance(space, Labels):
        return value
    if ((positions := space.positions(value)) < 0).any():
        unknown = np.ravel(np.asarray(value, object))[positions.argmin()]
        raise ValueError(f"{_name(path)} is {np.asarray(unknown).item()!r}, which is outside its space {space}.")
    return positions


def _categories(value: Any, space: Any, path: Path, rows: Shape = ()) -> np.ndarray:
    array = _array(value, space, path, rows)
    array = array.reshape(rows + space.shape) - space.start
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    if not (is_valid := (array >= 0) & (array < counts) & (array % 1 == 0)).all():
        value = value[is_valid.reshape(*rows, -1).all(axis=-1).argmin()] if rows else value
        shown = f"'{value}'" if isinstance(value, str) else value
        raise ValueError(f"{_name(path)} is {shown}, which is outside its space {space}.")
    return array.astype(np.int64)


def _vector(value: object, space: Any, path: Path, rows: Shape = ()) -> np.ndarray:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _finite(_array(value, space, path, rows), path).reshape(*rows, -1)
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    one_hot = np.zeros((*rows, counts.sum()), np.float32)
    ones = counts.cumsum() - counts + _categories(value, space, path, rows).reshape(*rows, -1)
    np.put_along_axis(one_hot, ones, 1, axis=-1)
    return one_hot


def _image(value: object, space: Any, part: Part, path: Path, rows: Shape = ()) -> np.ndarray:
    array = _array(value, space, path, rows)
    if part.dtype == "float32":
        array = _finite(array, path)
    elif array.dtype != np.uint8:
        if not ((array >= 0) & (array <= 255) & (array == np.floor(array))).all():
            raise ValueError(
                f"{_name(path)} must hold whole numbers from 0 to 255, as its space declares. "
                f"Received {array.dtype} values from {array.min()} to {array.max()}."
            )
        array = array.astype(np.uint8)
    return (np.moveaxis(array, -1, -3) if len(space.shape) == 4 else array).reshape(rows + part.shape)


def _halved(pictures: np.ndarray, channels_first: bool) -> np.ndarray:
    """The rounded mean of each 2 × 2 block."""
    pictures = pictures if channels_first else np.moveaxis(pictures, -1, -3)
    rows = np.add(pictures[..., ::2, :], pictures[..., 1::2, :], dtype=np.uint16)
    means = ((rows[..., ::2] + rows[..., 1::2] + 2) >> 2).astype(np.uint8)
    return means if channels_first else np.moveaxis(means, -3, -1)


def _refuse_beyond(limit: int, size: int, unit: str, space: Space) -> None:
    if size > limit:
        raise ValueError(f"The observation space {space!s:.200} has {size:,} {unit}. The limit is {limit:,}.")


def n_bytes(parts: list[Part]) -> int:
    return sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts)
