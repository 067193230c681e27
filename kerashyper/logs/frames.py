"""Reading a log from a table with one row a step."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kerashyper import spellings
from kerashyper.logs.transitions import Columns, Rows, check_filled

ENDINGS = ("done", "dones", "terminal", "terminals")
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0}


class Names(NamedTuple):
    episode: str = "episode"
    step: str = "step"
    action: str | Sequence[str] = "action"
    reward: str = "reward"
    terminated: str = "terminated"
    observation: Sequence[str] | None = None


def read_frame(frame: pd.DataFrame, names: Names) -> Rows:
    frame = _flattened(frame)
    actions, observations = _sort_columns(frame, names)
    has_next = all(f"next_{name}" in frame for name in observations)
    if names.episode not in frame and not has_next:
        raise ValueError(
            f"The log needs a column {names.episode!r}, or else the next observation in columns such as "
            f"{'next_' + observations[0]!r}. Its columns are {list(frame)!r:.300}. `kerashyper.Log` takes other names."
        )
    frame, episodes, follows = _in_order(frame, names)
    labels, rewards = frame.index.to_numpy(), _numbers(frame[names.reward])
    terminated = _flags(frame, names.terminated)
    chosen = {key: _values(frame[name]) for key, name in actions.items()}
    # An episode's last row may hold its last observation alone.
    is_last = np.zeros(len(frame), bool) if episodes is None else np.diff(episodes, append=-1) != 0
    has_acted = ~(is_last & np.isnan(rewards))
    terminated[:-1] |= terminated[1:] & ~has_acted[1:] & follows[:-1]
    check_filled({names.reward: rewards} | {actions[key]: each for key, each in chosen.items()}, labels, has_acted)
    seen = {name: _values(frame[name]) for name in observations}
    check_filled(seen, labels)
    later = {name: _values(frame[f"next_{name}"]) for name in observations if has_next}
    check_filled(later, labels, has_acted & ~terminated, "next_")
    if names.terminated not in frame and episodes is not None:
        _warn_of_unmarked_ends(rewards[has_acted], episodes[has_acted], names.terminated)
    if observations == ["observation"]:
        seen, later = {"": seen["observation"]}, later and {"": later["observation"]}
    return Rows(seen, chosen, rewards, terminated, follows & ~_flags(frame, "truncated"), episodes, labels, later)


def _flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """With a column for each entry of cells that are dicts, and none for the index that `to_csv` writes."""
    if not len(frame):
        raise ValueError("The log has no rows.")
    if all(frame.index.names):
        frame = frame.reset_index(drop=any(name in frame for name in frame.index.names))
    frame = frame.set_axis([".".join(map(str, np.atleast_1d(name))).strip(". ") for name in frame], axis=1)
    if frame.columns.has_duplicates:
        raise ValueError(f"The log has the column {frame.columns[frame.columns.duplicated()][0]!r} twice.")
    pieces = [
        pd.json_normalize(column.tolist()).add_prefix(f"{name}.").set_axis(frame.index)
        if isinstance(column.iloc[0], Mapping)
        else column
        for name, column in frame.items()
        if not re.fullmatch(r"Unnamed: \d+", str(name))
    ]
    return pd.concat(pieces, axis=1).dropna(how="all")


def _sort_columns(frame: pd.DataFrame, names: Names) -> tuple[dict[str, str], list[str]]:
    """The action's columns by their keys in it, and the observation's."""
    if isinstance(action := names.action, str):
        parts = {name[len(action) + 1 :]: name for name in frame if name.startswith((f"{action}.", f"{action}_"))}
        actions = {key: name for key, name in parts.items() if key != "mask"}
        actions = {"": action} if action in frame or not actions else actions
    else:
        actions = {name: name for name in action}
    given = [getattr(names, role) for role in ("episode", "step", "terminated") if getattr(names, role) != role]
    for name in (names.reward, *actions.values(), *given, *(names.observation or ())):
        if name not in frame:
            raise ValueError(
                f"The log has no column {name!r}. Its columns are {list(frame)!r:.300}. "
                "`kerashyper.Log` takes other names, and read_csv another separator."
            )
    roles = {names.episode, names.step, names.reward, names.terminated, "truncated", *actions.values()}
    others = [name for name in frame if name not in roles]
    nexts = {f"next_{name}" for name in others} & set(others)
    observations = list(names.observation or [name for name in others if name not in nexts])
    if not observations:
        raise ValueError("The log has no column of observations.")
    if names.observation is None:
        if doubtful := [name for name in others if name.lower() in (*ENDINGS, "terminated", "step", "episode")]:
            raise ValueError(
                f"Column {doubtful[0]!r} of the log would be taken for an observation. Give its role, as in "
                "Log(table, terminated='done'), where a time limit does not count as terminated; or drop it."
            )
        if nexts and (lacking := [name for name in observations if f"next_{name}" not in nexts]):
            raise ValueError(
                f"The log has {min(nexts)!r}, but no column {'next_' + lacking[0]!r}. Give all of the next observation "
                "or none of it. If it is known before acting, list it in Log(table, observation=[...])."
            )
    return actions, observations


def _in_order(frame: pd.DataFrame, names: Names) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray]:
    """The rows without repeats, their episodes' numbers, and whether each is followed by its next step."""
    if names.episode not in frame:
        return frame, None, np.arange(len(frame)) < len(frame) - 1
    check_filled({names.episode: frame[names.episode].to_numpy()}, frame.index.to_numpy())
    episodes, column = pd.factorize(frame[names.episode], sort=True)[0], frame.get(names.step)
    if column is None:
        steps = frame.groupby(episodes).cumcount().to_numpy()
    else:
        is_time = column.dtype.kind in "mM"
        steps = column.groupby(episodes).rank(method="dense").to_numpy() if is_time else _numbers(column)
        check_filled({names.step: steps}, frame.index.to_numpy())
    order = np.lexsort([steps, episodes])
    repeats = np.flatnonzero((np.diff(episodes[order]) == 0) & (np.diff(steps[order]) == 0))
    first, second = (frame.iloc[order[rows]].astype(str).fillna("") for rows in (repeats, repeats + 1))
    if len(clashes := np.argwhere(first.to_numpy() != second.to_numpy())):
        row, at = clashes[0]
        raise ValueError(
            f"Rows {first.index[row]} and {second.index[row]} of the log have the same {names.episode!r} and "
            f"{names.step!r}, but differ in column {frame.columns[at]!r}."
        )
    order = np.delete(order, repeats + 1)
    episodes, strides = episodes[order], np.diff(steps[order])
    is_inside = np.diff(episodes) == 0
    usual = np.median(strides[is_inside]) if is_inside.any() else 1
    if (strides[is_inside] % 1 == 0).all() and (strides[is_inside] == 1).any():
        usual = 1
    return frame.iloc[order], episodes, np.append(is_inside & (strides < 1.5 * usual), False)


