"""Observations that follow Gymnasium-Robotics' convention for goals."""

import itertools
from types import ModuleType

import numpy as np
from gymnasium import spaces

from kerashyper.backend import Tensor
from kerashyper.spaces.observations import ObservationCodec

ACHIEVED = ("achieved_goal",)
DESIRED = ("desired_goal",)


class Goals:
    """Where the `achieved` and the `desired` goal lie in an encoded vector, which has `plain_width` numbers."""

    def __init__(self, codec: ObservationCodec) -> None:
        ends = list(itertools.accumulate((spaces.flatdim(leaf) for _, leaf in codec.others), initial=0))
        places = {path: slice(*span) for (path, _), span in zip(codec.others, itertools.pairwise(ends), strict=True)}
        self.achieved = places[ACHIEVED]
        self.desired = places[DESIRED]
        self.space = dict(codec.others)[ACHIEVED]
        self.plain_width = ends[-1]
        self.width = 2 * spaces.flatdim(self.space)  # Of `gaps`.

    @staticmethod
    def are_in(codec: ObservationCodec) -> bool:
        """Whether there are two goals of one kind and size, which are not pictures."""
        kinds = {path: (type(leaf), leaf.shape, spaces.flatdim(leaf)) for path, leaf in codec.others}
        return ACHIEVED in kinds and kinds[ACHIEVED] == kinds.get(DESIRED)

    def gaps(self, vectors: Tensor, xp: ModuleType = np) -> list[Tensor]:
        """The way to the goal, and its length along each axis, which is what most rewards depend on."""
        gap = vectors[:, self.desired] - vectors[:, self.achieved]
        return [gap, xp.abs(gap)]

    def replace(self, vectors: np.ndarray, goals: np.ndarray) -> None:
        """Give other desired goals to vectors that have their gaps."""
        vectors[:, self.desired] = goals
        vectors[:, self.plain_width : self.plain_width + self.width] = np.concatenate(self.gaps(vectors), axis=1)

    def decoded(self, goals: np.ndarray) -> np.ndarray:
        """A batch of goals as the env gives them."""
        space = self.space
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            goals = goals.nonzero()[1].reshape(len(goals), -1) - (counts.cumsum() - counts) + np.ravel(space.start)
        return goals.astype(space.dtype).reshape(-1, *space.shape)
