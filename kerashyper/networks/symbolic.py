"""Lets a network's own code run on symbolic tensors, and so build a model of Keras's layers alone, for export.

On ordinary tensors each function here just makes the call.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor


def is_symbolic(x: Tensor) -> bool:
    return isinstance(keras.tree.flatten(x)[0] if isinstance(x, list) else x, keras.KerasTensor)


def with_weights(layer: keras.Layer, x: Tensor, weights: list[np.ndarray]) -> Tensor:
    y = layer(x)
    layer.set_weights(weights)
    return y


def apply(layer: keras.Layer, x: Tensor, **options: bool) -> Tensor:
    """`layer(x)`. An export gets a copy, which does not change as the agent learns on, under a name of its own."""
    if not is_symbolic(x):
        return layer(x, **options)
    if isinstance(layer, keras.Function | keras.Sequential):
        twin = keras.models.clone_model(layer, recursive=True)
    else:
        config = layer.get_config() | ({"dtype": "float32"} if type(layer).__module__.startswith("keras.") else {})
        twin = type(layer).from_config(config | {key: "zeros" for key in config if key.endswith("_initializer")})
    # A bare number would turn a process's first `dense` into a name that Keras gives to a later one.
    twin.name = f"{layer.name}_copy_{keras.backend.get_uid('copy')}"
    return with_weights(twin, x, layer.get_weights())


def affine(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, for one that is affine along the last axis. An export gets it as a `Dense` layer."""
    if not is_symbolic(x):
        return function(x)
    # Its values at 0 and at each unit vector determine it.
    values = ops.convert_to_numpy(function(ops.convert_to_tensor(np.eye(1 + x.shape[-1], x.shape[-1], -1, np.float32))))
    flat = values.reshape(len(values), -1)
    y = with_weights(keras.layers.Dense(flat.shape[1], dtype="float32"), x, [flat[1:] - flat[0], flat[0]])
    return ops.reshape(y, (-1, *x.shape[1:-1], *values.shape[1:]))
