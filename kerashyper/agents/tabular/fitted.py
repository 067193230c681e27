"""All that a fitted tabular agent holds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerashyper import checks
from kerashyper.agents.feed import Feed
from kerashyper.agents.fitted import Fitted, Groups, flatten
from kerashyper.agents.tabular.counts import Counts
from kerashyper.agents.tabular.planning import TabularSettings
from kerashyper.agents.tabular.policy import N_SAMPLES, TabularPolicy
from kerashyper.agents.tabular.trainer import TabularTrainer
from kerashyper.archive import Reader
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.envs.source import Task


class TabularFitted(Fitted):
    def __init__(self, task: Task, settings: TabularSettings, seed: int, make_planner: Callable) -> None:
        super().__init__(task, seed)
        observations, actions = ObservationCodec(task.observation_space), ActionCodec(task.action_space)
        n_states = observations.parts[0].n_states
        if not n_states:
            raise ValueError(
                f"A tabular agent needs a Discrete observation space, and this is {task.observation_space!s:.200}. "
                "Use HyperFQI, or number the states with a wrapper."
            )
        n_bytes = 8 * n_states * actions.n * (3 * settings.index_dim + 2 * N_SAMPLES)
        checks.fits_in_memory(f"A table of {n_states:,} states and {actions.n} actions", n_bytes, "Use HyperFQI.")
        self.counts = Counts(n_states, actions.n, settings.index_dim)
        self.planner = make_planner(self.counts, settings, self.rngs["weights"])
        self.policy = TabularPolicy(observations, actions, self.planner)
        self.trainer = TabularTrainer(self.policy, self.rngs["training"])
        self.feed = Feed(self.trainer)

    @property
    def settings(self) -> TabularSettings:
        return self.planner.settings

    @property
    def n_updates(self) -> int:
        return self.trainer.n_plans

    def describe(self, with_replay: bool) -> dict[str, Any]:
        counters = {"n_steps": self.trainer.n_steps, "n_plans": self.trainer.n_plans, "n_moves": len(self.counts.moves)}
        return super().describe(with_replay) | {"counters": counters}

    def _array_groups(self, with_replay: bool) -> Groups:
        return {"counts": self._tables() | {"moves": self.counts.move_table()}}

    def _tables(self) -> dict[str, np.ndarray]:
        owned = vars(self.counts) | vars(self.planner)
        return {name: table for name, table in owned.items() if isinstance(table, np.ndarray)}

    def restore(self, reader: Reader) -> None:
        super().restore(reader)
        counters = reader.manifest["fitted"]["counters"]
        self.trainer.n_steps, self.trainer.n_plans = counters["n_steps"], counters["n_plans"]
        if counters["n_moves"] * 24 > reader.n_bytes:
            raise ValueError(f"it is too small to hold {counters['n_moves']:,} moves")
        moves = np.zeros((counters["n_moves"], 3), np.int64)
        reader.read_into(flatten({"counts": self._tables() | {"moves": moves}}))
        self.counts.moves = {(pair, next_state): count for pair, next_state, count in moves.tolist()}
