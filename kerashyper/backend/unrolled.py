"""What TensorFlow and torch share: both record a function once for each set of input shapes."""

from collections.abc import Callable
from typing import Any, cast

# Keras's own tree functions are in Python on torch, where they would take longer than a small network does.
import optree
from keras import ops

from kerashyper.backend import Tensor


def fold(step: Callable, state: Any, batches: Any, unroll: bool) -> Any:
    arrays, layout = optree.tree_flatten(batches)
    for batch in zip(*map(ops.unstack, arrays), strict=True):
        state = step(state, layout.unflatten(batch))
    return state


def traced(fn: Callable, donate: bool, trace: Callable, convert: Callable) -> Callable:
    """Call `fn` through `trace(flat_fn, tensors, n_donated, n_data)`, a recording on flat lists of tensors."""
    recordings: dict[tuple, tuple[Callable, Any]] = {}

    def record(arguments: Any, tensors: list, n_data: int) -> tuple[Callable, Any]:
        layouts: list = []

        def flat_fn(*leaves: Tensor) -> list:
            results, layout = optree.tree_flatten(fn(*optree.tree_structure(arguments).unflatten(leaves)))
            layouts[:] = [layout]
            return results

        recording = trace(flat_fn, tensors, donate * len(optree.tree_leaves(arguments[0])), n_data)
        return recording, layouts  # What cannot be recorded shows its layout only once it has run.

    def call(*arguments: Any) -> Any:
        # Weights keep their shapes, and only the last argument, the data, can change.
        held, data = map(optree.tree_leaves, cast(Any, (arguments[:-1], arguments[-1])))
        shapes = tuple(tuple(leaf.shape) for leaf in data)
        tensors = [*held, *map(convert, data)]
        if shapes not in recordings:
            recordings[shapes] = record(arguments, tensors, len(data))
        recording, layouts = recordings[shapes]
        results = recording(*tensors)
        return layouts[0].unflatten(results)

    return call
