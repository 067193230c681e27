"""Agents that know what they don't know."""

from kerashyper import backend  # noqa: F401  Keras reads its backend once, so this import comes first.

# isort: split
from kerashyper import baselines, callbacks, export, migrations, release
from kerashyper.agents import HyperFQI, TabularHyperFQI
from kerashyper.bandits import HyperBandit, LinearHyperBandit
from kerashyper.loading import load
from kerashyper.logs import Log, estimate_return
from kerashyper.nn.classification import HypermodelCrossEntropy, class_probabilities
from kerashyper.nn.fourier import FourierFeatures
from kerashyper.nn.indices import moments
from kerashyper.nn.layers import HypermodelDense
from kerashyper.nn.losses import HypermodelLoss, perturb
from kerashyper.nn.supervised import HypermodelClassifier, HypermodelRegressor
from kerashyper.settings import Preset, Schedule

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

migrations.modules.register_former_names()
