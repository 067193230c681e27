"""Agents that know what they don't know."""

from importlib.metadata import version

from kerashyper import backend  # noqa: F401  Keras reads its backend once, so this import comes first.

# isort: split
from kerashyper import baselines, callbacks
from kerashyper.agents import HyperFQI, TabularHyperFQI
from kerashyper.indices import moments
from kerashyper.layers import HypermodelDense
from kerashyper.loading import load
from kerashyper.losses import HypermodelLoss, perturb

__all__ = [
    "HyperFQI",
    "HypermodelDense",
    "HypermodelLoss",
    "TabularHyperFQI",
    "baselines",
    "callbacks",
    "load",
    "moments",
    "perturb",
]
__version__ = version("kerashyper")
