"""Bringing observations to the scale that the network's settings assume."""

import math

import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import is_symbolic


def scaled(observations: list[Tensor], scales: dict[str, Tensor]) -> list[Tensor]:
    """A batch of observations as the network takes them, by `pixel_scales` and an `ObservationScaler`'s arrays."""
    if not observations:
        return observations
    observations = [
        ops.multiply(ops.subtract(ops.cast(x, "float32"), scales[f"pixels/{n}/centre"]), scales[f"pixels/{n}/factor"])
        if f"pixels/{n}/centre" in scales
        else x
        for n, x in enumerate(observations)
    ]
    if "scaler/centre" not in scales:
        return observations
    x = ops.multiply(ops.subtract(observations[-1], scales["scaler/centre"]), scales["scaler/factor"])
    if not is_symbolic(x):
        return [*observations[:-1], 2 * ops.arcsinh(x)]
    # Not every ONNX converter has arcsinh. The limit keeps the square finite.
    size = ops.minimum(ops.abs(x), 1e18)
    return [*observations[:-1], 2 * ops.sign(x) * ops.log(size + ops.sqrt(size * size + 1))]


def pixel_scales(pictures: list[np.ndarray]) -> dict[str, np.ndarray]:
    """From a sample of each picture: each pixel's median, and one factor for all, since most pixels never vary.

    Taking away the background leaves what moves, which a network otherwise spends most of its updates finding.
    """
    scales: dict[str, np.ndarray] = {}
    for n, sample in enumerate(pictures):
        centre = np.quantile(sample, 0.5, axis=0, method="lower").astype(np.float32)
        # The floor is for a sample in which next to nothing has moved.
        floor = (255 if sample.dtype == np.uint8 else float(np.abs(sample).max()) or 1) / 100
        spread = max(math.sqrt(np.square(sample - centre, dtype=float).mean()), floor)
        scales |= {f"pixels/{n}/centre": centre, f"pixels/{n}/factor": np.array(1 / spread, np.float32)}
    return scales


class ObservationScaler:
    """Finds a centre and a scale for each feature of a vector, once and for good.

    The prior must stay the same function of an observation. The scale is therefore measured during the warm-up
    and then frozen, and later outliers are squashed instead of tracked.
    """

    def __init__(self, width: int, like: np.ndarray | slice = slice(None)) -> None:
        self._like = like  # For each feature, the one that is measured in its place.
        self.centre = np.zeros(width, np.float32)
        self.factor = np.full(width, 0.5, np.float32)  # 0 for a feature that has not varied yet.
        self.all_varied = False

    def arrays(self) -> dict[str, np.ndarray]:
        return {"scaler/centre": self.centre.copy(), "scaler/factor": self.factor.copy()}

    def linear(self, vectors: np.ndarray) -> np.ndarray:
        """As `scaled` gives them, but with outliers not squashed."""
        return 2 * (vectors.astype(float) - self.centre) * self.factor

    def calibrate(self, vectors: np.ndarray) -> None:
        vectors = vectors[:, self._like]
        # The median and the widest deviation leave one-hot features at 0 and 1, however rare they are.
        self.centre[:] = np.quantile(vectors, 0.5, axis=0, method="lower")
        self.factor[:] = 0
        self.all_varied = False
        self._measure(np.abs(vectors - self.centre).max(axis=0))

    def watch(self, vectors: np.ndarray) -> bool:
        """Give a feature its scale when it first varies, and say so. Until then it was 0, so no prior changes."""
        return self._measure(np.abs(np.atleast_2d(vectors)[:, self._like] - self.centre).max(axis=0))

    def _measure(self, deviation: np.ndarray) -> bool:
        unknown = self.factor == 0
        # Rounding noise on a constant is no variation.
        varied = unknown & (deviation > 1e-6 * np.abs(self.centre) + 1e-20)
        self.factor[varied] = 0.5 / deviation[varied]
        self.all_varied = not unknown.any()
        return bool(varied.any())
