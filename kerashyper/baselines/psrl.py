"""Posterior sampling for reinforcement learning (Strens, 2000; Osband, Russo and Van Roy, 2013)."""

from dataclasses import dataclass

import numpy as np

from kerashyper.agents.tabular.agent import TabularAgent
from kerashyper.agents.tabular.planning import Counts, Planner, TabularSettings

MAX_ENTRIES = 20_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class PSRL(TabularAgent):
    """Each episode, solves a model drawn from the posterior: Gaussian mean rewards and Dirichlet transitions.

    `prior_mean` and `prior_scale` describe one step's mean reward.
    The prior over what follows an action is worth β = σ²/σ₀² visits: half for the episode's end, and half spread
    over the states. The model is dense, so states² · actions may be at most 20 million.
    """

    def _make_planner(self, counts: Counts, settings: TabularSettings, rng: np.random.Generator) -> Planner:
        if (entries := counts.visits.size * len(counts.visits)) > MAX_ENTRIES:
            raise ValueError(f"PSRL would draw {entries:,} probabilities an episode. The limit is {MAX_ENTRIES:,}.")
        return SampledModel(counts, settings)


class SampledModel(Planner):
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        moves = self.counts.move_matrix().toarray()
        half = self.settings.prior_weight / 2
        endings = self.counts.visits.ravel() - moves.sum(axis=1)
        concentrations = np.column_stack([moves + half / moves.shape[1], endings + half])
        # A gamma variable of tiny shape underflows, so this draws its logarithm: G(a) = G(a + 1) · U^(1/a).
        logs = np.log(rng.gamma(concentrations + 1)) - rng.exponential(size=concentrations.shape) / concentrations
        chances = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -100))
        rewards = rng.normal(self.mean_rewards, self.settings.noise_scale / np.sqrt(self.weights))
        return self.backward_induction(rewards, chances[:, :-1] / chances.sum(axis=1, keepdims=True))
