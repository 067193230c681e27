"""The estimators."""

from kerashyper.agents.actor import Actor
from kerashyper.agents.agent import Agent
from kerashyper.agents.hyperfqi import HyperFQI
from kerashyper.agents.neural.agent import NeuralAgent
from kerashyper.agents.tabular.agent import TabularAgent
from kerashyper.agents.tabular.hyperfqi import TabularHyperFQI

__all__ = ["Actor", "Agent", "HyperFQI", "NeuralAgent", "TabularAgent", "TabularHyperFQI"]
