"""Acting on planned values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from kerashyper.agents.policy import Encoded, Policy, best_action
from kerashyper.agents.tabular.planning import Planner
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec

N_SAMPLES = 32
N_SEEDS = 2**24  # float32 holds each of them exactly.


class TabularPolicy(Policy):
    """An appraisal is the state's number, and an index is the seed of one sampled value function."""

    index_dim = 1

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, planner: Planner) -> None:
        super().__init__(observations, actions)
        self.planner = planner
        self._moments: np.ndarray | None = None
        # An index keeps its plan while it is in use, even though the counts move on.
        self._plan: Callable[[int], np.ndarray] = lru_cache(16)(self._sample)

    def _sample(self, seed: int) -> np.ndarray:
        return self.planner.sample(np.random.default_rng(seed))

    def forget_moments(self) -> None:
        self._moments = None

    def appraise(self, encoded: list[Encoded], greedy: bool) -> list[int]:
        return [int(each[0]) for each in encoded]

    def moments(self, appraisal: int) -> tuple[np.ndarray, np.ndarray]:
        if self._moments is None:
            samples = np.stack([self._sample(N_SEEDS + number) for number in range(N_SAMPLES)])
            self._moments = np.stack([samples.mean(axis=0), samples.std(axis=0, ddof=1)])
        mean, std = self._moments[:, appraisal].copy()
        return mean, std

    def choose(self, appraisal: int, allowed: np.ndarray | None) -> int:
        return best_action(self.moments(appraisal)[0], allowed)

    def explore(self, appraisal: int, allowed: np.ndarray | None, indices: np.ndarray, *_: Any) -> int:
        return best_action(self._plan(abs(int(indices[0, 1])))[appraisal], allowed)

    def draw_indices(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([[1, rng.integers(N_SEEDS)]], np.float32)
