"""The greedy policy as a Keras model, from raw observations to actions."""

import itertools
import math
import re
from typing import Any

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerashyper import checks
from kerashyper.agents import Agent, NeuralAgent
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec, Path
from kerashyper.export import stock
from kerashyper.networks import QNetwork
from kerashyper.scaling import ObservationScaler

MASK = "action_mask"


def to_keras(agent: Agent, *, masked: bool = False, values: bool = False) -> keras.Model:
    """Return `agent.predict` as a model of Keras's own layers, which loads without kerashyper.

    The input is a batch of observations as `agent.make_env()` gives them: scaling is part of the model. With a
    `Dict` or `Tuple` space, or a mask, the input is a dict of such batches, by the names in `model.input`.

    Args:
        agent: `HyperFQI`, `DoubleDQN` or `HyperDQN`; or any agent whose observation is one `Discrete`.
        masked: Add an `"action_mask"` input, with 1 for each action that is allowed, in the order of `q_values`.
            A mask that is part of the observation always applies.
        values: Return each action's mean value, as `q_values` does, instead of the best action.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"Only an agent can become a Keras model. Received: {agent!r:.200}")
    policy = agent._fitted.policy
    codec, actions = policy.observations, policy.actions
    inputs = {path: _input(path, leaf) for path, leaf in codec.leaves}
    masks = [x for path, x in inputs.items() if path[:1] == (MASK,)]
    output = _mean_values(agent, inputs)
    if not values:
        if masked and not masks:
            masks = [inputs.setdefault((MASK,), keras.Input((actions.n,), dtype="float32", name=MASK))]
        output = _best_action(output, masks, actions)
    named = {x.name: x for x in inputs.values()}
    if len(named) < len(inputs):
        raise ValueError(f"Two entries of the observation would get the same name: {[x.name for x in inputs.values()]}")
    return keras.Model(inputs[()] if list(inputs) == [()] else named, output, name="policy")


def _input(path: Path, leaf: Any) -> Any:
    steps = path if path and isinstance(path[0], str) else ("observation", *path)
    name = re.sub(r"\W", "_", "_".join(map(str, steps)), flags=re.ASCII)
    is_category = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
    dtype = "int32" if is_category else "uint8" if leaf.dtype == np.uint8 else "float32"
    return keras.Input(leaf.shape, dtype=dtype, name=name)


def _mean_values(agent: Agent, inputs: dict[Path, Any]) -> Any:
    policy = agent._fitted.policy
    if (part := policy.observations.parts[0]).kind == "state":
        ((path, leaf),) = policy.observations.leaves
        checks.fits_in_memory("A table of every state's values", 16 * part.n_states * policy.actions.n, "")
        table = np.empty((part.n_states, policy.actions.n), np.float32)
        for start in range(0, part.n_states, 1024):
            states = [[np.array(state, np.int32)] for state in range(part.n_states)[start : start + 1024]]
            table[start : start + 1024] = [policy.moments(each)[0] for each in policy.appraise(states, greedy=True)]
        return stock.lookup(inputs[path] - int(leaf.start), table)
    if not isinstance(agent, NeuralAgent) or type(network := agent.network_) is not QNetwork:
        raise ValueError(
            f"The network of a {type(agent).__name__} has no form in Keras's own layers. `to_mlflow` takes any agent."
        )
    encoded = _encoded(policy.observations, inputs, policy.scaler)
    return stock.mean_values(network, encoded, policy.learner.distribution.mean, policy.unit)


def _encoded(codec: ObservationCodec, inputs: dict[Path, Any], scaler: ObservationScaler | None) -> list:
    """What `ObservationCodec.encode` and the scaler do, for a batch."""
    encoded = []
    for path, leaf, part in codec.images:
        x = ops.transpose(inputs[path], (0, 1, 4, 2, 3)) if len(leaf.shape) == 4 else inputs[path]
        encoded.append(ops.reshape(x, (-1, *part.shape)))
    if pieces := [_vector(inputs[path], leaf) for path, leaf in codec.others]:
        x = pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=1)
        encoded.append(_scaled(x, scaler) if scaler else x)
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


def _scaled(x: Any, scaler: ObservationScaler) -> Any:
    # This is 2 arcsinh(x), which not every ONNX converter has. The limit keeps the square finite.
    x = ops.multiply(ops.subtract(x, scaler.centre.copy()), scaler.factor.copy())
    size = ops.minimum(ops.abs(x), 1e18)
    return 2 * ops.sign(x) * ops.log(size + ops.sqrt(size * size + 1))


def _best_action(values: Any, masks: list, actions: ActionCodec) -> Any:
    if masks:
        mask = ops.concatenate([ops.cast(_flat(each), "float32") for each in masks], axis=1)
        if len(masks) > 1 or mask.shape[1] != actions.n:
            # One mask for each dimension: an action is allowed unless one of its parts is forbidden.
            forbids = 1 - np.array([actions.flatten_mask(1 - row) for row in np.eye(mask.shape[1])], np.float32)
            mask = 1 - stock.affine(1 - mask, forbids, np.zeros(actions.n, np.float32))
        values = ops.where(mask > 0.5, values, float(np.finfo(np.float32).min))
    # This is argmax. Keras's own looks at a zero's sign on JAX, with an operator that ONNX runtimes lack.
    is_best = values >= ops.max(values, axis=1, keepdims=True)
    first = ops.min(ops.where(is_best, np.arange(actions.n, dtype=np.float32), float(actions.n - 1)), axis=1)
    lowest = actions.members[0]
    offsets = stock.lookup(
        ops.cast(first, "int32"), (actions.members - lowest).reshape(actions.n, -1).astype(np.float32)
    )
    return ops.reshape(ops.add(ops.cast(offsets, "int32"), np.ravel(lowest).astype(np.int32)), (-1, *lowest.shape))
