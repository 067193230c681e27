"""Contextual bandits: Thompson sampling with a hypermodel."""

from kerashyper.bandits.bandit import Bandit
from kerashyper.bandits.estimators import BANDITS, HyperBandit, LinearHyperBandit, restore_bandit

__all__ = ["BANDITS", "Bandit", "HyperBandit", "LinearHyperBandit", "restore_bandit"]
