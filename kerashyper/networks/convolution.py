"""A stack of convolutions that trains quickly where the backend's own do not."""

import math

import keras
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import apply, is_symbolic

LEAST_SQUARE = 0.05  # Keeps a patch of background, whose features are near 0, from being magnified.


class Convolutions(keras.layers.Layer):
    """Unpadded `Conv2D` layers with ReLU, in turn: (batch, height, width, channels) -> (batch, `width`).

    Each kernel's size is a multiple of its stride.

    Args:
        marginals: Give each layer's maxima along every row and every column, and the last one's over 2 × 2 blocks.
            What is learnt about an object in one place then carries over to its whole row and column.
        normalizes: Divide each position's features by their root mean square, before the ReLU.
    """

    def __init__(
        self, image_shape: tuple[int, ...], layers: list[keras.layers.Conv2D], marginals: bool, normalizes: bool
    ) -> None:
        super().__init__(autocast=False, dtype=layers[0].dtype_policy)
        self.layers = layers
        self.marginals = marginals
        self.normalizes = normalizes
        shape = (1, *image_shape)
        n_marginals = 0
        for layer in layers:
            layer.build(shape)
            _, rows, columns, filters = shape = layer.compute_output_shape(shape)
            n_marginals += (rows + columns) * filters
        self.width = n_marginals + (rows // 2) * (columns // 2) * filters if marginals else math.prod(shape)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        # Rows and columns are axes 1 and 2 either way. The batch and the channels change places.
        is_swapped = not is_symbolic(x) and backend.PREFERS_MATRIX_CONVOLUTIONS
        x = ops.cast(_swap(x), self.compute_dtype) if is_swapped else x
        pieces = []
        for layer in self.layers:
            if is_swapped:
                kernel = ops.cast(layer.kernel, self.compute_dtype)
                bias = ops.cast(layer.bias, self.compute_dtype)
                x = convolve_batch_last(x, kernel, layer.strides[0]) + bias[:, None, None, None]
            else:
                x = apply(layer, x)
            if self.normalizes:
                x = x * ops.rsqrt(ops.mean(x * x, axis=0 if is_swapped else 3, keepdims=True) + LEAST_SQUARE)
            x = ops.relu(x)
            if self.marginals:
                pieces += [ops.max(x, axis=1, keepdims=True), ops.max(x, axis=2, keepdims=True)]
        pieces.append(_block_maxima(x) if self.marginals else x)
        pieces = [_swap(piece) if is_swapped else piece for piece in pieces]
        flat = [ops.reshape(piece, (-1, math.prod(piece.shape[1:]))) for piece in pieces]
        return flat[0] if len(flat) == 1 else ops.concatenate(flat, axis=1)


def _swap(x: Tensor) -> Tensor:
    return ops.transpose(x, (3, 1, 2, 0))


def _block_maxima(x: Tensor) -> Tensor:
    _, rows, columns, last = x.shape
    x = x[:, : rows // 2 * 2, : columns // 2 * 2] if rows % 2 or columns % 2 else x
    return ops.max(ops.reshape(x, (-1, rows // 2, 2, columns // 2, 2, last)), axis=(2, 4))


def convolve_batch_last(images: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """A convolution of (channels, height, width, batch) as one matrix product.

    Folding each stride × stride block into the channels leaves only a few shifted copies to make. With the
    batch last those copies are contiguous, and the kernel's gradient contracts the last axis of both its
    operands, which is the form that XLA multiplies fastest on a CPU.
    """
    size, _, channels, filters = kernel.shape
    blocks = fold_blocks(images, stride)
    reach = size // stride
    depth, rows, columns, _ = blocks.shape
    kernel = ops.reshape(kernel, (reach, stride, reach, stride, channels, filters))
    height = rows - reach + 1
    width = columns - reach + 1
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

    For a small side, XLA compiles splits to a faster copy than one transpose.
    """
    if side == 1:
        return images
    channels = images.shape[0]
    rows = images.shape[1] // side
    columns = images.shape[2] // side
    blocks = ops.reshape(images[:, : rows * side, : columns * side], (channels, rows, side, columns, side, -1))
    if side > 2:
        return ops.reshape(ops.transpose(blocks, (2, 4, 0, 1, 3, 5)), (side * side * channels, rows, columns, -1))
    pixels = [pixel for row in ops.split(blocks, side, axis=2) for pixel in ops.split(row, side, axis=4)]
    return ops.concatenate([ops.reshape(pixel, (channels, rows, columns, -1)) for pixel in pixels])
