"""Q-learning with a linear hypermodel over the whole network (Dwaracherla et al., 2020)."""

from dataclasses import dataclass, replace

import keras
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.baselines.same_index import SameIndexAgent
from kerashyper.networks import Blueprint, NonlinearNetwork, QNetwork, Stack
from kerashyper.networks.symbolic import affine
from kerashyper.settings import Settings

FIRST_SPREAD = 0.1  # The size of B's first weights, relative to a's.


@dataclass(eq=False, repr=False, kw_only=True)
class HyperModelDQN(SameIndexAgent):
    """Every weight of the network is a + Bξ. A second network, whose weights are B⁰ξ, is the additive prior.

    It has `index_dim`, `loss_samples`, `prior_scale` and `noise_scale`, beside the settings of every agent.
    Each of the `loss_samples`, 8 by default, costs a pass through both networks. `prior_scale` is 0.3 by default:
    a linear hypermodel cannot cancel a larger prior that is not linear in the index.
    """

    default_loss_samples = 8

    def adapt_preset(self, settings: Settings) -> Settings:
        return replace(super().adapt_preset(settings), scale_prior=False, prior_scale=0.3)

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        return WholeHypermodel(blueprint)


class WholeHypermodel(NonlinearNetwork):
    def __init__(self, blueprint: Blueprint) -> None:
        settings = blueprint.settings
        rng = blueprint.rng
        n_actions = blueprint.n_actions
        learnt = Stack(blueprint.new_torso, n_actions, [1] + [FIRST_SPREAD] * settings.index_dim, rng)
        super().__init__(settings, rng, learnt, None, n_actions=n_actions)
        # This prior is not linear in the index, so it can be neither cached nor scaled on the warm-up.
        # Normalizing its last layer gives it a size of about 1 instead.
        scales = [settings.index_dim**-0.5] * settings.index_dim
        self.priors = Stack(lambda: blueprint.new_torso(layer_norm=True), n_actions, scales, rng)
        self.priors.trainable = False
        self.prior_scale = settings.prior_scale

    def values(self, inputs: list[Tensor], encoded: list[Tensor], indices: Tensor) -> Tensor:
        prior = self.priors.values(self.priors.encode(inputs), indices[:, 1:])
        return self.torso.values(encoded, indices) + self.prior_scale * affine(ops.stop_gradient, prior)

    def output_weights(self) -> list[keras.Variable]:
        return [*super().output_weights(), self.priors.kernel]
