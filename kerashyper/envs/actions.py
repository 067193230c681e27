"""Numbering the members of a discrete action space, and reading masks over them."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

MAX_ACTIONS = 1024


class ActionCodec:
    """Maps an action space to the numbers 0 to `n` - 1, with the last dimension changing fastest."""

    def __init__(self, space: Space) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            counts, start = np.ravel(space.n), np.ravel(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            counts, start = space.nvec.ravel(), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            counts = np.full(math.prod(space.shape), 2)
            start = np.zeros_like(counts)
        else:
            kind = "continuous" if isinstance(space, spaces.Box) else f"a {type(space).__name__}"
            raise ValueError(f"The action space {space} is {kind}. {_SUPPORTED}")
        self._counts = tuple(counts.tolist())
        self.n = math.prod(self._counts)
        if self.n > MAX_ACTIONS:
            raise ValueError(f"The action space {space} has {self.n:,} actions. {_SUPPORTED}")
        members = np.indices(self._counts).reshape(len(counts), -1).T + start
        self.members = members.astype(space.dtype).reshape(self.n, *(space.shape or ()))
        self._numbers = {tuple(member): number for number, member in enumerate(members.tolist())}

    def decode(self, number: int) -> Any:
        member = self.members[number]
        return member.copy() if member.ndim else int(member)

    def encode(self, action: Any) -> int:
        number = self._numbers.get(tuple(np.ravel(action).tolist()))
        if number is None:
            raise ValueError(f"The action {action!r} is outside the action space {self.space}.")
        return number

    def random(self, rng: np.random.Generator, allowed: np.ndarray | None) -> int:
        return int(rng.integers(self.n) if allowed is None else rng.choice(np.flatnonzero(allowed)))

    def mask(self, observation: Any, given: Any, live: bool = True) -> np.ndarray | None:
        """Return which actions are allowed, from `given` or else the observation, or None if all are."""
        if given is None and isinstance(observation, dict | Mapping):
            given = observation.get("action_mask")
        if given is None:
            return None
        allowed = self.flatten_mask(given)
        if allowed.any():
            return allowed
        if live:
            raise ValueError("The action mask allows no action, in a state where the episode has not ended.")
        return None

    def flatten_mask(self, given: Any) -> np.ndarray:
        counts = self._counts
        if len(counts) > 1 and isinstance(given, tuple | list) and tuple(map(np.size, given)) == counts:
            return functools.reduce(np.logical_and.outer, map(_booleans, given)).ravel()
        mask = _booleans(given)
        if mask.shape == counts:
            return mask.ravel()
        if mask.shape == (sum(counts),) == (self.n,):
            raise ValueError(
                f"A flat action mask of length {self.n} is ambiguous for {self.space}. "
                f"Give a tuple with one mask for each dimension, or an array of shape {counts}."
            )
        if mask.shape == (sum(counts),):
            return self.flatten_mask(np.split(mask, np.cumsum(counts)[:-1]))
        if mask.shape == (self.n,):
            return mask
        raise ValueError(f"The action mask has shape {mask.shape}, but {self.space} has {self.n} actions.")


def best_action(values: np.ndarray, allowed: np.ndarray | None) -> int:
    return int((values if allowed is None else np.where(allowed, values, -np.inf)).argmax())


def _booleans(given: Any) -> np.ndarray:
    mask = np.asarray(given)
    allowed = mask == 1
    if np.count_nonzero(mask) != np.count_nonzero(allowed):
        raise ValueError(f"An action mask holds 1 for allowed and 0 for forbidden. Received: {given!r:.200}")
    return allowed


_SUPPORTED = (
    f"kerashyper supports Discrete, MultiDiscrete and MultiBinary actions, up to {MAX_ACTIONS:,} in all. "
    "gymnasium.wrappers.DiscretizeAction turns a Box into Discrete."
)
