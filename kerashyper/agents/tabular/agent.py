"""The parameters that tabular agents share."""

from dataclasses import dataclass, fields

import numpy as np

from kerashyper.agents.agent import Agent
from kerashyper.agents.tabular.planning import Counts, Planner, TabularSettings
from kerashyper.agents.tabular.run import TabularRun
from kerashyper.envs.source import Task
from kerashyper.runtime.archive import Json


@dataclass(eq=False, repr=False, kw_only=True)
class TabularAgent(Agent[TabularRun]):
    """An agent for a `Discrete` observation space, which plans on a sampled model at the start of each episode.

    Greedy acting and `q_values` use the mean and spread of 32 sampled value functions. An `index` is the seed
    of one. No parameter can change during a run.

    Args:
        gamma: The discount.
        horizon: How many steps a plan looks ahead. A longer episode gets a new plan after this many.
        noise_scale: σ, the noise assumed in each target, in the units of the reward.
        prior_scale: σ₀, the standard deviation of an untried action's value.
        prior_mean: μ₀, its mean.
    """

    gamma: float = 0.99
    horizon: int = 100
    noise_scale: float = 0.3
    prior_scale: float = 1.0
    prior_mean: float = 0.0

    def _make_planner(self, counts: Counts, settings: TabularSettings, rng: np.random.Generator) -> Planner:
        raise NotImplementedError

    def _new_run(self, task: Task, seed: int, saved: Json | None = None) -> TabularRun:
        chosen = {spec.name: getattr(self, spec.name) for spec in fields(TabularSettings) if hasattr(self, spec.name)}
        return TabularRun(task, seed, TabularSettings(**saved or chosen), self._make_planner)
