"""For many continuous dimensions: a hypermodel on whole actions, and an actor that finds its maximum."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks.blueprint import Blueprint
from kerashyper.networks.q_network import QNetwork
from kerashyper.networks.symbolic import affine
from kerashyper.networks.torsos import Torso, dense, standardize
from kerashyper.nn.layers import HypermodelDense, xavier

WIDENING = 2  # The critic's layer, beside the torso's.
PRIOR_WIDTH = 64
MEAN_GAIN = 10.0  # Values reach a hundred units. The spread gets none, since Adam's jitter would grow with it.
ACTION_GAIN = 3.0  # A few actions would otherwise be lost among many features.
FIRST_ACTIONS = 0.1  # The actor starts near the middle of each range.
DISTANCE_COST = 1.0  # In the network's units, for the square of half a range.


class Situation(NamedTuple):
    """All that the critic's layer, and the prior's, take from an observation."""

    learnt: Tensor
    prior: Tensor


class ActorCritic(QNetwork):
    """f(s, a, ξ) has one more layer after the torso, which also takes the action. The actor reads the same torso.

    An action is given as `places`: from -1 to 1 in each dimension. Each dimension has the same number of bins.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        settings = blueprint.settings
        rng = blueprint.rng
        torso, prior_torso = blueprint.new_torsos(prior_width=PRIOR_WIDTH)
        width = WIDENING * settings.width
        scales = settings.prior_scale, settings.posterior_scale
        head = HypermodelDense(1, settings.index_dim, *scales, seed=int(rng.integers(2**63)), dtype="float32")
        head.build((None, width), None, (None, PRIOR_WIDTH))
        head.kernel.assign(head.kernel.numpy() / np.float32(width**0.5))
        super().__init__(torso, head, prior_torso, n_actions=blueprint.n_actions, index_dim=settings.index_dim)
        self._gains = settings.posterior_scale * np.array([MEAN_GAIN] + [1] * settings.index_dim, np.float32)
        self._levels = np.linspace(-1, 1, settings.bins, dtype=np.float32)
        self._n_dimensions = blueprint.n_actions // settings.bins

        def joining(own: Torso, units: int, trainable: bool) -> list[keras.layers.Dense]:
            of_action = dense(self._n_dimensions, units, xavier(rng, ACTION_GAIN), use_bias=False, trainable=trainable)
            return [dense(own.width, units, xavier(rng), trainable=trainable), of_action]

        self.critic = joining(torso, width, True)
        self.prior_critic = joining(prior_torso, PRIOR_WIDTH, False)
        self.actor = [
            dense(torso.width, settings.width, xavier(rng)),
            dense(settings.width, self._n_dimensions, xavier(rng, FIRST_ACTIONS)),
        ]

    def hidden_weights(self) -> list[keras.Variable]:
        return [*super().hidden_weights(), *self.critic[0].weights, *self.critic[1].weights, *self.actor[0].weights]

    def proposal(self, features: Tensor) -> Tensor:
        """The actor's output, whose tanh is the places."""
        return affine(self.actor[1], ops.relu(standardize(affine(self.actor[0], features))))

    def situation(self, features: Tensor, inputs: list[Tensor]) -> Situation:
        return Situation(affine(self.critic[0], features), affine(self.prior_critic[0], self.prior_torso.call(inputs)))

    def at(self, situation: Situation, places: Tensor, is_frozen: bool = False) -> Tensor:
        """The coefficients of k whole actions: (batch, k, dimensions) -> (batch, k, 1 + index_dim).

        If `is_frozen`, the gradient reaches the places alone.
        """
        held = (lambda x: ops.stop_gradient(ops.convert_to_tensor(x))) if is_frozen else (lambda x: x)
        pushes = affine(lambda each: ops.matmul(each, held(self.critic[1].kernel)), places)
        hidden = ops.relu(standardize(ops.expand_dims(held(situation.learnt), 1) + pushes))
        learnt = affine(lambda each: ops.multiply(ops.matmul(each, held(self.head.kernel)), self._gains), hidden)
        return learnt + self._prior_at(ops.expand_dims(situation.prior, 1) + affine(self.prior_critic[1], places))

    def _prior_at(self, sums: Tensor) -> Tensor:
        return affine(lambda each: self.head.prior(each)[..., 0, :] * self.prior_gain, ops.relu(sums))

    def places_of(self, shares: Tensor) -> Tensor:
        """From a batch's actions, as each output's share in their value."""
        by_dimension = ops.reshape(shares, (-1, self._n_dimensions, len(self._levels)))
        return ops.sum(ops.multiply(by_dimension, self._n_dimensions * self._levels), axis=-1)

    def nearest(self, places: Tensor, allowed: Tensor) -> Tensor:
        """The places of the nearest bins among those that are `allowed`, which is 1 or 0 for each output."""
        barred = 1 - ops.reshape(allowed, (-1, self._n_dimensions, len(self._levels)))
        distances = ops.abs(ops.subtract(places[..., None], self._levels)) + 3 * barred
        return ops.cast(ops.argmin(distances, axis=-1), "float32") * (2 / (len(self._levels) - 1)) - 1

    def prior(self, inputs: list[Tensor]) -> Tensor:
        """At the middle action, for every output. It gives the prior its scale, and no value is made from it."""
        middle = self._prior_at(self.prior_critic[0](self.prior_torso.call(inputs)))
        return ops.repeat(middle[:, None], self.n_actions, axis=1)

    def coefficients(self, inputs: list[Tensor], prior: Tensor = None) -> Tensor:
        """Those of each bin, with the other dimensions as the actor has them, in the form of decoupled values.

        The critic is read at the actor's action and at each dimension's bounds, with straight lines between. It has
        been checked only near the actor's action, so a bin's mean is at most that one's, less a cost for the distance.
        """
        count = self._n_dimensions
        features = self.torso.call(inputs)
        places = ops.tanh(self.proposal(features))
        bounds = np.vstack([np.zeros(count), np.eye(count), -np.eye(count)]).astype(np.float32)
        tried = ops.add(ops.multiply(ops.expand_dims(places, 1), 1 - np.abs(bounds)), bounds)
        read = self.at(self.situation(features, inputs), tried)
        own = read[:, :1]
        places = ops.expand_dims(places, -1)
        moves = ops.subtract(self._levels, places)
        changes = 0.0
        for sign, ends in ((1, read[:, 1 : 1 + count]), (-1, read[:, 1 + count :])):
            shares = ops.relu(moves * sign) / ops.maximum(1 - places * sign, 1e-3)
            changes = ops.expand_dims(shares, -1) * ops.expand_dims(ends - own, 2) * count + changes
        gains = self._means(changes)
        costs = ops.expand_dims(ops.relu(gains) + moves * moves * DISTANCE_COST, -1)
        changes = changes - ops.multiply(costs, np.eye(1, 1 + self.index_dim, dtype=np.float32))
        return own + ops.reshape(changes, (-1, self.n_actions, 1 + self.index_dim))

    def sampled(self, inputs: list[Tensor], indices: Tensor) -> Tensor:
        return affine(lambda each: ops.tensordot(each, ops.transpose(indices), 1), self.coefficients(inputs))

    def call(self, inputs: Tensor) -> Tensor:
        return self.coefficients(keras.tree.flatten(inputs))
