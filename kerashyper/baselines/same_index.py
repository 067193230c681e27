"""What the baselines with a Gaussian index share."""

from dataclasses import dataclass, replace
from typing import ClassVar

from kerashyper import checks
from kerashyper.agents.neural.agent import NeuralAgent
from kerashyper.learner import SameIndexUpdate, Update
from kerashyper.networks import QNetwork
from kerashyper.settings import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class SameIndexAgent(NeuralAgent):
    """An agent that keeps one index for an episode, and fits each index to its own future.

    Args:
        index_dim: The dimension of the index. The default is 4.
        loss_samples: The indices in an update. The whole batch shares them, and the target uses the same.
        prior_scale: The prior's standard deviation. The default is 1.
        noise_scale: σ, the size of each transition's perturbation. The default is 0.
    """

    index_dim: int | None = None
    loss_samples: int | None = None
    prior_scale: float | None = None
    noise_scale: float | None = None

    default_loss_samples: ClassVar[int] = 20

    def adapt_preset(self, settings: Settings) -> Settings:
        return replace(settings.for_baseline(), index="gaussian", loss_samples=self.default_loss_samples)

    def make_update(self, network: QNetwork, settings: Settings) -> Update:
        checks.whole("loss_samples", settings.loss_samples)
        return SameIndexUpdate(network, settings)
