"""Bootstrapped DQN with randomised priors (Osband, Aslanides and Cassirer, 2018), also called Ensemble+."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from keras import ops

from kerashyper import checks
from kerashyper.agents.neural.agent import NeuralAgent
from kerashyper.backend import Tensor
from kerashyper.learner import SameIndexUpdate, Update
from kerashyper.networks import Blueprint, QNetwork, Stack
from kerashyper.nn.indices import IndexDistribution
from kerashyper.replay import Batch
from kerashyper.settings import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class BootstrappedDQN(NeuralAgent):
    """An ensemble of whole networks, each with its own frozen prior. One member, the index, acts for an episode.

    LSVI-PHE (Ishfaq et al., 2021) is `optimism=index_dim, bootstrap=False` with a `noise_scale`.

    Args:
        index_dim: The number of members. The default is 20.
        bootstrap: Each member learns from its own half of the transitions.
        prior_scale: The root mean square of a member's prior, 1 by default. With 0 it is the method of 2016.
        noise_scale: The standard deviation of the noise on each member's copy of a reward.
        optimism: Maximise over this many different members, in acting and in the target.
    """

    index_dim: int | None = None
    bootstrap: bool = True
    prior_scale: float | None = None
    noise_scale: float | None = None
    optimism: int | None = None

    def adapt_preset(self, settings: Settings) -> Settings:
        return replace(settings.for_baseline(), index="one_hot", index_dim=20)

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        return Ensemble(blueprint)

    def make_update(self, network: QNetwork, settings: Settings) -> Update:
        checks.whole("optimism", settings.optimism, high=settings.index_dim)
        if checks.flag("bootstrap", self.bootstrap) and settings.noise_scale:
            raise ValueError("`noise_scale` is the other way to make members differ. Set `bootstrap=False` with it.")
        return EnsembleUpdate(network, settings, self.bootstrap)


class Ensemble(QNetwork):
    """Its coefficients are 0 and then each member's value, so that a one-hot index picks a member."""

    def __init__(self, blueprint: Blueprint) -> None:
        settings = blueprint.settings
        stack = partial(Stack, n_actions=blueprint.n_actions, scales=[1] * settings.index_dim, rng=blueprint.rng)
        members = stack(blueprint.new_torso)
        priors = stack(blueprint.new_prior_torso)
        super().__init__(members, None, priors, n_actions=blueprint.n_actions, index_dim=settings.index_dim)
        self.prior_scale = settings.prior_scale

    def learnt(self, encoded: list[Tensor]) -> Tensor:
        return self.torso.coefficients(encoded)

    def prior(self, inputs: list[Tensor]) -> Tensor:
        return self.prior_torso.coefficients(self.prior_torso.encode(inputs)) * (self.prior_scale * self.prior_gain)

    def prior_size(self, priors: np.ndarray) -> float:
        return super().prior_size(priors) / np.sqrt(self.index_dim)


class Members(IndexDistribution):
    """One-hot indices that are all different along the last axis of the shape asked for."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if shape[-1] <= 1:
            return super().sample(rng, shape)
        members = rng.random((*shape[:-1], self.dim)).argsort(axis=-1)[..., : shape[-1]]
        return np.insert(np.eye(self.dim, dtype=np.float32), 0, 1, axis=1)[members]


class EnsembleUpdate(SameIndexUpdate):
    """Trains every member at each update."""

    def __init__(self, network: QNetwork, settings: Settings, bootstrap: bool) -> None:
        super().__init__(network, settings)
        self.distribution = Members("one_hot", settings.index_dim)
        self.bootstrap = bootstrap
        # A perturbation is a unit vector, so that each member's share of it has variance 1 / members.
        self.noise_scale = settings.noise_scale * settings.index_dim**0.5

    def indices(self, batch: Batch) -> Tensor:
        return ops.convert_to_tensor(np.insert(np.eye(self.settings.index_dim, dtype=np.float32), 0, 1, axis=1))

    def next_value(self, outputs: Tensor, selector: Tensor | None, batch: Batch) -> Tensor:
        own = super().next_value(outputs, selector, batch)
        if self.settings.optimism == 1:
            return own
        return ops.max(ops.sum(own[:, None] * batch.target_indices[..., 1:], axis=-1), axis=1, keepdims=True)

    def loss(self, errors: Tensor, batch: Batch) -> Tensor:
        # The signs of a perturbation are fair coins, tossed once for each transition and member.
        kept = ops.cast(batch.perturbations > 0, "float32") if self.bootstrap else 1
        # A sum gives each member the gradient that it would have alone.
        return ops.sum(ops.square(errors) * kept, axis=-1)
