"""Contextual bandits: Thompson sampling with a hypermodel."""

from kerashyper.bandits.bandit import Bandit
from kerashyper.bandits.estimators import HyperBandit, LinearHyperBandit

__all__ = ["Bandit", "HyperBandit", "LinearHyperBandit"]
