"""The backend seam on JAX."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import joblib
import numpy as np

from kerashyper.backend import Tensor

VERSION = jax.__version__
# Otherwise XLA picks kernels by timing them, and some add in any order, so that no two runs of a seed are the same.
GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}
PREFERS_MATRIX_CONVOLUTIONS = True  # On a GPU too, where they are quicker to launch than cuDNN's.

# Handing a small network's forward pass to another thread takes twice as long as running it. The option
# changes no result, affects only the CPU, and is read once, when JAX first computes something.
if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
    jax.config.update("jax_cpu_enable_async_dispatch", False)

to_numpy = np.asarray
_write_rows = jax.jit(lambda tensor, rows, values: tensor.at[rows].set(values), donate_argnums=0)


def jit(fn: Callable, donate: bool = False, convolutional: bool = False, supports_jit: bool = True) -> Callable:
    donated = (0,) if donate else ()
    if not on_gpu():
        return jax.jit(fn, donate_argnums=donated)
    # By default a GPU rounds factors to 10 bits, and a saved agent's values would then depend on where it is opened.
    precise = jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "float32")(fn)
    return jax.jit(precise, donate_argnums=donated, compiler_options=GPU_OPTIONS)


@functools.cache
def leave_a_core() -> None:
    """With a thread on every core, XLA competes with the emulators, and Pong loses over a third of its speed."""
    if "PJRT_NPROC" not in os.environ:
        os.environ["PJRT_NPROC"] = str(max(joblib.cpu_count() - 1, 1))
        try:
            jax.devices()
        finally:
            del os.environ["PJRT_NPROC"]


def to_device(array: np.ndarray) -> Tensor:
    return jax.device_put(np.array(array))


def write_rows(tensor: Tensor, rows: np.ndarray, values: np.ndarray) -> Tensor:
    return _write_rows(tensor, rows, values)


def value_and_grad(fn: Callable, tensors: list) -> tuple[Tensor, list, list]:
    (value, others), gradients = jax.value_and_grad(fn, has_aux=True)(tensors)
    return value, others, gradients


def fold(step: Callable, state: Any, batches: Any, unroll: bool) -> Any:
    return jax.lax.scan(lambda state, batch: (step(state, batch), None), state, batches, unroll=unroll)[0]


def device_of(tensor: Tensor) -> str:
    return tensor.device.platform


def free_memory() -> float:
    """Within this process's share of the card. What others hold shows only when an allocation fails."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)


def on_gpu() -> bool:
    return jax.default_backend() != "cpu"
