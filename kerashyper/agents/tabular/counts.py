"""All that a tabular agent knows."""

import numpy as np
from scipy import sparse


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
