"""The online, target and averaged weights, the optimizer's state, and the one compiled update."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kerashyper import backend, losses, optimizers
from kerashyper.backend import Tensor
from kerashyper.indices import IndexDistribution
from kerashyper.networks import QNetwork
from kerashyper.replay import Batch
from kerashyper.settings import Settings

AVERAGE_PERIOD = 32  # Updates between two steps of the running average.
LOSS_DECAY = 0.99


class State(NamedTuple):
    """What an update changes. A sparsely updated table comes first in `weights`, and has its own moments."""

    weights: list[Tensor]
    moments: list[Tensor]  # Adam's first and second, each flat over all dense weights.
    table_moments: list[Tensor]  # Each row's second moment, and the update that last touched it.
    count: Tensor
    loss: Tensor


class Minibatch(NamedTuple):
    """A `Batch` made ready for the update, in the network's unit of value."""

    observations: list[Tensor]
    next_observations: list[Tensor]
    integers: Tensor  # The action, and the position in the batch that sums the gradients for this state.
    floats: Tensor  # See `Learner.prepare`. One array crosses to the device faster than seven.


class Learner:
    """Trains a `QNetwork`. The weights live here as tensors, and `publish` copies them to the network."""

    def __init__(self, network: QNetwork, settings: Settings, convolutional: bool) -> None:
        self.network, self._convolutional = network, convolutional
        table = network.torso.table if settings.sparse_updates else None
        dense = [variable for variable in network.trainable_weights if variable is not table]
        self._n_tables = int(table is not None)
        self._variables = [table, *dense] if table is not None else dense
        self._frozen_variables = network.non_trainable_weights
        self.n_updates = self.synced_at = self.averaged_at = 0

        weights = [variable.numpy() for variable in self._variables]
        flat = np.zeros(sum(math.prod(variable.shape) for variable in dense), np.float32)
        row_moments = [np.zeros_like(weights[0]), np.zeros(len(weights[0]), np.int32)] if self._n_tables else []
        self.state: State = _to_device(State(weights, [flat, flat], row_moments, np.int32(0), np.float32(0)))
        self.target = _to_device(weights)
        self.average = _to_device(weights) if settings.average_over else []
        self.frozen = _to_device([variable.numpy() for variable in self._frozen_variables])

        self._forward = backend.jit(self._coefficients_and_prior, convolutional=convolutional)
        self._blend = backend.jit(_blend, donate=True)
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.distribution = IndexDistribution(settings.index, settings.index_dim)
        self._update = backend.jit(
            lambda state, fixed, batches: backend.fold(lambda s, b: self._step(s, *fixed, b), state, batches),
            donate=True,
            convolutional=self._convolutional,
        )

    def _step(self, state: State, target: list[Tensor], frozen: list[Tensor], batch: Minibatch) -> State:
        """One update: the whole algorithm."""
        settings, network, head = self.settings, self.network, self.network.head
        returns, discounts, offsets, next_priors, allowed, target_indices, loss_indices = self._unpack(batch.floats)

        def next_coefficients(weights: list[Tensor]) -> Tensor:
            with self._using(weights, frozen):
                return network.learnt(network.torso.encode(batch.next_observations)) + next_priors

        # y = r + γⁿ max f⁻(s', a', ξ⁻). The maximum over a sampled function carries uncertainty backwards.
        selector = next_coefficients(state.weights) if settings.double_q else None
        future = losses.best_value(next_coefficients(target), target_indices, allowed > 0, selector)
        y = returns + discounts * future[:, None]
        # What the learnt coefficients should be: (y, σz), less the prior's share.
        wanted = offsets + y * ops.convert_to_tensor(np.eye(1, 1 + settings.index_dim, dtype=np.float32))
        taken = ops.cast(batch.integers[:, :1] == ops.arange(head.units, dtype="int32"), "float32")[:, :, None]

        tables, dense = state.weights[: self._n_tables], state.weights[self._n_tables :]
        rows = [ops.take(table, batch.observations[0], axis=0) for table in tables]

        def loss_of(tensors: list[Tensor]) -> Tensor:
            with self._using([*tables, *tensors[len(rows) :]], frozen):
                encoded = tensors[: len(rows)] or network.torso.encode(batch.observations)
                errors = ops.sum(network.learnt(encoded) * taken, axis=1) - wanted
                if settings.loss_samples:
                    loss = ops.mean(losses.sampled_loss(errors, loss_indices))
                else:
                    loss = ops.mean(losses.exact_loss(errors, self.distribution))
                if settings.weight_penalty:
                    loss += settings.weight_penalty * ops.mean(ops.square(head.kernel))
                return sum((v.regularizer(v) for v in self._variables if v.regularizer), loss)

        loss, gradients = backend.value_and_grad(loss_of, [*rows, *dense])
        return self._descend(state, gradients, rows, batch)._replace(
            loss=LOSS_DECAY * state.loss + (1 - LOSS_DECAY) * loss
        )

    def _descend(self, state: State, gradients: list[Tensor], rows: list[Tensor], batch: Minibatch) -> State:
        rate, count = self.settings.learning_rate, state.count + 1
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
            step, second = optimizers.row_adam(clip * row_gradient, second, count - touched, count)
            news = rows[0] - rate * step, second, ops.broadcast_to(count, touched.shape)
            olds = state.weights[0], *state.table_moments
            table, *table_moments = (
                ops.scatter_update(old, states[:, None], new) for old, new in zip(olds, news, strict=True)
            )
            weights.append(table)

        step, *moments = optimizers.adam(clip * flat, state.moments[0], state.moments[1], count)
        step, start = rate * step, 0
        for weight in state.weights[len(rows) :]:
            size = math.prod(weight.shape)
            weights.append(weight - ops.reshape(step[start : start + size], weight.shape))
            start += size
        return State(weights, moments, table_moments, count, state.loss)

    def prepare(self, batch: Batch, unit: float, target_indices: np.ndarray, loss_indices: np.ndarray) -> Minibatch:
        """Pack batches of shape (updates, batch_size, ...) for `update`, with rewards measured in `unit`s."""
        shape = batch.actions.shape
        offsets = -batch.priors
        if self.settings.noise_scale:
            offsets[..., 1:] += self.settings.noise_scale * batch.perturbations
        pieces = (batch.returns / unit, batch.discounts, offsets, batch.next_priors, batch.next_allowed)
        floats = [piece.reshape(*shape, -1) for piece in (*pieces, target_indices, loss_indices)]
        integers = np.zeros((*shape, 2), np.int32)
        integers[..., 0] = batch.actions
        if self._n_tables:
            owner_of = np.empty((shape[0], self._variables[0].shape[0]), np.int32)
            updates = np.arange(shape[0])[:, None]
            owner_of[updates, batch.observations[0]] = np.arange(shape[1])
            integers[..., 1] = owner_of[updates, batch.observations[0]]
        return Minibatch(batch.observations, batch.next_observations, integers, np.concatenate(floats, axis=-1))

    def _unpack(self, floats: Tensor) -> list[Tensor]:
        settings, n_actions, width = self.settings, self.network.head.units, 1 + self.settings.index_dim
        shapes = [(1,), (1,), (width,), (n_actions, width), (n_actions,)]
        shapes += [(settings.optimism, width), (settings.loss_samples, width)]
        ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
        return [
            ops.reshape(floats[:, end - math.prod(shape) : end], (floats.shape[0], *shape))
            for shape, end in zip(shapes, ends, strict=True)
        ]

    def update(self, batches: Minibatch) -> None:
        """Make one update for each batch along the first axis. Nothing here waits for the device."""
        self.state = self._update(self.state, (self.target, self.frozen), batches)
        self.n_updates += len(batches.floats)
        if self.n_updates - self.synced_at >= self.settings.target_period:
            self.target = self._blend(self.target, self.state.weights, np.ones((), np.float32))
            self.synced_at = self.n_updates
        if self.average and (elapsed := self.n_updates - self.averaged_at) >= AVERAGE_PERIOD:
            # Early on the weights improve quickly, so the average spans no more than a tenth of training.
            rate = min(elapsed / min(self.settings.average_over, self.n_updates / 10), 1)
            self.average = self._blend(self.average, self.state.weights, np.array(rate, np.float32))
            self.averaged_at = self.n_updates

    @property
    def greedy_weights(self) -> list[Tensor]:
        """The running average, whose greedy policy is steadier, once there is anything to average."""
        return self.average if self.average and self.n_updates > 10 * AVERAGE_PERIOD else self.state.weights

    def forward(self, inputs: list[np.ndarray], weights: list[Tensor]) -> np.ndarray:
        """Return the coefficients and the prior's share of them, as one array of shape (2, batch, ...)."""
        return backend.to_numpy(self._forward(weights, self.frozen, inputs))

    def _coefficients_and_prior(self, weights: list[Tensor], frozen: list[Tensor], inputs: list[Tensor]) -> Tensor:
        with self._using(weights, frozen):
            prior = self.network.prior(inputs)
            return ops.stack([self.network.learnt(self.network.torso.encode(inputs)) + prior, prior])

    def _using(self, weights: list[Tensor], frozen: list[Tensor]) -> keras.StatelessScope:
        return keras.StatelessScope(list(zip([*self._variables, *self._frozen_variables], [*weights, *frozen], strict=True)))

    def set_prior_gain(self, gain: float) -> None:
        position = [variable is self.network.prior_gain for variable in self._frozen_variables].index(True)
        self.frozen[position] = _to_device(np.float32(gain))

    def publish(self) -> QNetwork:
        """Copy the weights of the greedy policy into the Keras network, and return it."""
        variables, tensors = [*self._variables, *self._frozen_variables], [*self.greedy_weights, *self.frozen]
        for variable, tensor in zip(variables, tensors, strict=True):
            variable.assign(np.array(backend.to_numpy(tensor)))
        return self.network

    def loss(self) -> float:
        """A running mean over about 100 updates. Reading it waits for the device."""
        return float(backend.to_numpy(self.state.loss)) / (1 - LOSS_DECAY ** max(self.n_updates, 1))

    def _groups(self) -> dict[str, list[Tensor]]:
        state = self.state
        optimizer = {"moments": state.moments, "table_moments": state.table_moments, "scalars": [state.count, state.loss]}
        return {"online": state.weights, "target": self.target, "average": self.average, "frozen": self.frozen} | optimizer

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{group}_{number}": np.array(backend.to_numpy(tensor))
            for group, tensors in self._groups().items()
            for number, tensor in enumerate(tensors)
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        groups = {
            group: _to_device([arrays[f"{group}_{number}"] for number in range(len(tensors))])
            for group, tensors in self._groups().items()
        }
        self.state = State(groups["online"], groups["moments"], groups["table_moments"], *groups["scalars"])
        self.target, self.average, self.frozen = groups["target"], groups["average"], groups["frozen"]
        self.publish()


def _blend(old: list[Tensor], new: list[Tensor], rate: Tensor) -> list[Tensor]:
    return [(1 - rate) * before + rate * after for before, after in zip(old, new, strict=True)]


def _to_device(arrays: Any) -> Any:
    # Each gets memory of its own, because the update may overwrite it.
    return keras.tree.map_structure(lambda array: ops.convert_to_tensor(np.array(array)), arrays)
