"""The update of agents that fit each sampled value function to its own future."""

import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.learner.minibatch import Terms
from kerashyper.learner.update import Update


class SameIndexUpdate(Update):
    """Minimises (f(s, a, ξ) - r - σξᵀz - γⁿ max f⁻(s', ·, ξ))² for a few ξ that the whole batch shares.

    HyperFQI's target has an index of its own. Here it has the prediction's, so the loss has no closed form,
    and the last axis of every output runs over the sampled indices instead of over the coefficients.
    """

    def draw_loss_indices(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        indices = self.distribution.sample(rng, (shape[0], 1, self.settings.loss_samples))
        return np.repeat(indices, shape[1], axis=1)

    def indices(self, terms: Terms) -> Tensor:
        return terms.loss_indices[0]

    def outputs(self, inputs: list[Tensor], encoded: list[Tensor], terms: Terms) -> Tensor:
        return self.network.values(inputs, encoded, self.indices(terms))

    def as_outputs(self, coefficients: Tensor, terms: Terms) -> Tensor:
        return ops.tensordot(coefficients, ops.transpose(self.indices(terms)), 1)

    def next_value(self, outputs: Tensor, selector: Tensor | None, terms: Terms) -> Tensor:
        allowed = terms.next_allowed[:, :, None] > 0
        if selector is None:
            return ops.max(ops.where(allowed, outputs, -np.inf), axis=1)
        best = ops.argmax(ops.where(allowed, selector, -np.inf), axis=1)
        return ops.take_along_axis(outputs, best[:, None], axis=1)[:, 0]

    def wanted(self, y: Tensor, terms: Terms) -> Tensor:
        return self.as_outputs(terms.offsets, terms) + y

    def loss(self, errors: Tensor, terms: Terms) -> Tensor:
        return ops.mean(ops.square(errors), axis=-1)
