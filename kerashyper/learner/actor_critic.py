"""HyperFQI's update where an actor takes the place of the maximum over actions, as in DDPG (Lillicrap et al., 2016)."""

from typing import NamedTuple

from keras import ops

from kerashyper.backend import Tensor
from kerashyper.learner.update import Scalars, Update
from kerashyper.networks import ActorCritic
from kerashyper.networks.actor_critic import Situation
from kerashyper.nn import losses
from kerashyper.replay import Batch

SATURATION_COST = 0.1  # On the actor's output before its tanh, whose gradient would vanish.
IMITATION_WEIGHT = 5.0


class Appraisal(NamedTuple):
    features: Tensor
    situation: Situation


class ActorCriticUpdate(Update):
    """The critic has HyperFQI's loss. The actor climbs the critic's mean, and changes none of its weights."""

    network: ActorCritic

    def with_priors(self, batch: Batch, inputs: list[Tensor], following: list[Tensor]) -> Batch:
        """The prior depends on the action, so the network adds it."""
        return batch

    def outputs(self, inputs: list[Tensor], encoded: list[Tensor], batch: Batch) -> Appraisal:
        features = self.network.torso.features(encoded)
        return Appraisal(features, self.network.situation(features, inputs))

    def next_outputs(self, inputs: list[Tensor], encoded: list[Tensor], batch: Batch) -> Tensor:
        """The coefficients of the actor's action, of shape (batch, 1, 1 + index_dim).

        It has noise, as in TD3 (Fujimoto et al., 2018), so that a narrow peak in the critic counts for little.
        """
        network = self.network
        features, situation = self.outputs(inputs, encoded, batch)
        places = network.nearest(ops.tanh(network.proposal(features)) + batch.target_noise, batch.next_allowed)
        return network.at(situation, places[:, None])

    def next_value(self, outputs: Tensor, selector: Tensor | None, batch: Batch) -> Tensor:
        return losses.best_value(outputs, batch.target_indices, ops.ones_like(outputs[..., 0]) > 0, selector)[:, None]

    def objective(
        self, learnt: Appraisal, target: Tensor | None, selector: Tensor | None, batch: Batch, scalars: Scalars
    ) -> tuple[Tensor, Tensor]:
        network = self.network
        features, situation = learnt
        taken = network.places_of(batch.actions)
        prediction = network.at(situation, taken[:, None])[:, 0]
        y = self.bootstrapped(self.next_value(target, selector, batch), batch)
        errors = prediction - self.wanted(y, scalars.noise_scale * batch.perturbations, batch)

        proposal = network.proposal(ops.stop_gradient(features))
        proposed = ops.tanh(proposal)[:, None]
        climb = SATURATION_COST * ops.mean(ops.square(proposal), axis=-1)
        climb = climb - self.means(network.at(situation, proposed, is_frozen=True))[:, 0]
        # Only its gradient is wanted. The loss that is shown stays the critic's.
        loss = self.loss(errors, batch) + (climb - ops.stop_gradient(climb))
        if batch.value_weights is not None:
            loss = loss * batch.value_weights
        # Demonstrations and logs hold the actor near their actions, as in TD3+BC (Fujimoto and Gu, 2021).
        if weights := [each for each in (batch.imitation, scalars.caution) if each is not None]:
            # This reaches the torso, which demonstrations without rewards would otherwise leave untrained.
            misses = ops.tanh(network.proposal(features)) - taken
            loss = loss + IMITATION_WEIGHT * sum(weights) * ops.sum(ops.square(misses), axis=-1)
        return ops.mean(loss), errors
