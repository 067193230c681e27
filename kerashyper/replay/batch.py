"""What an update is given."""

from typing import NamedTuple

import numpy as np

from kerashyper.backend import Tensor

LARGEST = 1e38  # That float32 holds.


class Batch(NamedTuple):
    """Sampled transitions. The shapes are those of one transition, and M is `index_dim`."""

    observations: list[Tensor]
    actions: Tensor  # A number; or for decoupled actions, (actions,): each output's share in the value.
    returns: Tensor  # (1,): up to n rewards, discounted.
    perturbations: Tensor  # (M,): z, which a step keeps for good.
    discounts: Tensor = None  # (1,): γⁿ, or 0 if the episode ended. Without it, the target is the return alone.
    next_observations: list[Tensor] | None = None
    next_allowed: Tensor = None  # (actions,): 1 or 0.
    priors: Tensor = None  # (1 + M,): the prior's coefficients for the action taken.
    next_priors: Tensor = None  # (actions, 1 + M)
    target_indices: Tensor = None  # (n, 1 + M), each with a leading 1.
    loss_indices: Tensor = None  # (loss_samples, 1 + M)
    target_noise: Tensor = None  # (dimensions,): added to an actor's next action.
    start_priors: Tensor = None  # (actions, 1 + M): in place of `priors`, where the loss compares the actions.
    bounds: Tensor = None  # (2,): the least and the most that the next state counts as worth.
    is_best: Tensor = None  # 1 if exact backups show that no known action is better, and otherwise 0.
    imitation: Tensor = None  # The weight of a margin loss that puts a demonstrated action first.
    value_weights: Tensor = None  # 0 where the rewards are not known, and otherwise 1.

    def without_priors(self) -> "Batch":
        """The update then works them out."""
        return self._replace(priors=None, next_priors=None, start_priors=None)

    def in_units(self, centre: float, unit: float) -> "Batch":
        """With returns and bounds as the network counts values."""
        returns = (self.returns - (1 - self.discounts.astype(float)) * centre) / unit
        batch = self._replace(returns=returns.astype(np.float32))
        if self.bounds is None:
            return batch
        return batch._replace(bounds=((self.bounds - centre) / unit).clip(-LARGEST, LARGEST).astype(np.float32))
