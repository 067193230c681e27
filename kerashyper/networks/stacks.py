"""Several copies of a whole network, evaluated together."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import affine, is_symbolic
from kerashyper.networks.torsos import IS_TRAINING, Torso, Untracked, training
from kerashyper.networks.user_torsos import UserTorso
from kerashyper.nn.layers import xavier

BYTES_A_WEIGHT = 32  # The weight, its target, average, gradient, moments and temporary copies.


class Stack(Torso):
    """A torso and a linear last layer for each of `scales`, with their weights stacked along a first axis.

    Lookup tables lie side by side in one table instead, so that a state's row can be updated alone.

    Args:
        make_torso: Returns a newly drawn torso.
        scales: Multiplies the first weights of each copy.
    """

    def __init__(
        self, make_torso: Callable[[], Torso], n_actions: int, scales: list[float], rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False, dtype="float32")
        first = make_torso()
        self.count = len(scales)
        n_bytes = self.count * first.count_params() * BYTES_A_WEIGHT
        checks.fits_in_memory(f"Training {self.count:,} copies of the network", n_bytes, "Use fewer.")
        torsos = [first, *(make_torso() for _ in scales[1:])]
        # A seeded initializer would repeat one torso, here and in any other stack.
        reference = make_torso() if isinstance(first, UserTorso) else None
        for torso in torsos:
            if reference is not None:
                torso.differ_from(reference, rng)
        # The first copy lends its computation, and its variables take each copy's values in turn.
        self._template = Untracked(first)
        self.width = first.width
        self.stacked = []
        self._lent = Untracked[list]([])
        self.computes_in_float16 = first.computes_in_float16
        # TensorFlow maps a convolution over its kernels with a loop, whose gradient XLA cannot compile.
        self.supports_jit = first.supports_jit and not any(len(weight.shape) > 2 for weight in first.weights)

        def add(values: np.ndarray, **options: object) -> keras.Variable:
            return self.add_weight(values.shape, lambda *_, **__: values, autocast=False, **options)

        for copies in zip(*(torso.weights for torso in torsos), strict=True):
            trainable = copies[0].trainable
            values = [copy.numpy() * (scale if trainable else 1) for copy, scale in zip(copies, scales, strict=True)]
            if copies[0] is first.table:
                self.table = add(np.concatenate(values, axis=1))
            else:
                self.stacked.append(add(np.stack(values), trainable=trainable, regularizer=copies[0].regularizer))
                self._lent.value.append(copies[0])
        self.kernel = add(np.stack([xavier(rng)((self.width, n_actions)) * np.float32(scale) for scale in scales]))
        self.bias = add(np.zeros((self.count, n_actions), np.float32))
        self.built = True

    @property
    def model(self) -> keras.Model | None:
        return getattr(self._template.value, "model", None)

    @property
    def statistics(self) -> list[keras.Variable]:
        changed = [id(variable) for variable in self._template.value.statistics]
        return [own for own, lent in zip(self.stacked, self._lent.value, strict=True) if id(lent) in changed]

    @property
    def seeds(self) -> list[keras.Variable]:
        return self._template.value.seeds

    def coefficients(self, encoded: list[Tensor]) -> Tensor:
        """A mean of 0, and then each copy's output."""
        return ops.pad(self.values(encoded), [(0, 0), (0, 0), (1, 0)])

    def values(self, encoded: list[Tensor], mixtures: Tensor = None) -> Tensor:
        """Each copy's output, of shape (batch, actions, copies).

        With `mixtures`, of shape (n, copies), it is the output of n networks whose weights are those sums of
        the copies' weights.
        """
        template = self._template.value
        variables = self._lent.value
        weights = [ops.convert_to_tensor(weight) for weight in (*self.stacked, self.kernel, self.bias)]
        if self.table is not None:
            weights.append(
                ops.transpose(ops.reshape(encoded[0], (-1, self.count, encoded[0].shape[-1] // self.count)), (1, 0, 2))
            )
        if mixtures is not None:
            # What the user has frozen, such as a normalization's statistics, is not mixed.
            is_fixed = [not variable.trainable for variable in variables] + [False] * (len(weights) - len(variables))
            weights = [
                ops.repeat(weight[:1], mixtures.shape[0], axis=0) if fixed else ops.tensordot(mixtures, weight, 1)
                for weight, fixed in zip(weights, is_fixed, strict=True)
            ]

        def one(own: list[Tensor], seeds: list[Tensor]) -> tuple[Tensor, keras.StatelessScope]:
            kernel, bias, *rows = own[len(variables) :]
            pairs = [*zip(variables, own, strict=False), *zip(self.seeds, seeds, strict=False)]
            with keras.StatelessScope(pairs) as scope:
                return ops.matmul(ops.cast(template.features(rows or encoded), "float32"), kernel) + bias, scope

        if is_symbolic(encoded):
            return ops.stack([self._exported(encoded, own) for own in zip(*map(ops.unstack, weights), strict=True)], -1)
        if not (self.trainable and IS_TRAINING.get() and (self.seeds or self.statistics)):
            with training(False):
                return ops.transpose(ops.vectorized_map(lambda own: one(own, [])[0], weights), (1, 2, 0))

        # Each copy draws its own random numbers and keeps its own statistics, which a vectorized map cannot do.
        outputs: list[Tensor] = []
        scopes: list[keras.StatelessScope] = []
        seeds = [ops.convert_to_tensor(seed) for seed in self.seeds]
        for own in zip(*map(ops.unstack, weights), strict=True):
            output, scope = one(list(own), seeds)
            outputs.append(output)
            scopes.append(scope)
            seeds = [scope.get_current_value(seed) for seed in self.seeds]
        for stacked, lent in zip(self.stacked, variables, strict=True):
            if any(stacked is each for each in self.statistics):
                new = ops.stack([scope.get_current_value(lent) for scope in scopes])
                stacked.assign(new if mixtures is None else ops.broadcast_to(ops.mean(new, axis=0), stacked.shape))
        return ops.stack(outputs, axis=-1)

    def _exported(self, encoded: list[Tensor], own: tuple[Tensor, ...]) -> Tensor:
        for variable, value in zip(self._lent.value, own, strict=False):
            variable.assign(value)
        return affine(lambda x: ops.matmul(x, own[-2]) + own[-1], self._template.value.features(encoded))
