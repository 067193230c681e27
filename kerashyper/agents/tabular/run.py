"""A tabular agent's run, which counts transitions."""

from collections.abc import Callable

import numpy as np

from kerashyper import checks
from kerashyper.agents.lanes import Lanes
from kerashyper.agents.run import Run
from kerashyper.agents.tabular.planning import Counts, Planner, TabularSettings
from kerashyper.agents.tabular.policy import N_SAMPLES, TabularPolicy
from kerashyper.envs.drivers import Outcomes
from kerashyper.envs.source import Task
from kerashyper.features import Features
from kerashyper.nn.indices import unit_vectors
from kerashyper.runtime.archive import Arrays, Groups, Json, Reader
from kerashyper.spaces.actions import MAX_ACTIONS, ActionCodec
from kerashyper.spaces.seen import Seen


class TabularRun(Run):
    policy: TabularPolicy

    def __init__(self, task: Task, seed: int, settings: TabularSettings, make_planner: Callable[..., Planner]) -> None:
        super().__init__(Features(task), seed)
        n_states = self.observations.parts[0].n_states
        n_actions = self.actions.n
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
        self.counts = Counts(n_states, n_actions, settings.index_dim)
        self.planner = make_planner(self.counts, settings, self.rngs["weights"])
        self.policy = TabularPolicy(self.planner, self.actions)

    @property
    def settings(self) -> TabularSettings:
        return self.planner.settings

    @property
    def n_updates(self) -> int:
        return self.policy.n_plans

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
        self.policy.note_step(has_ended=bool(np.count_nonzero(outcomes.terminated | outcomes.truncated)))

    def describe(self, with_replay: bool) -> Json:
        return super().describe(with_replay) | {"counters": {"n_steps": self.n_steps, "n_plans": self.n_updates}}

    def arrays(self, with_replay: bool) -> Groups:
        return super().arrays(with_replay) | {"counts": self._tables() | {"moves": self.counts.move_table()}}

    def _tables(self) -> Arrays:
        owned = vars(self.counts) | vars(self.planner)
        return {name: table for name, table in owned.items() if isinstance(table, np.ndarray)}

    def restore(self, reader: Reader) -> None:
        super().restore(reader)
        self.policy.n_plans = reader.manifest["fitted"]["counters"]["n_plans"]
        moves = reader.read("counts/moves")
        reader.read_into("counts", self._tables() | {"moves": moves})
        self.counts.moves = {(pair, next_state): count for pair, next_state, count in moves.tolist()}
