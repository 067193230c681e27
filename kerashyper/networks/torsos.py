"""The built-in torsos. All their weights are drawn in NumPy."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import keras
import numpy as np
from keras import ops

from kerashyper import checks
from kerashyper.backend import Tensor
from kerashyper.networks.convolution import Convolutions
from kerashyper.networks.symbolic import apply, is_symbolic
from kerashyper.nn.fourier import triangle_waves
from kerashyper.nn.layers import xavier
from kerashyper.settings import Settings
from kerashyper.settings.presets import NATURE_MIN_SIDE, has_large_image
from kerashyper.spaces.observations import Part

MAX_SIDE = 128
MOST_WAVE_INPUTS = 32
Value = TypeVar("Value")
IS_TRAINING = ContextVar("is_training", default=False)


@contextmanager
def training(is_on: bool) -> Iterator[None]:
    """Within this, a trainable torso is in training mode. It reaches through networks that take no such argument."""
    token = IS_TRAINING.set(is_on)
    try:
        yield
    finally:
        IS_TRAINING.reset(token)


def zeros(shape: tuple[int, ...], dtype: object = None) -> np.ndarray:
    # Keras's own would compile a kernel for each shape, which shows in the start-up time on JAX.
    return np.zeros(shape, np.float32)


def dense(
    n_inputs: int, units: int, initializer: Callable, kind: type = keras.layers.Dense, **options: Any
) -> keras.layers.Dense:
    """A built layer with a bias of 0, in float32 unless `options` give a dtype."""
    layer = kind(units, kernel_initializer=initializer, bias_initializer=zeros, **{"dtype": "float32"} | options)
    layer.build((None, n_inputs))
    return layer


class Torso(keras.layers.Layer):
    """Maps a batch of encoded observations to features. `encode` has no weights but a lookup table's."""

    width: int
    table: keras.Variable | None = None
    computes_in_float16 = False
    has_flat_waves = False  # Set by the learner, which holds the weights.

    @property
    def statistics(self) -> list[keras.Variable]:
        """The weights that a pass in training mode changes."""
        return []

    @property
    def seeds(self) -> list[keras.Variable]:
        """The states of the generators that such a pass draws from."""
        return []

    def encode(self, inputs: list[Tensor]) -> list[Tensor]:
        return inputs if self.table is None else [ops.take(self.table, inputs[0], axis=0)]

    def features(self, encoded: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: list[Tensor]) -> Tensor:
        return self.features(self.encode(inputs))


