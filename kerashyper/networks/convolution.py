"""A convolution that trains quickly where the backend's own does not."""

from typing import Any

import keras
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor


@keras.saving.register_keras_serializable(package="kerashyper")
class Convolution(keras.layers.Conv2D):
    """A `Conv2D` with "valid" padding, whose square kernel is a multiple of its stride."""

    def convolution_op(self, inputs: Any, kernel: Any) -> Tensor:
        if backend.prefers_matrix_convolutions():
            return convolve_by_matrices(inputs, ops.convert_to_tensor(kernel), self.strides[0])
        return super().convolution_op(inputs, kernel)


def convolve_by_matrices(images: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """Fold each stride × stride block into the channels, which leaves a few shifted matrix products."""
    size, _, channels, filters = kernel.shape
    rows, columns, reach = images.shape[1] // stride, images.shape[2] // stride, size // stride
    depth = stride * stride * channels
    blocks = ops.reshape(images[:, : rows * stride, : columns * stride], (-1, rows, stride, columns, stride * channels))
    blocks = ops.reshape(ops.transpose(blocks, (0, 1, 3, 2, 4)), (-1, rows, columns, depth))
    kernel = ops.reshape(kernel, (reach, stride, reach, stride * channels, filters))
    kernel = ops.reshape(ops.transpose(kernel, (0, 2, 1, 3, 4)), (reach, reach, depth, filters))
    height, width = rows - reach + 1, columns - reach + 1
    total = sum(
        ops.matmul(ops.reshape(blocks[:, i : i + height, j : j + width], (-1, depth)), kernel[i, j])
        for i in range(reach)
        for j in range(reach)
    )
    return ops.reshape(total, (-1, height, width, filters))
