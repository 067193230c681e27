"""Reading a log from a table with one row a step."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kerashyper.logs import ordering
from kerashyper.logs.report import Reading
from kerashyper.logs.transitions import Columns, Rows, check_filled
from kerashyper.tables import schema

LEAST_TIMESTAMP = 1e7  # A date such as 20240131 is above it, as are Unix times.
LEAST_EPISODES = 20  # With a different value in each, for a column to be their id.
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")
ENDINGS = ("done", "dones", "terminal", "terminals")
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0}


class Names(NamedTuple):
    episode: str = "episode"
    step: str = "step"
    action: str | Sequence[str] = "action"
    reward: str = "reward"
    terminated: str = "terminated"
    observation: Sequence[str] | None = None


def read_frame(frame: pd.DataFrame, names: Names, has_rewards: bool = True) -> tuple[Rows, Reading]:
    n_rows = len(frame)
    frame = _flattened(frame)
    frame = _with_names(frame, names)
    left_out = {"empty": n_rows - len(frame)}
    if not has_rewards:
        frame[names.reward] = 0.0
    actions, observations = _sort_columns(frame, names)
    if not has_rewards:
        frame[names.reward] = frame[names.reward].where(frame[list(actions.values())].notna().any(axis=1))
    has_next = all(f"next_{name}" in frame for name in observations)
    if names.episode not in frame and not has_next:
        raise ValueError(
            f"The log needs a column {names.episode!r}, or else the next observation in columns such as "
            f"{'next_' + observations[0]!r}. Its columns are {list(frame)!r:.300}. `kerashyper.Log` takes other names."
        )
    frame, episodes, follows = _in_order(frame, names, list(actions.values()), left_out)
    labels = frame.index.to_numpy()
    rewards = _numbers(frame[names.reward])
    chosen = {key: _values(frame[name]) for key, name in actions.items()}
    # An episode's last row may hold its last observation alone.
    is_last = np.zeros(len(frame), bool) if episodes is None else np.diff(episodes, append=-1) != 0
    has_acted = ~(is_last & np.isnan(rewards))
    terminated = _flags(frame, names.terminated, has_acted)
    terminated[:-1] |= terminated[1:] & ~has_acted[1:] & follows[:-1]
    check_filled({names.reward: rewards} | {actions[key]: each for key, each in chosen.items()}, labels, has_acted)
    seen = {name: _values(frame[name]) for name in observations}
    check_filled(seen, labels)
    if names.observation is None and observations != ["observation"]:
        for name, column in seen.items():
            _check_is_feature(name, column, episodes)
    later = {name: _values(frame[f"next_{name}"]) for name in observations if has_next}
    check_filled(later, labels, has_acted & ~terminated, "next_")
    if has_rewards and names.terminated not in frame and episodes is not None:
        _warn_of_unmarked_ends(rewards[has_acted], episodes[has_acted], names.terminated)
    if observations == ["observation"]:
        seen = {"": seen["observation"]}
        later = later and {"": later["observation"]}
    follows &= ~_flags(frame, "truncated", has_acted)
    roles = {role: getattr(names, role, role) for role in ("episode", "step", "reward", "terminated", "truncated")}
    used = {*roles.values(), *actions.values(), *observations, *(f"next_{name}" for name in observations if has_next)}
    roles = {role: name for role, name in roles.items() if name in frame}
    reading = Reading(roles, [name for name in frame if name not in used], left_out)
    return Rows(seen, chosen, rewards, terminated, follows, episodes, labels, later), reading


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


def _with_names(frame: pd.DataFrame, names: Names) -> pd.DataFrame:
    """A column that is wanted by name gets that name, whatever its own case and spacing."""
    actions = [names.action] if isinstance(names.action, str) else names.action
    wanted = [names.episode, names.step, names.reward, names.terminated, "truncated", *actions]
    wanted += [*(names.observation or ()), *(f"next_{name}" for name in names.observation or frame)]
    frame = frame.rename(columns={schema.spelt_as(name, frame): name for name in wanted})
    if not isinstance(action := names.action, str) or action in frame:
        return frame
    prefixes = (f"{action}.".casefold(), f"{action}_".casefold())
    parts = [name for name in frame if name.casefold().startswith(prefixes)]
    return frame.rename(columns={name: action + name[len(action) :] for name in parts})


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


def _in_order(
    frame: pd.DataFrame, names: Names, actions: list[str], left_out: dict[str, int]
) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray]:
    """The rows, their episodes' numbers, and whether each is followed by its next step. It adds to `left_out`."""
    ranks = ordering.ranks_of(frame[names.step]) if names.step in frame else None
    if names.episode not in frame:
        if ranks is not None and ranks.max() + 1 == len(frame):
            frame = frame.iloc[np.argsort(ranks)]
        return frame, None, np.arange(len(frame)) < len(frame) - 1
    episodes = ordering.episode_numbers(frame[names.episode], ranks)
    order = np.argsort(episodes, kind="stable") if ranks is None else np.lexsort([ranks, episodes])
    terminated = _flags(frame, names.terminated, False)
    if ranks is None:
        others = frame.drop(columns=[names.episode, names.reward, *actions])
        ordering.check_row_order(others.iloc[order], episodes[order], terminated[order])
    else:
        repeats = np.flatnonzero((np.diff(episodes[order]) == 0) & (np.diff(ranks[order]) == 0))
        _check_are_repeats(frame.iloc[order[repeats]], frame.iloc[order[repeats + 1]], names)
        order = np.delete(order, repeats + 1)
        left_out["exact repeats of another row"] = len(repeats)
    is_late = ordering.after_an_end(episodes[order], terminated[order], names.episode)
    order = order[~is_late]
    left_out["after their episode had terminated"] = int(is_late.sum())
    frame = frame.iloc[order]
    episodes = episodes[order]
    follows = np.diff(episodes, append=-1) == 0
    if ranks is not None:
        follows &= ~ordering.gaps(frame[names.step], np.unique(ranks[order], return_inverse=True)[1], episodes)
    return frame, episodes, follows


