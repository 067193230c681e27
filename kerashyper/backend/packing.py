"""Passing many small arrays as one, because each argument costs a dispatch and, on a GPU, a copy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import optree
from keras import ops

LARGEST = 1 << 15  # Beyond this many numbers, copying an array costs more than passing it.


def packed(fn: Callable, jit: Callable) -> Callable:
    """`jit(fn)`, where `fn`'s last argument is a tree of NumPy arrays and `None`s. Integers must be below 2²⁴."""
    compiled: dict[tuple, Callable] = {}

    def unpacking(layout: optree.PyTreeSpec, forms: tuple) -> Callable:
        def call(*arguments: Any) -> Any:
            (flat, *large) = arguments[-1]
            start = 0
            tensors = []
            for shape, kind in forms:
                if math.prod(shape) > LARGEST:
                    tensors.append(large.pop(0))
                    continue
                tensor = ops.reshape(flat[start : (start := start + math.prod(shape))], shape)
                tensors.append(ops.cast(tensor, {"f": "float32", "i": "int32", "u": "uint8"}[kind]))
            return fn(*arguments[:-1], layout.unflatten(tensors))

        return jit(call)

    def call(*arguments: Any) -> Any:
        arrays, layout = optree.tree_flatten(arguments[-1])
        key = layout, tuple((array.shape, array.dtype.kind) for array in arrays)
        if key not in compiled:
            compiled[key] = unpacking(*key)
        flat = np.concatenate([array for array in arrays if array.size <= LARGEST], axis=None, dtype=np.float32)
        return compiled[key](*arguments[:-1], [flat, *(array for array in arrays if array.size > LARGEST)])

    return call
