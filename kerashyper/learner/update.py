"""The update, as a pure function of tensors. Nothing here knows how it is compiled."""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from kerashyper import backend, losses, optimizers
from kerashyper.backend import Tensor
from kerashyper.indices import IndexDistribution
from kerashyper.learner.minibatch import Minibatch, Terms, unpack
from kerashyper.networks import QNetwork
from kerashyper.settings import Settings

LOSS_DECAY = 0.99


class State(NamedTuple):
    """What an update changes. A sparsely updated table comes first in `weights`, and has its own moments."""

    weights: list[Tensor]
    moments: list[Tensor]  # Adam's first and second, each flat over all the dense weights.
    table_moments: list[Tensor]  # Each row's second moment, and the update that last touched it.
    count: Tensor
    loss: Tensor


class Update:
    """HyperFQI's update. Another method overrides `next_value` or `loss`, in `keras.ops`."""

    def __init__(self, network: QNetwork, settings: Settings) -> None:
        self.network, self.settings, self.noise_scale = network, settings, settings.noise_scale
        self.distribution = IndexDistribution(settings.index, settings.index_dim)
        table = network.torso.table if settings.sparse_updates else None
        self.tables = [] if table is None else [table]
        self.variables = self.tables + [variable for variable in network.trainable_weights if variable is not table]
        self.frozen_variables = network.non_trainable_weights

    def step(self, state: State, target: list[Tensor], frozen: list[Tensor], batch: Minibatch) -> State:
        """One update: the whole algorithm."""
        settings, network = self.settings, self.network
        terms = unpack(batch.floats, settings, network.n_actions)

        def next_outputs(weights: list[Tensor]) -> Tensor:
            with self.using(weights, frozen):
                learnt = self.outputs(batch.next_observations, network.torso.encode(batch.next_observations), terms)
            return self.with_bonus(learnt + self.as_outputs(terms.next_priors, terms))

        # y = r + γⁿ max f⁻(s', a', ξ⁻). The maximum over a sampled function carries uncertainty backwards.
        future = self.next_value(
            next_outputs(target), next_outputs(state.weights) if settings.double_q else None, terms
        )
        wanted = self.wanted(terms.returns + terms.discounts * ops.minimum(future, terms.ceilings), terms)
        taken = ops.cast(batch.integers[:, :1] == ops.arange(network.n_actions, dtype="int32"), "float32")

        # The gradient is taken for a table's rows in the batch, not for the whole table.
        tables, dense = state.weights[: len(self.tables)], state.weights[len(self.tables) :]
        rows = [ops.take(table, batch.observations[0], axis=0) for table in tables]

        def loss_of(tensors: list[Tensor]) -> Tensor:
            with self.using([*tables, *tensors[len(rows) :]], frozen):
                encoded = tensors[: len(rows)] or network.torso.encode(batch.observations)
                errors = ops.sum(self.outputs(batch.observations, encoded, terms) * taken[:, :, None], axis=1) - wanted
                loss = ops.mean(self.loss(errors, terms))
                if settings.weight_penalty:
                    loss += settings.weight_penalty * ops.mean(ops.square(network.head.kernel))
                return sum((weight.regularizer(weight) for weight in self.variables if weight.regularizer), loss)

        loss, gradients = backend.value_and_grad(loss_of, [*rows, *dense])
        running_loss = LOSS_DECAY * state.loss + (1 - LOSS_DECAY) * loss
        return self._descend(state._replace(count=state.count + 1, loss=running_loss), gradients, rows, batch)

    def next_value(self, outputs: Tensor, selector: Tensor | None, terms: Terms) -> Tensor:
        """The value of each next state, of shape (batch, 1).

        Args:
            outputs: The target network's coefficients there, of shape (batch, actions, 1 + index_dim).
            selector: The online network's, with `double_q`.
            terms: `terms.next_allowed` is 1 for each allowed action, and `terms.target_indices` holds indices
                with a leading 1, of shape (batch, n, 1 + index_dim).
        """
        return losses.best_value(outputs, terms.target_indices, terms.next_allowed > 0, selector)[:, None]

    def loss(self, errors: Tensor, terms: Terms) -> Tensor:
        """Each transition's loss, of shape (batch,), from (μ - y, m - σz), of shape (batch, 1 + index_dim)."""
        if self.settings.loss_samples:
            return losses.sampled_loss(errors, terms.loss_indices)
        return losses.exact_loss(errors, self.distribution)

    def with_bonus(self, coefficients: Tensor) -> Tensor:
        settings = self.settings
        if not settings.bonus:
            return coefficients
        return losses.add_bonus(coefficients, settings.bonus, settings.bonus_threshold * settings.prior_scale)

    def outputs(self, inputs: list[Tensor], encoded: list[Tensor], terms: Terms) -> Tensor:
        """What the loss is taken on, less the cached prior: here, the coefficients."""
        return self.network.learnt(encoded)

    def as_outputs(self, coefficients: Tensor, terms: Terms) -> Tensor:
        return coefficients

    def wanted(self, y: Tensor, terms: Terms) -> Tensor:
        """What `outputs` should be for the action taken: (y, σz), less the prior's share."""
        return terms.offsets + y * ops.convert_to_tensor(np.eye(1, 1 + self.settings.index_dim, dtype=np.float32))

    def draw_loss_indices(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return self.distribution.sample(rng, (*shape, self.settings.loss_samples))

    def _descend(self, state: State, gradients: list[Tensor], rows: list[Tensor], batch: Minibatch) -> State:
        rate, epsilon, count = self.settings.learning_rate, self.settings.adam_epsilon, state.count
        flat = ops.concatenate([ops.reshape(gradient, (-1,)) for gradient in gradients[len(rows) :]])
        squared_norm = ops.sum(flat * flat)
        if rows:
            owners = batch.integers[:, 1]
            row_gradient = ops.take(ops.segment_sum(gradients[0], owners, owners.shape[0]), owners, axis=0)
            squared_norm += ops.sum(row_gradient * gradients[0])
        clip = optimizers.clip_factor(squared_norm)

        weights, table_moments = [], []
        if rows:
            # A state that is in the batch twice writes the same values twice.
            states = batch.observations[0]
            second, touched = (ops.take(moment, states, axis=0) for moment in state.table_moments)
            row_rate = rate * self.settings.table_boost
            step, second = optimizers.row_adam(clip * row_gradient, second, count - touched, count, row_rate, epsilon)
            news = rows[0] - step, second, ops.broadcast_to(count, touched.shape)
            olds = state.weights[0], *state.table_moments
            table, *table_moments = (
                ops.scatter_update(old, states[:, None], new) for old, new in zip(olds, news, strict=True)
            )
            weights.append(table)

        step, *moments = optimizers.adam(clip * flat, state.moments[0], state.moments[1], count, rate, epsilon)
        start = 0
        for weight in state.weights[len(rows) :]:
            size = math.prod(weight.shape)
            weights.append(weight - ops.reshape(step[start : start + size], weight.shape))
            start += size
        return state._replace(weights=weights, moments=moments, table_moments=table_moments)

    def forward(self, weights: list[Tensor], frozen: list[Tensor], inputs: list[Tensor]) -> Tensor:
        with self.using(weights, frozen):
            prior = self.network.prior(inputs)
            coefficients = self.network.coefficients(inputs, prior)
        return ops.stack([coefficients, prior, self.with_bonus(coefficients)])

    def calling(self, method: str, weights: list[Tensor], frozen: list[Tensor], arguments: list) -> Tensor:
        with self.using(weights, frozen):
            return getattr(self.network, method)(*arguments)

    def using(self, weights: list[Tensor], frozen: list[Tensor]) -> keras.StatelessScope:
        """Within this scope the network's variables have the given values."""
        variables = [*self.variables, *self.frozen_variables]
        return keras.StatelessScope(list(zip(variables, [*weights, *frozen], strict=True)))