def _numbers(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_text := np.isnan(numbers) & column.notna().to_numpy()).any():
        raise ValueError(
            f"Column {column.name!r} of the log has {column.iloc[is_text.argmax()]!r:.80} in row "
            f"{column.index[is_text.argmax()]}, where a number is needed."
        )
    return numbers


def _flags(frame: pd.DataFrame, name: str) -> np.ndarray:
    if name not in frame:
        return np.zeros(len(frame), bool)
    codes, values = pd.factorize(frame[name], use_na_sentinel=False)
    flags = np.array([_TRUTH.get(str(value).strip().lower(), -1) for value in values])[codes]
    if (row := flags.argmin()) >= 0 > flags[row]:
        raise ValueError(
            f"Column {name!r} of the log has {frame[name].iloc[row]!r:.80} in row {frame.index[row]}, "
            "where true or false is needed."
        )
    return flags > 0


def _values(column: pd.Series) -> np.ndarray:
    """Numbers as floats, with more axes for cells that are arrays, and categories as objects."""
    where, cells = f"Column {column.name!r} of the log", column.dropna()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(object).to_numpy()
    if column.dtype.kind in "biuf" or not len(cells):
        return _numbers(column)
    if column.dtype.kind in "mM":
        raise ValueError(f"{where} {spellings.DATES}")
    if np.ndim(example := cells.iloc[0]):
        return _stacked(column, np.shape(example), where)
    distinct = pd.Series(cells.unique())
    if 2 * pd.to_numeric(distinct, errors="coerce").notna().sum() >= len(distinct):
        return _numbers(column)
    texts = distinct.astype(str).tolist()
    if texts[0].startswith(("[", "{")):
        raise ValueError(f"{where} holds lists or dicts as text, such as {texts[0]!r:.40}. Give each entry a column.")
    if fault := spellings.fault_of(texts, may_be_unique=len(texts) < len(cells)):
        raise ValueError(f"{where} {fault}")
    forms: dict[str, str] = {}
    for text in texts:
        if (other := forms.setdefault(spellings.plain_form(text), text)) != text:
            raise ValueError(f"{where} spells a category in two ways: {other!r:.80} and {text!r:.80}.")
    return column.astype("str").to_numpy(object)


def _stacked(column: pd.Series, shape: tuple[int, ...], where: str) -> np.ndarray:
    cells: list[Any] = [np.full(shape, np.nan) if np.ndim(cell) == 0 and pd.isna(cell) else cell for cell in column]
    for name, cell in zip(column.index, cells, strict=True):
        if np.shape(cell) != shape:
            raise ValueError(f"{where} has shape {np.shape(cell)} in row {name}, and {shape} before.")
    if (stack := np.array(cells)).dtype.kind not in "biuf":
        raise ValueError(f"{where} holds lists of things other than numbers.")
    return stack


def _warn_of_unmarked_ends(rewards: np.ndarray, episodes: np.ndarray, name: str) -> None:
    lasts = np.flatnonzero(np.diff(episodes, append=-1))
    lengths = np.diff(lasts, prepend=-1)
    jumps = rewards[lasts] - rewards[lasts - 1]
    ends_pay = abs(jumps.mean()) > max(5 * jumps.std() / len(jumps) ** 0.5, 0.5 * rewards.std())
    if len(lasts) >= 10 and (ends_pay or np.mean(lengths == lengths.max()) < 0.5):
        warnings.warn(
            f"The log has no column {name!r}, so each episode counts as cut short, and its last reward is not learnt. "
            f"But the episodes {'end with unusual rewards' if ends_pay else 'differ in length'}. If they end by "
            "themselves, add that column, true in their last rows.",
            stacklevel=6,
        )


def flattened_arrays(tree: Any, prefix: str = "") -> Columns:
    """The arrays in nested dicts and tuples."""
    if isinstance(tree, Mapping | tuple):
        entries = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        return {name: x for key, each in entries for name, x in flattened_arrays(each, f"{prefix}{key}.").items()}
    array = np.asarray(tree)
    return {prefix[:-1]: array.astype(object) if array.dtype.kind == "U" else array}