class BuiltInTorso(Torso):
    """Two layers of `width` for vectors and states; convolutions and then one wider layer for images.

    `layer_norm` normalizes the last layer before its ReLU. That bounds the features, so values cannot run away as
    they are bootstrapped from each other. With an actor, a vector's first layer is normalized too.
    """

    def __init__(self, parts: list[Part], rng: np.random.Generator, settings: Settings, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.parts = Untracked(parts)
        self.layer_norm = settings.layer_norm
        self.normalizes_vectors = settings.layer_norm and settings.actor_critic
        self.is_small = settings.small_convolutions
        self.has_raw_pixels = not settings.scale_pixels
        self.marginals = settings.marginals
        self.branches = []
        widths = []
        units = settings.width
        for part in parts:
            if part.kind == "state":
                checks.fits_in_memory(f"A table of {part.n_states:,} states", part.n_states * units * 32, "")
                self.table = self.add_weight((part.n_states, units), xavier(rng), name="table", autocast=False)
                self.bias = self.add_weight((units,), zeros, name="bias")
            layers, width = self._image_layers(part, rng) if part.kind == "image" else ([], units)
            if part.kind == "vector":
                n_waves = settings.fourier_features if part.shape[0] <= MOST_WAVE_INPUTS else 0
                self.waves = self._waves(part.shape[0], n_waves, rng) if n_waves else None
                layers = [dense(part.shape[0] + n_waves, units, xavier(rng), dtype=self.dtype_policy)]
            self.branches.append(layers)
            widths.append(width)
        has_image = parts[0].kind == "image"
        self.width = max(units, 256 if has_large_image(parts) else 128) if has_image else units
        self.last = dense(sum(widths), self.width, xavier(rng), dtype=self.dtype_policy)
        if self.layer_norm:
            # An observation that never varies is scaled to 0. With no bias, its features and gradients would be 0 too.
            self.last.bias.assign(0.001 * np.random.default_rng(0).standard_normal(self.width, np.float32))
        self.built = True

    def _waves(self, width: int, count: int, rng: np.random.Generator) -> keras.layers.Dense:
        """The phases of waves over the squashed features and the linear ones. Calibration gives them directions."""
        layer = dense(2 * width, count, xavier(rng), dtype=self.dtype_policy)
        layer.set_weights([zeros((2 * width, count)), rng.random(count, np.float32)])
        layer.trainable = False
        return layer

    def _image_layers(self, part: Part, rng: np.random.Generator) -> tuple[list, int]:
        height, width, channels = part.image_shape
        pool = tuple(math.ceil(side / MAX_SIDE) for side in (height, width))
        height = height // pool[0]
        width = width // pool[1]
        options = {"data_format": "channels_last", "dtype": self.dtype_policy}
        layers = [keras.layers.AveragePooling2D(pool, **options)] if max(pool) > 1 else []
        if min(height, width) < NATURE_MIN_SIDE:
            plan = [(16, 4, 2), (16, 3, 1)] if min(height, width) > 16 else [(16, 3, 1)]
        elif self.is_small:
            # Patches that do not overlap, on a grid of about 14 × 14, padded so that no edge is left out.
            patch = math.ceil(min(height, width) / 14)
            plan = [(16, patch, patch), (32, 4, 2)]
            below = -height % (2 * patch)
            right = -width % (2 * patch)
            layers += [keras.layers.ZeroPadding2D(((0, below), (0, right)), **options)] if below or right else []
            height = height + below
            width = width + right
        else:
            plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
        drawn = {"kernel_initializer": xavier(rng), "bias_initializer": zeros}
        convolutions = [keras.layers.Conv2D(*each, **drawn, **options) for each in plan]
        layers.append(
            Convolutions((height, width, channels), convolutions, self.marginals, self.marginals and self.layer_norm)
        )
        return layers, layers[-1].width

    def _with_waves(self, x: Tensor, waves: keras.layers.Dense, layer: keras.layers.Dense) -> Tensor:
        """`layer` of the features and the waves. Waves with no direction are one row for the whole batch."""
        if self.has_flat_waves and not is_symbolic(x):
            own, of_waves = ops.split(layer.kernel, [x.shape[1]])
            return ops.matmul(x, own) + (ops.sum(triangle_waves(waves.bias)[:, None] * of_waves, axis=0) + layer.bias)
        growth = ops.exp(ops.clip(x, -40, 40) / 2)
        phases = apply(waves, ops.concatenate([x, growth - 1 / growth], axis=1))
        return apply(layer, ops.concatenate([x, triangle_waves(phases)], axis=1))

    def features(self, encoded: list[Tensor]) -> Tensor:
        pieces = []
        for part, layers, x in zip(self.parts.value, self.branches, encoded, strict=True):
            x = ops.cast(channels_last(x, part), "float32")
            if part.kind == "vector" and self.waves is not None:
                x = self._with_waves(x, self.waves, layers[0])
                layers = []
            for layer in layers:
                x = layer.call(x) if isinstance(layer, Convolutions) else apply(layer, x)
            if part.kind == "state":
                x = x + self.bias
            if part.kind == "vector" and self.normalizes_vectors:
                x = standardize(ops.cast(x, "float32"))
            pieces.append(ops.relu(x) if part.kind != "image" else min_max(x) if self.has_raw_pixels else x)
        x = apply(self.last, pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=1))
        return ops.relu(standardize(ops.cast(x, "float32")) if self.layer_norm else x)


class Untracked(Generic[Value]):
    """Keeps a value as it is, where Keras would rebuild a list or a named tuple to look for layers in it."""

    def __init__(self, value: Value) -> None:
        self.value = value


def channels_last(x: Tensor, part: Part) -> Tensor:
    return ops.transpose(x, (0, 2, 3, 1)) if part.channels_first else x


def min_max(x: Tensor) -> Tensor:
    """Scale each sample's features to [0, 1], which also makes the scale of the pixels irrelevant."""
    low = ops.min(x, axis=1, keepdims=True)
    high = ops.max(x, axis=1, keepdims=True)
    return (x - low) * (1 / (high - low + 1e-6))


def standardize(x: Tensor) -> Tensor:
    if not is_symbolic(x):
        return ops.layer_normalization(x, epsilon=1e-5)
    # torch's ONNX converter cannot take that.
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    return centred * ops.rsqrt(ops.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)