def _check_are_repeats(first: pd.DataFrame, second: pd.DataFrame, names: Names) -> None:
    if len(clashes := np.argwhere(first.astype(str).fillna("").to_numpy() != second.astype(str).fillna("").to_numpy())):
        row, at = clashes[0]
        raise ValueError(
            f"Rows {first.index[row]} and {second.index[row]} of the log have the same {names.episode!r} and "
            f"{names.step!r}, but differ in column {first.columns[at]!r}."
        )


def _check_is_feature(name: str, column: np.ndarray, episodes: np.ndarray | None) -> None:
    """Times and ids never recur, so a policy that leans on them is wrong on every new episode."""
    if column.dtype == object or column.ndim > 1:
        return
    cure = "Drop it, or if it is a feature, list the observation's columns in Log(table, observation=[...])."
    if LEAST_TIMESTAMP < column.min() > column.max() / 1.5 and len(pd.unique(column)) > schema.FEW_VALUES:
        raise ValueError(f"Column {name!r} of the log looks like timestamps or ids, such as {column[0]:.0f}. {cure}")
    if (column % 1).any():
        return
    owners = "row"
    least = schema.ID_ROWS
    if episodes is not None and not np.diff(column)[np.diff(episodes) == 0].any():
        column = column[np.diff(episodes, prepend=-1) != 0]
        owners = "episode"
        least = LEAST_EPISODES
    if len(column) < least or len(pd.unique(column)) < len(column):
        return
    moves = np.sign(np.diff(column))
    if episodes is not None and owners == "row":
        moves = moves[np.diff(episodes) == 0]
    if np.ptp(column) <= 2 * len(column) or abs(moves.sum()) == len(moves) or _ID_NAME.search(name):
        raise ValueError(
            f"Column {name!r} of the log has another number in every {owners}, like an id or a time. {cure}"
        )


def _numbers(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_text := np.isnan(numbers) & column.notna().to_numpy()).any():
        raise ValueError(
            f"Column {column.name!r} of the log has {column.iloc[is_text.argmax()]!r:.80} in row "
            f"{column.index[is_text.argmax()]}, where a number is needed."
        )
    return numbers


def _flags(frame: pd.DataFrame, name: str, is_needed: np.ndarray | bool) -> np.ndarray:
    if name not in frame:
        return np.zeros(len(frame), bool)
    codes, values = pd.factorize(frame[name], use_na_sentinel=False)
    flags = np.array([_TRUTH.get(str(value).strip().lower(), -1) for value in values])[codes]
    if (is_faulty := (flags < 0) & is_needed).any():
        row = is_faulty.argmax()
        raise ValueError(
            f"Column {name!r} of the log has {frame[name].iloc[row]!r:.80} in row {frame.index[row]}, "
            "where true or false is needed."
        )
    return flags > 0


def _values(column: pd.Series) -> np.ndarray:
    """Numbers as floats, with more axes for cells that are arrays, and categories as objects."""
    where = f"Column {column.name!r} of the log"
    cells = column.dropna()
    kind = schema.kind_of(column, where) if len(cells) else "number"
    if kind == "number":
        return _numbers(column)
    if kind == "array":
        return _stacked(column, np.shape(cells.iloc[0]), where)
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    return (column if is_declared else schema.in_one_spelling(column)).astype(object).to_numpy()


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
