"""HyperFQI with a table, where the loss has a closed-form minimum."""

from dataclasses import dataclass

import numpy as np

from kerashyper import checks
from kerashyper.agents.tabular.agent import TabularAgent
from kerashyper.agents.tabular.planning import Counts, Planner, TabularSettings
from kerashyper.nn.indices import unit_vectors


@dataclass(eq=False, repr=False, kw_only=True)
class TabularHyperFQI(TabularAgent):
    """HyperFQI's exact update for a table, with a Gaussian index. With N visits to a pair and β = σ²/σ₀²:

        m = (σ Σz + β σ₀ z₀) / (N + β)
        Q(s, a) = (Σ [r + γ max Q(s', ·)] + β μ₀) / (N + β) + mᵀξ(s)

    Args:
        index_dim: M. ‖m‖² stays near the posterior's variance once M is about the logarithm of the episodes.
        index_per_state: Draw ξ for each state. With `False`, all states share one in each episode.
    """

    index_dim: int = 16
    index_per_state: bool = True

    def _make_planner(self, counts: Counts, settings: TabularSettings, rng: np.random.Generator) -> Planner:
        checks.whole("index_dim", settings.index_dim)
        return IndexSampling(counts, settings, rng)


class IndexSampling(Planner):
    def __init__(self, counts: Counts, settings: TabularSettings, rng: np.random.Generator) -> None:
        super().__init__(counts, settings)
        self.prior_directions = unit_vectors(rng, counts.perturbation_sums.shape)

    @property
    def spreads(self) -> np.ndarray:
        """m, of shape (states, actions, M)."""
        settings = self.settings
        prior = settings.prior_weight * settings.prior_scale * self.prior_directions
        return (settings.noise_scale * self.counts.perturbation_sums + prior) / self.weights[..., None]

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        n_indices = len(self.counts.visits) if self.settings.index_per_state else 1
        return self.values(rng.standard_normal((n_indices, self.settings.index_dim)))

    def values(self, indices: np.ndarray) -> np.ndarray:
        return self.fit_with_noise((self.spreads @ indices[..., None])[..., 0])
