"""Double DQN (van Hasselt, Guez and Silver, 2016), the control for every claim about exploration."""

from dataclasses import dataclass, replace

from kerashyper.agents import Agent
from kerashyper.networks import point_network
from kerashyper.settings import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class DoubleDQN(Agent):
    """Epsilon-greedy Q-learning, with HyperFQI's torso, schedule and methods.

    Args:
        epsilon: The final chance of a random action. The default is 0.05.
        epsilon_steps: The steps over which that chance falls from 1. The default is 10,000, or 100,000 on Atari.
    """

    epsilon: float | None = None
    epsilon_steps: int | None = None

    _make_network = point_network

    def _adapt_preset(self, settings: Settings) -> Settings:
        no_hypermodel = replace(
            settings, index_dim=0, optimism=1, resample="episode", prior_scale=0.0, noise_scale=0.0, weight_penalty=0.0
        )
        epsilon_steps = 100_000 if settings.clip_rewards else 10_000
        return replace(no_hypermodel, scale_prior=False, double_q=True, epsilon=0.05, epsilon_steps=epsilon_steps)
