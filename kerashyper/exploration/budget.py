"""How much of training goes on exploring."""

import math
from dataclasses import dataclass

import numpy as np

# What a step takes of `patience`, beside 1 for a reward that could not be foreseen.
STEP_COST = 0.02
KNOWN_COST = 0.2  # More, if nothing untried is within reach.
END_COST = 5.0  # More, if it terminates in a region. An end that comes at random is as good as a dense reward.
SLACK = 500  # Steps of exploring that may be saved up.
WINDOW = 100  # The steps that `randomness` is a mean of.
TOLERANCE = 1e-3  # The share of the rewards' range that counts as a difference.
RARE_PERIOD = 500  # Rewards are rare if they come less often than once in so many steps,
RARE_AFTER = 5000  # over at least so many.
LOST_SHARE = 0.5


def are_rare(rewards: np.ndarray) -> bool:
    """What most steps pay does not count as a reward."""
    n_steps = len(rewards)
    return n_steps >= RARE_AFTER and RARE_PERIOD * int(np.count_nonzero(rewards != np.median(rewards))) < n_steps


@dataclass
class Budget:
    """Every step may explore until rewards have differed. From then on the share is patience / (patience + spent).

    That falls quickly where rewards are dense, since the values then say more than novelty does.
    """

    lowest_reward: float = math.inf
    highest_reward: float = -math.inf
    can_end: bool = False
    randomness: float = 0.0  # The share of recent rewards that could not be foreseen.
    spent: float = 0.0
    debt: float = 0.0  # The steps that have explored, beyond their share.
    is_lost: bool = False  # Whether the cells may mislead, and rewards are rare. One lucky reward then teaches little.

    @property
    def reward_range(self) -> float:
        """An episode that has terminated is paid 0 from then on."""
        if self.can_end:
            return max(self.highest_reward, 0) - min(self.lowest_reward, 0)
        return self.highest_reward - self.lowest_reward

    @property
    def is_sparse(self) -> bool:
        return self.randomness <= 0.1

    @property
    def is_dense(self) -> bool:
        return self.randomness > 0.9

    def share(self, patience: float) -> float:
        return patience and max(patience / (patience + self.spent), LOST_SHARE * self.is_lost)

    def take_in(self, lowest: float, highest: float, has_terminated: bool) -> None:
        self.can_end |= has_terminated
        self.lowest_reward = min(self.lowest_reward, lowest)
        self.highest_reward = max(self.highest_reward, highest)

    def compare(self, reward: float, *expected: float) -> None:
        is_random = min(abs(reward - each) for each in expected) > TOLERANCE * self.reward_range
        # Where every step pays until the end comes, each one's value is uncertain as if its reward were.
        is_random |= self.can_end and self.lowest_reward > 0
        self.randomness += (is_random - self.randomness) / WINDOW

    def spend(self, more: float, n_steps: int = 1) -> None:
        if self.reward_range:
            self.spent += n_steps * (self.randomness + STEP_COST) + more

    def charge(self, n_exploring: int, n_steps: int, patience: float) -> None:
        """Exploring episodes are often much the longer, so their share is counted in steps too."""
        self.debt = max(self.debt + n_exploring - n_steps * self.share(patience), -SLACK)
