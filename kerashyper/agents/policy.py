"""What every kind of policy offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec

Encoded = list[np.ndarray]


class Policy(ABC):
    """All that acting needs. Acting changes nothing that training reads.

    An *appraisal* is what the policy works out from an observation before it knows the index. Only the
    policy that made one looks inside it.
    """

    def __init__(self, observations: ObservationCodec, actions: ActionCodec) -> None:
        self.observations, self.actions = observations, actions

    @abstractmethod
    def appraise(self, encoded: list[Encoded], greedy: bool) -> Any:
        """One appraisal for each observation: for `choose` and `moments` if `greedy`, and else for `explore`."""

    @abstractmethod
    def moments(self, appraisal: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each action's value."""

    @abstractmethod
    def choose(self, appraisal: Any, allowed: np.ndarray | None) -> int:
        """The action with the highest mean value."""

    @abstractmethod
    def explore(
        self, appraisal: Any, allowed: np.ndarray | None, indices: np.ndarray, rng: np.random.Generator, n_steps: int
    ) -> int:
        """The action to try under `indices`, at the agent's step `n_steps`."""

    @abstractmethod
    def draw_indices(self, rng: np.random.Generator) -> np.ndarray:
        """Indices for one choice, a row each, with a leading 1."""

    @property
    @abstractmethod
    def index_dim(self) -> int: ...

    @property
    def redraws_each_step(self) -> bool:
        return False

    def with_leading_one(self, index: Any) -> np.ndarray:
        indices = np.atleast_2d(np.asarray(index, np.float32))
        if indices.ndim != 2 or indices.shape[1] != self.index_dim or not np.isfinite(indices).all():
            raise ValueError(
                f"`index` must be {self.index_dim} finite numbers, or rows of them. Received: index={index!r}"
            )
        return np.insert(indices, 0, 1, axis=1)


def best_action(values: np.ndarray, allowed: np.ndarray | None) -> int:
    return int((values if allowed is None else np.where(allowed, values, -np.inf)).argmax())
