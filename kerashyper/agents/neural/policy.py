"""From observations to values, and from values to actions."""

from typing import Any

import numpy as np

from kerashyper.agents.policy import Encoded, Policy, best_action
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.learner import Learner
from kerashyper.scaling import ObservationScaler, RewardScale


class NeuralPolicy(Policy):
    """An appraisal is the network's coefficients, of shape (actions, 1 + index_dim)."""

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, learner: Learner) -> None:
        super().__init__(observations, actions)
        self.learner, self.rewards = learner, RewardScale()
        last = observations.parts[-1]
        scales = learner.settings.scale_observations and last.kind == "vector"
        self.scaler = ObservationScaler(last.shape[0]) if scales else None
        self.chunk = 64 if observations.parts[0].kind == "image" else 1024

    @property
    def index_dim(self) -> int:
        return self.learner.distribution.dim

    @property
    def redraws_each_step(self) -> bool:
        return self.learner.settings.resample == "step"

    @property
    def unit(self) -> float:
        """The reward that the network counts as 1."""
        scale = self.learner.settings.reward_scale
        return self.rewards.unit if isinstance(scale, str) else scale

    def scale(self, encoded: Encoded) -> Encoded:
        return encoded if self.scaler is None else [*encoded[:-1], self.scaler(encoded[-1])]

    def forward(self, inputs: Encoded, greedy: bool = False) -> np.ndarray:
        """`Learner.forward`, for a batch of scaled observations of any size."""
        learner, size = self.learner, len(inputs[0])
        if size > self.chunk:
            chunks = ([part[start : start + self.chunk] for part in inputs] for start in range(0, size, self.chunk))
            return np.concatenate([self.forward(chunk, greedy) for chunk in chunks], axis=1)
        weights = learner.greedy_weights if greedy else learner.state.weights
        # Each batch size is compiled anew, so only powers of two are used.
        padded = 1 << (size - 1).bit_length()
        if padded == size:
            return learner.forward(inputs, weights)
        return learner.forward([np.resize(part, (padded, *part.shape[1:])) for part in inputs], weights)[:, :size]

    def look(self, scaled: list[Encoded]) -> tuple[Any, np.ndarray]:
        """One forward pass gives both the coefficients for the next actions and the priors to cache."""
        output = self.forward(stack(scaled))
        return output[2], output[1]

    def priors(self, inputs: Encoded) -> np.ndarray:
        return self.forward(inputs)[1]

    def appraise(self, encoded: list[Encoded], greedy: bool) -> Any:
        return self.forward(self.scale(stack(encoded)), greedy)[0 if greedy else 2]

    def moments(self, appraisal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.learner.distribution.moments(appraisal * self.unit)

    def choose(self, appraisal: np.ndarray, allowed: np.ndarray | None) -> int:
        return best_action(appraisal.dot(self.learner.distribution.mean), allowed)

    def best_sampled(self, coefficients: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return coefficients.dot(indices[0]) if len(indices) == 1 else coefficients.dot(indices.T).max(axis=1)

    def random_action(self, rng: np.random.Generator, allowed: np.ndarray | None) -> int:
        return int(rng.integers(self.actions.n) if allowed is None else rng.choice(np.flatnonzero(allowed)))

    def draw_indices(self, rng: np.random.Generator) -> np.ndarray:
        return self.learner.distribution.sample(rng, (self.learner.settings.optimism,))

    def epsilon(self, n_steps: int) -> float:
        settings = self.learner.settings
        remaining = max(1 - n_steps / settings.epsilon_steps, 0) if settings.epsilon_steps else 0
        return settings.epsilon + (1 - settings.epsilon) * remaining

    def explore(
        self,
        appraisal: Any,
        allowed: np.ndarray | None,
        indices: np.ndarray,
        rng: np.random.Generator,
        n_steps: int,
    ) -> int:
        if (epsilon := self.epsilon(n_steps)) and rng.random() < epsilon:
            return self.random_action(rng, allowed)
        return best_action(self.best_sampled(appraisal, indices), allowed)


def stack(encoded: list[Encoded]) -> Encoded:
    if len(encoded) == 1:
        return [part[None] for part in encoded[0]]
    return [np.stack(parts) for parts in zip(*encoded, strict=True)]
