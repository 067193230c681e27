"""Hindsight experience replay (Andrychowicz and others, 2017), with goals that were achieved later, or at any time."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kerashyper.envs.members import Env, member_of
from kerashyper.features import Goals
from kerashyper.replay import Batch, Replay
from kerashyper.runtime.archive import Arrays

LONGEST_REACH = 1000  # Steps between a step and its new goal.
ANY_SHARE = 0.5  # Of the new goals. One from another episode teaches ways that no episode has gone whole.
N_PROBES = 3
SCALE_SAMPLE = 4096


class Relabelled(NamedTuple):
    """Those of some steps that get a new goal, by their places among them."""

    places: np.ndarray
    goals: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray


class Judge:
    """The env's `compute_reward`, for batches of encoded goals. No `info` is stored, so it is given empty ones."""

    def __init__(self, env: Env, goals: Goals, examples: np.ndarray) -> None:
        member = member_of(env)
        self._goals = goals
        self._compute = member.get_wrapper_attr("compute_reward")
        own = goals.decoded(np.resize(examples, (N_PROBES, examples.shape[1])))
        self.best = float(np.ravel(self._compute(own[0], own[0], {}))[0])
        # The convention asks for a function of batches, but many are written for one goal.
        self._takes_batches = False
        with suppress(Exception):
            one_by_one = [np.ravel(self._compute(a, b, {}))[0] for a, b in zip(own, own[::-1], strict=True)]
            together = np.ravel(self._compute(own, own[::-1], np.array([{}] * N_PROBES)))
            self._takes_batches = len(together) == N_PROBES and np.allclose(together, one_by_one)
        self.ends_at_goal: bool | None = None
        with suppress(Exception):  # It is optional.
            self.ends_at_goal = bool(member.get_wrapper_attr("compute_terminated")(own[0], own[0], {}))

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        achieved = self._goals.decoded(achieved)
        desired = self._goals.decoded(desired)
        infos = np.array([{}] * len(achieved))
        if self._takes_batches:
            return np.asarray(self._compute(achieved, desired, infos), float).ravel()
        return np.array(list(map(self._compute, achieved, desired, infos)), float).ravel()


