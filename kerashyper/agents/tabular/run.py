"""A tabular agent's run: counting transitions, and planning once an episode."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerashyper import checks
from kerashyper.agents.lanes import Lanes
from kerashyper.agents.run import Run
from kerashyper.agents.tabular.planning import Counts, Planner, TabularSettings
from kerashyper.archive import Arrays, Groups, Reader
from kerashyper.envs.actions import MAX_ACTIONS, ActionCodec
from kerashyper.envs.drivers import Outcomes
from kerashyper.envs.observations import Encoded
from kerashyper.envs.seen import Seen
from kerashyper.envs.source import Task
from kerashyper.indices import unit_vectors

N_SAMPLES, PLANS_KEPT = 32, 16
N_SEEDS = 2**24  # float32 holds each of them exactly.


class TabularRun(Run):
    """A sample is a table of values, and an index is the seed of one."""

    index_dim = 1

    def __init__(self, task: Task, seed: int, settings: TabularSettings, make_planner: Callable[..., Planner]) -> None:
        super().__init__(task, seed)
        n_states, n_actions = self.observations.parts[0].n_states, self.actions.n
        if not n_states:
            raise ValueError(
                f"A tabular agent needs a Discrete observation space, and this is {task.observation_space!s:.200}. "
                "Use HyperFQI, or number the states with a wrapper."
            )
        if not isinstance(self.actions, ActionCodec):
            raise ValueError(
                f"A tabular agent needs at most {MAX_ACTIONS:,} discrete actions, and these are "
                f"{task.action_space!s:.200}. Use HyperFQI."
            )
        n_bytes = 8 * n_states * n_actions * (3 * settings.index_dim + 2 * N_SAMPLES)
        checks.fits_in_memory(f"A table of {n_states:,} states and {n_actions} actions", n_bytes, "Use HyperFQI.")
        self.settings, self.counts, self.n_updates = settings, Counts(n_states, n_actions, settings.index_dim), 0
        self.planner = make_planner(self.counts, settings, self.rngs["weights"])
        self._moments: np.ndarray | None = None
        self._plans: dict[int, np.ndarray] = {}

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
        for row in rows[~lanes.has_sample[rows] | (lanes.length[rows] % self.settings.horizon == 0)]:
            lanes.follow(np.array([row]), self.planner.sample(rng)[None])
            self.n_updates += is_training
        seen = lanes.seen.take(rows)
        return self.actions.best(lanes.samples[rows, seen.encoded[0], :, None], seen.allowed)

    def receive(self, seen: Seen) -> None:
        if seen.allowed is not None:
            self.counts.allowed[seen.encoded[0]] = seen.allowed

    def store(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> None:
        rows = outcomes.lanes
        starts = lanes.seen.encoded[0][rows].tolist()
        if arrivals:
            self.receive(arrivals)
            lanes.seen.put(rows[~outcomes.terminated], arrivals)
        for at, start in enumerate(starts):
            perturbation = unit_vectors(self.rngs["training"], (self.settings.index_dim,))
            next_state = None if outcomes.terminated[at] else lanes.seen.encoded[0].item(rows[at])
            self.counts.add(start, actions.item(at), outcomes.rewards.item(at), next_state, perturbation)
        self._moments = None
        if np.count_nonzero(outcomes.terminated | outcomes.truncated):
            self._plans.clear()

    def describe(self, with_replay: bool) -> dict[str, Any]:
        return super().describe(with_replay) | {"counters": {"n_steps": self.n_steps, "n_plans": self.n_updates}}

    def arrays(self, with_replay: bool) -> Groups:
        return super().arrays(with_replay) | {"counts": self._tables() | {"moves": self.counts.move_table()}}

    def _tables(self) -> Arrays:
        owned = vars(self.counts) | vars(self.planner)
        return {name: table for name, table in owned.items() if isinstance(table, np.ndarray)}

    def restore(self, reader: Reader) -> None:
        super().restore(reader)
        counters, moves = reader.manifest["fitted"]["counters"], reader.read("counts/moves")
        self.n_steps, self.n_updates = counters["n_steps"], counters["n_plans"]
        reader.read_into("counts", self._tables() | {"moves": moves})
        self.counts.moves = {(pair, next_state): count for pair, next_state, count in moves.tolist()}
