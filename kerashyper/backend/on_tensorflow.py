"""The backend seam on TensorFlow."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kerashyper.backend import Tensor
from kerashyper.backend.unrolled import fold, traced

__all__ = ["fold"]

VERSION = tf.__version__


def jit(fn: Callable, donate: bool = False, convolutional: bool = False, supports_jit: bool = True) -> Callable:
    # On a CPU, XLA's convolutions are slower than TensorFlow's own.
    use_xla = supports_jit and (on_gpu() or not convolutional)

    def trace(flat_fn: Callable, tensors: list, n_donated: int, n_data: int) -> Callable:
        # Traced directly for XLA, a vectorized map becomes a call whose gradient is compiled anew for every batch.
        specs = [tf.TensorSpec(each.shape, each.dtype) for each in tensors]
        graph = tf.function(flat_fn, autograph=False).get_concrete_function(*specs)
        in_place = [at for at in range(n_donated) if isinstance(tensors[at], tf.Variable)]

        def run(*leaves: Tensor) -> list:
            results = graph(*map(tf.convert_to_tensor, leaves))
            for at in in_place:
                leaves[at].assign(results[at])
            return [None if at in in_place else result for at, result in enumerate(results)]

        if not use_xla and not on_gpu():
            return graph
        compiled = tf.function(run, jit_compile=use_xla, autograph=False).get_concrete_function(*tensors)
        if not in_place:
            return compiled
        return lambda *leaves: [
            old if new is None else new for old, new in zip(leaves, compiled(*leaves), strict=False)
        ]

    return traced(fn, donate, trace, lambda leaf: tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf)


def to_device(array: np.ndarray) -> Tensor:
    # Only a variable can be written in place. One of int32 would be kept on the host, where XLA cannot reach it.
    return tf.Variable(array, trainable=False) if on_gpu() and array.dtype != np.int32 else tf.constant(np.array(array))


@tf.function(jit_compile=True, autograph=False)
def _write_rows(variable: tf.Variable, rows: Tensor, values: Tensor) -> None:
    variable.scatter_nd_update(rows[:, None], values)


def write_rows(tensor: Tensor, rows: np.ndarray, values: np.ndarray) -> Tensor:
    _write_rows(tensor, rows, values)
    return tensor


def value_and_grad(fn: Callable, tensors: list) -> tuple[Tensor, list, list]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(tensors)
        value, others = fn(tensors)
    gradients = tape.gradient(value, tensors, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return value, others, [tf.convert_to_tensor(gradient) for gradient in gradients]


def to_numpy(tensor: Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy())


def device_of(tensor: Tensor) -> str:
    return tf.DeviceSpec.from_string(tensor.device).device_type.lower()


def on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
