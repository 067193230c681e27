"""Agents that know what they don't know."""

from kerashyper import backend  # noqa: F401  Keras reads its backend once, so this import comes first.

# isort: split
from kerashyper import baselines, callbacks, export, release
from kerashyper.agents import HyperFQI, TabularHyperFQI
from kerashyper.bandits import HyperBandit, LinearHyperBandit
from kerashyper.indices import moments
from kerashyper.layers import HypermodelDense
from kerashyper.loading import load
from kerashyper.losses import HypermodelLoss, perturb
from kerashyper.schedules import Schedule
from kerashyper.settings import Preset

__all__ = [
    "HyperBandit",
    "HyperFQI",
    "HypermodelDense",
    "HypermodelLoss",
    "LinearHyperBandit",
    "Preset",
    "Schedule",
    "TabularHyperFQI",
    "baselines",
    "callbacks",
    "export",
    "load",
    "moments",
    "perturb",
]
__version__ = release.VERSION
