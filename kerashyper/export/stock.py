"""Our networks again in Keras's own layers, which load and convert where kerashyper is not installed."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.networks import QNetwork
from kerashyper.networks.convolution import Convolutions
from kerashyper.networks.torsos import Torso, channels_last, min_max, standardize
from kerashyper.networks.user_torsos import UserTorso


def applied(layer: keras.Layer, x: Any, *weights: Any) -> Any:
    y = layer(x)
    layer.set_weights([ops.convert_to_numpy(weight) for weight in weights])
    return y


def affine(x: Any, kernel: Any, bias: Any) -> Any:
    return applied(layers.Dense(kernel.shape[1], dtype="float32"), x, kernel, bias)


def lookup(numbers: Any, table: np.ndarray) -> Any:
    return applied(layers.Embedding(*table.shape, dtype="float32"), numbers, table)


def mean_values(network: QNetwork, inputs: list, mean_index: np.ndarray, unit: float) -> Any:
    """Each action's mean value, from scaled observations, for a network whose last layer is linear."""

    def last_layer(head: Any, torso: Torso, scale: float, name: str) -> Any:
        # Whatever the head is, its values at 0 and at each unit vector determine it.
        probes: Tensor = ops.convert_to_tensor(np.eye(1 + torso.width, torso.width, -1, np.float32))
        values = backend.to_numpy(head(probes)).dot(mean_index) * np.float32(scale)
        features = _copy(torso, inputs, name) if isinstance(torso, UserTorso) else _features(torso, inputs)
        return affine(features, values[1:] - values[0], values[0])

    values = last_layer(network.head.learnt, network.torso, unit, "torso")
    if network.prior_torso is None:
        return values
    prior_scale = unit * network.prior_gain.numpy()
    return values + last_layer(network.head.prior, network.prior_torso, prior_scale, "prior_torso")


def _features(torso: Any, inputs: list) -> Any:
    pieces = []
    for part, branch, x in zip(torso.parts.value, torso.branches, inputs, strict=True):
        x = channels_last(ops.cast(x, "float32"), part)
        for layer in branch:
            x = _stock(layer, x)
        pieces.append(min_max(x) if part.kind == "image" else ops.relu(x))
    x = _stock(torso.last, pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=1))
    return ops.relu(standardize(x) if torso.layer_norm else x)


def _stock(layer: Any, x: Any) -> Any:
    options = {"data_format": "channels_last", "dtype": "float32"}
    if isinstance(layer, layers.AveragePooling2D):
        return layers.AveragePooling2D(layer.pool_size, **options)(x)
    if not isinstance(layer, Convolutions):
        return affine(x, layer.kernel, layer.bias)
    for kernel, bias, stride in zip(layer.kernels, layer.biases, layer.strides, strict=True):
        size, _, _, filters = kernel.shape
        x = applied(layers.Conv2D(filters, size, stride, activation="relu", **options), x, kernel, bias)
    return layers.Flatten(**options)(x)


def _copy(torso: UserTorso, inputs: list, name: str) -> Any:
    """The export must not change when the agent learns on, and two torsos in one model need different names."""
    model = torso.model
    if isinstance(model, keras.Function | keras.Sequential):
        twin = keras.models.clone_model(model, recursive=True)
    else:
        twin = type(model).from_config(model.get_config())
    twin.name = name
    output = twin(torso.model_inputs(inputs), training=False)
    twin.set_weights(model.get_weights())
    return output
