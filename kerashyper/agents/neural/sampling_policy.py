"""Acting with a network that is not linear in its index."""

from typing import Any

import numpy as np

from kerashyper.agents.neural.policy import NeuralPolicy, stack
from kerashyper.agents.policy import Encoded


class SamplingPolicy(NeuralPolicy):
    """Exploring cannot start until the index is known, so its appraisal is just the scaled observation."""

    def look(self, scaled: list[Encoded]) -> tuple[Any, np.ndarray]:
        # The env may reuse its arrays.
        return [[part.copy() for part in each] for each in scaled], self.priors(stack(scaled))

    def priors(self, inputs: Encoded) -> np.ndarray:
        return self.learner.prior(inputs)

    def appraise(self, encoded: list[Encoded], greedy: bool) -> Any:
        return super().appraise(encoded, greedy) if greedy else [self.scale(each) for each in encoded]

    def best_sampled(self, coefficients: Any, indices: np.ndarray) -> np.ndarray:
        return self.learner.sampled(stack([coefficients]), indices)[0].max(axis=1)
