"""The greedy policy as a Keras model, from raw observations to actions."""

import itertools
import math
import re
import warnings
from typing import Any

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec, Path
from kerashyper.networks.symbolic import affine, with_weights
from kerashyper.scaling import scaled

MASK = "action_mask"


def to_keras(agent: Agent, *, masked: bool = False, values: bool = False) -> keras.Model:
    """Return `agent.predict` as a model of Keras's own layers, which loads without kerashyper.

    The input is a batch of observations as `agent.make_env()` gives them: scaling is part of the model. With a
    `Dict` or `Tuple` space, or a mask, the input is a dict of such batches, by the names in `model.input`.

    Args:
        agent: Any agent. If its observation is one `Discrete`, the model holds a table of its values.
        masked: Add an `"action_mask"` input, with 1 for each action that is allowed, in the order of `q_values`.
            A mask that is part of the observation always applies.
        values: Return each action's mean value, as `q_values` does, instead of the best action.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"Only an agent can become a Keras model. Received: {agent!r:.200}")
    warn_of_statistics(agent)
    codec, actions = agent.state_.observations, agent.state_.actions
    inputs = {path: _input(path, leaf) for path, leaf in codec.leaves}
    masks = [x for path, x in inputs.items() if path[:1] == (MASK,)]
    with agent.state_.locks:
        output = _mean_values(agent, inputs)
    if not values:
        if masked and not masks:
            masks = [inputs.setdefault((MASK,), keras.Input((actions.n,), dtype="float32", name=MASK))]
        output = _best_action(output, masks, actions)
    named = {x.name: x for x in inputs.values()}
    if len(named) < len(inputs):
        raise ValueError(f"Two entries of the observation would get the same name: {[x.name for x in inputs.values()]}")
    return keras.Model(inputs[()] if list(inputs) == [()] else named, output, name="policy")


def warn_of_statistics(agent: Agent) -> None:
    if "obs_rms" in agent.state_.connection.statistics:
        warnings.warn(
            "The export takes observations that NormalizeObservation has been through, and does not hold its "
            "statistics. Train without that wrapper: the agent's own scaling is exported.",
            stacklevel=3,
        )


def _input(path: Path, leaf: Any) -> Any:
    steps = path if path and isinstance(path[0], str) else ("observation", *path)
    name = re.sub(r"\W", "_", "_".join(map(str, steps)), flags=re.ASCII)
    is_category = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
    dtype = "int32" if is_category else "uint8" if leaf.dtype == np.uint8 else "float32"
    return keras.Input(leaf.shape, dtype=dtype, name=name)


def _mean_values(agent: Agent, inputs: dict[Path, Any]) -> Any:
    run = agent.state_
    if n_states := run.observations.parts[0].n_states:
        ((path, leaf),) = run.observations.leaves
        checks.fits_in_memory("A table of every state's values", 16 * n_states * run.actions.n, "")
        chunks = np.split(np.arange(n_states, dtype=np.int32)[:, None], range(1024, n_states, 1024))
        table = np.concatenate([run.moments([*map(list, each)])[0] for each in chunks])
        return _lookup(inputs[path] - int(leaf.start), table)
    scales = {name: ops.convert_to_numpy(tensor) for name, tensor in run.learner.frozen.items()}
    encoded = scaled(_encoded(run.observations, inputs), scales)
    mean_index = ops.convert_to_tensor(run.learner.update.distribution.mean * np.float32(run.unit))
    return affine(lambda coefficients: ops.sum(coefficients * mean_index, axis=-1), run.learner.publish().call(encoded))


def _lookup(numbers: Any, table: np.ndarray) -> Any:
    return with_weights(keras.layers.Embedding(*table.shape, dtype="float32"), numbers, [table.astype(np.float32)])


def _encoded(codec: ObservationCodec, inputs: dict[Path, Any]) -> list:
    """What `ObservationCodec.encode` does, for a batch."""
    encoded = []
    for path, leaf, part in codec.images:
        x = ops.transpose(inputs[path], (0, 1, 4, 2, 3)) if len(leaf.shape) == 4 else inputs[path]
        encoded.append(ops.reshape(x, (-1, *part.shape)))
    if pieces := [_vector(inputs[path], leaf) for path, leaf in codec.others]:
        encoded.append(pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=1))
    return encoded


def _flat(x: Any) -> Any:
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))


def _vector(x: Any, leaf: Any) -> Any:
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return ops.cast(_flat(x), "float32")
    counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
    x, pieces, start = ops.subtract(_flat(x), np.ravel(leaf.start).astype(np.int32)), [], 0
    # Neighbours with the same number of categories share one comparison.
    for count, run in itertools.groupby(counts):
        stop = start + len(list(run))
        pieces.append(_flat(ops.equal(ops.expand_dims(x[:, start:stop], 2), np.arange(count, dtype=np.int32))))
        start = stop
    return ops.concatenate([ops.cast(piece, "float32") for piece in pieces], axis=1)


def _best_action(values: Any, masks: list, actions: ActionCodec) -> Any:
    if masks:
        mask = ops.concatenate([ops.cast(_flat(each), "float32") for each in masks], axis=1)
        if len(masks) > 1 or mask.shape[1] != actions.n:
            # One mask for each dimension: an action is allowed unless one of its parts is forbidden.
            forbids = 1 - np.array([actions.flatten_mask(1 - row) for row in np.eye(mask.shape[1])], np.float32)
            mask = 1 - affine(lambda forbidden: ops.matmul(forbidden, forbids), 1 - mask)
        values = ops.where(mask > 0.5, values, float(np.finfo(np.float32).min))
    # This is argmax. Keras's own looks at a zero's sign on JAX, with an operator that ONNX runtimes lack.
    is_best = values >= ops.max(values, axis=1, keepdims=True)
    first = ops.min(ops.where(is_best, np.arange(actions.n, dtype=np.float32), float(actions.n - 1)), axis=1)
    lowest = actions.members[0]
    offsets = _lookup(ops.cast(first, "int32"), (actions.members - lowest).reshape(actions.n, -1))
    return ops.reshape(ops.add(ops.cast(offsets, "int32"), np.ravel(lowest).astype(np.int32)), (-1, *lowest.shape))
