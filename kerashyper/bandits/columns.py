"""Turning users' arrays and DataFrames into numbers, with categories as one-hot."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kerashyper.bandits.arms import plain
from kerashyper.tables import FROM_ARROW, Table, schema

MAX_CATEGORIES = 1_000
MAX_SIZE = 1e30  # Differences of such numbers still fit in float32, and their squares in float64.


class Rows(NamedTuple):
    """A checked table: its numbers, (n, ...), and its categories' names, (n, columns), with None for missing."""

    numbers: np.ndarray | sparse.csr_array
    categories: np.ndarray

    def take(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(self.numbers[rows], self.categories[rows])


@dataclass
class Columns:
    """What the first table looked like, and the categories met since. All its fields are JSON.

    Attributes:
        names: The columns' names, or None for an array.
        shape: The shape of a row.
        categorical: The positions of the columns that hold categories.
        known: A (number within `categorical`, category) pair for each one-hot feature. They follow the numbers,
            and are only ever added to.
        is_pixels: Rows are uint8 images, and are kept so.
    """

    what: str
    names: list | None
    shape: list[int]
    categorical: list[int]
    known: list
    is_pixels: bool = False

    def __post_init__(self) -> None:
        self._numeric = np.delete(np.arange(self.shape[0]), self.categorical)
        self._slots: dict[tuple[int, str], int] = {}
        self._spellings: list[dict[str, str]] = [{} for _ in self.categorical]
        known = self.known
        self.known = []
        self.add([(column, category) for column, category in known])

    @classmethod
    def of(cls, table: Table, what: str, all_categories: bool) -> "Columns":
        """With `all_categories`, those in the cells are known from the start, as declared ones always are."""
        if not isinstance(table, pd.DataFrame) and (table.dtype != object or table.ndim > 2):
            return cls(what, None, list(table.shape[1:]), [], [], table.dtype == np.uint8 and table.ndim > 2)
        frame = pd.DataFrame(table)
        names = _names(frame, what) if isinstance(table, pd.DataFrame) else None
        series = [column for _, column in frame.items()]
        if names and len(names) == 1 and {";", "\t"} & set(str(names[0])):
            raise ValueError(
                f"`{what}` has the single column {names[0]!r:.80}, as if a file had been read with the wrong "
                "separator. Give read_csv the right `sep`."
            )
        categorical = [at for at, column in enumerate(series) if _holds_categories(column, what)]
        columns = cls(what, names, [len(series)], categorical, [])
        known: list = [
            (number, _category(category))
            for number, at in enumerate(categorical)
            if _is_declared(series[at])
            for category in series[at].cat.categories
        ]
        if all_categories:
            known += [pair for pairs in columns.new_categories(columns.check(table)).values() for pair in pairs]
        known = list(dict.fromkeys(known))
        columns.check_room(known)
        columns.add(known)
        return columns

    @property
    def width(self) -> int:
        return math.prod(self.shape) - len(self.categorical) + len(self.known)

    def check(self, table: Table) -> Rows:
        cells: Any = self._cells(table) if isinstance(table, pd.DataFrame) else table
        if list(cells.shape[1:]) != self.shape:
            raise ValueError(
                f"Each row of `{self.what}` must have shape {tuple(self.shape)}, as before. "
                f"Received shape {cells.shape}"
            )
        if not self.categorical:
            return Rows(self._numbers(cells), np.empty((cells.shape[0], 0), object))
        cells = cells.toarray() if sparse.issparse(cells) else cells
        categories = [self._categories(number, cells[:, at].tolist()) for number, at in enumerate(self.categorical)]
        return Rows(self._numbers(cells[:, self._numeric]), np.array(categories, object).T)

    def _categories(self, number: int, cells: list) -> list[str | None]:
        """Each cell's category, in the spelling that was met first."""
        names = [_category(cell) for cell in cells]
        new = dict[str, str]()
        known = self._spellings[number]
        respelt = {}
        for name, cell in dict(zip(names, cells, strict=True)).items():
            if name is None or (number, name) in self._slots:
                continue
            form = schema.plain_form(name)
            respelt[name] = known.get(form) or new.setdefault(form, name)
            if form not in known and (rival := schema.rival_of(name, isinstance(cell, str), known.values())):
                raise ValueError(
                    f"{self._column(self.categorical[number])} has {plain(cell)!r:.80}, where it has had categories "
                    f"such as {rival!r:.80}. Give them as they were given before."
                )
        return [respelt.get(name, name) if name is not None else None for name in names]

    def _cells(self, frame: pd.DataFrame) -> np.ndarray:
        names = frame.columns.tolist()
        if names == (list(range(len(names))) if self.names is None else self.names):
            return frame.to_numpy()
        if self.names is None and frame.attrs.get(FROM_ARROW):
            return frame.to_numpy()  # Earlier releases took these by position, and saved no names.
        if self.names is None:
            raise ValueError(
                f"`{self.what}` first came as an array, so the column {names[0]!r} and the rest cannot be matched by "
                "name. Pass `.to_numpy()`, or use DataFrames from the start."
            )
        positions = {name: at for at, name in enumerate(_names(frame, self.what))}
        wanted = [schema.spelt_as(name, positions) for name in self.names]
        missing = [name for name in wanted if name not in positions]
        matched = set(wanted)
        extra = [name for name in positions if name not in matched]
        if missing or extra:
            faults = [
                f"{kind} columns {found}" for kind, found in (("lacks the", missing), ("has new", extra)) if found
            ]
            raise ValueError(f"`{self.what}` {' and '.join(faults)}.")
        return frame.to_numpy()[:, [positions[name] for name in wanted]]

    def _numbers(self, cells: Any) -> Any:
        if self.is_pixels:
            if cells.dtype != np.uint8:
                raise ValueError(f"`{self.what}` must be uint8 images, as before. Received dtype {cells.dtype}")
            return cells
        is_sparse = sparse.issparse(cells)
        numbers = cells if is_sparse else as_floats(cells)
        valid = np.abs(numbers.data if is_sparse else numbers) <= MAX_SIZE
        if np.count_nonzero(valid) == valid.size:
            return numbers
        first = np.argmin(valid)
        place = tuple(at[first] for at in cells.tocoo().coords) if is_sparse else np.unravel_index(first, valid.shape)
        cure = "Replace the text with a number." if isinstance(cells[place], str) else "Fill in missing values first."
        raise ValueError(
            f"{self._column(self._numeric[place[1]])} has {plain(cells[place])!r:.80} in row {place[0]}, where a "
            f"number of size at most {MAX_SIZE:g} is needed. {cure}"
        )

    def _column(self, at: int) -> str:
        return f"Column {int(at) if self.names is None else self.names[at]!r} of `{self.what}`"

    def new_categories(self, rows: Rows) -> dict[int, list[tuple[int, str]]]:
        """The categories not known yet, by the row in which each first appears."""
        first_rows: dict[tuple[int, str], int] = {}
        for row, categories in enumerate(rows.categories.tolist() if self.categorical else ()):
            for pair in enumerate(categories):
                if pair not in self._slots and pair[1] is not None:
                    first_rows.setdefault(pair, row)
        new: dict[int, list] = {}
        for pair, row in first_rows.items():
            new.setdefault(row, []).append(pair)
        return new

    def check_no_ids(self, pairs: list[tuple[int, str]], n_rows: int, table: Table) -> None:
        """Ids that arrive a few rows at a time show only after `n_rows` in all."""
        for number, count in Counter(number for number, _ in pairs).items():
            at = self.categorical[number]
            is_declared = self.names and isinstance(table, pd.DataFrame) and _is_declared(table.get(self.names[at]))
            if len(self._spellings[number]) + count >= n_rows >= schema.ID_ROWS and not is_declared:
                raise ValueError(
                    f"{self._column(at)} {schema.IDS} To go on with what has been learnt, fill it with None."
                )

    def check_room(self, pairs: list[tuple[int, str]], can_grow: bool = True) -> None:
        if pairs and not can_grow:
            raise ValueError(
                f"{self._column(self.categorical[pairs[0][0]])} has the new category {pairs[0][1]!r:.80}, and a "
                "torso's input cannot grow. From the first call on, give the column a pandas.CategoricalDtype of all "
                "its values."
            )
        for number, count in Counter(number for number, _ in [*self.known, *pairs]).items():
            if count > MAX_CATEGORIES:
                raise ValueError(
                    f"{self._column(self.categorical[number])} would have {count:,} categories, and the limit is "
                    f"{MAX_CATEGORIES:,}. Drop it if it is an id, or encode it if it is text."
                )

    def add(self, pairs: list[tuple[int, str]]) -> None:
        for pair in pairs:
            self._slots[pair] = len(self.known)
            self._spellings[pair[0]].setdefault(schema.plain_form(pair[1]), pair[1])
            self.known.append(list(pair))

    def encode(self, rows: Rows) -> np.ndarray | sparse.csr_array:
        """A category that is missing or not known sets no feature."""
        if not self.categorical:
            return rows.numbers
        one_hot = np.zeros((len(rows.numbers), len(self.known) + 1))
        slots = [[self._slots.get(pair, -1) for pair in enumerate(row)] for row in rows.categories.tolist()]
        np.put_along_axis(one_hot, np.array(slots, np.intp), 1, axis=1)
        return np.concatenate([rows.numbers, one_hot[:, :-1]], axis=1)


def as_floats(cells: np.ndarray) -> np.ndarray:
    """NaN stands for whatever is not a number."""
    if cells.dtype in (np.float32, np.float64):
        return cells
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    if cells.dtype.kind not in "OU":
        return np.full(cells.shape, np.nan)
    return np.array([_float(cell) for cell in cells.flat], np.float64).reshape(cells.shape)


def _float(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _category(cell: object) -> str | None:
    if isinstance(cell, str):
        return cell
    if pd.isna(cell) is True:
        return None
    # One missing value turns a column of integer codes into floats.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _names(frame: pd.DataFrame, what: str) -> list:
    names = [name if isinstance(name, int) else str(name) for name in frame.columns.tolist()]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"`{what}` has the column {repeated[0]!r} twice.")
    return names


def _is_declared(column: pd.Series | None) -> bool:
    return column is not None and isinstance(column.dtype, pd.CategoricalDtype)


def _holds_categories(column: pd.Series, what: str) -> bool:
    where = f"Column {column.name!r} of `{what}`"
    if (kind := schema.kind_of(column, where, may_be_unique=what == "arm_features")) == "array":
        raise ValueError(f"{where} holds lists, but a column must be all numbers or all categories.")
    return kind == "category"
