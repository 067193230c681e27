"""HyperDQN (Li, Li, Zhang, Zhang and Luo, 2022), from which HyperFQI descends."""

from dataclasses import dataclass

from keras import ops

from kerashyper.backend import Tensor
from kerashyper.baselines.same_index import SameIndexAgent
from kerashyper.networks import Blueprint, QNetwork
from kerashyper.nn.layers import HypermodelDense


@dataclass(eq=False, repr=False, kw_only=True)
class HyperDQN(SameIndexAgent):
    """A hypermodel that makes the last layer's weights and its bias. Each index is fitted to its own future.

    It has `index_dim`, `loss_samples`, `prior_scale` and `noise_scale`, beside the settings of every agent.
    """

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        settings = blueprint.settings
        (torso, prior_torso) = blueprint.new_torsos()
        head = blueprint.new_head(torso.width + 1, settings.prior_scale, kind=WithBias)
        # A prior bias is the same in every state, so it would be learnt away after crowding out the rest.
        head.prior_kernel.assign(head.prior_kernel.numpy() * ([[1]] * torso.width + [[0]]))
        return QNetwork(torso, head, prior_torso, n_actions=blueprint.n_actions, index_dim=settings.index_dim)


class WithBias(HypermodelDense):
    def _coefficients(self, features: Tensor, kernel: Tensor, scale: float) -> Tensor:
        return super()._coefficients(ops.pad(features, [(0, 0), (0, 1)], constant_values=1), kernel, scale)
