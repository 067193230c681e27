"""Other agents on the same loop and replay. Each file holds only what its agent does differently."""

from kerashyper.baselines.double_dqn import DoubleDQN

__all__ = ["DoubleDQN"]
