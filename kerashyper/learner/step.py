"""One gradient step on an `Update`'s objective, as a pure function of named tensors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.learner.update import Scalars, Update
from kerashyper.networks.names import named_weights
from kerashyper.networks.torsos import training
from kerashyper.nn import optimizers
from kerashyper.replay import Batch
from kerashyper.scaling.observations import scaled
from kerashyper.spaces.observations import Part

LOSS_DECAY = 0.99
LOSS_SCALE = 8.0
Tensors = dict[str, Tensor]


class State(NamedTuple):
    """What a step changes."""

    weights: Tensors  # Those that are trained, and statistics such as a batch normalization's.
    adam: Tensors  # The `first` and `second` moments, flat over the dense weights; the table's; the `count`.
    figures: Tensors  # The running `loss`, and the `error` in the mean for the last batch's first row.


class Extras(NamedTuple):
    """What a step needs beside its batch, where it applies."""

    owners: Tensor  # For a table: the position in the batch that sums the gradients for this row's state.
    seeds: Tensor  # For layers such as dropout: two numbers each.
    shifts: Tensor  # Rows and columns by which to move the pictures, and the next pictures.


class Step:
    """Sorts a network's variables into `dense`, a sparsely updated `table`, `statistics` and `frozen`, by name."""

    def __init__(self, update: Update, parts: list[Part]) -> None:
        self.update = update
        self.parts = parts
        self.network = update.network
        torso = update.network.torso
        self.variables = variables = named_weights(self.network)
        name_of = {id(variable): name for name, variable in variables.items()}
        self.table = name_of.get(id(torso.table)) if update.settings.sparse_updates else None
        trained = [name_of[id(variable)] for variable in self.network.trainable_weights]
        self.dense = [name for name in trained if name != self.table]
        self.decayed = {name_of[id(each)] for each in self.network.hidden_weights() if len(each.shape) > 1}
        self.statistics = [name_of[id(variable)] for variable in torso.statistics]
        self.frozen = [name for name in variables if name not in trained + self.statistics]

    def using(self, tensors: Tensors, seeds: Tensor = None) -> keras.StatelessScope:
        """Within this scope the network's variables have the given values."""
        pairs = [(variable, tensors[name]) for name, variable in self.variables.items()]
        if seeds is not None:
            pairs += [(seed, ops.cast(seeds[at], seed.dtype)) for at, seed in enumerate(self.network.torso.seeds)]
        return keras.StatelessScope(pairs, collect_losses=True)

    def __call__(
        self, state: State, batch: Batch, extras: Extras, target: Tensors, frozen: Tensors, scalars: Scalars
    ) -> State:
        update = self.update
        network = self.network
        everything = frozen | state.weights
        inputs, following = (self._inputs(each, frozen) for each in (batch.observations, batch.next_observations or []))
        if extras.shifts is not None:
            inputs = self._shifted(inputs, extras.shifts[0])
            following = self._shifted(following, extras.shifts[1])
        with self.using(everything):
            batch = update.with_priors(batch, inputs, following)

        def next_outputs(weights: Tensors) -> Tensor:
            with self.using(frozen | weights):
                return update.next_outputs(following, network.torso.encode(following), batch)

        future = next_outputs(target) if following else None
        selector = next_outputs(state.weights) if following and update.settings.double_q else None

        def loss_of(tensors: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            dense = dict(zip(self.dense, tensors, strict=False))
            rows = tensors[len(self.dense) :]
            with self.using(everything | dense, extras.seeds) as scope, training(True):
                learnt = update.outputs(inputs, rows or network.torso.encode(inputs), batch)
                loss, errors = update.objective(learnt, future, selector, batch, scalars)
                penalties = [each.regularizer(each) for each in network.trainable_weights if each.regularizer]
                if update.settings.weight_penalty:
                    penalties.append(update.settings.weight_penalty * ops.mean(ops.square(network.head.kernel)))
            statistics = [scope.get_current_value(self.variables[name]) for name in self.statistics]
            loss = sum([*penalties, *(ops.cast(ops.sum(each), "float32") for each in scope.losses)], loss)
            if not network.torso.computes_in_float16:
                return loss, [errors[0, 0], *statistics]
            # Small gradients vanish in float16. This scale gives the errors the same size, however small the loss is.
            scale = ops.stop_gradient(LOSS_SCALE * ops.rsqrt(ops.abs(loss) + 1e-20))
            return scale * loss, [errors[0, 0], *statistics, scale]

        # The gradient is taken for a table's rows in the batch, not for the whole table.
        rows = [ops.take(state.weights[self.table], inputs[0], axis=0)] if self.table else []
        tensors = [*(state.weights[name] for name in self.dense), *rows]
        loss, (error, *statistics), gradients = backend.value_and_grad(loss_of, tensors)
        if network.torso.computes_in_float16:
            scale = statistics.pop()
            loss = loss / scale
            gradients = [gradient / scale for gradient in gradients]
        weights, adam = self._descend(state, tensors, gradients, inputs[0], extras.owners, scalars)
        figures = {"loss": LOSS_DECAY * state.figures["loss"] + (1 - LOSS_DECAY) * loss, "error": error}
        return State(weights | dict(zip(self.statistics, statistics, strict=True)), adam, figures)

    def _inputs(self, observations: list[Tensor], frozen: Tensors) -> list[Tensor]:
        if observations and "frames" in frozen:
            pictures = ops.reshape(ops.take(frozen["frames"], observations[0], axis=0), (-1, *self.parts[0].shape))
            observations = [pictures, *observations[1:]]
        return scaled(observations, frozen)

    def _shifted(self, inputs: list[Tensor], shift: Tensor) -> list[Tensor]:
        """Each picture moved, with its edge repeated. A batch shares its shift, which makes that two plain copies."""
        moved = []
        for x, part in zip(inputs, self.parts, strict=False):
            for number in range(2 if part.kind == "image" else 0):
                side = part.image_shape[number]
                places = ops.clip(ops.arange(side, dtype="int32") + shift[number], 0, side - 1)
                x = ops.take(x, places, axis=1 + part.channels_first + number)
            moved.append(x)
        return moved

    def _descend(
        self, state: State, tensors: list, gradients: list, states: Tensor, owners: Tensor, scalars: Scalars
    ) -> tuple[Tensors, Tensors]:
        rate = scalars.learning_rate
        settings = self.update.settings
        count = state.adam["count"] + 1
        flat = _flat(gradients[: len(self.dense)])
        weights = {}
        adam = {"count": count}
        if scalars.weight_decay is not None:
            flat = flat + scalars.weight_decay * _flat(tensors[: len(self.dense)])
        squared_norm = ops.sum(flat * flat)
        if self.table:
            row_gradient = ops.take(ops.segment_sum(gradients[-1], owners, owners.shape[0]), owners, axis=0)
            squared_norm = squared_norm + ops.sum(row_gradient * gradients[-1])
        clip = optimizers.clip_factor(squared_norm)

        if self.table:
            olds = state.weights[self.table], state.adam["table_second"], state.adam["table_touched"]
            second, touched = (ops.take(moment, states, axis=0) for moment in olds[1:])
            epsilon = settings.adam_epsilon
            step, second = optimizers.row_adam(clip * row_gradient, second, count - touched, count, rate, epsilon)
            # A state that is in the batch twice writes the same values twice.
            updated = tensors[-1] - step, second, ops.broadcast_to(count, touched.shape)
            weights[self.table], adam["table_second"], adam["table_touched"] = (
                ops.scatter_update(old, states[:, None], new) for old, new in zip(olds, updated, strict=True)
            )

        # One batch that overflows must not turn every weight into NaN.
        flat = ops.where(squared_norm < np.inf, clip * flat, 0.0)
        moments = state.adam["first"], state.adam["second"]
        step, adam["first"], adam["second"] = optimizers.adam(flat, *moments, count, rate, settings.adam_epsilon)
        for name, part in self.split(step, ops.reshape).items():
            if settings.weight_decay and name in self.decayed:
                part = part + rate * settings.weight_decay * state.weights[name]
            weights[name] = (self.variables[name].constraint or (lambda same: same))(state.weights[name] - part)
        return weights, adam

    def split(self, flat: Tensor, reshape: Callable = np.reshape) -> Tensors:
        """The part of `flat` for each dense weight."""
        parts = {}
        end = 0
        for name in self.dense:
            shape = tuple(self.variables[name].shape)
            parts[name] = reshape(flat[end : (end := end + math.prod(shape))], shape)
        return parts


def _flat(tensors: list[Tensor]) -> Tensor:
    return ops.concatenate([ops.reshape(tensor, (-1,)) for tensor in tensors])
