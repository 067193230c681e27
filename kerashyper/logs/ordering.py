"""The order of a table's episodes and steps, and where steps are missing."""

import numpy as np
import pandas as pd

from kerashyper.logs.transitions import check_filled

LEAST_MOVES = 10  # Fewer could rise or fall together by chance.
# The share of moves that must go to the next value of `step` for the others to be gaps: if the episodes start at one
# value, and otherwise.
COUNTER_SHARE = 0.5
CALENDAR_SHARE = 0.9
FEW_JUMPS = 2


def ranks_of(column: pd.Series) -> np.ndarray:
    """Each step's place among the column's distinct values, which no increasing function of them changes."""
    check_filled({str(column.name): column.to_numpy()}, column.index.to_numpy())
    if column.dtype.kind not in "biufmM" and not getattr(column.dtype, "ordered", False):
        cells = column.astype(object)
        parsed = pd.to_numeric(cells, errors="coerce")
        if parsed.isna().all():
            parsed = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        if (is_text := parsed.isna().to_numpy()).any():
            raise ValueError(
                f"Column {column.name!r} of the log has {column.iloc[is_text.argmax()]!r:.80} in row "
                f"{column.index[is_text.argmax()]}, where a number or a time is needed. Convert it with "
                "pandas.to_numeric or pandas.to_datetime."
            )
        column = parsed
    return pd.factorize(column, sort=True)[0]


def episode_numbers(ids: pd.Series, ranks: np.ndarray | None) -> np.ndarray:
    """Each row's episode, numbered from the oldest: by their times if they have any, or else as the table has them."""
    check_filled({str(ids.name): ids.to_numpy()}, ids.index.to_numpy())
    episodes, distinct = pd.factorize(ids)
    are_numbers = ids.dtype.kind in "iufmM"
    are_counted = ids.dtype.kind in "iuf" and np.ptp(distinct.to_numpy()) <= 2 * len(distinct)
    is_shuffled = ranks is not None and (pd.Series(ranks).groupby(episodes).diff() < 0).any()
    if are_counted or is_shuffled or (are_numbers and distinct.is_monotonic_decreasing):
        episodes = pd.factorize(ids, sort=True)[0]
    if ranks is None:
        return episodes
    spans = pd.Series(ranks).groupby(episodes).agg(["min", "max"])
    if _start_together(spans["min"].to_numpy()) or (spans["max"] - spans["min"]).median() >= ranks.max() / 2:
        return episodes
    return np.argsort(np.argsort(spans["max"].to_numpy(), kind="stable"))[episodes]


def _start_together(firsts: np.ndarray) -> bool:
    return 2 * np.bincount(firsts).max() > len(firsts)


def gaps(steps: pd.Series, ranks: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """For rows in order: whether steps are missing between each and the next.

    That can be told only on a clock that the episodes share, and on which they mostly move by one value. On any other,
    such as the time of each event, `step` gives the order alone.
    """
    is_inside = np.diff(episodes) == 0
    found = np.zeros(len(is_inside), bool)
    if not is_inside.any():
        return np.append(found, False)
    skips = is_inside & (np.diff(ranks) > 1)
    starts_together = _start_together(ranks[np.append(True, ~is_inside)])
    is_shared = starts_together or 2 * ranks.max() < len(ranks)
    if is_shared and 1 - skips.sum() / is_inside.sum() >= (COUNTER_SHARE if starts_together else CALENDAR_SHARE):
        found |= skips
    if steps.dtype.kind in "iuf":
        # A tick that no episode has is still missing from an even clock, unless many episodes jump over it alike.
        strides = np.diff(steps.to_numpy(float))
        usual = np.median(strides[is_inside])
        share = np.mean(np.isclose(strides[is_inside], usual))
        # Other numbers that go up by 1 may be dates such as 20240131, or row numbers.
        is_count = usual == 1 and steps.min() in (0, 1) and share >= COUNTER_SHARE
        if is_count or (usual != 1 and share >= CALENDAR_SHARE):
            jumps = is_inside & (strides >= 1.5 * usual)
            found |= jumps & (np.bincount(ranks[:-1], jumps)[ranks[:-1]] <= FEW_JUMPS)
    return np.append(found, False)


def check_row_order(others: pd.DataFrame, episodes: np.ndarray, terminated: np.ndarray) -> None:
    """For a table with no steps, grouped by episode: refuse it if there are signs that its rows are not in order."""
    is_inside = np.diff(episodes) == 0
    if is_inside.sum() < LEAST_MOVES:
        return
    firsts = terminated[np.append(True, ~is_inside)]
    lasts = terminated[np.append(~is_inside, True)]
    n_ending = len(np.unique(episodes[terminated])) - np.sum(firsts & lasts)
    if 2 * np.sum(lasts & ~firsts) > n_ending:
        return
    for name, column in others.items():
        if _is_out_of_order(column, episodes, is_inside):
            raise ValueError(
                f"The log has no column 'step', so the order of its rows counts. But column {name!r} looks like a time "
                f"that does not rise from row to row. Give Log(table, step={name!r}), or if the rows are in order, "
                "add a column 'step' that numbers them."
            )
    if 2 * np.sum(firsts & ~lasts) > n_ending:
        raise ValueError(
            "The log's episodes are terminated in their first rows, as if the newest row came first. Reverse the "
            "table, or name the column that orders it, as in Log(table, step='day')."
        )


def _is_out_of_order(column: pd.Series, episodes: np.ndarray, is_inside: np.ndarray) -> bool:
    """Whether it falls throughout each episode, or counts each one's rows in another order than theirs."""
    if column.isna().any() or not (column.dtype.kind in "iufmM" or pd.api.types.is_string_dtype(column)):
        return False
    values = column.to_numpy()
    if (values[1:] == values[:-1])[is_inside].any() or (values[1:] > values[:-1])[is_inside].all():
        return False
    if (values[1:] < values[:-1])[is_inside].all():
        return True
    if column.dtype.kind not in "iuf" or (values % 1).any():
        return column.dtype.kind in "mM"
    return bool((np.diff(values[np.lexsort([values, episodes])])[is_inside] == 1).all())


def after_an_end(episodes: np.ndarray, terminated: np.ndarray, name: str) -> np.ndarray:
    """For rows in order: whether each comes after the one that terminated its episode."""
    earlier = np.cumsum(terminated) - terminated
    is_first = np.diff(episodes, prepend=-1) != 0
    is_late = earlier > np.maximum.accumulate(earlier * is_first)
    n_ends = np.sum(is_late[1:] & terminated[1:] & ~terminated[:-1])
    if 2 * is_late.sum() > len(is_late) and n_ends >= 2 * len(np.unique(episodes[is_late])):
        raise ValueError(
            f"Most of the log's rows come after their episode has terminated, and then end again and again. "
            f"If {name!r} names a user or a machine, give each of its episodes an id of its own."
        )
    return is_late
