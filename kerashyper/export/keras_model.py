"""The greedy policy as a Keras model, from raw observations to actions."""

import itertools
import warnings
from typing import Any

import keras
import numpy as np
from gymnasium import spaces
from keras import ops

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.envs.observations import ObservationCodec, Path
from kerashyper.export.choosing import best_action, flat, lookup, name_of, of_whole_actions
from kerashyper.networks.symbolic import affine
from kerashyper.scaling import scaled

MASK = "action_mask"


def to_keras(agent: Agent, *, masked: bool = False, values: bool = False) -> keras.Model:
    """Return `agent.predict` as a model of Keras's own layers, which loads without kerashyper.

    The input is a batch of observations as `agent.make_env()` gives them: scaling is part of the model. With a
    `Dict` or `Tuple` space, or a mask, the input is a dict of such batches, by the names in `model.input`.
    Such an action space likewise gives a dict, by the names in `model.output`.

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
        output = _mean_values(agent, inputs, values)
    if values:
        output = of_whole_actions(output, actions)
    else:
        if masked and not masks:
            masks = [inputs.setdefault((MASK,), keras.Input((actions.n,), dtype="float32", name=MASK))]
        output = best_action(output, masks, actions)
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
    is_category = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
    dtype = "int32" if is_category else "uint8" if leaf.dtype == np.uint8 else "float32"
    return keras.Input(leaf.shape, dtype=dtype, name=name_of("observation", path))


def _mean_values(agent: Agent, inputs: dict[Path, Any], with_centre: bool) -> Any:
    run = agent.state_
    if n_states := run.observations.parts[0].n_states:
        ((path, leaf),) = run.observations.leaves
        checks.fits_in_memory("A table of every state's values", 16 * n_states * run.actions.n, "")
        chunks = np.split(np.arange(n_states, dtype=np.int32), range(1024, n_states, 1024))
        table = np.concatenate([run.means([each]) for each in chunks])
        return lookup(inputs[path] - int(leaf.start), table if with_centre else table - getattr(run, "centre", 0))
    scales = {name: ops.convert_to_numpy(tensor) for name, tensor in run.learner.frozen.items()}
    encoded = scaled(_encoded(run.observations, inputs), scales)
    mean_index = ops.convert_to_tensor(run.learner.update.distribution.mean * np.float32(run.unit))
    means = affine(lambda each: ops.sum(each * mean_index, axis=-1), run.learner.publish().call(encoded))
    # Actions are chosen without the centre, beside which float32 might lose their differences.
    return means + run.centre if with_centre and run.centre else means


def _encoded(codec: ObservationCodec, inputs: dict[Path, Any]) -> list:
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
        encoded.append(pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis=1))
    return encoded


def _vector(x: Any, leaf: Any) -> Any:
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return ops.cast(flat(x), "float32")
    counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
    x, pieces, start = ops.subtract(flat(x), np.ravel(leaf.start).astype(np.int32)), [], 0
    # Neighbours with the same number of categories share one comparison.
    for count, run in itertools.groupby(counts):
        stop = start + len(list(run))
        pieces.append(flat(ops.equal(ops.expand_dims(x[:, start:stop], 2), np.arange(count, dtype=np.int32))))
        start = stop
    return ops.concatenate([ops.cast(piece, "float32") for piece in pieces], axis=1)
