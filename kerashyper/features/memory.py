"""A summary of an episode, whose size does not depend on how far back it reaches."""

import math
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import brentq

from kerashyper.backend import Tensor
from kerashyper.spaces.actions import Actions, DecoupledActions
from kerashyper.spaces.observations import Part

USUAL_WIDTH = 512  # Of all the slots together.
FEWEST_SLOTS = 8
MOST_SLOTS = 48
MOST_CHANNELS = 128  # A wider vector, a picture, or a long list of actions is projected.
SKETCH_CHANNELS = 32


class LongMemory:
    """A chain of slots, each holding an observation, the action before it and that action's reward.

    The first three quarters of the slots are the last steps exactly. Each of the others is a running average of the
    one before it, at ever slower rates, so that the chain's delays add up to `length`. This is the gamma memory of
    de Vries and Principe (1992). Nothing in it is learnt, so stored states stay valid and need no burn-in.

    A state is the steps so far, the first observation, the last change in the observation, and the slots. It is 0
    before an episode.

    Args:
        is_kept: Marks the numbers of the vector part that are remembered, and after them the reward.
    """

    def __init__(self, length: int, parts: list[Part], actions: Actions, is_kept: np.ndarray) -> None:
        self.length = length
        self._actions = actions
        self._keeps_reward = float(is_kept[-1])
        self._sketches = [_sketch_of(part, is_kept[:-1]) for part in parts]
        self.action_table = _action_table(actions)
        self._n_seen = sum(sketch.shape[1] for sketch in self._sketches)
        self._n_channels = self._n_seen + self.action_table.shape[1] + 1
        self._n_slots = min(length, max(min(USUAL_WIDTH // self._n_channels, MOST_SLOTS), FEWEST_SLOTS))
        self._rates = np.repeat(slot_rates(self._n_slots, length), self._n_channels).astype(np.float32)
        self._slots_at = 1 + 2 * self._n_seen
        self.width = self._slots_at + len(self._rates)

    def action_signals(self, codes: np.ndarray) -> np.ndarray:
        if isinstance(self._actions, DecoupledActions):
            return (len(self._actions.sizes) * self._actions.weights(codes) @ self.action_table).astype(np.float32)
        return self.action_table[codes]

    def advanced(self, state: Tensor, encoded: list[Tensor], action: Tensor, reward: Tensor, xp: Any = np) -> Tensor:
        """The states after a step. Every array is (batch, n), and `xp` is NumPy or its like for an export."""
        age = state[:, :1]
        first = state[:, 1 : 1 + self._n_seen]
        slots = state[:, self._slots_at :]
        has_begun = xp.minimum(age, 1.0)
        seen = xp.concatenate(list(map(xp.matmul, encoded, self._sketches)), axis=1)
        step = xp.concatenate([seen, action, reward * has_begun * self._keeps_reward], axis=1)
        # Before its start, an episode counts as having stood still.
        slots = slots + xp.concatenate([step * (1 - has_begun)] * self._n_slots, axis=1)
        shifted = xp.concatenate([step, slots[:, : -self._n_channels]], axis=1)
        pieces = [
            xp.minimum(age + 1, float(self.length)),
            first + seen * (1 - has_begun),
            seen - slots[:, : self._n_seen],
            xp.multiply(slots, 1 - self._rates) + xp.multiply(shifted, self._rates),
        ]
        return xp.concatenate(pieces, axis=1)

    def scaled_like(self) -> np.ndarray:
        """For each number of a state, the one whose scale it takes. A slow slot barely moves in a short warm-up."""
        newest = self._slots_at + np.arange(self._n_channels)
        changes = np.arange(1 + self._n_seen, self._slots_at)
        return np.concatenate([[0], newest[: self._n_seen], changes, np.tile(newest, self._n_slots)])


def slot_rates(n_slots: int, length: int) -> np.ndarray:
    """1 for an exact slot. The others' delays, which are 1 / rate, grow by a constant factor."""
    powers = np.maximum(np.arange(n_slots) - (n_slots - n_slots // 4 - 1), 0)
    growth = brentq(lambda factor: (factor**powers).sum() - length, 1, length) if length > n_slots else 1.0
    return 1 / growth**powers


def _sketch(n_rows: int, most: int) -> np.ndarray:
    """The identity, or a random projection. Saved agents rely on it, and this generator's stream never changes."""
    if n_rows <= most:
        return np.eye(n_rows, dtype=np.float32)
    signs = 2 * np.random.RandomState(0).randint(2, size=(n_rows, min(most, SKETCH_CHANNELS)), dtype=np.int8) - 1
    return signs * np.float32(1 / math.sqrt(n_rows))


def _sketch_of(part: Part, is_kept: np.ndarray) -> np.ndarray:
    if part.kind == "image":
        return _sketch(math.prod(part.shape), SKETCH_CHANNELS)
    own = _sketch(int(is_kept.sum()), MOST_CHANNELS)
    matrix = np.zeros((len(is_kept), own.shape[1]), np.float32)
    matrix[is_kept] = own
    return matrix


def _action_table(actions: Actions) -> np.ndarray:
    """A row for each of the network's outputs: one-hot, or for a bin its place between the bounds."""
    if not isinstance(actions, DecoupledActions):
        return _sketch(actions.n, SKETCH_CHANNELS)
    kinds = zip(actions.sizes, actions.dimensions.is_binned, strict=True)
    blocks = [np.linspace(-1, 1, size)[:, None] if is_binned else _sketch(size, 8) for size, is_binned in kinds]
    return block_diag(*blocks).astype(np.float32)
