"""Double DQN (van Hasselt, Guez and Silver, 2016), the control for every claim about exploration."""

from dataclasses import dataclass, replace

from kerashyper.agents.neural.agent import NeuralAgent
from kerashyper.networks import Blueprint, QNetwork
from kerashyper.settings import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class DoubleDQN(NeuralAgent):
    """Epsilon-greedy Q-learning, with HyperFQI's torso, schedule and methods.

    Except with `preset="paper"`, an n-step return ends before an action that is not greedy.

    Args:
        epsilon: The final chance of a random action. The default is 0.05.
        epsilon_steps: The steps over which that chance falls from 1. The default is 10,000, or 100,000 on Atari.
    """

    epsilon: float | None = None
    epsilon_steps: int | None = None

    def adapt_preset(self, settings: Settings) -> Settings:
        no_hypermodel = replace(settings.for_baseline(), index_dim=0, prior_scale=0.0, scale_prior=False)
        no_hypermodel = replace(no_hypermodel, dueling=settings.dueling, target_index=settings.target_index)
        epsilon_steps = 100_000 if settings.clip_rewards else 10_000
        return replace(no_hypermodel, resample="episode", double_q=True, epsilon=0.05, epsilon_steps=epsilon_steps)

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        torso = blueprint.new_torso()
        head = blueprint.new_point_head(torso)
        value_head = blueprint.new_value_head(torso)
        return QNetwork(torso, head, n_actions=blueprint.n_actions, index_dim=0, value_head=value_head)
