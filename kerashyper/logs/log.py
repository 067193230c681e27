"""A log of past episodes, from any of the forms that people keep one in."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from gymnasium import Space
from numpy.typing import ArrayLike

from kerashyper import checks
from kerashyper.envs.source import Task
from kerashyper.logs import encoding, ordering, report
from kerashyper.logs.frames import Names, flattened_arrays, read_frame
from kerashyper.logs.transitions import Columns, Rows, Transitions, check_filled
from kerashyper.spaces.actions import Actions, action_codec
from kerashyper.tables import as_frame
from kerashyper.tables.schema import spelt_as


class Log:
    """Logged episodes, for `fit`, `score` and `estimate_return`. A table with the default names needs no `Log`.

    The rows may be in any order, with gaps and exact repeats. An episode whose last row is not `terminated` counts as
    cut short. `len(log)` is the number of transitions that can be learnt from. `print(log)` shows what was understood,
    and counts the rows that were left out.

    Args:
        table: A pandas or Polars frame or an Arrow table, with one row a step; or a Minari dataset.
        episode: The column that tells episodes apart. It may be missing if each observation has a `next_` column.
        step: The column that numbers the steps of an episode, or times them. Without it, the rows' order counts.
        action: The action's column, or its columns. `action.x` and `action.y` are found as the parts of `action`.
        reward: The column of the reward that followed the action, or None for demonstrations that have none.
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
        reward: str | None = "reward",
        terminated: str = "terminated",
        observation: str | Sequence[str] | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> None:
        reading = report.Reading({}, [], {})
        self.has_rewards = reward is not None
        if hasattr(table, "iterate_episodes"):
            rows = _of_minari(table)
            observation_space = table.observation_space if observation_space is None else observation_space
            action_space = table.action_space if action_space is None else action_space
        elif isinstance(table, Rows):
            rows = table
        elif isinstance(frame := as_frame(table), pd.DataFrame):
            columns = [observation] if isinstance(observation, str) else observation
            rows, reading = read_frame(
                frame, Names(episode, step, action, reward or "reward", terminated, columns), self.has_rewards
            )
        else:
            raise TypeError(f"A log is a table, such as pandas.read_csv gives. Received: {table!r:.200}")
        self.transitions = Transitions.of(rows)
        self._spaces = (observation_space, action_space)
        if rows.episodes is None:
            _check_stops_at_ends(self.transitions)
        self._reading = reading._replace(left_out=reading.left_out | report.rows_left_out(rows, self.transitions))

    @classmethod
    def from_arrays(
        cls,
        observations: object,
        actions: ArrayLike,
        rewards: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        next_observations: Any = None,
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> Self:
        """From arrays with one row a step, or dicts of them. Without `next_observations`, the rows must be in order."""
        reward = None if rewards is None else "reward"
        n_actions = len(np.atleast_1d(next(iter(flattened_arrays(actions).values()))))
        rewards = np.zeros(n_actions) if rewards is None else np.asarray(rewards, float).reshape(-1)
        ended, cut = (np.zeros(len(rewards)) if each is None else np.ravel(each) for each in (terminated, truncated))
        later = {} if next_observations is None else flattened_arrays(next_observations)
        seen = flattened_arrays(observations)
        chosen = flattened_arrays(actions)
        names = np.arange(len(rewards))
        groups = {"observations": seen, "actions": chosen, "next_observations": later}
        for group, columns in (
            groups | {"rewards": {"": rewards}, "terminated": {"": ended}, "truncated": {"": cut}}
        ).items():
            if lengths := {len(np.atleast_1d(column)) for column in columns.values()} - {len(rewards) or -1}:
                raise ValueError(
                    f"The log has {len(rewards)} {reward or 'action'}s, but `{group}` has {lengths.pop()} rows."
                )
            check_filled(columns, names, ended == 0 if columns is later else True, f"{group}.")
        follows = (cut == 0) & (names < len(names) - 1)
        rows = Rows(seen, chosen, rewards, ended != 0, follows, None, names, later)
        return cls(rows, reward=reward, observation_space=observation_space, action_space=action_space)

    def __len__(self) -> int:
        return len(self.transitions.rewards)

    def __repr__(self) -> str:
        return f"<Log of {len(self):,} transitions in {len(self.transitions.returns):,} episodes>"

    def __str__(self) -> str:
        return self.described(action_codec(self.task().action_space))

    def described(self, actions: Actions) -> str:
        """What an agent with these actions learns from."""
        usable = encoding.within(self.transitions, actions)
        left_out = self._reading.left_out | {"with an action far outside the bins": len(self) - len(usable.rewards)}
        return report.described(usable, self._reading._replace(left_out=left_out), actions.space)

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's logged rewards."""
        return self.transitions.returns.copy()

    def split(self, share: float = 0.3, seed: int = 0) -> tuple[Self, Self]:
        """Return two logs with the same spaces, the second with this share of the episodes, chosen at random."""
        count = len(self.returns)
        task = self.task()
        size = round(checks.number("share", share, high=1) * count)
        is_second = np.random.default_rng(seed).permutation(count) < size
        halves = (copy.copy(self), copy.copy(self))
        for half, is_kept in zip(halves, (~is_second, is_second), strict=True):
            vars(half).update(transitions=self.transitions.of_episodes(is_kept), _spaces=task[:2])
            left_out = self._reading.left_out | {"in the other part of a split": len(self) - len(half)}
            vars(half).update(_reading=self._reading._replace(left_out=left_out))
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


def as_log(given: object) -> Log | None:
    """None for what is not meant as a log, such as an env."""
    if (log := _read(given, needs_rewards=True)) is not None and not log.has_rewards:
        raise ValueError("The log has no rewards. Give it beside an env, as in fit(env, demonstrations=log).")
    return log


def as_demonstrations(given: object, is_beside_a_log: bool) -> Log | None:
    if given is None:
        return None
    if is_beside_a_log:
        raise ValueError("`demonstrations` go beside an env. With a log, make them part of it.")
    if (log := _read(given, needs_rewards=False)) is None:
        raise TypeError(f"`demonstrations` must be a table, a dict of arrays or a Log. Received: {given!r:.200}")
    return log


def _read(given: object, needs_rewards: bool) -> Log | None:
    if isinstance(given, Log):
        return given
    if isinstance(given, Mapping) and "observations" in given:
        known = {"terminated": ("terminals", "terminations"), "truncated": ("timeouts", "truncations")}
        ends = {name: next((given[key] for key in (name, *keys) if key in given), None) for name, keys in known.items()}
        if lacking := [key for key in ("actions", "rewards")[: 1 + needs_rewards] if key not in given]:
            raise ValueError(f"The log has 'observations' but no {lacking[0]!r}. Its keys are {list(given)!r:.200}.")
        steps = given["observations"], given["actions"], given.get("rewards")
        return Log.from_arrays(*steps, ends["terminated"], ends["truncated"], given.get("next_observations"))
    if hasattr(given, "iterate_episodes"):
        return Log(given)
    if not (isinstance(given, Mapping | list) or hasattr(given, "columns")):
        return None
    table = as_frame(given)
    names = list(getattr(table, "columns", ()))
    return Log(table, reward="reward" if needs_rewards or spelt_as("reward", names) in names else None)


def _check_stops_at_ends(log: Transitions) -> None:
    """With no ids, rows recorded after an end pass for episodes of one step, in a state that starts no other."""
    is_single = log.lengths == 1
    if is_single.all() or (is_single[1:] & is_single[:-1]).sum() < len(is_single) / 4:
        return
    numbers = [column[log.firsts].reshape(len(log.firsts), -1) for column in log.observations.values()]
    states = pd.util.hash_pandas_object(pd.concat(map(pd.DataFrame, numbers), axis=1), index=False).to_numpy()
    is_ended = np.isin(np.arange(len(states)), log.episodes[log.terminated])
    is_stuck = is_single & is_ended & ~np.isin(states, states[~is_single])
    if np.sum(is_stuck[1:] & is_stuck[:-1] & (states[1:] == states[:-1])) >= len(states) / 4:
        raise ValueError(
            "Many rows of the log repeat the state that an episode terminated in, as if it was recorded after its "
            "end. Drop them, or give the log as a table with a column 'episode'."
        )


def _of_minari(dataset: Any) -> Rows:
    """Each episode ends with a row that has no reward, for its last observation."""

    def joined(field: str) -> Columns:
        """An array that has no entry for that row repeats its last."""
        pieces: dict[str, list] = {}
        for each in episodes:
            for name, array in flattened_arrays(getattr(each, field)).items():
                pieces.setdefault(name, []).extend([array, array[-1:][: len(each.rewards) + 1 - len(array)]])
        return {name: np.concatenate(arrays) for name, arrays in pieces.items()}

    if not (episodes := list(dataset.iterate_episodes())):
        raise ValueError("The log has no rows.")
    lengths = np.array([len(each.rewards) for each in episodes])
    n_seen = np.array([len(next(iter(flattened_arrays(each.observations).values()))) for each in episodes])
    if (is_odd := ~np.isin(n_seen - lengths, (0, 1))).any():
        at = is_odd.argmax()
        raise ValueError(f"Episode {at} of the log has {lengths[at]} rewards, but {n_seen[at]} observations.")
    rewards = np.concatenate([np.append(each.rewards, np.nan) for each in episodes])
    terminated = np.concatenate([np.append(each.terminations, False) for each in episodes]) > 0
    lasts = np.cumsum(lengths + 1) - 1
    names = np.arange(len(rewards))
    observations = joined("observations")
    numbers = np.searchsorted(lasts, names)
    check_filled(observations | {"rewards": np.where(np.isin(names, lasts), 0, rewards)}, names)
    follows = ~np.isin(names, np.append(lasts, lasts[n_seen == lengths] - 1))
    rewards[ordering.after_an_end(numbers, terminated, "an episode")] = np.nan
    return Rows(observations, joined("actions"), rewards, terminated & ~np.isnan(rewards), follows, numbers, names)


# Or a Minari dataset.
LogLike: TypeAlias = Log | pd.DataFrame | Mapping[str, object]
