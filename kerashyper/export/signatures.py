"""An MLflow model's signature and its example of an input."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from kerashyper.agents import Agent
from kerashyper.bandits import Bandit
from kerashyper.bandits.columns import Columns
from kerashyper.spaces.labels import Labels


def described(estimator: Agent | Bandit, predict: Callable) -> dict[str, Any]:
    """The arguments `signature` and `input_example` of MLflow's `save_model`."""
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType

    if isinstance(estimator, Agent):
        example = _observations(estimator.observation_space_)
    elif estimator.arms_ is None:
        return {}  # Its `predict` needs `arm_features` too, so it is of use only through `get_raw_model`.
    elif estimator.transformer_ is not None or estimator.state_.inputs.is_sparse:
        return {}  # Only a transformer knows what it takes, and MLflow's examples are dense.
    else:
        example = _contexts(estimator.state_.inputs.contexts)
    outputs = predict(example)
    signature = infer_signature(example, _map(lambda each: each.astype(str) if each.dtype == object else each, outputs))
    if isinstance(example, pd.DataFrame) and all(isinstance(name, str) for name in example.columns):
        # MLflow would refuse whole numbers in a column of reals, and the bandit checks each cell anyway.
        signature = ModelSignature(Schema([ColSpec(AnyType(), name) for name in example.columns]), signature.outputs)
    else:
        # MLflow would refuse float64 for float32, and drop a mask. This is how it marks a model that checks for itself.
        signature._is_signature_from_type_hint = True  # noqa: SLF001
    return {"signature": signature, "input_example": example}


def _observations(space: spaces.Space) -> Any:
    space = copy.deepcopy(space)
    space.seed(0)
    row = space.sample()
    # Spaces that come from a log's columns.
    leaves = list(space.values()) if isinstance(space, spaces.Dict) else []
    if leaves and all(isinstance(leaf, Labels | spaces.Box) and leaf.shape == () for leaf in leaves):
        return pd.DataFrame([_map(lambda leaf: np.asarray(leaf).item(), row)])
    if any(isinstance(leaf, Labels) for leaf in leaves):
        return [_map(lambda leaf: np.asarray(leaf).tolist(), row)]
    if isinstance(space, spaces.Dict) and "action_mask" in row:
        row["action_mask"] = _map(np.ones_like, row["action_mask"])
    empty: Any = create_empty_array(space, 1)
    batch = concatenate(space, [row], empty)
    is_flat = isinstance(batch, dict) and all(isinstance(each, np.ndarray) for each in batch.values())
    return batch if is_flat or isinstance(batch, np.ndarray) else [_map(lambda leaf: np.asarray(leaf).tolist(), row)]


def _map(function: Callable, tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map(function, each) for key, each in tree.items()}
    return [_map(function, each) for each in tree] if isinstance(tree, tuple) else function(tree)


def _contexts(columns: Columns) -> pd.DataFrame | np.ndarray:
    if columns.names is None and not columns.categorical:
        return np.zeros((1, *columns.shape), np.uint8 if columns.is_pixels else np.float64)
    categories = {columns.categorical[number]: category for number, category in reversed(columns.known)}
    row = [categories.get(at, 0.0) for at in range(columns.shape[0])]
    return pd.DataFrame([row], columns=columns.names)
