"""The Q-network that the learner trains."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks.bins import over_bins
from kerashyper.networks.blueprint import Blueprint
from kerashyper.networks.symbolic import affine, is_symbolic
from kerashyper.networks.torsos import Untracked
from kerashyper.nn import losses
from kerashyper.settings.presets import has_large_image
from kerashyper.spaces.actions import Actions


class QNetwork(keras.Model):
    """Maps encoded, scaled observations to coefficients, of shape (batch, actions, 1 + index_dim)."""

    def __init__(
        self,
        torso: keras.Layer,
        head: keras.Layer,
        prior_torso: keras.Layer | None = None,
        *,
        n_actions: int,
        index_dim: int,
        value_head: keras.Layer | None = None,
    ) -> None:
        super().__init__(name="q_network", dtype="float32", autocast=False)
        self.torso = torso
        self.head = head
        self.prior_torso: keras.Layer = prior_torso
        self.value_head = value_head
        self.n_actions = n_actions
        self.index_dim = index_dim
        self._actions = Untracked[Any](None)
        self.advantage_learning = 0.0
        if prior_torso is not None:
            prior_torso.trainable = False
            self.prior_gain = self.add_weight((), lambda *_, **__: np.float32(1), trainable=False, name="prior_gain")
        self.built = True

    def act_on(self, actions: Actions, advantage_learning: float, mean_index: np.ndarray) -> None:
        self._actions.value = actions
        self.advantage_learning = advantage_learning
        self._mean_index = mean_index

    def _means(self, coefficients: Tensor) -> Tensor:
        return affine(lambda each: ops.sum(ops.multiply(each, self._mean_index), axis=-1), coefficients)

    def narrowed(self, outputs: Tensor) -> Tensor:
        """The values' coefficients, from the sum of `learnt` and `prior`."""
        if not self.advantage_learning:
            return outputs
        means = self._means(outputs)
        shifts = losses.narrowing(
            means if is_symbolic(means) else ops.stop_gradient(means), self.advantage_learning, self.sizes
        )
        first = np.eye(1, 1 + self.index_dim, dtype=np.float32)
        return outputs + affine(lambda each: ops.multiply(each, first), ops.expand_dims(shifts, -1))

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many outputs each dimension of decoupled actions has. Other actions count as one dimension."""
        return (self.n_actions,) if self._actions.value is None else self._actions.value.sizes

    def _over_bins(self, outputs: Tensor) -> Tensor:
        return over_bins(outputs, self._actions.value and self._actions.value.dimensions)

    def learnt(self, encoded: list[Tensor]) -> Tensor:
        """The learnt coefficients, from the output of `torso.encode`."""
        return affine(self._head, self.torso.features(encoded))

    def _head(self, features: Tensor) -> Tensor:
        coefficients = self._over_bins(self.head.learnt(features))
        if self.value_head is None:
            return coefficients
        # μ = V + A - mean A (Wang and others, 2016). The spread is left apart, so that an untried action keeps it.
        # V is scaled as A is, or its gradient would drown A's in the torso.
        value = self.value_head(features)[:, None] * getattr(self.head, "posterior_scale", 1.0)
        shift = value - ops.mean(coefficients[..., :1], axis=1, keepdims=True)
        return coefficients + ops.multiply(shift, np.eye(1, 1 + self.index_dim, dtype=np.float32))

    def prior(self, inputs: list[Tensor]) -> Tensor:
        """The coefficients that never change, and that the replay may therefore cache."""
        if self.prior_torso is None:
            batch = 1 if is_symbolic(inputs) else ops.shape(inputs[0])[0]
            return ops.zeros((batch, self.n_actions, 1 + self.index_dim), "float32")
        features = self.prior_torso.call(inputs)
        return affine(lambda each: self._over_bins(self.head.prior(each)) * self.prior_gain, features)

    def hidden_weights(self) -> list[keras.Variable]:
        """Those that may decay. The head is left out, since it has to cancel the prior wherever there are data."""
        return self.torso.trainable_weights

    def output_weights(self) -> list[keras.Variable]:
        """The weights that multiply every value by a factor, when each of them is multiplied by it."""
        last = self.head.trainable_weights if self.head is not None else [self.torso.kernel, self.torso.bias]
        shared = [] if self.value_head is None else self.value_head.trainable_weights
        return last + shared + ([] if self.prior_torso is None else [self.prior_gain])

    def prior_size(self, priors: np.ndarray) -> float:
        """What `scale_prior` makes equal to `prior_scale`: the root mean square of ‖m‖."""
        return np.sqrt(np.square(priors[..., 1:], dtype=float).sum(axis=-1).mean())

    def values(self, inputs: list[Tensor], encoded: list[Tensor], indices: Tensor) -> Tensor:
        """f(s, ·, ξ) less the prior, of shape (batch, actions, n), for indices of shape (n, 1 + index_dim)."""
        return ops.tensordot(self.learnt(encoded), ops.transpose(indices), 1)

    def sampled(self, inputs: list[Tensor], indices: Tensor) -> Tensor:
        """Those values with the prior."""
        prior = affine(lambda each: ops.tensordot(each, ops.transpose(indices), 1), self.prior(inputs))
        return self.values(inputs, self.torso.encode(inputs), indices) + prior

    def coefficients(self, inputs: list[Tensor], prior: Tensor) -> Tensor:
        return self.narrowed(self.learnt(self.torso.encode(inputs)) + prior)

    def call(self, inputs: Tensor | list[Tensor]) -> Tensor:
        inputs = keras.tree.flatten(inputs)
        return self.coefficients(inputs, self.prior(inputs))


def hypermodel_network(blueprint: Blueprint, kind: type[QNetwork] = QNetwork) -> QNetwork:
    """HyperFQI's network, as `QNetwork` or a subclass of it."""
    settings = blueprint.settings
    n_actions = blueprint.n_actions
    torso, prior_torso = blueprint.new_torsos()
    head = blueprint.new_head(torso.width, settings.prior_scale, settings.posterior_scale)
    if has_large_image(blueprint.parts) and not settings.scale_prior:
        # On Atari the authors draw b and b⁰ by Xavier's rule, which makes them √2 long, and A⁰ a tenth as large.
        for kernel, spread in ((head.kernel, 1.0), (head.prior_kernel, 0.1)):
            kernel.assign(kernel.numpy() * np.tile([math.sqrt(2)] + [spread] * settings.index_dim, n_actions))
    value_head = blueprint.new_value_head(torso)
    return kind(torso, head, prior_torso, n_actions=n_actions, index_dim=settings.index_dim, value_head=value_head)
