"""The backend seam on torch."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
import numpy as np
import torch

from kerashyper.backend import Tensor
from kerashyper.backend.torch_recording import CAPTURES, CudaGraph, between_captures, record
from kerashyper.backend.unrolled import fold, traced

__all__ = ["CAPTURES", "fold"]

VERSION = str(torch.__version__)


def jit(fn: Callable, donate: bool = False, convolutional: bool = False, supports_jit: bool = True) -> Callable:
    device = _device()
    call = traced(fn, donate, _trace, lambda leaf: _sent(leaf, device) if isinstance(leaf, np.ndarray) else leaf)
    return between_captures(call)


def _trace(flat_fn: Callable, tensors: list, n_donated: int, n_data: int) -> Callable:
    try:
        # Recording runs the function, and must not use up the random numbers of the call that follows.
        with seeded(0):
            recording = record(flat_fn, tensors).forward
    except RuntimeError:
        # A layer that reads a tensor's value, as a seeded dropout does, cannot be recorded, and so runs eagerly.
        return torch.no_grad()(flat_fn)
    return CudaGraph(recording, tensors, n_donated, n_data) if on_gpu() else torch.inference_mode()(recording)


@between_captures
def _device() -> torch.device:
    return keras.ops.zeros(()).device


def _sent(array: np.ndarray, device: torch.device) -> torch.Tensor:
    # torch refuses flipped views, such as an image turned from BGR to RGB.
    tensor = torch.from_numpy(np.require(array, None, ["C", "W"]))
    # A copy from ordinary memory would wait for all that the device has queued.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@between_captures
def to_device(array: np.ndarray) -> Tensor:
    return torch.tensor(array, device=_device())


@between_captures
def write_rows(tensor: Tensor, rows: np.ndarray, values: np.ndarray) -> Tensor:
    return tensor.index_put_((_sent(rows, tensor.device),), _sent(values, tensor.device))


def value_and_grad(fn: Callable, tensors: list) -> tuple[Tensor, list, list]:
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


@between_captures
def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def device_of(tensor: Tensor) -> str:
    return "cpu" if tensor.device.type == "cpu" else "gpu"


def on_gpu() -> bool:
    """Keras also picks Apple's `mps` and Intel's `xpu`."""
    return _device().type != "cpu"


def free_memory() -> float:
    if (device := _device()).type == "mps":
        return 0  # Its memory is the host's, so a copy there gains nothing.
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf
