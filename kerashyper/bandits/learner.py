"""The neural bandit's network and its update, as pure functions of tensors."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper import backend, losses, optimizers
from kerashyper.backend import Tensor
from kerashyper.envs.observations import Part
from kerashyper.indices import IndexDistribution
from kerashyper.layers import HypermodelDense, xavier
from kerashyper.networks.torsos import zeros
from kerashyper.networks.user_torsos import UserTorso

WIDTH, FIRST_STD = 64, 0.15


def default_torso(rng: np.random.Generator) -> Callable:
    """Two layers of 64. The first one's weights do not shrink with its input, whose length is bounded instead."""

    def first(shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        return FIRST_STD * rng.standard_normal(shape, dtype=np.float32)

    def make(shape: tuple[int, ...]) -> keras.Model:
        options = {"activation": "relu", "bias_initializer": zeros, "dtype": "float32"}
        layers = [keras.layers.Dense(WIDTH, kernel_initializer=draw, **options) for draw in (first, xavier(rng))]
        return keras.Sequential([keras.Input(shape), *layers])

    return make


class Learner:
    """Holds the weights as one flat tensor, since for a small network the cost of a call is in its arguments."""

    _state: list[Tensor]
    _frozen: list[Tensor]

    def __init__(self, part: Part, n_outputs: int, index_dim: int, torso: Callable, rng: np.random.Generator) -> None:
        self.torso, self._prior_torso = (UserTorso(torso, [part], rng, dtype="float32") for _ in range(2))
        self._prior_torso.differ_from(self.torso, rng)
        self._head = head = HypermodelDense(n_outputs, index_dim, seed=int(rng.integers(2**63)), dtype="float32")
        head.build((None, self.torso.width + 1))
        self._distribution = IndexDistribution("gaussian", index_dim)
        self._variables = [*self.torso.trainable_weights, head.kernel]
        self._frozen_variables = [*self.torso.non_trainable_weights, *self._prior_torso.weights, head.prior_kernel]

        # The head starts at zero, so that the prior alone decides the first choices.
        weights = [
            *(variable.numpy().ravel() for variable in self._variables[:-1]),
            np.zeros(math.prod(head.kernel.shape)),
        ]
        flat = np.concatenate(weights, dtype=np.float32)
        self.assign([flat, np.zeros_like(flat), np.zeros_like(flat)], [each.numpy() for each in self._frozen_variables])
        convolutional = len(part.shape) > 2
        self._forward = backend.jit(self._coefficients, convolutional=convolutional)
        self._update = backend.jit(self._step, convolutional=convolutional)

    def _coefficients(self, weights: Tensor, frozen: list[Tensor], data: list[Tensor]) -> Tensor:
        x, prior_scale = data
        with self._using(self._split(weights), frozen):
            return self._learnt(x) + prior_scale * self._prior(x)

    def _step(self, state: list[Tensor], frozen: list[Tensor], data: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """One step of Adam on E (f(x, a, ξ) - r - σ zᵀξ)². It also returns the first row's error in the mean."""
        (weights, first, second), (x, terms, scalars) = state, data
        count, rate, prior_scale, decay = (scalars[at] for at in range(4))
        taken = ops.cast(terms[:, :1] == ops.arange(self._head.units, dtype="float32"), "float32")[:, :, None]
        tensors = self._split(weights)
        with self._using(tensors, frozen):
            # What the learnt coefficients should be: (r, σz), less the prior's share.
            wanted = terms[:, 1:] - prior_scale * ops.sum(self._prior(x) * taken, axis=1)

        def loss_of(tensors: list[Tensor]) -> Tensor:
            with self._using(tensors[:-1], frozen):
                errors = ops.sum(self._learnt(x) * taken, axis=1) - tensors[-1]
                loss = ops.mean(losses.exact_loss(errors, self._distribution))
                return sum((each.regularizer(each) for each in self._variables if each.regularizer), loss)

        # The gradient for the targets is proportional to the errors, which spares a second forward pass.
        _, (*gradients, slopes) = backend.value_and_grad(loss_of, [*tensors, wanted])
        gradient = ops.concatenate([ops.reshape(each, (-1,)) for each in gradients]) + decay * weights
        squared_norm = ops.sum(gradient * gradient)
        # One batch that overflows must not turn every weight into NaN.
        gradient = ops.where(squared_norm < np.inf, gradient * optimizers.clip_factor(squared_norm), 0.0)
        step, first, second = optimizers.adam(gradient, first, second, count, rate)
        return [weights - step, first, second], slopes[0, 0] * (-x.shape[0] / 2)

    def _learnt(self, x: Tensor) -> Tensor:
        return self._head.learnt(_with_one(self.torso.features([x])))

    def _prior(self, x: Tensor) -> Tensor:
        # Features of length 1 give the prior a spread of about 1, whatever the torso.
        features = _with_one(self._prior_torso.features([x]))
        return self._head.prior(features * ops.rsqrt(ops.sum(features * features, axis=1, keepdims=True)))

    def _split(self, flat: Tensor) -> list[Tensor]:
        ends = np.cumsum([math.prod(variable.shape) for variable in self._variables]).tolist()
        places = zip([0, *ends], ends, self._variables, strict=False)
        return [ops.reshape(flat[start:end], variable.shape) for start, end, variable in places]

    def _using(self, weights: list[Tensor], frozen: list[Tensor]) -> keras.StatelessScope:
        variables = [*self._variables, *self._frozen_variables]
        return keras.StatelessScope(list(zip(variables, [*weights, *frozen], strict=True)))

    def coefficients(self, x: np.ndarray, prior_scale: float) -> np.ndarray:
        return backend.to_numpy(self._forward(self._state[0], self._frozen, [x, np.array(prior_scale, np.float32)]))

    def update(self, x: np.ndarray, terms: np.ndarray, scalars: list[float]) -> float:
        """`terms` holds each row's output, reward and σz."""
        self._state, error = self._update(self._state, self._frozen, [x, terms, np.array(scalars, np.float32)])
        return float(backend.to_numpy(error))

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The flat weights with their two moments, and the frozen weights."""
        state, frozen = ([np.array(backend.to_numpy(t), order="C") for t in ts] for ts in (self._state, self._frozen))
        return state, frozen

    def assign(self, state: list[np.ndarray], frozen: list[np.ndarray]) -> None:
        self._state, self._frozen = ([ops.convert_to_tensor(array) for array in arrays] for arrays in (state, frozen))

    def inherit(self, narrower: "Learner") -> None:
        """Take over from a default torso with fewer inputs. The new inputs keep their fresh weights."""
        (state, frozen), (old_state, old_frozen) = self.arrays(), narrower.arrays()
        end, old_end = (math.prod(learner._variables[0].shape) for learner in (self, narrower))
        for new, old in zip(state, old_state, strict=True):
            new[:old_end], new[end:] = old[:old_end], old[old_end:]
        for new, old in zip(frozen, old_frozen, strict=True):
            new[: len(old)] = old
        self.assign(state, frozen)


def _with_one(features: Tensor) -> Tensor:
    """The head has no bias of its own."""
    features = ops.cast(features, "float32")
    return ops.concatenate([features, ops.ones_like(features[:, :1])], axis=1)
