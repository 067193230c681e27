"""The Q-network that the learner trains."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.layers import HypermodelDense
from kerashyper.networks.blueprint import Blueprint
from kerashyper.settings import has_large_image


class QNetwork(keras.Model):
    """Maps encoded observations to coefficients, of shape (batch, actions, 1 + index_dim)."""

    def __init__(self, torso: Any, head: Any, prior_torso: Any = None, *, n_actions: int, index_dim: int) -> None:
        super().__init__(name="q_network", dtype="float32", autocast=False)
        self.torso, self.head, self.prior_torso = torso, head, prior_torso
        self.n_actions, self.index_dim = n_actions, index_dim
        if prior_torso is not None:
            prior_torso.trainable = False
            self.prior_gain = self.add_weight((), lambda *_, **__: np.float32(1), trainable=False, name="prior_gain")
        self.built = True

    def learnt(self, encoded: list[Tensor]) -> Tensor:
        """The learnt coefficients, from the output of `torso.encode`."""
        return self.head.learnt(self.torso.features(encoded))

    def prior(self, inputs: list[Tensor]) -> Tensor:
        """The coefficients that never change, and that the replay therefore caches."""
        if self.prior_torso is None:
            return ops.zeros((ops.shape(inputs[0])[0], self.n_actions, 1 + self.index_dim), "float32")
        return self.head.prior(self.prior_torso.call(inputs)) * self.prior_gain

    def prior_size(self, priors: np.ndarray) -> float:
        """What `scale_prior` makes equal to `prior_scale`: the root mean square of ‖m‖."""
        return np.sqrt(np.square(priors[..., 1:], dtype=float).sum(axis=-1).mean())

    def values(self, inputs: list[Tensor], encoded: list[Tensor], indices: Tensor) -> Tensor:
        """f(s, ·, ξ) less the cached prior, of shape (batch, actions, n), for indices of shape (n, 1 + index_dim)."""
        return ops.tensordot(self.learnt(encoded), ops.transpose(indices), 1)

    def coefficients(self, inputs: list[Tensor], prior: Tensor) -> Tensor:
        return self.learnt(self.torso.encode(inputs)) + prior

    def call(self, inputs: Any) -> Tensor:
        inputs = keras.tree.flatten(inputs)
        return self.coefficients(inputs, self.prior(inputs))


def hypermodel_network(blueprint: Blueprint) -> QNetwork:
    settings, n_actions = blueprint.settings, blueprint.n_actions
    torso, prior_torso = blueprint.new_torsos()
    seed = int(blueprint.rng.integers(2**63))
    head = HypermodelDense(
        n_actions, settings.index_dim, settings.prior_scale, settings.posterior_scale, seed=seed, dtype="float32"
    )
    head.build((None, torso.width))
    if has_large_image(blueprint.parts) and not settings.scale_prior:
        # On Atari the authors draw b and b⁰ by Xavier's rule, which makes them √2 long, and A⁰ a tenth as large.
        for kernel, spread in ((head.kernel, 1.0), (head.prior_kernel, 0.1)):
            kernel.assign(kernel.numpy() * np.tile([math.sqrt(2)] + [spread] * settings.index_dim, n_actions))
    return QNetwork(torso, head, prior_torso, n_actions=n_actions, index_dim=settings.index_dim)
