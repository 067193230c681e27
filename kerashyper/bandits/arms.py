"""The arms' names, and which of them are on offer."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from kerashyper import checks

ArmsLike = int | Collection[Hashable]
MAX_ARMS = 100_000


class Arms:
    """Names are strings or numbers. A whole number k stands for the names 0 to k - 1."""

    def __init__(self, arms: Any, what: str = "`arms`") -> None:
        if isinstance(arms, Integral):
            arms = range(checks.whole("arms", arms, high=MAX_ARMS))
        if not _is_collection(arms) or isinstance(arms, Set):
            raise TypeError(f"{what} must be a number of arms, or their names in order. Received: {arms!r:.200}")
        if not 1 <= len(arms) <= MAX_ARMS:
            raise ValueError(f"{what} must have from 1 to {MAX_ARMS:,} arms, not {len(arms):,}.")
        self._positions: dict[Hashable, int] = {}
        for name in map(plain, arms):
            if not isinstance(name, str | int | float) or name != name:
                raise TypeError(f"An arm's name must be a string or a number, but {what} has {name!r:.200}.")
            if name in self._positions:
                raise ValueError(f"{what} has {name!r} twice.")
            self._positions[name] = len(self._positions)
        # NumPy would turn the 1 of [1, "a"] into "1".
        self.names = np.array(list(self._positions), None if len(set(map(type, self._positions))) == 1 else object)

    def __len__(self) -> int:
        return len(self.names)

    def positions(self, names: Iterable, what: str) -> np.ndarray:
        positions = []
        for name in names:
            try:
                positions.append(self._positions[name])
            except (KeyError, TypeError):
                raise ValueError(
                    f"{what} has {plain(name)!r:.80}, which is not one of the arms: {self.names.tolist()!r:.200}"
                ) from None
        return np.array(positions, np.intp)

    def mask(self, available: Any, n_rows: int) -> np.ndarray:
        """Which arms each row may be given, of shape (n_rows, arms)."""
        if available is None:
            return np.ones((n_rows, len(self)), bool)
        if not _is_collection(available):
            raise TypeError(f"`available` must be a list of arms, or one list a row. Received: {available!r:.200}")
        if hasattr(available, "columns"):
            available = _in_order(available, self)
        if not any(map(_is_collection, available)) and (len(available) or n_rows):
            return np.broadcast_to(self._offer(available, "`available`"), (n_rows, len(self)))
        if len(available) != n_rows:
            raise ValueError(f"There are {n_rows} contexts, but `available` has {len(available)} lists.")
        rows = [self._offer(offer, f"Row {row} of `available`") for row, offer in enumerate(available)]
        return np.array(rows, bool).reshape(n_rows, len(self))

    def _offer(self, offer: Any, what: str) -> np.ndarray:
        if not _is_collection(offer):
            raise TypeError(f"{what} must be a list of arms. Received: {offer!r:.200}")
        if self.names.dtype != bool and len(offer) and all(isinstance(item, bool | np.bool_) for item in offer):
            if len(offer) != len(self):
                raise ValueError(f"{what} is a mask of length {len(offer)}, but there are {len(self)} arms.")
            mask = np.array(list(offer))
        else:
            mask = np.zeros(len(self), bool)
            mask[self.positions(offer, what)] = True
            if mask.sum() < len(offer):
                raise ValueError(f"{what} names an arm twice. If it is a mask, make it boolean.")
        if not mask.any():
            raise ValueError(f"{what} offers no arm.")
        return mask


def plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _is_collection(value: object) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, str | bytes | Mapping)


def _in_order(frame: pd.DataFrame, arms: Arms) -> np.ndarray:
    """A DataFrame of masks, whose columns are arms, as an array."""
    mask = np.zeros((len(frame), len(arms)), bool)
    if (values := frame.to_numpy()).dtype != bool:
        raise TypeError("A DataFrame as `available` must have a boolean column for each arm.")
    mask[:, arms.positions(frame.columns, "`available`")] = values
    return mask
