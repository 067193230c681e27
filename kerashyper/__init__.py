"""Agents that know what they don't know."""

from kerashyper import backend  # noqa: F401  Keras reads its backend once, so this import comes first.

# isort: split
from kerashyper import baselines, callbacks, export, release
from kerashyper.agents import HyperFQI, TabularHyperFQI
from kerashyper.bandits import HyperBandit, LinearHyperBandit
from kerashyper.classification import HypermodelCrossEntropy, class_probabilities
from kerashyper.indices import moments
from kerashyper.layers import HypermodelDense
from kerashyper.loading import load
from kerashyper.logs import Log, estimate_return
from kerashyper.losses import HypermodelLoss, perturb
from kerashyper.priors import FourierFeatures
from kerashyper.schedules import Schedule
from kerashyper.settings import Preset
from kerashyper.supervised import HypermodelClassifier, HypermodelRegressor

__all__ = [
    "FourierFeatures",
    "HyperBandit",
    "HyperFQI",
    "HypermodelClassifier",
    "HypermodelCrossEntropy",
    "HypermodelDense",
    "HypermodelLoss",
    "HypermodelRegressor",
    "LinearHyperBandit",
    "Log",
    "Preset",
    "Schedule",
    "TabularHyperFQI",
    "baselines",
    "callbacks",
    "class_probabilities",
    "estimate_return",
    "export",
    "load",
    "moments",
    "perturb",
]
__version__ = release.VERSION
