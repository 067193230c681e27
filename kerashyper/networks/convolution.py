"""A stack of convolutions that trains quickly where the backend's own do not."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor


class Convolutions(keras.layers.Layer):
    """Unpadded convolutions with ReLU: (batch, height, width, channels) -> (batch, `width`).

    Args:
        plan: The filters, kernel size and stride of each layer. A kernel size is a multiple of its stride.
    """

    def __init__(
        self,
        image_shape: tuple[int, ...],
        plan: list[tuple[int, int, int]],
        kernel_initializer: Callable,
        bias_initializer: Callable,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        rows, columns, channels = image_shape
        self.kernels, self.biases, self.strides = [], [], [stride for _, _, stride in plan]
        for filters, size, stride in plan:
            self.kernels.append(self.add_weight((size, size, channels, filters), kernel_initializer, name="kernel"))
            self.biases.append(self.add_weight((filters,), bias_initializer, name="bias"))
            rows, columns, channels = (rows - size) // stride + 1, (columns - size) // stride + 1, filters
        self.width = math.prod((rows, columns, channels))
        self.built = True

    def call(self, images: Tensor) -> Tensor:
        by_matrices = backend.prefers_matrix_convolutions()
        x = ops.cast(ops.transpose(images, (3, 1, 2, 0)) if by_matrices else images, self.compute_dtype)
        for kernel, bias, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            kernel, bias = ops.cast(kernel, self.compute_dtype), ops.cast(bias, self.compute_dtype)
            if by_matrices:
                x = ops.relu(convolve_batch_last(x, kernel, stride) + bias[:, None, None, None])
            else:
                x = ops.relu(ops.conv(x, kernel, stride, data_format="channels_last") + bias)
        return ops.reshape(ops.transpose(x, (3, 1, 2, 0)) if by_matrices else x, (-1, self.width))


def convolve_batch_last(images: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """A convolution of (channels, height, width, batch) as one matrix product.

    Folding each stride × stride block into the channels leaves only a few shifted copies to make. With the
    batch last those copies are contiguous, and the kernel's gradient contracts the last axis of both its
    operands, which is the form that XLA multiplies fastest on a CPU.
    """
    size, _, channels, filters = kernel.shape
    blocks, reach = fold_blocks(images, stride), size // stride
    depth, rows, columns, _ = blocks.shape
    kernel = ops.reshape(kernel, (reach, stride, reach, stride, channels, filters))
    height, width = rows - reach + 1, columns - reach + 1
    windows = [(slice(None), slice(i, i + height), slice(j, j + width)) for i in range(reach) for j in range(reach)]
    # Shift whichever is smaller: the inputs before the product, or the outputs after it.
    if depth <= filters:
        patches = ops.reshape(ops.concatenate([blocks[window] for window in windows]), (len(windows) * depth, -1))
        product = ops.matmul(ops.reshape(ops.transpose(kernel, (5, 0, 2, 1, 3, 4)), (filters, -1)), patches)
        return ops.reshape(product, (filters, height, width, -1))
    kernel = ops.reshape(ops.transpose(kernel, (0, 2, 5, 1, 3, 4)), (-1, depth))
    product = ops.reshape(ops.matmul(kernel, ops.reshape(blocks, (depth, -1))), (kernel.shape[0], rows, columns, -1))
    return sum(part[window] for part, window in zip(ops.split(product, len(windows)), windows, strict=True))


def fold_blocks(images: Tensor, side: int) -> Tensor:
    """(channels, height, width, batch) -> (side² × channels, height // side, width // side, batch).

    One transpose would do the same, but XLA compiles these splits to a faster copy.
    """
    if side == 1:
        return images
    channels, rows, columns = images.shape[0], images.shape[1] // side, images.shape[2] // side
    blocks = ops.reshape(images[:, : rows * side, : columns * side], (channels, rows, side, columns, side, -1))
    pixels = [pixel for row in ops.split(blocks, side, axis=2) for pixel in ops.split(row, side, axis=4)]
    return ops.concatenate([ops.reshape(pixel, (channels, rows, columns, -1)) for pixel in pixels])
