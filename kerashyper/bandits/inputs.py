"""From a call's arguments to a model's inputs."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from kerashyper.bandits.arms import Arms, plain
from kerashyper.bandits.columns import MAX_SIZE, Columns, Rows, as_floats
from kerashyper.bandits.model import ModelInput
from kerashyper.bandits.sparse_rows import FOLDED_WIDTH, SparseRows
from kerashyper.runtime.archive import Json
from kerashyper.tables import TableLike, as_table
from kerashyper.tables.containers import Table

MOST_DENSE = 2048  # Sparse inputs that are wider than this, products included, stay sparse.


class Call(NamedTuple):
    """A call's tables, before they are compared with earlier ones.

    Attributes:
        features: The arms' features, one arm a row. If each context has its own arms, theirs follow each other.
        stride: How far apart two contexts' arms are in `features`: 0 if they are shared.
    """

    contexts: Table
    arms: Arms
    features: Table | None = None
    stride: int = 0

    @property
    def n_rows(self) -> int:
        return self.contexts.shape[0]

    @classmethod
    def read(cls, contexts: TableLike | None, arm_features: TableLike, named: Arms | None, n_rows: int = 1) -> "Call":
        """`n_rows` counts only if nothing else tells it."""
        if (named is None) == (arm_features is None):
            raise ValueError(
                "A bandit needs either `arms` when it is made, or `arm_features` in each call, but not both. "
                "To name arms that have features, pass a DataFrame whose index holds the names."
            )
        contexts = None if contexts is None else as_table(contexts, "contexts")
        if named is not None:
            return cls(np.zeros((n_rows, 0)) if contexts is None else contexts, named)
        features = as_table(arm_features, "arm_features")
        stride = 0
        if features.ndim > 3 or not np.prod(features.shape):
            raise ValueError(
                "`arm_features` must have shape (arms, features) or (rows, arms, features), and not be empty. "
                f"Received shape {features.shape}"
            )
        if features.ndim == 3:
            n_rows, stride, width = features.shape
            features = np.reshape(features, (-1, width))
            if contexts is not None and contexts.shape[0] != n_rows:
                raise ValueError(
                    f"There are {contexts.shape[0]} contexts, but `arm_features` has {n_rows} sets of arms."
                )
        names = features.index if isinstance(features, pd.DataFrame) else stride or features.shape[0]
        arms = Arms(names, "The index of `arm_features`")
        return cls(np.zeros((n_rows, 0)) if contexts is None else contexts, arms, features, stride)


def checked_column(values: ArrayLike, what: str) -> np.ndarray:
    column = values if isinstance(values, np.ndarray) else np.array(values, object)
    if column.ndim > 1 and column.shape[1:] != (1,):
        raise ValueError(f"`{what}` must have one value a row. Received shape {column.shape}")
    return column.reshape(-1)


def feedback(arms: object, rewards: ArrayLike) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The number of rows, and the row, arm and reward of each choice. In slates, NaN means no feedback."""
    arms, rewards = (each if isinstance(each, np.ndarray) else np.array(each, object) for each in (arms, rewards))
    if arms.ndim != 2 or arms.shape[1] == 1:
        arms = checked_column(arms, "arms")
        rewards = checked_rewards(rewards)
        return len(arms), np.arange(len(arms)), arms, rewards
    if rewards.shape != arms.shape:
        raise ValueError(f"Slates of shape {arms.shape} need rewards of that shape. Received shape {rewards.shape}")
    is_known = ~pd.isna(rewards)
    rows = np.nonzero(is_known)[0]
    return len(arms), rows, arms[is_known], checked_rewards(rewards[is_known], rows)


def checked_rewards(rewards: ArrayLike, rows: np.ndarray | None = None) -> np.ndarray:
    column = checked_column(rewards, "rewards")
    numbers = as_floats(column).astype(np.float64)
    if np.count_nonzero(valid := np.abs(numbers) <= MAX_SIZE) < len(numbers):
        at = np.argmin(valid)
        raise ValueError(
            f"The reward in row {at if rows is None else rows[at]} is {plain(column[at])!r:.80}, where a number of "
            f"size at most {MAX_SIZE:g} is needed. Leave out the rows whose rewards have not arrived."
        )
    return numbers


