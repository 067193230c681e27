"""Packing sampled transitions into few arrays, because each array costs a dispatch and, on a GPU, a copy."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.replay import Batch
from kerashyper.settings import Settings


class Minibatch(NamedTuple):
    observations: list[Tensor]
    next_observations: list[Tensor]
    integers: Tensor  # The action, and for a table the position in the batch that sums this state's gradients.
    floats: Tensor  # The `Terms`, side by side.


class Terms(NamedTuple):
    """The numbers in each transition's loss, in the network's unit of value."""

    returns: Tensor
    discounts: Tensor
    ceilings: Tensor
    offsets: Tensor  # (0, σz), less the prior's coefficients for the action taken.
    next_priors: Tensor
    next_allowed: Tensor
    target_indices: Tensor
    loss_indices: Tensor
    perturbations: Tensor


def pack(batch: Batch, terms: Terms, n_states: int) -> Minibatch:
    """Pack NumPy arrays whose shapes begin with (updates, batch_size). `n_states` is 0 without a table."""
    shape = batch.actions.shape
    integers = np.zeros((*shape, 2), np.int32)
    integers[..., 0] = batch.actions
    if n_states:
        owner_of, updates = np.empty((shape[0], n_states), np.int32), np.arange(shape[0])[:, None]
        owner_of[updates, batch.observations[0]] = np.arange(shape[1])
        integers[..., 1] = owner_of[updates, batch.observations[0]]
    floats = np.concatenate([term.reshape(*shape, math.prod(term.shape[2:])) for term in terms], axis=-1)
    return Minibatch(batch.observations, batch.next_observations, integers, floats)


def unpack(floats: Tensor, settings: Settings, n_actions: int) -> Terms:
    """Unpack one update's `floats`."""
    width, terms, start = 1 + settings.index_dim, [], 0
    indices = (settings.n_target_indices, width), (settings.loss_samples, width)
    for shape in Terms((1,), (1,), (1,), (width,), (n_actions, width), (n_actions,), *indices, (width - 1,)):
        terms.append(ops.reshape(floats[:, start : start + math.prod(shape)], (floats.shape[0], *shape)))
        start += math.prod(shape)
    return Terms(*terms)
