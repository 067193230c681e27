"""From observations to values, and from values to actions."""

import numpy as np

from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.learner import Learner
from kerashyper.scaling import ObservationScaler

Encoded = list[np.ndarray]


class Policy:
    """All that acting needs. Nothing here changes as a result of acting."""

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, learner: Learner) -> None:
        self.observations, self.actions, self.learner = observations, actions, learner
        last = observations.parts[-1]
        scales = learner.settings.scale_observations and last.kind == "vector"
        self.scaler = ObservationScaler(last.shape[0]) if scales else None
        self.chunk = 64 if observations.parts[0].kind == "image" else 1024

    def scale(self, encoded: Encoded) -> Encoded:
        return encoded if self.scaler is None else [*encoded[:-1], self.scaler(encoded[-1])]

    def forward(self, inputs: Encoded, greedy: bool = False) -> np.ndarray:
        """Return the coefficients and the prior's share, for a batch of scaled observations of any size."""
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

    def coefficients(self, encoded: list[Encoded], greedy: bool) -> np.ndarray:
        """Coefficients for observations that are encoded but not yet scaled."""
        return self.forward(self.scale(stack(encoded)), greedy)[0]

    def choose(self, coefficients: np.ndarray, allowed: np.ndarray | None, indices: np.ndarray | None = None) -> int:
        """The action with the highest value under any of `indices`, or with the highest mean if there are none."""
        if indices is None:
            values = coefficients.dot(self.learner.distribution.mean)
        elif len(indices) == 1:
            values = coefficients.dot(indices[0])
        else:
            values = coefficients.dot(indices.T).max(axis=1)
        return int((values if allowed is None else np.where(allowed, values, -np.inf)).argmax())

    def random_action(self, rng: np.random.Generator, allowed: np.ndarray | None) -> int:
        return int(rng.integers(self.actions.n) if allowed is None else rng.choice(np.flatnonzero(allowed)))

    def draw_indices(self, rng: np.random.Generator) -> np.ndarray:
        return self.learner.distribution.sample(rng, (self.learner.settings.optimism,))

    def with_leading_one(self, index: np.ndarray) -> np.ndarray:
        indices, dim = np.atleast_2d(np.asarray(index, np.float32)), self.learner.distribution.dim
        if indices.ndim != 2 or indices.shape[1] != dim or not np.isfinite(indices).all():
            raise ValueError(f"`index` must be {dim} finite numbers, or rows of them. Received: index={index!r}")
        return np.insert(indices, 0, 1, axis=1)

    def epsilon(self, n_steps: int) -> float:
        settings = self.learner.settings
        remaining = max(1 - n_steps / settings.epsilon_steps, 0) if settings.epsilon_steps else 0
        return settings.epsilon + (1 - settings.epsilon) * remaining

    def explore(
        self,
        coefficients: np.ndarray,
        allowed: np.ndarray | None,
        indices: np.ndarray,
        rng: np.random.Generator,
        n_steps: int,
    ) -> int:
        if (epsilon := self.epsilon(n_steps)) and rng.random() < epsilon:
            return self.random_action(rng, allowed)
        return self.choose(coefficients, allowed, indices)


def stack(encoded: list[Encoded]) -> Encoded:
    if len(encoded) == 1:
        return [part[None] for part in encoded[0]]
    return [np.stack(parts) for parts in zip(*encoded, strict=True)]
