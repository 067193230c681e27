"""The textbook linear policies that the bandits are compared with. Each takes one context at a time."""

from typing import Any

import numpy as np

NOISE_SCALE = 0.1
UCB_WIDTH = 0.5
EPSILON = 0.05


class LinearPolicy:
    """One ridge regression an arm, with λ = 1. With every option at 0 it is greedy.

    Args:
        noise_scale: Exact Thompson sampling: each value is drawn from its Gaussian posterior.
        ucb_width: LinUCB's α.
        epsilon: The chance of a random arm.
    """

    def __init__(
        self, n_arms: int, width: int, seed: int, noise_scale: float = 0, ucb_width: float = 0, epsilon: float = 0
    ) -> None:
        self.inverses = np.tile(np.eye(width), (n_arms, 1, 1))
        self.sums = np.zeros((n_arms, width))
        self._noise_scale = noise_scale
        self._ucb_width = ucb_width
        self._epsilon = epsilon
        self._rng = np.random.default_rng([seed, 1])

    def scores(self, x: np.ndarray) -> np.ndarray:
        projected = self.inverses @ x
        boldness = self._ucb_width + self._noise_scale * self._rng.standard_normal(len(projected))
        return (projected * self.sums).sum(axis=1) + boldness * np.sqrt(np.maximum(projected @ x, 0))

    def act(self, contexts: np.ndarray) -> np.ndarray:
        scores = self.scores(contexts[0])
        is_candidate = (scores == scores.max()) | (self._rng.random() < self._epsilon)
        return np.argmax(is_candidate * (1 + self._rng.random(len(scores))), keepdims=True)

    def partial_fit(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        for x, arm, reward in zip(contexts, arms, rewards, strict=True):
            projected = self.inverses[arm] @ x
            self.inverses[arm] -= np.outer(projected, projected / (1 + projected @ x))
            self.sums[arm] += reward * x


class SharedThompson:
    """Exact Thompson sampling for arms that have features and share one weight vector, whose prior is N(0, I)."""

    def __init__(self, width: int, noise_scale: float, seed: int) -> None:
        self._precision = np.eye(width)
        self._sum = np.zeros(width)
        self._variance = noise_scale**2
        self._rng = np.random.default_rng([seed, 1])

    def act(self, contexts: None, arm_features: np.ndarray) -> np.ndarray:
        noise = np.linalg.cholesky(self._precision) @ self._rng.standard_normal(len(self._sum))
        return np.argmax(arm_features @ np.linalg.solve(self._precision, self._sum + noise), keepdims=True)

    def partial_fit(self, contexts: None, arms: np.ndarray, rewards: np.ndarray, arm_features: np.ndarray) -> None:
        x = arm_features[arms]
        self._precision += x.T @ x / self._variance
        self._sum += rewards @ x / self._variance


class Mabwiser:
    """MABWiser's linear Thompson sampling, with the same λ and σ as ours."""

    def __init__(self, n_arms: int, width: int, seed: int) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        self._bandit: Any = MAB(list(range(n_arms)), LearningPolicy.LinTS(alpha=NOISE_SCALE, l2_lambda=1), seed=seed)
        # It cannot choose before it is fitted, and a context of zeros teaches it nothing.
        self._bandit.fit([0], [0], np.zeros((1, width)))

    def act(self, contexts: np.ndarray) -> np.ndarray:
        return np.array([self._bandit.predict(contexts)])

    def partial_fit(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        self._bandit.partial_fit(arms, rewards, contexts)
