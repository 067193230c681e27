"""Acting on tables of values that a planner draws."""

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.agents.policy import Policy
from kerashyper.agents.tabular.planning import Planner
from kerashyper.spaces.actions import ActionCodec
from kerashyper.spaces.observations import Encoded
from kerashyper.spaces.seen import Seen

N_SAMPLES = 32
PLANS_KEPT = 16
N_SEEDS = 2**24  # float32 holds each of them exactly.


class TabularPolicy(Policy):
    """A sample is a table of values, and an index is the seed of one."""

    actions: ActionCodec
    index_dim = 1

    def __init__(self, planner: Planner, actions: ActionCodec) -> None:
        self.planner = planner
        self.actions = actions
        self.n_plans = 0
        self._moments: np.ndarray | None = None
        self._plans: dict[int, np.ndarray] = {}

    def note_step(self, has_ended: bool) -> None:
        """The counts have changed."""
        self._moments = None
        if has_ended:
            self._plans.clear()

    def moments(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        if self._moments is None:
            samples = np.stack([self.planner.sample(np.random.default_rng(N_SEEDS + n)) for n in range(N_SAMPLES)])
            self._moments = np.stack([samples.mean(axis=0), samples.std(axis=0, ddof=1)])
        mean, std = self._moments[:, encoded[0]]
        return mean, std

    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([[1, rng.integers(N_SEEDS)]], np.float32)

    def explore_once(self, seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator) -> int:
        """An index keeps its plan until an episode ends, even though the counts move on."""
        if (seed := abs(int(indices[0, 1]))) not in self._plans:
            self._plans = dict([*self._plans.items()][1 - PLANS_KEPT :])
            self._plans[seed] = self.planner.sample(np.random.default_rng(seed))
        return self.actions.best(self._plans[seed][seen.encoded[0], :, None], seen.allowed)[0]

    def explore(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        # An episode that outlasts the horizon gets a new plan, so that one with no end still learns.
        for row in rows[~lanes.has_sample[rows] | (lanes.length[rows] % self.planner.settings.horizon == 0)]:
            lanes.follow(np.array([row]), self.planner.sample(rng)[None])
            self.n_plans += is_training
        seen = lanes.seen.take(rows)
        return self.actions.best(lanes.samples[rows, seen.encoded[0], :, None], seen.allowed)
