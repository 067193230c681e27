"""What was understood of a log, in words."""

from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from kerashyper.logs.transitions import Columns, Rows, Transitions
from kerashyper.spaces.dimensions import Dimensions
from kerashyper.spaces.labels import Labels

MOST_SHOWN = 12


class Reading(NamedTuple):
    """What a table held beside its transitions."""

    roles: dict[str, str]  # The column that has each role but the observation and the action.
    unused: list[str]
    left_out: dict[str, int]  # Rows, by the reason.


def rows_left_out(rows: Rows, log: Transitions) -> dict[str, int]:
    """Why each of `rows` that is no transition is none."""
    is_out = np.ones(len(rows.rewards), bool)
    is_out[log.starts] = False
    has_acted = ~np.isnan(rows.rewards)
    is_last = ~rows.follows if rows.episodes is None else np.diff(rows.episodes, append=-1) != 0
    return {
        "with an observation alone, after an episode's last step": int(np.sum(~has_acted)),
        "last in an episode that was cut short, with no next observation": int(np.sum(is_out & has_acted & is_last)),
        "before a gap in the steps, with no next observation": int(np.sum(is_out & has_acted & ~is_last)),
    }


def described(log: Transitions, reading: Reading, action_space: Space) -> str:
    n_used = len(log.rewards)
    n_ended = len(np.unique(log.episodes[log.terminated]))
    lengths = log.lengths
    left_out = {reason: count for reason, count in reading.left_out.items() if count}
    lines = [f"Rows: {n_used + sum(left_out.values()):,} read, {n_used:,} used"]
    lines += [f"  {count:,} left out: {reason}" for reason, count in left_out.items()]
    lines.append(
        f"Episodes: {len(lengths):,}, of {lengths.min():,} to {lengths.max():,} steps: "
        f"{n_ended:,} terminated, {len(lengths) - n_ended:,} cut short"
    )
    lines.append(f"Observation: {_columns(log.observations)}")
    lines.append(f"Action: {_columns(log.actions)}")
    lines += [f"  {_choices(path, leaf)}" for path, leaf in Dimensions(action_space, 2).leaves]
    lines.append(f"Reward: from {log.rewards.min():.4g} to {log.rewards.max():.4g}")
    if reading.roles:
        lines.append("Other roles: " + ", ".join(f"{role}={name!r}" for role, name in reading.roles.items()))
    if reading.unused:
        lines.append(f"Columns not used: {_listed([repr(name) for name in reading.unused])}")
    return "\n".join(lines)


def _columns(columns: Columns) -> str:
    def kind(column: np.ndarray) -> str:
        return f"array {column.shape[1:]}" if column.ndim > 1 else "category" if column.dtype == object else "number"

    return _listed([f"{name!r} ({kind(column)})" if name else kind(column) for name, column in columns.items()], 50)


def _choices(path: tuple, leaf: Space) -> str:
    name = f"{'.'.join(map(str, path))!r}: " if path else ""
    if isinstance(leaf, spaces.Box):
        return f"{name}bins from {leaf.low.min():.4g} to {leaf.high.max():.4g}"
    if isinstance(leaf, spaces.Discrete):
        values = leaf.labels if isinstance(leaf, Labels) else leaf.start + np.arange(leaf.n)
        return f"{name}{leaf.n} choices: {_listed([repr(value) for value in values.tolist()])}"
    return f"{name}{leaf}"


def _listed(items: list[str], most: int = MOST_SHOWN) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
