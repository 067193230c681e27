"""Adam as pure functions.

Keras's Adam puts epsilon inside the bias correction, where it acts up to 32 times larger than the published
settings intend, and it cannot update a few rows of a table.
"""

import math

from keras import ops

from kerashyper.backend import Tensor

FIRST_DECAY = 0.9
SECOND_DECAY = 0.999
EPSILON = 1.5e-4
MAX_GRADIENT_NORM = 10.0


def clip_factor(squared_norm: Tensor) -> Tensor:
    """What to multiply a gradient by, so that its norm is at most `MAX_GRADIENT_NORM`."""
    return MAX_GRADIENT_NORM * ops.rsqrt(ops.maximum(squared_norm, MAX_GRADIENT_NORM**2))


def adam(
    gradient: Tensor, first: Tensor, second: Tensor, count: Tensor, rate: Tensor, epsilon: float = EPSILON
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the step to subtract, and the new moments, at update number `count`."""
    first = FIRST_DECAY * first + (1 - FIRST_DECAY) * gradient
    second = SECOND_DECAY * second + (1 - SECOND_DECAY) * (gradient * gradient)
    return _step(first, second, count, rate / (1 - _power(FIRST_DECAY, count)), epsilon), first, second


def row_adam(
    gradient: Tensor, second: Tensor, elapsed: Tensor, count: Tensor, rate: Tensor, epsilon: float = EPSILON
) -> tuple[Tensor, Tensor]:
    """Return the step and the new second moment for rows whose last gradient came `elapsed` updates ago.

    Dense Adam spreads each gradient's step over the following updates, and decays the second moment of idle rows.
    This pays the same total at once and catches up on the decay, so that idle rows cost nothing.
    """
    second = _power(SECOND_DECAY, elapsed)[:, None] * second + (1 - SECOND_DECAY) * (gradient * gradient)
    return _step(gradient, second, count, rate, epsilon), second


def _step(direction: Tensor, second: Tensor, count: Tensor, rate: Tensor, epsilon: float) -> Tensor:
    # The bias correction is folded into the scalars, which spares passes over the weights.
    correction = ops.sqrt(1 - _power(SECOND_DECAY, count))
    return direction * (rate * correction) / (ops.sqrt(second) + epsilon * correction)


def _power(base: float, exponent: Tensor) -> Tensor:
    return ops.exp(math.log(base) * ops.cast(exponent, "float32"))
