"""Counting transitions, and planning once an episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kerashyper.agents.policy import best_action
from kerashyper.agents.tabular.policy import TabularPolicy
from kerashyper.agents.trainer import Episode, Seen, Trainer
from kerashyper.envs.drivers import Outcome
from kerashyper.indices import unit_vectors


@dataclass(slots=True)
class Lane:
    state: int
    allowed: np.ndarray | None
    plan: np.ndarray | None = None
    total_reward: float = 0.0
    length: int = 0


class TabularTrainer(Trainer):
    policy: TabularPolicy

    def __init__(self, policy: TabularPolicy, rng: np.random.Generator) -> None:
        super().__init__(policy)
        self.planner, self.counts, self.rng = policy.planner, policy.planner.counts, rng
        self.n_plans = 0

    def begin(self, outcomes: list[Outcome], seen: list[Any]) -> None:
        for outcome, each in zip(outcomes, seen, strict=True):
            self.lanes[outcome.lane] = Lane(*self._visit(each))

    def choose(self, key: Any) -> int:
        lane = self.lanes.get(key)
        if lane is None:
            return 0
        # An episode that outlasts the horizon gets a new plan, so that one with no end still learns.
        if lane.plan is None or lane.length % self.planner.settings.horizon == 0:
            lane.plan = self.planner.sample(self.rng)
            self.n_plans += 1
        return best_action(lane.plan[lane.state], lane.allowed)

    def record(self, outcomes: list[Outcome], seen: list[Seen | None], actions: Any) -> list[Episode]:
        episodes: list[Episode] = []
        for outcome, arrival in zip(outcomes, seen, strict=True):
            lane = self.lanes[outcome.lane]
            state = lane.state
            if arrival is not None:
                lane.state, lane.allowed = self._visit(arrival)
            perturbation = unit_vectors(self.rng, (self.planner.settings.index_dim,))
            next_state = None if arrival is None else lane.state
            self.counts.add(state, actions[outcome.lane], outcome.reward, next_state, perturbation)
            self._count(outcome, episodes)
        self.policy.forget_moments()
        return episodes

    def _visit(self, seen: Seen) -> tuple[int, np.ndarray | None]:
        state = int(seen.encoded[0])
        if seen.allowed is not None:
            self.counts.allowed[state] = seen.allowed
        return state, seen.allowed
