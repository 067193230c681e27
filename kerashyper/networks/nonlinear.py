"""The base of networks whose output is not linear in the index."""

from typing import Any

import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks.q_network import QNetwork
from kerashyper.nn.indices import IndexDistribution
from kerashyper.settings import Settings

N_REFERENCE = 32


class NonlinearNetwork(QNetwork):
    """A subclass defines `values`, for a Gaussian index. Exploring and learning evaluate it for each index.

    It has no exact coefficients. In their place, for greedy acting and `q_values`, it gives the mean and the
    standard deviation over a fixed sample of indices.
    """

    def __init__(self, settings: Settings, rng: np.random.Generator, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, index_dim=settings.index_dim, **kwargs)
        half = IndexDistribution("gaussian", settings.index_dim).sample(rng, (N_REFERENCE // 2,))
        # With each index comes its opposite, so that whatever is linear in the index adds nothing to the mean.
        both = np.concatenate([half, half * np.array([1] + [-1] * settings.index_dim, np.float32)])
        self.reference = self.add_weight(both.shape, lambda *_, **__: both, trainable=False, name="reference")

    def coefficients(self, inputs: list[Tensor], prior: Tensor) -> Tensor:
        values = self.sampled(inputs, ops.convert_to_tensor(self.reference))
        mean = ops.mean(values, axis=-1, keepdims=True)
        moments = ops.concatenate([mean, ops.sqrt(ops.mean(ops.square(values - mean), axis=-1, keepdims=True))], -1)
        return ops.pad(moments, [(0, 0), (0, 0), (0, self.index_dim - 1)])
