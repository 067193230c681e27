"""Contextual bandits: Thompson sampling with a hypermodel."""

from kerashyper.bandits.bandit import Bandit
from kerashyper.bandits.estimators import HyperBandit, LinearHyperBandit
from kerashyper.bandits.off_policy import Estimate, estimate_value

__all__ = ["Bandit", "Estimate", "HyperBandit", "LinearHyperBandit", "estimate_value"]