class Hindsight:
    """Relabels sampled steps. `review` sorts the stored ones into episodes, and newer ones keep their own goals."""

    def __init__(self, replay: Replay, goals: Goals, share: float) -> None:
        self.replay = replay
        self.goals = goals
        self.share = share
        self.judge: Judge | None = None
        self._is_refused = False
        self._trail = np.zeros(0, np.int32)  # Slots, episode by episode.
        self._spans = np.zeros((0, 2), np.int32)  # Oldest step first: its place in the trail, and its episode's end.
        self._newest = 0  # The serial of the last step that has a span.
        self._goes_on = False  # Whether episodes are taken to go on at a goal, where the env does not say.

    def connect(self, env: Env) -> None:
        if self.judge or self._is_refused:
            return
        try:
            self.judge = Judge(env, self.goals, self._achieved(self.replay.oldest_first(N_PROBES)))
        except Exception as error:
            self._is_refused = True
            warnings.warn(
                "The observation has goals, but they are not relabelled: the env needs a method "
                f"compute_reward(achieved_goal, desired_goal, info) that works with an empty `info`. ({error!r})",
                stacklevel=2,
            )

    def _vectors(self, slots: np.ndarray) -> np.ndarray:
        return self.replay.rows.vectors_at(self.replay.steps["arrival"][slots])

    def _achieved(self, slots: np.ndarray) -> np.ndarray:
        return self._vectors(slots)[:, self.goals.achieved]

    def review(self, slots: np.ndarray) -> None:
        """Take in the newest stored steps, oldest first."""
        steps = self.replay.steps
        n_rows = self.replay.rows.n_used
        starts = steps["start"][slots]
        links = coo_array((np.ones(len(slots), bool), (starts, steps["arrival"][slots])), (n_rows, n_rows))
        episodes = connected_components(links, directed=False)[1][starts]
        # A terminal step's observation is not stored, so it neither gives a goal nor gets one.
        going = np.flatnonzero(~steps["terminal"][slots])
        order = going[np.argsort(episodes[going], kind="stable")]
        places = np.arange(len(order))
        ends = np.minimum(np.searchsorted(episodes[order], episodes[order], "right"), places + LONGEST_REACH)
        self._spans = np.zeros((len(slots), 2), np.int32)
        self._spans[order] = np.column_stack([places, ends])
        if self.judge and self.judge.ends_at_goal is None and not self._goes_on and len(going):
            vectors = self._vectors(slots[going[going >= len(slots) - (self.replay.n_steps - self._newest)]])
            if len(vectors):
                rewards = self.judge.rewards(vectors[:, self.goals.achieved], vectors[:, self.goals.desired])
                # Where the way there pays too, an end at the goal would make it a place to avoid.
                self._goes_on = bool(((rewards >= self.judge.best) | (rewards > 0)).any())
        self._trail = slots[order].astype(np.int32)
        self._newest = self.replay.n_steps

    def draw(self, slots: np.ndarray, gamma: float, rng: np.random.Generator) -> Relabelled | None:
        """New goals for `share` of a flat array of steps."""
        replay = self.replay
        judge = self.judge
        ages = (replay.n_steps - 1 - slots) % replay.capacity - (replay.n_steps - self._newest)
        places = np.flatnonzero((ages >= 0) & (ages < len(self._spans)) & (rng.random(len(slots)) < self.share))
        first, end = self._spans[-1 - ages[places]].T
        places, first, end = (each[end > first] for each in (places, first, end))
        if judge is None or not len(places):
            return None
        own = slots[places]
        is_any = rng.random(len(own)) < ANY_SHARE
        givers = rng.integers(np.where(is_any, 0, first), np.where(is_any, len(self._trail), end))
        goals = self._achieved(self._trail[givers])
        vectors = self._vectors(own)
        achieved = np.tile(vectors[:, self.goals.achieved], (2, 1))
        new, old = np.split(judge.rewards(achieved, np.concatenate([goals, vectors[:, self.goals.desired]])), 2)
        # Only the part of the reward that the goal decides is replaced, for each step that the action was held.
        n_steps = replay.steps["repeats"][own] + 1.0
        held = n_steps if gamma == 1 else (1 - gamma**n_steps) / (1 - gamma)
        ends_at_goal = not self._goes_on if judge.ends_at_goal is None else judge.ends_at_goal
        terminal = (new >= judge.best) & ends_at_goal
        return Relabelled(places, goals, replay.steps["reward"][own] + held * (new - old), terminal)

    def sample(self, slots: np.ndarray, gamma: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and ends of some of these steps, as they are learnt."""
        slots = slots[:: -(-len(slots) // SCALE_SAMPLE)]
        rewards = self.replay.steps["reward"][slots]
        terminal = self.replay.steps["terminal"][slots]
        if drawn := self.draw(slots, gamma, rng):
            rewards[drawn.places] = drawn.rewards
            terminal[drawn.places] = drawn.terminal
        return rewards, terminal

    def relabel(self, batch: Batch, slots: np.ndarray, gamma: float, rng: np.random.Generator) -> None:
        """Change a batch of single steps, which has no cached priors."""
        if (drawn := self.draw(slots.ravel(), gamma, rng)) is None:
            return
        rows = np.unravel_index(drawn.places, slots.shape)
        for observations in (batch.observations, batch.next_observations or []):
            vectors = observations[-1][rows]
            self.goals.replace(vectors, drawn.goals)
            observations[-1][rows] = vectors
        batch.returns[rows] = drawn.rewards[:, None]
        batch.discounts[rows] *= ~drawn.terminal[:, None]

    def arrays(self) -> Arrays:
        return {"trail": self._trail, "spans": self._spans, "counts": np.array([self._newest, self._goes_on])}

    def restore(self, arrays: Arrays) -> None:
        self._trail = arrays["trail"]
        self._spans = arrays["spans"]
        self._newest = int(arrays["counts"][0])
        self._goes_on = bool(arrays["counts"][1])
