"""The state of learning, and when each part of it changes."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.learner.step import LOSS_DECAY, Extras, State, Step, Tensors
from kerashyper.learner.update import Scalars, Update
from kerashyper.networks import QNetwork
from kerashyper.networks.torsos import BuiltInTorso
from kerashyper.replay import Batch
from kerashyper.runtime.archive import Arrays, flatten
from kerashyper.runtime.locks import letting_others_act
from kerashyper.scaling.observations import scaled
from kerashyper.spaces.observations import Encoded, Part

AVERAGE_PERIOD = 32  # Updates between two steps of the running average.
_COUNTERS = ("n_updates", "synced_at", "averaged_at")


class Learner:
    """Trains the network of an `Update`, for agents and for the neural bandit. The weights live here as tensors."""

    def __init__(self, update: Update, parts: list[Part], with_target: bool = True) -> None:
        self._parts = parts
        self.network = update.network
        self._convolutional = any(len(part.shape) > 2 for part in parts)
        self.n_updates = self.synced_at = self.averaged_at = self._n_frames = 0
        self.configure(update)
        # One for each destination, since torch captures a graph anew whenever its tensors differ.
        self._sync, self._average = (InPlace(backend.jit(_blend, donate=True)) for _ in range(2))
        step = self.step
        weights = {name: variable.numpy() for name, variable in step.variables.items()}
        self.frozen = _to_device({name: weights.pop(name) for name in step.frozen})
        flat = np.zeros(sum(weights[name].size for name in step.dense), np.float32)
        adam = {"count": np.int32(0), "first": flat, "second": flat}
        if step.table:
            table = weights[step.table]
            adam |= {"table_second": np.zeros_like(table), "table_touched": np.zeros(len(table), np.int32)}
        self.state: State = _to_device(State(weights, adam, dict.fromkeys(("loss", "error"), np.float32(0))))
        self.target = _to_device(weights if with_target else {})
        self.average = _to_device(weights if update.settings.average_over else {})

    def configure(self, update: Update) -> None:
        """Take up another update of the same network. Everything is then compiled anew."""
        self.step = step = Step(update, self._parts)
        self.update = update
        network = self.network
        # Inside a compiled loop, XLA's own convolutions are ten times slower on a CPU.
        unroll = self._convolutional and not isinstance(network.torso, BuiltInTorso)

        def updates(state: State, target: Tensors, frozen: Tensors, data: tuple) -> State:
            # Vectors are small enough to scale for all the batches at once.
            vectors = {name: tensor for name, tensor in frozen.items() if name.startswith("scaler/")}
            batches, extras, scalars = data
            both = {name: scaled(getattr(batches, name), vectors) for name in ("observations", "next_observations")}
            rest = {name: tensor for name, tensor in frozen.items() if name not in vectors}
            one = partial(step, target=target, frozen=rest, scalars=scalars)
            return backend.fold(
                lambda state, each: one(state, *each), state, (batches._replace(**both), extras), unroll
            )

        def forward(outputs: Callable, weights: Tensors, frozen: Tensors, data: tuple) -> Tensor:
            with step.using(frozen | weights):
                return outputs(scaled(data[0], frozen), *data[1:])

        def exploring(inputs: list[Tensor]) -> Tensor:
            prior = network.prior(inputs)
            return ops.stack([network.coefficients(inputs, prior), prior], axis=1)

        jit = partial(backend.jit, convolutional=self._convolutional, supports_jit=network.torso.supports_jit)
        self._updates = backend.packed(updates, lambda function: InPlace(jit(function, donate=True)))
        kinds: dict = {"greedy": network.call, "exploring": exploring, "prior": network.prior}
        kinds["sampled"] = network.sampled
        self._forward = {name: jit(partial(forward, function)) for name, function in kinds.items()}

    def learn(self, batches: Batch, scalars: Scalars, rng: np.random.Generator, frames: Tensor = None) -> None:
        """Make one update for each batch along the first axis. Nothing here waits for the device.

        With `frames`, the first part of each observation is the numbers of its rows there.
        """
        settings = self.update.settings
        n_updates, size = batches.actions.shape[:2]
        owners = None
        seeds = None
        if self.step.table:
            owner_of = np.empty((n_updates, self.step.variables[self.step.table].shape[0]), np.int32)
            places = np.arange(n_updates)[:, None], batches.observations[0]
            owner_of[places] = np.arange(size)
            owners = owner_of[places]
        if n_seeds := len(self.network.torso.seeds):
            seeds = rng.integers(2**24, size=(n_updates, n_seeds, 2), dtype=np.int32)
        if frames is not None and self._n_frames != (n_frames := frames.shape[0]):
            self._n_frames = n_frames
            self.configure(self.update)
        reach = settings.shift
        shifts = rng.integers(-reach, reach + 1, (n_updates, 2, 2), np.int32) if reach else None
        scalars = Scalars(*(None if value is None else np.array(value, np.float32) for value in scalars))
        with backend.seeded(None if seeds is None else int(seeds[0, 0, 0])):
            data = batches, Extras(owners, seeds, shifts), scalars
            frozen = self.frozen if frames is None else self.frozen | {"frames": frames}
            self.state = self._updates(self.state, self.target, frozen, data)
        self.n_updates += n_updates
        if self.target and self.n_updates - self.synced_at >= settings.target_period:
            self.target = self._sync(self.target, self.state.weights, np.array(settings.target_rate, np.float32))
            self.synced_at = self.n_updates
        if self.average and (elapsed := self.n_updates - self.averaged_at) >= AVERAGE_PERIOD:
            # Early on the weights improve quickly, so the average spans no more than a tenth of training.
            rate = min(elapsed / min(settings.average_over, self.n_updates / 10), 1)
            self.average = self._average(self.average, self.state.weights, np.array(rate, np.float32))
            self.averaged_at = self.n_updates

    @property
    def _greedy_weights(self) -> Tensors:
        """The running average, whose greedy policy is steadier, once there is anything to average."""
        return self.average if self.average and self.n_updates > 10 * AVERAGE_PERIOD else self.state.weights

    def forward(self, outputs: str, observations: Encoded, *more: np.ndarray) -> np.ndarray:
        """Run the network on a batch of raw observations.

        `outputs` is `"greedy"` or `"prior"` for those coefficients; `"exploring"` for the latest weights'
        coefficients, and beside them the prior's; or `"sampled"` for the values under the indices in `more`.
        """
        weights = self._greedy_weights if outputs == "greedy" else self.state.weights
        return backend.to_numpy(self._forward[outputs](weights, self.frozen, (observations, *more)))

    def freeze(self, arrays: Arrays) -> None:
        self.frozen = self.frozen | _to_device(arrays)

    def multiply(self, variables: list[keras.Variable], factor: float) -> None:
        """Scale these variables, in every copy of the network."""
        self._change(variables, lambda array: array * factor)

    def assign(self, variable: keras.Variable, values: np.ndarray) -> None:
        self._change([variable], lambda array: values.astype(array.dtype))
        self._note_flat_waves()

    def _note_flat_waves(self) -> None:
        kernel = self.frozen.get("torso/waves/kernel")
        torso = self.network.torso
        are_flat = kernel is not None and torso.compute_dtype == "float32" and not backend.to_numpy(kernel).any()
        if are_flat != torso.has_flat_waves:
            torso.has_flat_waves = are_flat
            self.configure(self.update)

    def _change(self, variables: list[keras.Variable], new: Callable) -> None:
        names = [name for name, own in self.step.variables.items() if any(own is other for other in variables)]
        for tensors in (self.state.weights, self.target, self.average, self.frozen):
            tensors |= _to_device({name: new(backend.to_numpy(tensors[name])) for name in names if name in tensors})

    def publish(self) -> QNetwork:
        """Copy the weights of the greedy policy into the Keras network, and return it."""
        tensors = self.frozen | self._greedy_weights
        for name, variable in self.step.variables.items():
            variable.assign(np.array(backend.to_numpy(tensors[name])))
        return self.network

    def figure(self, name: str) -> float:
        """The `"loss"`, as a running mean over about 100 updates, or the `"error"`. It waits for the device."""
        value = float(backend.to_numpy(self.state.figures[name]))
        return value / (1 - LOSS_DECAY ** max(self.n_updates, 1)) if name == "loss" else value

    def _groups(self) -> dict[str, Tensors]:
        own = dict(zip(("online", "adam", "figures"), self.state, strict=True))
        return own | {"target": self.target, "average": self.average, "frozen": self.frozen}

    def arrays(self) -> Arrays:
        """Copies of all the state, by name."""
        tensors = sorted(flatten(self._groups()).items())
        arrays = {name: np.array(backend.to_numpy(tensor), order="C") for name, tensor in tensors}
        for moment in ("adam/first", "adam/second"):
            arrays |= {f"{moment}/{name}": part for name, part in self.step.split(arrays.pop(moment)).items()}
        return arrays | {f"updates/{name}": np.array(getattr(self, name), np.int64) for name in _COUNTERS}

    def restore(self, arrays: Arrays) -> None:
        for moment in ("adam/first", "adam/second"):
            arrays = arrays | {moment: np.concatenate([arrays[f"{moment}/{name}"] for name in self.step.dense], None)}
        for group, tensors in self._groups().items():
            tensors |= _to_device({name: arrays[f"{group}/{name}"] for name in tensors})
        vars(self).update({name: int(arrays[f"updates/{name}"]) for name in _COUNTERS})
        self._note_flat_waves()


class InPlace:
    """A compiled function that may overwrite its first argument. It compiles on a copy, so that acting goes on."""

    def __init__(self, function: Callable) -> None:
        self._function = function
        self._is_compiled = False

    def __call__(self, state: Tensor, *others: Tensor) -> Tensor:
        if self._is_compiled:
            return self._function(state, *others)
        with letting_others_act():
            state = self._function(_to_device(keras.tree.map_structure(backend.to_numpy, state)), *others)
        self._is_compiled = True
        return state


def _blend(old: Tensors, new: Tensors, rate: Tensor) -> Tensors:
    return {name: (1 - rate) * before + rate * new[name] for name, before in old.items()}


def _to_device(arrays: Tensor) -> Tensor:
    return keras.tree.map_structure(lambda array: backend.to_device(np.asarray(array)), arrays)
