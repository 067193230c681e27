"""What a tabular agent knows, and drawing a value function from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kerashyper import checks


class Counts:
    """Sums over the transitions seen. Their size depends on the env, and not on how long it has been played."""

    def __init__(self, n_states: int, n_actions: int, index_dim: int) -> None:
        self.visits = np.zeros((n_states, n_actions), np.int64)
        self.reward_sums = np.zeros((n_states, n_actions))
        self.perturbation_sums = np.zeros((n_states, n_actions, index_dim))
        self.allowed = np.ones((n_states, n_actions), bool)
        self.moves: dict[tuple[int, int], int] = {}  # (state · actions + action, next state) -> count.

    def add(self, state: int, action: int, reward: float, next_state: int | None, perturbation: np.ndarray) -> None:
        """`next_state` is None at a terminal step."""
        self.visits[state, action] += 1
        self.reward_sums[state, action] += reward
        self.perturbation_sums[state, action] += perturbation
        if next_state is not None:
            move = state * self.visits.shape[1] + action, next_state
            self.moves[move] = self.moves.get(move, 0) + 1

    def move_table(self) -> np.ndarray:
        """A row of (pair, next state, count) for each kind of move."""
        return np.array([(*move, count) for move, count in self.moves.items()], np.int64).reshape(-1, 3)

    def move_matrix(self) -> sparse.csr_array:
        """How often each pair has led to each state, of shape (states · actions, states)."""
        pairs, next_states, counts = self.move_table().T
        return sparse.csr_array((counts, (pairs, next_states)), (self.visits.size, len(self.visits)), float)


@dataclass(frozen=True)
class TabularSettings:
    gamma: float
    horizon: int
    noise_scale: float
    prior_scale: float
    prior_mean: float
    index_dim: int = 0
    index_per_state: bool = True

    def __post_init__(self) -> None:
        checked = {
            "gamma": checks.number("gamma", self.gamma, high=1),
            "horizon": checks.whole("horizon", self.horizon, high=100_000),
            "noise_scale": checks.positive("noise_scale", self.noise_scale),
            "prior_scale": checks.positive("prior_scale", self.prior_scale),
            "prior_mean": checks.number("prior_mean", self.prior_mean, low=-1e30),
            "index_dim": checks.whole("index_dim", self.index_dim, low=0, high=4096),
            "index_per_state": checks.flag("index_per_state", self.index_per_state),
        }
        vars(self).update(checked)

    @property
    def prior_weight(self) -> float:
        """β = σ²/σ₀²: how many visits the prior is worth."""
        return (self.noise_scale / self.prior_scale) ** 2


class Planner(ABC):
    """A method's way to draw Q, of shape (states, actions)."""

    def __init__(self, counts: Counts, settings: TabularSettings) -> None:
        self.counts = counts
        self.settings = settings

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray:
        """N + β."""
        return self.counts.visits + self.settings.prior_weight

    @property
    def mean_rewards(self) -> np.ndarray:
        """(Σ r + β μ₀) / (N + β)."""
        return (self.counts.reward_sums + self.settings.prior_weight * self.settings.prior_mean) / self.weights

    def fit_with_noise(self, noise: np.ndarray) -> np.ndarray:
        """Q = (Σ [r + γ max Q(s', ·)] + β μ₀) / (N + β) + noise."""
        transitions = self.counts.move_matrix().multiply(1 / self.weights.reshape(-1, 1)).tocsr()
        return self.backward_induction(self.mean_rewards + noise, transitions)

    def backward_induction(self, rewards: np.ndarray, transitions: np.ndarray | sparse.csr_array) -> np.ndarray:
        """The values with `horizon` steps to go. `transitions` has a row for each pair, which sums to at most 1."""
        values = rewards
        barred = np.where(self.counts.allowed, 0, -np.inf)
        for _ in range(self.settings.horizon - 1):
            future = transitions @ (values + barred).max(axis=1)
            earlier = values
            values = rewards + self.settings.gamma * future.reshape(rewards.shape)
            # Where no state comes twice in an episode, nothing changes after the longest one.
            if (earlier == values).all():
                break
        return values
