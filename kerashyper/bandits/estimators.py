"""The two bandits: their settings, and the model that each makes."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from sklearn.utils import Bunch

from kerashyper import checks
from kerashyper.bandits.arms import ArmsLike
from kerashyper.bandits.bandit import Bandit
from kerashyper.bandits.blend import Blend
from kerashyper.bandits.hashed import Hashed
from kerashyper.bandits.inputs import Inputs
from kerashyper.bandits.model import Model
from kerashyper.bandits.ridge import Ridge
from kerashyper.bandits.transforming import Transformer
from kerashyper.checks import Seed
from kerashyper.networks.user_torsos import checked_torso

_index_dim = partial(checks.whole, high=1024)


def _optional(check: Callable) -> Callable:
    return lambda name, value: None if value is None else check(name, value)


def _half_life(name: str, value: object) -> float:
    return math.inf if isinstance(value, float) and value == math.inf else checks.number(name, value, low=1)


@dataclass(eq=False, repr=False)
class HyperBandit(Bandit):
    """Thompson sampling with a neural network. It needs no scaling of contexts or rewards.

    It starts as a linear bandit, and follows the network as far as that predicts new rewards better.
    `settings_.network_weight` says how far, from 0 to 1.

    Args:
        arms: The arms' names, or their number. Leave it out for arms that are described by `arm_features`.
        torso: A function from an input shape to a new Keras model. The default is two layers of 64.
        index_dim: M, the dimension of the Gaussian index.
        prior_scale: The spread of the network's expected reward before any data, as a share of the rewards' range.
        noise_scale: σ, the standard deviation of a reward's noise, in the rewards' units. None estimates it.
        learning_rate: Adam's rate at the start. It falls with the square root of the rewards seen, to a tenth.
            None is 0.003; 0.005 if `updates_per_step` is given; and 0.001 with your own torso.
        batch_size: Rows in each update.
        updates_per_step: Updates for each reward. It may be a fraction. None is 8 for the first 512 rewards, 4 up
            to 2,048 and then 1, or always 1 with your own torso.
        buffer_size: How many of the latest rows are kept. None is 100,000, or as many as fit in 1 GB.
        scale_contexts: Centre and scale each feature. None does so for flat contexts, unless the torso embeds ids.
        half_life: A reward counts half after this many more. None forgets only when it detects a change, and
            `math.inf` never forgets.
        transformer: A scikit-learn transformer for the contexts. Unless it is fitted, the first call fits a copy.
        random_state: A seed or a NumPy generator.
    """

    arms: ArmsLike | None = None
    _: KW_ONLY
    torso: Callable | None = None
    index_dim: int = 8
    prior_scale: float = 0.1
    noise_scale: float | None = None
    learning_rate: float | None = None
    batch_size: int = 32
    updates_per_step: float | None = None
    buffer_size: int | None = None
    scale_contexts: bool | None = None
    half_life: float | None = None
    transformer: Transformer = None
    random_state: Seed = None

    _checks: ClassVar = {
        "torso": checked_torso,
        "index_dim": _index_dim,
        "prior_scale": checks.number,
        "noise_scale": _optional(checks.number),
        "learning_rate": _optional(checks.positive),
        "batch_size": partial(checks.whole, high=1 << 16),
        "updates_per_step": _optional(checks.positive),
        "buffer_size": _optional(checks.whole),
        "scale_contexts": _optional(checks.flag),
        "half_life": _optional(_half_life),
    }
    _adjustable: ClassVar = (
        "prior_scale",
        "noise_scale",
        "learning_rate",
        "batch_size",
        "updates_per_step",
        "half_life",
    )
    _crossed: ClassVar = False

    def _make_model(self, settings: Bunch, inputs: Inputs, n_outputs: int, seed: np.random.SeedSequence) -> Blend:
        return Blend(inputs, n_outputs, settings, seed)


@dataclass(eq=False, repr=False)
class LinearHyperBandit(Bandit):
    """Thompson sampling for rewards that are linear in the features, by the hypermodel's closed form.

    It keeps sums, and at most the last 64 rows. Unless it forgets, the order and the batches of rewards do not change
    its mean. Wide, sparse features get an approximation instead, with an independent posterior for each weight.

    Args:
        arms: The arms' names, or their number. Leave it out for arms that are described by `arm_features`.
        index_dim: M, the dimension of the Gaussian index.
        noise_scale: σ, the standard deviation of a reward's noise, in the rewards' units. None estimates it.
        l2: λ, the ridge penalty. A weight's prior standard deviation is σ / √λ. None estimates it for each feature.
        fit_intercept: Give each arm an intercept, with no penalty.
        scale_contexts: Penalize each weight as if its feature were standardized, unless it is only ever 0 or 1.
        half_life: As for `HyperBandit`.
        transformer: As for `HyperBandit`.
        random_state: A seed or a NumPy generator.
    """

    arms: ArmsLike | None = None
    _: KW_ONLY
    index_dim: int = 32
    noise_scale: float | None = None
    l2: float | None = None
    fit_intercept: bool = True
    scale_contexts: bool = True
    half_life: float | None = None
    transformer: Transformer = None
    random_state: Seed = None

    _checks: ClassVar = {
        "index_dim": _index_dim,
        "noise_scale": _optional(checks.number),
        "l2": _optional(checks.positive),
        "fit_intercept": checks.flag,
        "scale_contexts": checks.flag,
        "half_life": _optional(_half_life),
    }
    _adjustable: ClassVar = ("noise_scale", "half_life")
    _crossed: ClassVar = True

    def _make_model(self, settings: Bunch, inputs: Inputs, n_outputs: int, seed: np.random.SeedSequence) -> Model:
        return (
            Hashed(n_outputs, settings, seed) if inputs.is_sparse else Ridge(inputs.width(), n_outputs, settings, seed)
        )
