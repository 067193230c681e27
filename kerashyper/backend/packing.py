"""Passing many small arrays as one, because each argument costs a dispatch and, on a GPU, a copy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops, tree

LARGEST = 1 << 15  # Beyond this many numbers, copying an array costs more than passing it.


def packed(fn: Callable, jit: Callable) -> Callable:
    """`jit(fn)`, where `fn`'s last argument is a tree of NumPy arrays and `None`s. Integers must be below 2²⁴."""
    compiled: dict[tuple, Callable] = {}

    def unpacking(layout: Any, leaves: list[tuple | None]) -> Callable:
        def call(*arguments: Any) -> Any:
            (flat, *large), start = arguments[-1], 0
            tensors: list = []
            for shape, kind in (leaf or (None, None) for leaf in leaves):
                if shape is None or math.prod(shape) > LARGEST:
                    tensors.append(None if shape is None else large.pop(0))
                    continue
                tensor = ops.reshape(flat[start : (start := start + math.prod(shape))], shape)
                tensors.append(ops.cast(tensor, {"f": "float32", "i": "int32", "u": "uint8"}[kind]))
            return fn(*arguments[:-1], tree.pack_sequence_as(layout, tensors))

        return jit(call)

    def call(*arguments: Any) -> Any:
        leaves = tree.flatten(arguments[-1])
        key = tuple(None if leaf is None else (leaf.shape, leaf.dtype.kind) for leaf in leaves)
        if key not in compiled:
            compiled[key] = unpacking(tree.map_structure(lambda _: 0, arguments[-1]), list(key))
        arrays = [leaf for leaf in leaves if leaf is not None]
        flat = np.concatenate([array for array in arrays if array.size <= LARGEST], axis=None, dtype=np.float32)
        return compiled[key](*arguments[:-1], [flat, *(array for array in arrays if array.size > LARGEST)])

    return call
