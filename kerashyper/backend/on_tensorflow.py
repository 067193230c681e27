"""The backend seam on TensorFlow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerashyper.backend.unrolled import fold, traced

__all__ = ["fold"]

VERSION = tf.__version__


def jit(fn: Callable, donate: bool = False, convolutional: bool = False) -> Callable:
    # On a CPU, XLA's convolutions are slower than TensorFlow's own.
    use_xla = not convolutional or bool(tf.config.list_logical_devices("GPU"))

    def trace(flat_fn: Callable, tensors: list) -> Callable:
        # Traced directly for XLA, a vectorized map becomes a call whose gradient is compiled anew for every batch.
        graph = tf.function(flat_fn, autograph=False).get_concrete_function(*tensors)
        compiled = tf.function(lambda *leaves: graph(*leaves), jit_compile=True, autograph=False)
        return compiled.get_concrete_function(*tensors) if use_xla else graph

    return traced(fn, trace, lambda leaf: tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf)


def value_and_grad(fn: Callable, tensors: list) -> tuple[Any, list, list]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(tensors)
        value, others = fn(tensors)
    gradients = tape.gradient(value, tensors, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return value, others, [tf.convert_to_tensor(gradient) for gradient in gradients]


def to_numpy(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.numpy())


def device_of(tensor: Any) -> str:
    return tf.DeviceSpec.from_string(tensor.device).device_type.lower()


def prefers_matrix_convolutions() -> bool:
    return False
