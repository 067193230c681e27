"""The Q-network that the learner trains."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.envs.observations import Part
from kerashyper.layers import HypermodelDense, xavier
from kerashyper.networks.torsos import BuiltInTorso, Torso, zeros
from kerashyper.networks.user_torsos import UserTorso
from kerashyper.settings import Settings, has_large_image


class QNetwork(keras.Model):
    """Maps encoded observations to coefficients, of shape (batch, actions, 1 + index_dim)."""

    def __init__(self, torso: Torso, head: Any, prior_torso: Torso | None = None) -> None:
        super().__init__(name="q_network", dtype="float32", autocast=False)
        self.torso, self.head, self.prior_torso = torso, head, prior_torso
        if prior_torso is not None:
            prior_torso.trainable = False
            self.prior_gain = self.add_weight((), lambda *_, **__: np.float32(1), trainable=False, name="prior_gain")
        self.built = True

    def learnt(self, encoded: list[Tensor]) -> Tensor:
        """The learnt coefficients, from the output of `torso.encode`."""
        return self.head.learnt(self.torso.features(encoded))

    def prior(self, inputs: list[Tensor]) -> Tensor:
        if self.prior_torso is None:
            return ops.zeros((ops.shape(inputs[0])[0], self.head.units, 1), "float32")
        return self.head.prior(self.prior_torso.call(inputs)) * self.prior_gain

    def call(self, inputs: Any) -> Tensor:
        inputs = keras.tree.flatten(inputs)
        return self.learnt(self.torso.encode(inputs)) + self.prior(inputs)


class PointHead(keras.layers.Dense):
    """An ordinary last layer: coefficients with no index."""

    def learnt(self, features: Tensor) -> Tensor:
        return self(features)[..., None]


def hypermodel_network(
    parts: list[Part], n_actions: int, settings: Settings, make_torso: Callable | None, rng: np.random.Generator
) -> QNetwork:
    torso = _torso(parts, settings, make_torso, rng, settings.layer_norm)
    # The prior is never normalized: it has to grow away from the data, which is what draws the agent there.
    prior_torso = _torso(parts, settings, make_torso, rng, layer_norm=False)
    if isinstance(prior_torso, UserTorso):
        prior_torso.differ_from(torso, rng)
    seed = int(rng.integers(2**63))
    head = HypermodelDense(
        n_actions, settings.index_dim, settings.prior_scale, settings.posterior_scale, seed=seed, dtype="float32"
    )
    head.build((None, torso.width))
    if has_large_image(parts) and not settings.scale_prior:
        # On Atari the authors draw b and b⁰ by Xavier's rule, which makes them √2 long, and A⁰ a tenth as large.
        for kernel, spread in ((head.kernel, 1.0), (head.prior_kernel, 0.1)):
            kernel.assign(kernel.numpy() * np.tile([math.sqrt(2)] + [spread] * settings.index_dim, n_actions))
    return QNetwork(torso, head, prior_torso)


def point_network(
    parts: list[Part], n_actions: int, settings: Settings, make_torso: Callable | None, rng: np.random.Generator
) -> QNetwork:
    torso = _torso(parts, settings, make_torso, rng, settings.layer_norm)
    head = PointHead(n_actions, kernel_initializer=xavier(rng), bias_initializer=zeros, dtype="float32")
    head.build((None, torso.width))
    return QNetwork(torso, head)


def _torso(
    parts: list[Part], settings: Settings, make: Callable | None, rng: np.random.Generator, layer_norm: bool
) -> Any:
    if make is not None:
        return UserTorso(make, parts, rng, dtype="float32")
    return BuiltInTorso(parts, rng, layer_norm, dtype="mixed_bfloat16" if settings.mixed_precision else "float32")
