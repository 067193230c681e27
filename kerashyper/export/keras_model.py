"""The greedy policy as a Keras model, from raw observations to actions."""

import itertools
import warnings
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from gymnasium import Space, spaces
from keras import ops

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.backend import Tensor
from kerashyper.export.choosing import action_at, best_places, flat, lookup, name_of, of_whole_actions
from kerashyper.features import Features
from kerashyper.networks.symbolic import affine, with_weights
from kerashyper.scaling.observations import scaled
from kerashyper.spaces.observations import ObservationCodec, Path

MASK = "action_mask"
STATE = "memory"
REWARD = "last_reward"
NEXT = "next_memory"


def to_keras(agent: Agent, *, masked: bool = False, values: bool = False) -> keras.Model:
    """Return `agent.predict` as a model of Keras's own layers, which loads without kerashyper.

    The input is a batch of observations as `agent.make_env()` gives them: scaling is part of the model. With a
    `Dict` or `Tuple` space, or a mask, the input is a dict of such batches, by the names in `model.input`.
    Such an action space likewise gives a dict, by the names in `model.output`.

    With a `memory` of 16 or more it also takes `"memory"`, which is zeros at an episode's start, and `"last_reward"`.
    It returns a dict whose `"next_memory"` is the next step's `"memory"`, if the best action is the one taken.

    Args:
        agent: Any agent. If its observation is one `Discrete`, the model holds a table of its values.
        masked: Add an `"action_mask"` input, with 1 for each action that is allowed, in the order of `q_values`.
            A mask that is part of the observation always applies.
        values: Return each action's mean value, as `q_values` does, instead of the best action.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"Only an agent can become a Keras model. Received: {agent!r:.200}")
    warn_of_statistics(agent)
    codec = agent.state_.observations
    actions = agent.state_.actions
    memory = agent.state_.features.memory
    inputs = {path: _input(path, leaf) for path, leaf in codec.leaves}
    masks = [x for path, x in inputs.items() if path[:1] == (MASK,)]
    if masked and not masks and (memory or not values):
        masks = [inputs.setdefault((MASK,), keras.Input((actions.n,), dtype="float32", name=MASK))]
    recurrent = []
    if memory:
        width = memory.width + memory.action_table.shape[1]
        recurrent = [keras.Input((width,), dtype="float32", name=STATE), keras.Input((), dtype="float32", name=REWARD)]
    with agent.state_.locks:
        means, state = _mean_values(agent, inputs, recurrent, values)
    places = best_places(means, masks, actions)
    output = of_whole_actions(means, actions) if values else action_at(places, actions)
    if memory:
        outputs = ops.add(places, np.int32(actions.first)) if np.ndim(actions.first) else places
        state = ops.concatenate([state, ops.sum(lookup(outputs, memory.action_table), axis=1)], axis=1)
        output = (output if isinstance(output, dict) else {"values" if values else "action": output}) | {NEXT: state}
    every = [*inputs.values(), *recurrent]
    if len(named := {x.name: x for x in every}) < len(every):
        raise ValueError(f"Two inputs would get the same name: {[x.name for x in every]}")
    return keras.Model(every[0] if list(inputs) == [()] and not memory else named, output, name="policy")


def warn_of_statistics(agent: Agent) -> None:
    if "obs_rms" in agent.state_.connection.statistics:
        warnings.warn(
            "The export takes observations that NormalizeObservation has been through, and does not hold its "
            "statistics. Train without that wrapper: the agent's own scaling is exported.",
            stacklevel=3,
        )


def _input(path: Path, leaf: Space) -> Tensor:
    is_category = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
    dtype = "int32" if is_category else "uint8" if leaf.dtype == np.uint8 else "float32"
    return keras.Input(leaf.shape, dtype=dtype, name=name_of("observation", path))


def _mean_values(agent: Agent, inputs: dict[Path, Tensor], recurrent: list, with_centre: bool) -> tuple[Tensor, Tensor]:
    """Also the memory's new state, if there is one."""
    run = agent.state_
    if n_states := run.observations.parts[0].n_states:
        ((path, leaf),) = run.observations.leaves
        checks.fits_in_memory("A table of every state's values", 16 * n_states * run.actions.n, "")
        chunks = np.split(np.arange(n_states, dtype=np.int32), range(1024, n_states, 1024))
        table = np.concatenate([run.policy.moments([each])[0] for each in chunks])
        return lookup(inputs[path] - int(leaf.start), table if with_centre else table - getattr(run, "centre", 0)), None
    scales = {name: ops.convert_to_numpy(tensor) for name, tensor in run.learner.frozen.items()}
    encoded, state = _with_features(run.features, _encoded(run.observations, inputs), recurrent)
    encoded = scaled(encoded, scales)
    mean_index = ops.convert_to_tensor(run.learner.update.distribution.mean * np.float32(run.values.unit))
    means = affine(lambda each: ops.sum(each * mean_index, axis=-1), run.learner.publish().call(encoded))
    # Actions are chosen without the centre, beside which float32 might lose their differences.
    return means + run.values.centre if with_centre and run.values.centre else means, state


