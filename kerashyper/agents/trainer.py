"""What the loop asks of every kind of agent, and the record of its episodes."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from kerashyper.agents.policy import Encoded, Policy
from kerashyper.envs.drivers import Outcome


class Episode(NamedTuple):
    """A finished training episode.

    Attributes:
        total_reward: Its true return: not clipped, scaled or discounted.
        length: Its number of steps.
        step: The agent's step count when it ended.
    """

    total_reward: float
    length: int
    step: int


class Seen(NamedTuple):
    """An observation that has passed its checks."""

    encoded: Encoded
    allowed: np.ndarray | None


class Trainer(ABC):
    """Turns experience into learning, wherever the experience comes from.

    `lanes` holds the episodes under way, each with its `total_reward` and `length`.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.lanes: dict[Any, Any] = {}
        self.history: dict[str, list] = {"return": [], "length": [], "step": []}
        self.n_steps = 0

    def check(self, outcome: Outcome) -> Seen | None:
        """Encode an outcome's observation. A terminal one is never looked at, so it may be anything."""
        if outcome.terminated:
            return None
        allowed = self.policy.actions.mask(outcome.observation, outcome.mask, live=not outcome.truncated)
        return Seen(self.policy.observations.encode(outcome.observation), allowed)

    @abstractmethod
    def begin(self, outcomes: list[Outcome], seen: list[Any]) -> None:
        """Start an episode in each lane of `outcomes`."""

    @abstractmethod
    def choose(self, key: Any) -> int:
        """A lane's next action. A vector env ignores that of a lane which it is about to reset."""

    @abstractmethod
    def record(self, outcomes: list[Outcome], seen: list[Seen | None], actions: Any) -> list[Episode]:
        """Store one step of each lane in `outcomes`, and return the episodes that ended."""

    def learn_on_schedule(self, n_new_steps: int) -> None:  # noqa: B027  A planner learns as it records.
        """Make the updates that these steps call for."""

    def _count(self, outcome: Outcome, episodes: list[Episode]) -> None:
        """Count a step. If it ended its episode, close the lane and add to `episodes`."""
        lane = self.lanes[outcome.lane]
        lane.total_reward += outcome.reward
        lane.length += 1
        self.n_steps += 1
        if outcome.terminated or outcome.truncated:
            episodes.append(Episode(lane.total_reward, lane.length, self.n_steps))
            for column, value in zip(self.history.values(), episodes[-1], strict=True):
                column.append(value)
            del self.lanes[outcome.lane]
