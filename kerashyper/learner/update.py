"""The algorithm, as pure functions of tensors. Nothing here knows how it is compiled, or holds a weight."""

from typing import NamedTuple

import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks import QNetwork
from kerashyper.nn import losses
from kerashyper.nn.indices import IndexDistribution
from kerashyper.replay import Batch
from kerashyper.settings import Settings


class Scalars(NamedTuple):
    """Inputs of the compiled step, which may therefore differ at each call. Values are in the network's unit."""

    learning_rate: Tensor
    noise_scale: Tensor
    weight_decay: Tensor = None
    caution: Tensor = None  # The weight of `Update.conservatism`.
    temperature: Tensor = None


class Update:
    """HyperFQI's update. Another method overrides `next_value` or `loss`, in `keras.ops`."""

    outputs_coefficients = True

    def __init__(self, network: QNetwork, settings: Settings) -> None:
        self.network = network
        self.settings = settings
        self.noise_scale = settings.noise_scale
        self.distribution = IndexDistribution(settings.index, settings.index_dim)

    def objective(
        self, learnt: Tensor, target: Tensor | None, selector: Tensor | None, batch: Batch, scalars: Scalars
    ) -> tuple[Tensor, Tensor]:
        """The whole algorithm: E_ξ (f(s, a, ξ) - y - σ zᵀξ)², where f(·, ξ) = (learnt + prior) · (1, ξ).

        `learnt` is the online network's output at s. `target` and `selector` are the target and the online
        network's at s'. Each is of shape (batch, actions, 1 + index_dim). Returns the loss and the errors.
        """
        # The prior never changes, so wherever there are no data f keeps its spread.
        if batch.start_priors is None:
            prediction = losses.taken(learnt, batch.actions) + self.as_outputs(batch.priors, batch)
        else:
            widened = learnt + self.as_outputs(batch.start_priors, batch)
            outputs = self.network.narrowed(widened)
            prediction = losses.taken(outputs, batch.actions)

        # y = r + γⁿ max f⁻(s', ·, ξ⁻). The maximum over a sampled function carries uncertainty backwards.
        y = batch.returns
        if target is not None:
            next_prior = self.as_outputs(batch.next_priors, batch)
            selector = None if selector is None else selector + next_prior
            y = self.bootstrapped(self.next_value(self.network.narrowed(target + next_prior), selector, batch), batch)

        # Each step has a random unit vector z of its own, so m shrinks as σ/√N over N visits, as a posterior does.
        errors = prediction - self.wanted(y, scalars.noise_scale * batch.perturbations, batch)
        loss = self.loss(errors, batch)
        if batch.value_weights is not None:
            loss = loss * batch.value_weights
        if batch.is_best is not None:
            # Where the best action is known, an error in the values must not put another one first.
            means = self.means(widened)
            loss = loss + batch.is_best * losses.misranking(means, batch.actions, self.network.sizes)
        if batch.imitation is not None:
            margins = losses.misranking(self.means(widened), batch.actions, self.network.sizes, losses.WIDEST_GAP)
            loss = loss + batch.imitation * margins
        if scalars.caution is not None:
            loss = loss + self.conservatism(outputs, batch, scalars)
        return ops.mean(loss), errors

    def bootstrapped(self, future: Tensor, batch: Batch) -> Tensor:
        """The target y, from the next state's value."""
        if batch.bounds is not None:
            future = ops.minimum(ops.maximum(future, batch.bounds[:, :1]), batch.bounds[:, 1:])
        return batch.returns + batch.discounts * future

    def conservatism(self, outputs: Tensor, batch: Batch, scalars: Scalars) -> Tensor:
        """For logs: CQL's penalty (Kumar et al., 2020) on each action's mean plus its spread, of shape (batch,).

        An action's mean is then pushed further below the logged one's, the less the log says about it.
        """
        means, spreads = self.moments(outputs)
        bounds = (means + ops.stop_gradient(spreads))[..., None]
        best = losses.soft_best(bounds[..., 0], scalars.temperature, self.network.sizes)
        return scalars.caution * (best - losses.taken(bounds, batch.actions)[:, 0])

    def means(self, outputs: Tensor) -> Tensor:
        return ops.sum(ops.multiply(outputs, self.distribution.mean), axis=-1)

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        means = self.means(outputs)
        centred = outputs - ops.multiply(means[..., None], np.eye(1, 1 + self.distribution.dim, dtype=np.float32))
        return means, ops.sqrt(losses.exact_loss(ops.stop_gradient(centred), self.distribution) + 1e-12)

    def next_value(self, outputs: Tensor, selector: Tensor | None, batch: Batch) -> Tensor:
        """The value of each next state, of shape (batch, 1).

        Args:
            outputs: The target network's coefficients there, of shape (batch, actions, 1 + index_dim).
            selector: The online network's, with `double_q`.
            batch: `batch.next_allowed` is 1 for each allowed action, and `batch.target_indices` holds indices
                with a leading 1, of shape (batch, n, 1 + index_dim).
        """
        allowed = batch.next_allowed > 0
        return losses.best_value(outputs, batch.target_indices, allowed, selector, self.network.sizes)[:, None]

    def loss(self, errors: Tensor, batch: Batch) -> Tensor:
        """Each transition's loss, of shape (batch,), from (μ - y, m - σz), of shape (batch, 1 + index_dim)."""
        if self.settings.loss_samples:
            return losses.sampled_loss(errors, batch.loss_indices)
        return losses.exact_loss(errors, self.distribution)

    def outputs(self, inputs: list[Tensor], encoded: list[Tensor], batch: Batch) -> Tensor:
        """What the loss is taken on, less the prior: here, the coefficients."""
        return self.network.learnt(encoded)

    def next_outputs(self, inputs: list[Tensor], encoded: list[Tensor], batch: Batch) -> Tensor:
        """What the target is made from."""
        return self.outputs(inputs, encoded, batch)

    def with_priors(self, batch: Batch, inputs: list[Tensor], following: list[Tensor]) -> Batch:
        """Work out the prior's coefficients, unless the replay has cached them."""
        if batch.priors is not None or batch.start_priors is not None:
            return batch
        priors = self.network.prior(inputs)
        next_priors = self.network.prior(following) if following else None
        return batch._replace(priors=losses.taken(priors, batch.actions), start_priors=priors, next_priors=next_priors)

    def as_outputs(self, coefficients: Tensor, batch: Batch) -> Tensor:
        return coefficients

    def wanted(self, y: Tensor, noise: Tensor, batch: Batch) -> Tensor:
        """y + σ zᵀξ, in the form of `outputs`."""
        return ops.concatenate([y, noise], axis=-1)

    def draw_loss_indices(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return self.distribution.sample(rng, (*shape, self.settings.loss_samples))


class SameIndexUpdate(Update):
    """Minimises (f(s, a, ξ) - r - σξᵀz - γⁿ max f⁻(s', ·, ξ))² for a few ξ that the whole batch shares.

    HyperFQI's target has an index of its own. Here it has the prediction's, so the loss has no closed form,
    and the last axis of every output runs over the sampled indices instead of over the coefficients.
    """

    outputs_coefficients = False

    def draw_loss_indices(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        indices = self.distribution.sample(rng, (shape[0], 1, self.settings.loss_samples))
        return np.repeat(indices, shape[1], axis=1)

    def indices(self, batch: Batch) -> Tensor:
        return batch.loss_indices[0]

    def outputs(self, inputs: list[Tensor], encoded: list[Tensor], batch: Batch) -> Tensor:
        return self.network.values(inputs, encoded, self.indices(batch))

    def as_outputs(self, coefficients: Tensor, batch: Batch) -> Tensor:
        return ops.tensordot(coefficients, ops.transpose(self.indices(batch)), 1)

    def next_value(self, outputs: Tensor, selector: Tensor | None, batch: Batch) -> Tensor:
        def by_index(values: Tensor) -> Tensor:
            return ops.where(batch.next_allowed[:, None] > 0, ops.transpose(values, (0, 2, 1)), -np.inf)

        return losses.best_joint(
            by_index(outputs), None if selector is None else by_index(selector), self.network.sizes
        )

    def means(self, outputs: Tensor) -> Tensor:
        return ops.mean(outputs, axis=-1)

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.means(outputs), ops.std(ops.stop_gradient(outputs), axis=-1)

    def wanted(self, y: Tensor, noise: Tensor, batch: Batch) -> Tensor:
        return y + ops.matmul(noise, ops.transpose(self.indices(batch)[:, 1:]))

    def loss(self, errors: Tensor, batch: Batch) -> Tensor:
        return ops.mean(ops.square(errors), axis=-1)
