"""ENN-DQN with an epinet (Osband et al., "Approximate Thompson sampling via epistemic neural networks", 2023)."""

from dataclasses import dataclass

import keras
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.baselines.same_index import SameIndexAgent
from kerashyper.networks import Blueprint, NonlinearNetwork, QNetwork, Stack
from kerashyper.networks.symbolic import affine
from kerashyper.networks.torsos import zeros
from kerashyper.nn.layers import xavier

HIDDEN = 50


@dataclass(eq=False, repr=False, kw_only=True)
class EpinetDQN(SameIndexAgent):
    """An ordinary Q-network, plus a small network that sees the index and can only read the first one's features.

    f = base(x) + g(stop_gradient(φ(x)), x, ξ)ᵀξ + Σⱼ ξⱼ priorⱼ(x). An image reaches g through φ alone.
    It has `index_dim`, `loss_samples`, `prior_scale` and `noise_scale`, beside the settings of every agent.
    """

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        return Epinet(blueprint)


class Epinet(NonlinearNetwork):
    def __init__(self, blueprint: Blueprint) -> None:
        settings = blueprint.settings
        rng = blueprint.rng
        n_actions = blueprint.n_actions
        torso = blueprint.new_torso()
        part = blueprint.parts[-1]
        priors = Stack(blueprint.new_prior_torso, n_actions, [1] * settings.index_dim, rng)
        super().__init__(settings, rng, torso, blueprint.new_point_head(torso), priors, n_actions=n_actions)
        self.prior_scale = settings.prior_scale
        self.input_kind = part.kind

        def weight(*shape: int) -> keras.Variable:
            return self.add_weight(shape, xavier(rng) if len(shape) == 2 else zeros)

        # The hidden layer's input is a concatenation, so its weights come in three blocks.
        self.from_features = weight(torso.width, HIDDEN)
        self.from_index = weight(settings.index_dim, HIDDEN)
        if part.kind != "image":
            self.from_input = weight(part.n_states or part.shape[0], HIDDEN)
        self.hidden_bias = weight(HIDDEN)
        self.kernel = weight(HIDDEN, n_actions * self.index_dim)
        self.bias = weight(n_actions * self.index_dim)

    def values(self, inputs: list[Tensor], encoded: list[Tensor], indices: Tensor) -> Tensor:
        features = ops.cast(self.torso.features(encoded), "float32")
        index = indices[:, 1:]
        hidden = affine(lambda x: ops.matmul(ops.stop_gradient(x), self.from_features) + self.hidden_bias, features)
        if self.input_kind == "state":
            hidden = hidden + ops.take(self.from_input, inputs[-1], axis=0)
        elif self.input_kind == "vector":
            hidden = hidden + affine(lambda x: ops.matmul(x, self.from_input), inputs[-1])
        hidden = ops.relu(hidden[:, None] + ops.matmul(index, self.from_index))
        outputs = affine(lambda x: ops.matmul(x, self.kernel) + self.bias, hidden)
        outputs = ops.reshape(outputs, (-1, index.shape[0], self.n_actions, self.index_dim))
        epinet = ops.sum(outputs * index[:, None], -1)
        return affine(self.head.learnt, features) + ops.transpose(epinet, (0, 2, 1))

    def output_weights(self) -> list[keras.Variable]:
        return [*super().output_weights(), self.kernel, self.bias]

    def prior(self, inputs: list[Tensor]) -> Tensor:
        return self.prior_torso.coefficients(self.prior_torso.encode(inputs)) * (self.prior_scale * self.prior_gain)
