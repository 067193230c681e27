"""What a network is built from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from kerashyper.backend import Tensor
from kerashyper.networks.torsos import BuiltInTorso, Torso, dense, zeros
from kerashyper.networks.user_torsos import UserTorso
from kerashyper.nn.layers import HypermodelDense, xavier
from kerashyper.settings import Settings
from kerashyper.spaces.observations import Part


class PointHead(keras.layers.Dense):
    """An ordinary last layer: coefficients with no index."""

    def learnt(self, features: Tensor) -> Tensor:
        return self(features)[..., None]


@dataclass(frozen=True)
class Blueprint:
    """The task's shapes, the settings, the user's `torso` if there is one, and the generator of all weights."""

    parts: list[Part]
    n_actions: int
    settings: Settings
    user_torso: Callable | None
    rng: np.random.Generator

    def new_torso(self, **changes: Any) -> Torso:
        if self.user_torso is not None:
            return UserTorso(self.user_torso, self.parts, self.rng, self.settings.channels_first, dtype="float32")
        dtype = "mixed_bfloat16" if self.settings.mixed_precision else "float32"
        return BuiltInTorso(self.parts, self.rng, replace(self.settings, **changes), dtype=dtype)

    def new_prior_torso(self, width: int | None = None) -> Torso:
        # The prior is not normalized: it has to grow away from the data, which is what draws the agent there.
        return self.new_torso(layer_norm=False, fourier_features=0, width=width or self.settings.width)

    def new_torsos(self, prior_width: int | None = None) -> tuple[Torso, Torso]:
        """A torso to train, and one with other weights for the prior."""
        torso = self.new_torso()
        prior_torso = self.new_prior_torso(prior_width)
        if isinstance(prior_torso, UserTorso):
            prior_torso.differ_from(torso, self.rng)
        return torso, prior_torso

    def new_head(self, width: int, *scales: float, kind: type = HypermodelDense) -> HypermodelDense:
        head = kind(
            self.n_actions, self.settings.index_dim, *scales, seed=int(self.rng.integers(2**63)), dtype="float32"
        )
        head.build((None, width))
        return head

    def new_value_head(self, torso: Torso) -> keras.layers.Dense | None:
        return dense(torso.width, 1, zeros) if self.settings.dueling else None

    def new_point_head(self, torso: Torso) -> PointHead:
        return dense(torso.width, self.n_actions, xavier(self.rng), PointHead)
