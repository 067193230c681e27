"""From an exported model's values to its action, in Keras's own layers."""

import math
import re

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import affine, with_weights
from kerashyper.nn.losses import by_dimension
from kerashyper.spaces.actions import ActionCodec, Actions
from kerashyper.spaces.dimensions import Path


def name_of(root: str, path: Path) -> str:
    steps = path if path and isinstance(path[0], str) and root == "observation" else (root, *path)
    return re.sub(r"\W", "_", "_".join(map(str, steps)), flags=re.ASCII)


def lookup(numbers: Tensor, table: np.ndarray) -> Tensor:
    return with_weights(keras.layers.Embedding(*table.shape, dtype="float32"), numbers, [table.astype(np.float32)])


def flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))


def _joined(pieces: list) -> Tensor:
    return flat(pieces[0]) if len(pieces) == 1 else ops.concatenate(list(map(flat, pieces)), axis=1)


def of_whole_actions(values: Tensor, actions: Actions) -> Tensor:
    """As `Actions.of_whole_actions` gives them."""
    if (count := len(actions.sizes)) == 1:
        return values
    groups = by_dimension(values, actions.sizes)
    bests = [ops.max(group, axis=-1, keepdims=True) for group in groups]
    gaps = _joined([group - best for group, best in zip(groups, bests, strict=True)])
    return (gaps + ops.sum(_joined(bests), axis=1, keepdims=True)) / count


def best_places(values: Tensor, masks: list, actions: Actions) -> Tensor:
    """The best choice in each of the groups that `actions.sizes` gives."""
    if masks:
        mask = _joined([ops.cast(each, "float32") for each in masks])
        if isinstance(actions, ActionCodec) and (len(masks) > 1 or mask.shape[1] != actions.n):
            # One mask for each dimension: an action is allowed unless one of its parts is forbidden.
            ends = np.cumsum(actions.dimensions.sizes)[:-1]
            rows = [actions.flatten_mask(np.split(1 - row, ends)) for row in np.eye(mask.shape[1])]
            mask = 1 - affine(lambda forbidden: ops.matmul(forbidden, 1 - np.array(rows, np.float32)), 1 - mask)
        values = ops.where(mask > 0.5, values, float(np.finfo(np.float32).min))
    return ops.cast(_joined(list(map(_argmax, by_dimension(values, actions.sizes)))), "int32")


def action_at(places: Tensor, actions: Actions) -> Tensor:
    """A batch of actions, or for a `Dict` or `Tuple` space, a dict with a batch for each entry."""
    dimensions = actions.dimensions
    # float32 holds a whole number's distance from its dimension's lowest exactly, and perhaps not the number.
    lowest = np.array([0 if each.dtype.kind == "f" else each[0] for each in dimensions.choices], np.int64)
    if isinstance(actions, ActionCodec):
        offsets = flat(lookup(places, actions.table - lowest))
    else:
        table = np.concatenate([each - low for each, low in zip(dimensions.choices, lowest, strict=True)])
        offsets = flat(lookup(ops.add(places, actions.first.astype(np.int32)), table[:, None]))
    outputs = {}
    end = 0
    for path, leaf in dimensions.leaves:
        own = slice(end, end := end + math.prod(leaf.shape))
        x = offsets if len(dimensions.leaves) == 1 else offsets[:, own]
        if not (isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f"):
            x = ops.add(ops.cast(x, "int32"), lowest[own].astype(np.int32))
        outputs[name_of("action", path)] = ops.reshape(x, (-1, *leaf.shape))
    if len(outputs) < len(dimensions.leaves):
        raise ValueError(f"Two entries of the action would get the same name: {list(outputs)}")
    return outputs.get("action", outputs)


def _argmax(values: Tensor) -> Tensor:
    """Keras's own looks at a zero's sign on JAX, with an operator that ONNX runtimes lack."""
    size = values.shape[-1]
    is_best = values >= ops.max(values, axis=-1, keepdims=True)
    return ops.min(ops.where(is_best, np.arange(size, dtype=np.float32), float(size - 1)), axis=-1)
