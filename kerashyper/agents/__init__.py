"""The estimators."""

from kerashyper.agents.agent import Agent
from kerashyper.agents.hyperfqi import HyperFQI

__all__ = ["Agent", "HyperFQI"]
