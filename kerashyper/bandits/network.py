"""The neural bandit's network."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks import Blueprint, QNetwork
from kerashyper.networks.torsos import zeros
from kerashyper.nn.layers import xavier

WIDTH = 64
FIRST_STD = 0.15


def default_torso(rng: np.random.Generator) -> Callable:
    """Two layers of 64. The first one's weights do not shrink with its input, whose length is bounded instead."""

    def first(shape: tuple[int, ...], dtype: object = None) -> np.ndarray:
        return FIRST_STD * rng.standard_normal(shape, dtype=np.float32)

    def make(shape: tuple[int, ...]) -> keras.Model:
        options = {"activation": "relu", "bias_initializer": zeros, "dtype": "float32"}
        layers = [keras.layers.Dense(WIDTH, kernel_initializer=draw, **options) for draw in (first, xavier(rng))]
        return keras.Sequential([keras.Input(shape), *layers])

    return make


class RewardNetwork(QNetwork):
    """A Q-network whose actions are the arms, with a bias in its head."""

    def __init__(self, blueprint: Blueprint) -> None:
        (torso, prior_torso) = blueprint.new_torsos()
        index_dim = blueprint.settings.index_dim
        head = blueprint.new_head(torso.width + 1)
        # The prior alone then decides the first choices.
        head.kernel.assign(zeros(head.kernel.shape))
        super().__init__(torso, head, prior_torso, n_actions=blueprint.n_actions, index_dim=index_dim)

    def learnt(self, encoded: list[Tensor]) -> Tensor:
        return self.head.learnt(_with_one(self.torso.features(encoded)))

    def prior(self, inputs: list[Tensor]) -> Tensor:
        # Features of length 1 give the prior a spread of about 1, whatever the torso.
        features = _with_one(self.prior_torso.features(inputs))
        features = features * ops.rsqrt(ops.sum(features * features, axis=1, keepdims=True))
        return self.head.prior(features) * self.prior_gain


def _with_one(features: Tensor) -> Tensor:
    return ops.pad(ops.cast(features, "float32"), [(0, 0), (0, 1)], constant_values=1)