def _with_features(features: Features, encoded: list, recurrent: list) -> tuple[list, Tensor]:
    """What `Features.added_to` does."""
    if not features.n_added:
        return encoded, None
    n_pictures = len(features.observations.images)
    state = None
    pieces = encoded[n_pictures:] + (features.goals.gaps(encoded[-1], ops) if features.goals else [])
    if memory := features.memory:
        before, reward = recurrent
        parts = [flat(ops.cast(part, "float32")) for part in encoded]
        action = before[:, memory.width :]
        state = memory.advanced(before[:, : memory.width], parts, action, ops.reshape(reward, (-1, 1)), _SYMBOLIC)
        pieces.append(state)
    return [*encoded[:n_pictures], _joined(pieces, 1)], state


def _joined(pieces: list, axis: int) -> Tensor:
    return pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=axis)


def _product(x: Tensor, matrix: np.ndarray) -> Tensor:
    return with_weights(keras.layers.Dense(matrix.shape[1], use_bias=False, dtype="float32"), x, [matrix])


_SYMBOLIC = SimpleNamespace(concatenate=_joined, matmul=_product, minimum=ops.minimum, multiply=ops.multiply)


def _encoded(codec: ObservationCodec, inputs: dict[Path, Tensor]) -> list:
    """What `ObservationCodec.encode` does, for a batch."""
    encoded = []
    for (path, leaf, part), wanted in zip(codec.images, codec.parts, strict=False):
        x = ops.transpose(inputs[path], (0, 1, 4, 2, 3)) if len(leaf.shape) == 4 else inputs[path]
        if part == wanted:
            encoded.append(ops.reshape(x, (-1, *part.shape)))
            continue
        height, width, channels = wanted.image_shape
        blocks = (channels, height, 2, width, 2) if part.channels_first else (height, 2, width, 2, channels)
        axes = (3, 5) if part.channels_first else (2, 4)
        encoded.append(ops.floor(ops.mean(ops.reshape(ops.cast(x, "float32"), (-1, *blocks)), axis=axes) + 0.5))
    if pieces := [_vector(inputs[path], leaf) for path, leaf in codec.others]:
        encoded.append(_joined(pieces, 1))
    return encoded


def _vector(x: Tensor, leaf: Any) -> Tensor:
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return ops.cast(flat(x), "float32")
    counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
    x = ops.subtract(flat(x), np.ravel(leaf.start).astype(np.int32))
    pieces = []
    start = 0
    # Neighbours with the same number of categories share one comparison.
    for count, run in itertools.groupby(counts):
        stop = start + len(list(run))
        pieces.append(flat(ops.equal(ops.expand_dims(x[:, start:stop], 2), np.arange(count, dtype=np.int32))))
        start = stop
    return ops.concatenate([ops.cast(piece, "float32") for piece in pieces], axis=1)
