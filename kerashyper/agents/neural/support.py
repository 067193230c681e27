"""How familiar an observation is, beside those that were learnt from."""

from dataclasses import dataclass

import numpy as np

from kerashyper.agents.neural.policy import NeuralPolicy
from kerashyper.spaces.seen import Seen

TYPICAL_ROWS = 1024
TYPICAL_SHARE = 0.9


@dataclass
class Support:
    """`typical_spread` is one that most stored actions are within. It is saved, so that no replay is needed."""

    typical_spread: float = 0.0
    measured_at: int = -1  # The updates that had been made then.

    def measure(self, policy: NeuralPolicy) -> None:
        values = policy.values
        experience = policy.experience
        least = 1 if experience.caution.n_logged else max(policy.clock.settings.learning_starts, 1)
        if self.measured_at == values.learner.n_updates or experience.n_remembered < least:
            return
        self.measured_at = values.learner.n_updates
        slots = experience.replay.draw(np.random.default_rng(0), (TYPICAL_ROWS,), after=experience.n_forgotten)
        batch = experience.replay.steps_at(slots)
        coefficients = values.forward("greedy", batch.observations)
        weights = batch.actions if batch.actions.ndim == 2 else np.eye(policy.actions.n)[batch.actions]
        _, spreads = values.learner.update.distribution.moments(np.matmul(weights[:, None], coefficients)[:, 0])
        self.typical_spread = float(np.quantile(spreads, TYPICAL_SHARE)) * values.unit

    def of(self, policy: NeuralPolicy, seen: Seen) -> np.ndarray:
        means, spreads = policy.values.moments_of(policy.values.forward("greedy", seen.encoded))
        greedy = policy.actions.best(means[..., None], seen.allowed)
        chosen = spreads[np.arange(len(seen)), greedy.reshape(len(seen), -1)[:, 0]]
        return self.typical_spread / np.maximum(chosen, self.typical_spread)
