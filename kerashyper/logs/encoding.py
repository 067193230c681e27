"""Spaces that fit a log's columns, and whole columns in the forms that a replay holds."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space, spaces

from kerashyper.logs.transitions import Columns, Transitions
from kerashyper.spaces.actions import MAX_ACTIONS, Actions, DecoupledActions
from kerashyper.spaces.labels import Labels
from kerashyper.spaces.nesting import Path
from kerashyper.spaces.observations import Encoded, ObservationCodec
from kerashyper.tables.schema import spelt_as

MOST_CATEGORIES = 1000
MOST_WHOLE_ACTIONS = 64
MOST_OTHER_ACTIONS = 17
# More whole values than that are still choices if each has this many rows: where they lie far apart, and otherwise.
ROWS_AN_ID = 3
ROWS_A_CHOICE = 20
TAIL_SHARE = 0.002  # The actions at each end that do not count towards their usual range.
LEAST_ROWS_TO_TRIM = 50
MOST_OUTSIDE = 0.05  # Of the rows.
NEAR = 0.1  # Of a `Box`'s width.


def observation_space(columns: Columns) -> Space:
    def leaf(name: str, column: np.ndarray) -> Space:
        if column.dtype == object:
            return _labels(name, column)
        if column.dtype == np.uint8 and column.ndim > 2:
            return spaces.Box(0, 255, column.shape[1:], np.uint8)
        if not name and column.ndim == 1 and _is_whole(column) and column.min() >= 0:
            return spaces.Discrete(int(column.max()) + 1)
        return spaces.Box(-np.inf, np.inf, column.shape[1:])

    return _joined({name: leaf(name, column) for name, column in columns.items()})


def action_space(columns: Columns) -> Space:
    """It holds no value beyond those that were logged, and its bins leave out any that lie far from the rest."""

    def leaf(name: str, column: np.ndarray) -> Space:
        if column.dtype == object:
            return _labels(name or "action", column)
        kind: Any = np.int64 if _is_whole(column) else np.float64
        values = np.unique(column).astype(kind)
        low, high = (np.asarray(bound, kind) for bound in _usual_range(column))
        is_few = len(values) <= (MOST_WHOLE_ACTIONS if kind is np.int64 else MOST_OTHER_ACTIONS)
        if column.ndim == 1 and (is_few or (kind is np.int64 and _are_ids(name, len(column), len(values), high - low))):
            is_run = kind is np.int64 and values[-1] - values[0] == len(values) - 1
            return spaces.Discrete(len(values), start=values[0]) if is_run else Labels(values.tolist())
        if kind is np.int64 and (counts := np.ptp(column, axis=0).astype(kind) + 1).max() <= MOST_WHOLE_ACTIONS:
            return spaces.MultiDiscrete(counts, start=column.min(axis=0).astype(kind))
        return spaces.Box(low, high, low.shape, kind)

    return _joined({name: leaf(name, column) for name, column in columns.items()})


def _usual_range(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most along each axis, of the values that are within the others' own range of them."""
    if len(column) < LEAST_ROWS_TO_TRIM:
        return column.min(axis=0), column.max(axis=0)
    tail = math.ceil(TAIL_SHARE * len(column))
    numbers = column.astype(float)
    low, high = np.partition(numbers, [tail, -1 - tail], axis=0)[[tail, -1 - tail]]
    is_near = (np.abs(numbers - (low + high) / 2) <= 1.5 * (high - low)) | (low == high)
    return numbers.min(axis=0, where=is_near, initial=np.inf), numbers.max(axis=0, where=is_near, initial=-np.inf)


def _are_ids(name: str, n_rows: int, n_values: int, width: float) -> bool:
    """Whole numbers that recur, while most of those between them never occur, name things. Bins would invent others."""
    is_sparse = n_rows >= ROWS_AN_ID * n_values and 4 * n_values < width
    if n_values <= MAX_ACTIONS:
        return is_sparse or n_rows >= ROWS_A_CHOICE * n_values
    if is_sparse:
        raise ValueError(
            f"Column {name or 'action'!r} of the log has {n_values:,} recurring numbers, like ids, and the limit is "
            f"{MAX_ACTIONS:,}. If they are amounts, give their range: Log(table, action_space=Box(low, high, ()))."
        )
    return False


def _is_whole(column: np.ndarray) -> bool:
    return column.dtype.kind in "biu" or not (column % 1).any()


def _labels(name: str, column: np.ndarray) -> Labels:
    if len(labels := pd.unique(column)) > MOST_CATEGORIES:
        raise ValueError(
            f"Column {name!r} of the log has {len(labels):,} categories, and the limit is {MOST_CATEGORIES:,}. "
            "Drop it if it is an id."
        )
    return Labels(sorted(np.asarray(label).item() for label in labels))


def _joined(leaves: dict[str, Space]) -> Space:
    return leaves[""] if "" in leaves else spaces.Dict(leaves)


