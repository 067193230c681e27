"""The neural bandit's model: a linear model, and a network that takes over as far as it predicts better."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from kerashyper.bandits.hashed import Hashed
from kerashyper.bandits.inputs import Inputs
from kerashyper.bandits.model import Model
from kerashyper.bandits.neural import BLOCK, Neural
from kerashyper.bandits.ridge import Ridge
from kerashyper.bandits.sparse_rows import SparseRows
from kerashyper.runtime.archive import Groups, Json, Reader

CAUTION = 1.0  # Standard errors by which the network must have helped.
SHORTEST_WINDOW = 50
WINDOW_SHARE = 0.25
ROWS_TO_TRUST = 3  # Until an arm has had so many, the linear model's wide prior gets it tried.
BLOCKS_FROM = 2048  # Rows, after which they are learnt a block at a time, which is several times faster.
LINEAR_WIDTH = 256
LINEAR_NUMBERS = 1 << 22


@dataclass
class Stacking:
    """Regresses the linear model's errors on the network's corrections to it, both made before each row was learnt.

    On rare, noisy rewards a network's corrections are mostly noise for a long time, and get no weight. The sums cover
    about the latest quarter of the rows, since the network is at its worst early on.
    """

    product: float = 0.0
    square: float = 0.0
    variance: float = 0.0  # Of `product`.

    @property
    def weight(self) -> float:
        """From 0, the linear model alone, to 1, the network alone."""
        return min(max(self.product - CAUTION * self.variance**0.5, 0) / self.square, 1) if self.square else 0.0

    def watch(self, rewards: np.ndarray, linear: np.ndarray, network: np.ndarray, n_rows: float) -> None:
        corrections = network - linear
        errors = rewards - linear
        if np.isfinite(corrections).all():
            decay = math.exp(-len(rewards) / max(SHORTEST_WINDOW, WINDOW_SHARE * n_rows))
            surprises = (errors - self.weight * corrections) * corrections
            self.product = float(decay * self.product + errors @ corrections)
            self.square = float(decay * self.square + corrections @ corrections)
            self.variance = float(decay**2 * self.variance + surprises @ surprises)


class Blend(Model):
    """The linear model reads the first few flat features, or for images and ids none."""

    linear: Ridge | Hashed | None = None

    def __init__(self, inputs: Inputs, n_outputs: int, settings: Bunch, seed: np.random.SeedSequence) -> None:
        self.network = Neural(inputs.shape, inputs.contexts.is_pixels, n_outputs, settings, seed)
        self.can_grow = self.network.can_grow
        self.stacking = Stacking()
        self._is_sparse = inputs.is_sparse
        linear_seed = seed.spawn(1)[0]
        self._most = min(LINEAR_WIDTH, math.isqrt(LINEAR_NUMBERS // n_outputs)) * self.network.takes_amounts
        self._width = min(inputs.width(), self._most)
        own = _linear_settings(settings)
        self.linear = (
            Hashed(n_outputs, own, linear_seed) if inputs.is_sparse else Ridge(self._width, n_outputs, own, linear_seed)
        )
        self.rngs = self.network.rngs | {f"linear/{name}": rng for name, rng in self.linear.rngs.items()}
        self.configure(settings)

    def configure(self, settings: Bunch) -> None:
        self.settings = settings
        self.rows_a_call = min(math.ceil(4 / (settings.updates_per_step or 1)), 64)  # Acting waits for each call.
        self.network.configure(settings)
        if self.linear:
            self.linear.configure(_linear_settings(settings))

    @property
    def noise_scale(self) -> float:
        return self._parts()[-1].noise_scale

    def _parts(self) -> list:
        return [self.network, self.linear] if self.linear else [self.network]

    def check_width(self, width: int) -> None:
        self.network.check_width(width)

    def widen(self, width: int) -> None:
        self.network.widen(width)
        if self.linear:
            self._width = min(width, self._most)
            self.linear.widen(self._width)

    def add_outputs(self, count: int) -> None:
        for part in self._parts():
            part.add_outputs(count)

    def forget(self, kept: float) -> None:
        for part in self._parts():
            part.forget(kept)

    def remember(self, n_rows: float) -> None:
        self.network.n_remembered += n_rows

    @property
    def shifts(self) -> np.ndarray | float:
        return (1 - self.stacking.weight) * self.linear.shifts if self.linear else 0.0

    def for_linear(self, x: Any) -> Any:
        return x if self._is_sparse else x.reshape(len(x), -1)[:, : self._width].astype(np.float32)

    def _of_network(self, x: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
        coefficients = self.network.coefficients(x.folded() if self._is_sparse else x)
        return coefficients.reshape(shape or coefficients.shape)

    def coefficients(self, x: Any) -> np.ndarray:
        if not self.linear:
            return self._of_network(x)
        blend = self.linear.coefficients(self.for_linear(x))
        if self.stacking.weight:
            weights = self.stacking.weight * np.minimum(self.linear.counts / ROWS_TO_TRUST, 1)[:, None]
            blend += weights * (self._of_network(x, blend.shape) - blend)
        # An arm whose mean is extrapolated below the floor would go untried even where all the others earn nothing.
        np.maximum(blend[..., 0], self.network.rewards.floor, out=blend[..., 0])
        return blend

    def learn(self, x: np.ndarray | SparseRows, outputs: np.ndarray, rewards: np.ndarray) -> None:
        network = self.network
        dense = x.folded() if isinstance(x, SparseRows) else x
        for row, (output, reward) in enumerate(zip(outputs.tolist(), rewards.tolist(), strict=True)):
            network.store(dense[row], output, reward)
            # The replay holds the rows of a block until it is full, which it cannot do for sparse ones.
            can_wait = network.rewards.count > BLOCKS_FROM and network.replay.capacity >= BLOCK and not self._is_sparse
            if can_wait and network.rewards.count % BLOCK:
                continue
            slots = network.replay.oldest_first(BLOCK if can_wait else 1)
            if self.linear:
                (contexts,), arms, paid, *_ = network.replay.steps_at(slots)
                self._compare(x.take(slice(row, row + 1)) if isinstance(x, SparseRows) else contexts, arms, paid[:, 0])
            network.train(slots)

    def _compare(self, x: Any, outputs: np.ndarray, rewards: np.ndarray) -> None:
        """Score both models on rows that neither has learnt, and then teach them to the linear one."""
        assert self.linear
        taken = (np.arange(len(outputs)), outputs, 0)
        own = self.for_linear(x)
        if self.linear.counts[outputs].min() >= 1 or len(outputs) > 1:
            linear = self.linear.coefficients(own)[taken]
            network = self._of_network(x)[taken]
            self.stacking.watch(rewards, linear, network, self.network.n_remembered)
        self.linear.learn(own, outputs, rewards)

    def resolved(self) -> Json:
        return self.network.resolved() | {"network_weight": self.stacking.weight if self.linear else 1.0}

    def describe(self, with_replay: bool) -> Json:
        linear = self.linear and self.linear.describe(with_replay) | {"most": self._most, "width": self._width}
        return self.network.describe(with_replay) | {"linear": linear, "stacking": asdict(self.stacking)}

    def arrays(self, with_replay: bool) -> Groups:
        return {name: group for part in self._parts() for name, group in part.arrays(with_replay).items()}

    def restore(self, saved: Json, reader: Reader, prefix: str = "") -> None:
        self.network.restore(saved, reader)
        if saved["linear"] is None:
            self.linear = None
            return
        self._most = saved["linear"]["most"]
        self.stacking = Stacking(**saved["stacking"])
        self.widen(saved["linear"]["width"])  # It began with fewer arms, and so may have had room for more features.
        assert self.linear
        self.linear.restore(saved["linear"], reader)


def _linear_settings(settings: Bunch) -> Bunch:
    shared = {name: settings[name] for name in ("index_dim", "noise_scale")}
    return Bunch(**shared, l2=None, fit_intercept=True, scale_contexts=True)
