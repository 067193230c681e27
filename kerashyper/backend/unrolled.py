"""What TensorFlow and torch share: both record a function once for each set of input shapes."""

from collections.abc import Callable
from typing import Any

from keras import tree


def fold(step: Callable, state: Any, batches: Any, unroll: bool) -> Any:
    for position in range(tree.flatten(batches)[0].shape[0]):
        state = step(state, tree.map_structure(lambda array, at=position: array[at], batches, none_is_leaf=False))
    return state


def traced(fn: Callable, trace: Callable, convert: Callable) -> Callable:
    """Call `fn` through `trace(flat_fn, tensors)`, a recording that takes and returns flat tensors."""
    recordings: dict[tuple, tuple[Callable, Any]] = {}

    def record(arguments: tuple, tensors: list) -> tuple[Callable, Any]:
        layouts = []

        def flat_fn(*leaves: Any) -> list:
            result = fn(*tree.pack_sequence_as(arguments, leaves))
            layouts.append(tree.map_structure(lambda _: 0, result))
            return tree.flatten(result)

        return trace(flat_fn, tensors), layouts[0]

    def call(*arguments: Any) -> Any:
        leaves = tree.flatten(arguments)
        # Weights keep their shapes, and only the last argument, the data, can change.
        shapes = tuple(tuple(leaf.shape) for leaf in tree.flatten(arguments[-1]))
        tensors = [convert(leaf) for leaf in leaves]
        if shapes not in recordings:
            recordings[shapes] = record(arguments, tensors)
        recording, layout = recordings[shapes]
        results = recording(*tensors)
        return results[0] if layout == 0 else tree.pack_sequence_as(layout, results)

    return call
