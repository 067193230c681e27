"""A stack of convolutions that trains quickly where the backend's own do not."""

import math

import keras
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import apply, is_symbolic


class Convolutions(keras.layers.Layer):
    """Unpadded `Conv2D` layers with ReLU, in turn: (batch, height, width, channels) -> (batch, `width`).

    Each kernel's size is a multiple of its stride.
    """

    def __init__(self, image_shape: tuple[int, ...], layers: list[keras.layers.Conv2D]) -> None:
        super().__init__(autocast=False, dtype=layers[0].dtype_policy)
        self.layers, shape = layers, (1, *image_shape)
        for layer in layers:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        self.width = math.prod(shape)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        if is_symbolic(x) or not backend.prefers_matrix_convolutions():
            for layer in self.layers:
                x = apply(layer, x)
            return ops.reshape(x, (-1, self.width))
        x = ops.cast(ops.transpose(x, (3, 1, 2, 0)), self.compute_dtype)
        for layer in self.layers:
            kernel, bias = ops.cast(layer.kernel, self.compute_dtype), ops.cast(layer.bias, self.compute_dtype)
            x = ops.relu(convolve_batch_last(x, kernel, layer.strides[0]) + bias[:, None, None, None])
        return ops.reshape(ops.transpose(x, (3, 1, 2, 0)), (-1, self.width))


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
