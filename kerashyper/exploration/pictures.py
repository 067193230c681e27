"""A picture as a short vector, without its background and its noise."""

import functools
import math
from typing import NamedTuple

import numpy as np

from kerashyper.spaces.observations import Part

MOST_SIDE = 24
N_FREQUENCIES = 8
NOISE_THRESHOLD = 4.0  # In standard deviations of a pooled pixel's noise.
DEVIATIONS_A_MEDIAN = 1.4826


class Sketch(NamedTuple):
    """Pools a picture, keeps what stands out from the background, and gives the lowest frequencies of that."""

    background: np.ndarray  # (channels, height, width), pooled.
    threshold: np.ndarray  # ()

    @classmethod
    def fitted(cls, before: np.ndarray, after: np.ndarray, part: Part) -> "Sketch":
        """From the pictures at the two ends of some steps."""
        before = _pooled(before, part)
        after = _pooled(after, part)
        # Noise differs from pixel to pixel and from step to step. A scene seldom does both.
        flicker = np.abs(np.diff(after - before, axis=-1))
        deviation = DEVIATIONS_A_MEDIAN * np.median(flicker) / 2
        return cls(np.quantile(after, 0.5, axis=0, method="lower"), np.array(NOISE_THRESHOLD * deviation, np.float32))

    def of(self, pictures: np.ndarray, part: Part) -> np.ndarray:
        marks = _pooled(pictures, part) - self.background
        if self.threshold:
            marks -= marks.clip(-self.threshold, self.threshold)
        height, width = marks.shape[-2:]
        sketches = (_cosines(height).T @ marks @ _cosines(width)).reshape(len(marks), -1)
        # Most of the noise that is left is in how bright the marks are, and not in where.
        return sketches / (np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-30) if self.threshold else sketches


def _pooled(pictures: np.ndarray, part: Part) -> np.ndarray:
    pictures = np.ascontiguousarray(pictures if part.channels_first else np.moveaxis(pictures, -1, 1), np.float32)
    height, width = pictures.shape[-2:]
    return pictures if max(height, width) <= MOST_SIDE else _blocks(height).T @ pictures @ _blocks(width)


@functools.cache
def _blocks(side: int) -> np.ndarray:
    """A matrix that sums neighbouring pixels."""
    owners = np.arange(side) // math.ceil(side / MOST_SIDE)
    return np.eye(owners[-1] + 1, dtype=np.float32)[owners]


@functools.cache
def _cosines(side: int) -> np.ndarray:
    return np.cos(np.pi * np.outer((np.arange(side) + 0.5) / side, np.arange(min(side, N_FREQUENCIES))))
