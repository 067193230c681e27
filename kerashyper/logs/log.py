"""A log of past episodes, from any of the forms that people keep one in."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from gymnasium import Space

from kerashyper import checks
from kerashyper.envs.source import Task
from kerashyper.logs import encoding
from kerashyper.logs.frames import Names, flattened_arrays, read_frame
from kerashyper.logs.transitions import Columns, Rows, Transitions, check_filled
from kerashyper.tables import as_frame


class Log:
    """Logged episodes, for `fit`, `score` and `estimate_return`. A table with the default names needs no `Log`.

    The rows may be in any order, with gaps and exact repeats. An episode whose last row is not `terminated` counts as
    cut short. `len(log)` is the number of transitions that can be learnt from.

    Args:
        table: A pandas or Polars frame or an Arrow table, with one row a step; or a Minari dataset.
        episode: The column that tells episodes apart. It may be missing if each observation has a `next_` column.
        step: The column that numbers the steps of an episode, or times them. Without it, the rows' order counts.
        action: The action's column, or its columns. `action.x` and `action.y` are found as the parts of `action`.
        reward: The column of the reward that followed the action.
        terminated: The column that is true where the action ended the episode. A time limit does not count.
        observation: The observation's columns. The default is all the others.
        observation_space: The default is that of the agent's env, or else a `Dict` of the columns.
        action_space: The default is that of the agent's env, or else the logged values or their range.
    """

    def __init__(
        self,
        table: Any,
        *,
        episode: str = "episode",
        step: str = "step",
        action: str | Sequence[str] = "action",
        reward: str = "reward",
        terminated: str = "terminated",
        observation: str | Sequence[str] | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> None:
        if hasattr(table, "iterate_episodes"):
            rows = _of_minari(table)
            observation_space = table.observation_space if observation_space is None else observation_space
            action_space = table.action_space if action_space is None else action_space
        elif isinstance(table, Rows):
            rows = table
        elif isinstance(frame := as_frame(table), pd.DataFrame):
            columns = [observation] if isinstance(observation, str) else observation
            rows = read_frame(frame, Names(episode, step, action, reward, terminated, columns))
        else:
            raise TypeError(f"A log is a table, such as pandas.read_csv gives. Received: {table!r:.200}")
        self.transitions, self._spaces = Transitions.of(rows), (observation_space, action_space)

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: Any = None,
        truncated: Any = None,
        next_observations: Any = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> Self:
        """From arrays with one row a step, or dicts of them. Without `next_observations`, the rows must be in order."""
        rewards = np.asarray(rewards, float).reshape(-1)
        ended, cut = (np.zeros(len(rewards)) if each is None else np.ravel(each) for each in (terminated, truncated))
        later = {} if next_observations is None else flattened_arrays(next_observations)
        seen, chosen, names = flattened_arrays(observations), flattened_arrays(actions), np.arange(len(rewards))
        groups = {"observations": seen, "actions": chosen, "next_observations": later}
        for group, columns in (
            groups | {"rewards": {"": rewards}, "terminated": {"": ended}, "truncated": {"": cut}}
        ).items():
            if lengths := {len(np.atleast_1d(column)) for column in columns.values()} - {len(rewards) or -1}:
                raise ValueError(f"The log has {len(rewards)} rewards, but `{group}` has {lengths.pop()} rows.")
            check_filled(columns, names, ended == 0 if columns is later else True, f"{group}.")
        follows = (cut == 0) & (names < len(names) - 1)
        rows = Rows(seen, chosen, rewards, ended != 0, follows, None, names, later)
        return cls(rows, observation_space=observation_space, action_space=action_space)

    def __len__(self) -> int:
        return len(self.transitions.rewards)

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's logged rewards."""
        return self.transitions.returns.copy()

    def split(self, share: float = 0.3, seed: int = 0) -> tuple[Self, Self]:
        """Return two logs with the same spaces, the second with this share of the episodes, chosen at random."""
        count, task = len(self.returns), self.task()
        size = round(checks.number("share", share, high=1) * count)
        is_second, halves = np.random.default_rng(seed).permutation(count) < size, (copy.copy(self), copy.copy(self))
        for half, is_kept in zip(halves, (~is_second, is_second), strict=True):
            vars(half).update(transitions=self.transitions.of_episodes(is_kept), _spaces=task[:2])
            if not len(half):
                raise ValueError(f"A share of {share} of {count} episodes leaves one side of the split empty.")
        return halves

    def task(self) -> Task:
        """The spaces that were given, or else ones that fit the columns."""
        observations, actions = self._spaces
        return Task(
            encoding.observation_space(self.transitions.observations) if observations is None else observations,
            encoding.action_space(self.transitions.actions) if actions is None else actions,
        )


def as_log(given: Any) -> Log | None:
    """None for what is not meant as a log, such as an env."""
    if isinstance(given, Log):
        return given
    if isinstance(given, Mapping) and "observations" in given:
        known = {"terminated": ("terminals", "terminations"), "truncated": ("timeouts", "truncations")}
        ends = {name: next((given[key] for key in (name, *keys) if key in given), None) for name, keys in known.items()}
        steps = given["observations"], given["actions"], given["rewards"]
        return Log.from_arrays(*steps, ends["terminated"], ends["truncated"], given.get("next_observations"))
    is_table = isinstance(given, Mapping | list) or hasattr(given, "columns")
    return Log(given) if is_table or hasattr(given, "iterate_episodes") else None


def _of_minari(dataset: Any) -> Rows:
    """Each episode has one observation more than it has steps, which becomes a row with no reward."""

    def joined(trees: list, is_short: bool) -> Columns:
        columns = [flattened_arrays(tree) for tree in trees]
        pieces = {
            name: [x for each in columns for x in (each[name], each[name][-1:][:is_short])] for name in columns[0]
        }
        return {name: np.concatenate(arrays) for name, arrays in pieces.items()}

    if not (episodes := list(dataset.iterate_episodes())):
        raise ValueError("The log has no rows.")
    rewards = np.concatenate([np.append(each.rewards, np.nan) for each in episodes])
    terminated = np.concatenate([np.append(each.terminations, False) for each in episodes]) > 0
    lasts = np.cumsum([len(each.rewards) + 1 for each in episodes]) - 1
    follows, names = ~np.isin(np.arange(len(rewards)), lasts), np.arange(len(rewards))
    observations = joined([each.observations for each in episodes], is_short=False)
    check_filled(observations | {"rewards": np.where(follows, rewards, 0)}, names)
    actions, numbers = joined([each.actions for each in episodes], is_short=True), np.searchsorted(lasts, names)
    return Rows(observations, actions, rewards, terminated, follows, numbers, names)