class Inputs:
    """Joins a context and an arm's features into one vector, which only ever grows at its end.

    Each entry is the product of one of (1, context) and one of (1, features). A network needs only the entries
    with a 1. A linear model needs them all (`crossed`), or the context could not change which arm is best.
    With `is_sparse` they are not joined, and the model forms the products that are not zero.
    """

    def __init__(
        self, contexts: Columns, features: Columns | None, crossed: bool, sizes: list | None, is_sparse: bool
    ) -> None:
        self.contexts = contexts
        self.features = features
        self._crossed = crossed
        self.is_sparse = is_sparse
        self._sizes = sizes or [self._size()]
        self._pairs: np.ndarray | None = None

    @classmethod
    def of(cls, call: Call, crossed: bool, can_grow: bool) -> "Inputs":
        features = None if call.features is None else Columns.of(call.features, "arm_features", not can_grow)
        inputs = cls(Columns.of(call.contexts, "contexts", not can_grow), features, crossed, None, False)
        has_sparse = sparse.issparse(call.contexts) or sparse.issparse(call.features)
        inputs.is_sparse = has_sparse and can_grow and inputs.width() > MOST_DENSE
        return inputs

    def _size(self) -> list[int]:
        return [self.contexts.width, self.features.width if self.features else 0]

    def width(self, more_contexts: int = 0, more_features: int = 0) -> int:
        """Of a model's dense input."""
        if self.is_sparse:
            return FOLDED_WIDTH * (1 + bool(self.features))
        contexts, features = self._size()
        contexts = contexts + more_contexts
        features = features + more_features
        return contexts + features + self._crossed * contexts * features

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.contexts.shape) if len(self.contexts.shape) > 1 and not self.features else (self.width(),)

    def check(self, call: Call) -> tuple[Rows, Rows | None]:
        return self.contexts.check(call.contexts), self.features.check(call.features) if self.features else None

    def note_growth(self) -> None:
        if self._size() != self._sizes[-1]:
            self._sizes.append(self._size())
            self._pairs = None

    def join(self, contexts: Rows, features: Rows | None, places: np.ndarray) -> ModelInput:
        """One input a context; or with features, one for each of the rows `places`, of shape (contexts, arms)."""
        x = self.contexts.encode(contexts)
        if self.is_sparse:
            described = self.features.encode(features) if self.features and features else None
            return SparseRows(_as_sparse(x), None if described is None else _as_sparse(described), places)
        x = _as_dense(x)
        if self.features is None or features is None:
            return x
        if self._pairs is None:
            self._pairs = self._list_pairs()
        left = _with_one(x)
        right = _with_one(_as_dense(self.features.encode(features.take(places.ravel()))))
        right = right.reshape(*places.shape, -1)
        return (left[:, None, self._pairs[0]] * right[:, :, self._pairs[1]]).reshape(places.size, -1)

    def _list_pairs(self) -> np.ndarray:
        pairs = []
        for before, after in zip([[0, 0], *self._sizes], self._sizes, strict=False):
            left, right = np.indices((after[0] + 1, after[1] + 1)).reshape(2, -1)
            wanted = ((left > before[0]) | (right > before[1])) & (self._crossed | (left * right == 0))
            pairs.append([left[wanted], right[wanted]])
        return np.concatenate(pairs, axis=1)

    def describe(self) -> Json:
        features = asdict(self.features) if self.features else None
        tables = {"contexts": asdict(self.contexts), "arm_features": features}
        return tables | {"sizes": self._sizes, "is_sparse": self.is_sparse}

    @classmethod
    def restore(cls, saved: Json, crossed: bool) -> "Inputs":
        features = Columns(**saved["arm_features"]) if saved["arm_features"] else None
        return cls(Columns(**saved["contexts"]), features, crossed, saved["sizes"], saved["is_sparse"])


def _as_sparse(x: np.ndarray | sparse.csr_array) -> sparse.csr_array:
    return x if sparse.issparse(x) else sparse.csr_array(x.reshape(len(x), -1), dtype=np.float64)


def _as_dense(x: Any) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x


def _with_one(x: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones((len(x), 1)), x.reshape(len(x), -1)], axis=1)
