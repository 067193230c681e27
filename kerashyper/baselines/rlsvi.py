"""Randomised least-squares value iteration (Osband, Van Roy, Russo and Wen, 2019), for a table."""

from dataclasses import dataclass

import numpy as np

from kerashyper.agents.tabular.agent import TabularAgent
from kerashyper.agents.tabular.planning import Counts, Planner, TabularSettings


@dataclass(eq=False, repr=False, kw_only=True)
class RLSVI(TabularAgent):
    """Each episode, fits values to every reward seen plus new Gaussian noise, and to a new draw from the prior."""

    def _make_planner(self, counts: Counts, settings: TabularSettings, rng: np.random.Generator) -> Planner:
        return FreshNoise(counts, settings)


class FreshNoise(Planner):
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        # A table needs no history: a pair's N draws of noise and its prior add up to one of variance σ²/(N + β).
        return self.fit_with_noise(rng.normal(0, self.settings.noise_scale / np.sqrt(self.weights)))
