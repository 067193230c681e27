"""Which of a log's columns, and whether the time, bear on its rewards. The others spoil the search for like steps."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from kerashyper.logs.simulator import Kinds, Simulator, Steps, are_events

N_BINS = 5
MOST_CODES = 20
LEVEL = 1e-3
LENIENT_LEVEL = 0.03
MOST_ROWS = 50_000
MOST_CHECKED = 5000
MOST_WIDTH = 64
MOST_PAIRED = 24  # Columns, up to which each pair is checked for an effect that neither has alone.
LEAST_EFFECT = 0.03  # Of the time, as a share of all that the rewards or the ends vary by.


def weights(steps: Steps, blocks: np.ndarray, level: float = LEVEL) -> np.ndarray:
    """`Kinds.weights`. A column is relevant if it goes with the reward, the end, or the change in a relevant one."""
    width = steps.states.shape[1]
    n_actions = steps.actions.shape[1]
    if width > MOST_WIDTH:
        return np.ones(width + n_actions)
    rows = np.random.default_rng(0).permutation(len(blocks))[:MOST_ROWS]
    steps = Steps(*(column[rows] for column in steps))
    blocks = blocks[rows]
    actions = _binned(steps.actions[:, 0], 2)
    groups = [_binned(column, N_BINS) for column in steps.states.T]
    is_high = steps.states > steps.states.mean(axis=0)
    changes = (steps.next_states - steps.states) * ~steps.terminated[:, None]
    is_relevant = np.zeros(width, bool)
    targets = [steps.rewards, steps.terminated.astype(float)]
    if are_events(steps.rewards):
        # What decides an event's size is lost among the many rows without one.
        is_event = steps.rewards != np.median(steps.rewards)
        targets.append(is_event * (steps.rewards - steps.rewards[is_event].sum() / max(is_event.sum(), 1)))
    n_outcomes = len(targets)
    for number, target in enumerate(targets):
        # Its effect may differ with the action.
        errors = target - (np.bincount(actions, target) / np.bincount(actions))[actions]
        for at in np.flatnonzero(~is_relevant):
            if any(_differs(errors, each, blocks, level) for each in (groups[at], groups[at] * MOST_CODES + actions)):
                is_relevant[at] = True
                targets.append(changes[:, at])
        are_paired = number < n_outcomes and width <= MOST_PAIRED
        for pair in map(list, itertools.combinations(range(width), 2) if are_paired else ()):
            agree = is_high[:, pair[0]] == is_high[:, pair[1]]
            if not is_relevant[pair].all() and _differs(errors, 2 * actions + agree, blocks, level / width**2):
                is_relevant[pair] = True
                targets.extend(changes[:, pair].T)
    return np.append(is_relevant, np.ones(n_actions))


def time_matters(steps: Steps, kinds: Kinds, times: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether a simulator that does not know the time gets the rewards or the ends wrong at some times."""
    known, other = (rng.permutation(np.flatnonzero(blocks % 2 == side))[:MOST_CHECKED] for side in (0, 1))
    if not len(other) or not times.any():
        return False
    simulator = Simulator(Steps(*(column[known] for column in steps)), kinds, rng)
    outcomes = simulator.step(steps.states[other], steps.actions[other])
    groups = np.where(times == times.max(), N_BINS, times * N_BINS // (times.max() + 1))[other]
    for logged, played in ((steps.rewards, outcomes.rewards), (steps.terminated, outcomes.terminated)):
        logged = logged[other].astype(float)
        errors = logged - played
        effect = np.abs(np.bincount(groups, errors)).sum()
        if effect > LEAST_EFFECT * np.abs(logged - np.median(logged)).sum() and _differs(errors, groups, blocks[other]):
            return True
    return False


class Clock(NamedTuple):
    """Adds the time to a state, and whether it is the `last`; or with None, nothing."""

    last: int | None

    def beside(self, states: np.ndarray, times: np.ndarray | int) -> np.ndarray:
        if self.last is None:
            return states
        times = np.broadcast_to(np.minimum(times, self.last), len(states))
        return np.column_stack([states, times, times == self.last])

    def added_to(self, steps: Steps, kinds: Kinds, times: np.ndarray) -> tuple[Steps, Kinds]:
        if self.last is None:
            return steps, kinds
        own = Kinds(np.array([False, True]), np.array([True, False]), np.ones(2))
        kinds = Kinds(*(np.insert(old, steps.states.shape[1], new) for old, new in zip(kinds, own, strict=True)))
        states = self.beside(steps.states, times)
        following = self.beside(steps.next_states, times + 1)
        return steps._replace(states=states, next_states=following), kinds


def _binned(column: np.ndarray, n_bins: int) -> np.ndarray:
    """Numbers from 0: one for each value if they are few, and otherwise for each quantile."""
    codes, distinct = pd.factorize(column)
    if len(distinct) <= MOST_CODES:
        return codes
    return pd.factorize(np.searchsorted(np.quantile(column, np.arange(1, n_bins) / n_bins), column))[0]


def _differs(errors: np.ndarray, groups: np.ndarray, blocks: np.ndarray, level: float = LEVEL) -> bool:
    """A chi-squared test that each group's mean error is 0, which allows for errors in one block being alike."""
    groups = pd.factorize(groups)[0]
    places, pairs = pd.factorize(blocks * (groups.max() + 1) + groups)
    sums = np.bincount(places, errors)
    owners = pairs % (groups.max() + 1)
    # A group that has had none of a rare reward shows too small a variance of its own.
    variances = np.maximum(np.bincount(owners, sums**2), np.bincount(groups) * errors.var())
    statistic = np.sum(np.bincount(owners, sums) ** 2 / (variances + 1e-20))
    return bool(statistic > stats.chi2.isf(level, len(variances)))