def _for_leaves(
    columns: Columns, leaves: list[tuple[Path, Any]], rows: np.ndarray, what: str, is_checked: bool = True
) -> list[np.ndarray]:
    """Each leaf's numbers, with labels as positions. A `Dict` takes columns by name, and others in order."""
    arrays = []
    unused = list(columns)
    for path, leaf in leaves:
        name = spelt_as(".".join(map(str, path)), columns)
        size = math.prod(leaf.shape)
        if any(isinstance(key, str) for key in path) or name in columns:
            own = (
                [name]
                if name in columns
                else [each for each in columns if re.match(rf"{re.escape(name)}\W*_?\d", each)]
            )
        else:
            sizes = np.cumsum([columns[each][:1].size for each in unused])
            own = unused[: np.searchsorted(sizes, size) + 1] if path else unused
        unused = [each for each in unused if each not in own]
        if sum(columns[each][:1].size for each in own) != size:
            raise ValueError(
                f"The {what} {name + ' ' if name else ''}needs {size} number{'s' * (size > 1)} for its space "
                f"{leaf!s:.100}, but the log has {own or list(columns)!r:.300} for it."
            )
        pieces = [columns[each].reshape(len(rows), -1) for each in own]
        given = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        array = leaf.positions(given) if isinstance(leaf, Labels) else given
        if array.dtype == object:
            array = pd.to_numeric(array.ravel(), errors="coerce").reshape(array.shape)
        if not (valid := _is_inside(array, leaf, what) if is_checked else np.isfinite(array)).all():
            row, at = np.argwhere(~valid)[0]
            column = own[np.searchsorted(np.cumsum([piece.shape[1] for piece in pieces]), at, "right")]
            raise ValueError(
                f"Column {column or what!r} of the log has {np.asarray(given[row, at]).item()!r:.80} in row "
                f"{rows[row]}, which is outside the {what}'s space {leaf!s:.200}."
            )
        arrays.append(array)
    return arrays


def _is_inside(array: np.ndarray, leaf: Space, what: str) -> np.ndarray:
    if isinstance(leaf, spaces.Box):
        if what == "observation" and leaf.dtype != np.uint8:
            return np.abs(array) < np.finfo(np.float32).max
        low = leaf.low.ravel().astype(float)
        high = leaf.high.ravel().astype(float)
        slack = 1e-6 * np.maximum(abs(low), abs(high))  # A log may hold a bound in another precision.
        return (array >= low - slack) & (array <= high + slack)
    places = array - np.ravel(getattr(leaf, "start", 0))
    return (places >= 0) & (places < _counts(leaf)) & (places % 1 == 0)


def _counts(leaf: Any) -> np.ndarray:
    return np.ravel(
        2 if isinstance(leaf, spaces.MultiBinary) else leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    )


def observation_leaves(log: Transitions, codec: ObservationCodec) -> list[np.ndarray]:
    return _for_leaves(log.observations, codec.leaves, log.observation_rows, "observation")


def encoded_observations(log: Transitions, codec: ObservationCodec) -> Encoded:
    """What `codec.encode` gives for each, stacked."""
    arrays = dict(zip((path for path, _ in codec.leaves), observation_leaves(log, codec), strict=True))
    count = len(log.observation_rows)
    return codec.encode_leaves(lambda path, leaf: arrays[path].reshape(count, *leaf.shape or ()), (count,))


def _action_leaves(log: Transitions, actions: Actions, is_checked: bool = False) -> list[np.ndarray]:
    return _for_leaves(log.actions, actions.dimensions.leaves, log.observation_rows[log.starts], "action", is_checked)


def action_numbers(log: Transitions, actions: Actions) -> np.ndarray:
    """What `Dimensions.flatten` gives for each, stacked. They may lie outside the space."""
    return np.concatenate(_action_leaves(log, actions), axis=1, dtype=float)


def actions_outside(log: Transitions, actions: Actions, most: float) -> np.ndarray:
    """For each dimension of each action. Beyond this share of the rows, the log is for another space and is refused."""
    pairs = zip(_action_leaves(log, actions), actions.dimensions.leaves, strict=True)
    is_outside = ~np.concatenate([_is_inside(array, leaf, "action") for array, (_, leaf) in pairs], axis=1)
    if is_outside.any(axis=1).mean() > most:
        _action_leaves(log, actions, is_checked=True)
    return is_outside


def within(log: Transitions, actions: Actions) -> Transitions:
    """Without the few steps whose actions are far outside a `Box`. Those that are nearly inside count as its bound."""
    is_outside = actions_outside(log, actions, MOST_OUTSIDE)
    dimensions = actions.dimensions
    if not is_outside.any():
        return log
    if is_outside[:, ~np.array(dimensions.is_binned)].any():
        _action_leaves(log, actions, is_checked=True)
    low, high = np.array([choices[[0, -1]] for choices in dimensions.choices], float).T
    numbers = action_numbers(log, actions)
    return log.without((np.abs(numbers - numbers.clip(low, high)) > NEAR * (high - low)).any(axis=1, where=is_outside))


def action_codes(log: Transitions, actions: Actions) -> np.ndarray:
    pairs = zip(action_numbers(log, actions).T, actions.dimensions.choices, strict=True)
    places = np.stack([np.interp(numbers, choices, np.arange(len(choices))) for numbers, choices in pairs], axis=1)
    if isinstance(actions, DecoupledActions):
        return places + actions.first
    return np.ravel_multi_index(tuple(places.round().astype(int).T), actions.dimensions.sizes)


def allowed_actions(log: Transitions, actions: Actions) -> np.ndarray | None:
    if (masks := log.observations.get("action_mask")) is None:
        return None
    distinct, places = np.unique(masks, axis=0, return_inverse=True)
    allowed = [actions.mask(None, mask, live=False) for mask in distinct]
    return np.array([np.ones(actions.n, bool) if mask is None else mask for mask in allowed])[places]
