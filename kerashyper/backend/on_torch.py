"""The backend seam on torch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from kerashyper.backend.unrolled import fold, traced

__all__ = ["fold"]

VERSION = str(torch.__version__)


def jit(fn: Callable, donate: bool = False, convolutional: bool = False) -> Callable:
    device = keras.ops.zeros(()).device

    def convert(leaf: Any) -> Any:
        # torch refuses flipped views, such as an image turned from BGR to RGB.
        is_array = isinstance(leaf, np.ndarray)
        return torch.as_tensor(np.require(leaf, None, ["C", "W"]), device=device) if is_array else leaf

    return traced(fn, _trace, convert)


def _trace(flat_fn: Callable, tensors: list) -> Callable:
    """Record the forward and backward kernels, and replay them with no Keras, autograd or Python in between.

    That removes most of an eager step's cost, and unlike `torch.compile` needs no compiler or long warm-up.
    """
    # Aliases of one tensor would be recorded as one input.
    tensors = [tensor.detach() for tensor in tensors]
    try:
        graph = make_fx(flat_fn)(*tensors)
    except RuntimeError:
        # A layer that reads a tensor's value, as a seeded dropout does, cannot be recorded, and so runs eagerly.
        return torch.no_grad()(flat_fn)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            script = torch.jit.trace(lambda *inputs: tuple(graph.forward(*inputs)), tensors, check_trace=False)
    except RuntimeError:
        # TorchScript cannot record a few kernels, such as a convolution's gradient. Python then calls each.
        script = graph.forward

    def replay(*inputs: Any) -> tuple:
        # The optimizer would fuse kernels after a few calls, and a resumed run would then round differently.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return script(*inputs)

    return replay


def value_and_grad(fn: Callable, tensors: list) -> tuple[Any, list, list]:
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    with torch.enable_grad():
        value, others = fn(tensors)
    gradients = torch.autograd.grad(value, tensors, materialize_grads=True)
    return value.detach(), [other.detach() for other in others], list(gradients)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    if seed is None:
        yield
        return
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def to_numpy(tensor: Any) -> np.ndarray:
    return tensor.numpy(force=True)


def device_of(tensor: Any) -> str:
    return "gpu" if tensor.device.type == "cuda" else tensor.device.type


def prefers_matrix_convolutions() -> bool:
    return False
