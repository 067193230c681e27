"""The state of learning, and when each part of it changes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.learner.minibatch import Minibatch, Terms, pack
from kerashyper.learner.update import LOSS_DECAY, State, Update
from kerashyper.networks import QNetwork
from kerashyper.networks.torsos import BuiltInTorso
from kerashyper.replay import Batch
from kerashyper.settings import Settings

AVERAGE_PERIOD = 32  # Updates between two steps of the running average.


class Learner:
    """Trains a `QNetwork`. The weights live here as tensors, and `publish` copies them to the network."""

    def __init__(
        self, network: QNetwork, settings: Settings, make_update: Callable[..., Update], convolutional: bool
    ) -> None:
        self.network, self._make_update, self._convolutional = network, make_update, convolutional
        self.n_updates = self.synced_at = self.averaged_at = 0
        self.configure(settings)
        maths = self._maths
        self._blend = backend.jit(_blend, donate=True)

        weights = [variable.numpy() for variable in maths.variables]
        self._n_states = len(weights[0]) if maths.tables else 0
        flat = np.zeros(sum(weight.size for weight in weights[len(maths.tables) :]), np.float32)
        table_moments = [np.zeros_like(weights[0]), np.zeros(self._n_states, np.int32)] if maths.tables else []
        self.state: State = _to_device(State(weights, [flat, flat], table_moments, np.int32(0), np.float32(0)))
        self.target = _to_device(weights)
        self.average = _to_device(weights) if settings.average_over else []
        self.frozen = _to_device([variable.numpy() for variable in maths.frozen_variables])

    def configure(self, settings: Settings) -> None:
        self._maths = maths = self._make_update(self.network, settings)
        self.settings, self.distribution, self.draw_loss_indices = settings, maths.distribution, maths.draw_loss_indices

        # Inside a compiled loop, XLA's own convolutions are ten times slower on a CPU.
        unroll = self._convolutional and not isinstance(self.network.torso, BuiltInTorso)

        def updates(state: State, target: list[Tensor], frozen: list[Tensor], batches: Minibatch) -> State:
            return backend.fold(lambda state, batch: maths.step(state, target, frozen, batch), state, batches, unroll)

        jit = partial(backend.jit, convolutional=self._convolutional)
        self._updates, self._forward = jit(updates, donate=True), jit(maths.forward)
        self._prior, self._sampled = (jit(partial(maths.calling, method)) for method in ("prior", "sampled"))

    def update(
        self, batch: Batch, target_indices: np.ndarray, loss_indices: np.ndarray, unit: float, ceiling: float = math.inf
    ) -> None:
        """Make one update for each batch along the first axis. Nothing here waits for the device.

        Rewards are divided by `unit`, and no next state counts as worth more than `ceiling` units.
        """
        settings, offsets = self.settings, -batch.priors
        if self._maths.noise_scale or settings.relative_noise:
            sizes = self._maths.noise_scale + settings.relative_noise * np.abs(batch.returns[..., None] / unit)
            offsets[..., 1:] += sizes * batch.perturbations
        own = batch.returns / unit, batch.discounts, np.full_like(batch.returns, ceiling), offsets
        terms = Terms(*own, batch.next_priors, batch.next_allowed, target_indices, loss_indices, batch.perturbations)
        self.state = self._updates(self.state, self.target, self.frozen, pack(batch, terms, self._n_states))
        self.n_updates += len(batch.actions)
        if self.n_updates - self.synced_at >= settings.target_period:
            self.target = self._blend(self.target, self.state.weights, np.array(settings.target_rate, np.float32))
            self.synced_at = self.n_updates
        if self.average and (elapsed := self.n_updates - self.averaged_at) >= AVERAGE_PERIOD:
            # Early on the weights improve quickly, so the average spans no more than a tenth of training.
            rate = min(elapsed / min(settings.average_over, self.n_updates / 10), 1)
            self.average = self._blend(self.average, self.state.weights, np.array(rate, np.float32))
            self.averaged_at = self.n_updates

    @property
    def greedy_weights(self) -> list[Tensor]:
        """The running average, whose greedy policy is steadier, once there is anything to average."""
        return self.average if self.average and self.n_updates > 10 * AVERAGE_PERIOD else self.state.weights

    def forward(self, inputs: list[np.ndarray], weights: list[Tensor]) -> np.ndarray:
        """The coefficients, the prior's share of them, and the coefficients with the bonus: (3, batch, ...)."""
        return backend.to_numpy(self._forward(weights, self.frozen, inputs))

    def prior(self, inputs: list[np.ndarray]) -> np.ndarray:
        return backend.to_numpy(self._prior(self.state.weights, self.frozen, [inputs]))

    def sampled(self, inputs: list[np.ndarray], indices: np.ndarray) -> np.ndarray:
        """The values of a `NonlinearNetwork`, of shape (batch, actions, indices)."""
        return backend.to_numpy(self._sampled(self.state.weights, self.frozen, [inputs, indices]))

    def set_prior_gain(self, gain: float) -> None:
        position = [variable is self.network.prior_gain for variable in self._maths.frozen_variables].index(True)
        self.frozen[position] = _to_device(np.float32(gain))

    def publish(self) -> QNetwork:
        """Copy the weights of the greedy policy into the Keras network, and return it."""
        variables = [*self._maths.variables, *self._maths.frozen_variables]
        for variable, tensor in zip(variables, [*self.greedy_weights, *self.frozen], strict=True):
            variable.assign(np.array(backend.to_numpy(tensor)))
        return self.network

    def loss(self) -> float:
        """A running mean over about 100 updates. Reading it waits for the device."""
        return float(backend.to_numpy(self.state.loss)) / (1 - LOSS_DECAY ** max(self.n_updates, 1))

    def _groups(self) -> dict[str, list[Tensor]]:
        return {
            "online": self.state.weights,
            "target": self.target,
            "average": self.average,
            "frozen": self.frozen,
            "moments": self.state.moments,
            "table_moments": self.state.table_moments,
            "scalars": [self.state.count, self.state.loss],
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{group}_{number}": np.array(backend.to_numpy(tensor), order="C")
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


def _blend(old: list[Tensor], new: list[Tensor], rate: Tensor) -> list[Tensor]:
    return [(1 - rate) * before + rate * after for before, after in zip(old, new, strict=True)]


def _to_device(arrays: Any) -> Any:
    # Each gets memory of its own, because the update may overwrite it.
    return keras.tree.map_structure(lambda array: ops.convert_to_tensor(np.array(array)), arrays)
