"""How far the values are off. A hypermodel's spread says how unfamiliar an observation is, and misses this."""

import math

import numpy as np

from kerashyper.agents.neural.experience import Experience
from kerashyper.agents.neural.values import Values

RECENT_SHARE = 0.5  # Older steps are from another policy.
LEAST_STEPS = 16


def added_up(residuals: np.ndarray, discounts: np.ndarray) -> float:
    """The error of a value, from the Bellman residuals along the policy's steps, which add up over its horizon.

    It is the root of their squared mean plus that mean's variance, times the horizon.
    """
    horizon = 1 / max(1 - discounts.mean(), 1 / len(residuals))
    return horizon * math.sqrt(residuals.mean() ** 2 + residuals.var() / len(residuals))


def measure(values: Values, experience: Experience, sizes: tuple[int, ...], gamma: float) -> float | None:
    """On the recent steps that followed the values, with the greedy policy's weights. None if they are too few."""
    replay = experience.replay
    serials = np.array(experience.on_policy)
    serials = serials[serials > replay.n_steps - RECENT_SHARE * min(experience.n_remembered, len(replay))]
    if len(serials) < LEAST_STEPS:
        return None
    batch = replay.transitions_at((serials - 1) % replay.capacity, 1, gamma)
    distribution = values.learner.update.distribution
    here, there = (
        distribution.means(values.forward("greedy", each, is_padded=True))
        for each in (batch.observations, batch.next_observations or [])
    )
    taken = (here * batch.actions).sum(axis=1) if batch.actions.ndim == 2 else here[np.arange(len(here)), batch.actions]
    firsts = np.cumsum(sizes) - sizes
    best = np.maximum.reduceat(np.where(batch.next_allowed, there, -np.inf), firsts, axis=1).mean(axis=1)
    discounts = batch.discounts[:, 0].astype(float)
    residuals = values.unit * (taken - discounts * best) + (1 - discounts) * values.centre - batch.returns[:, 0]
    return added_up(residuals, discounts)
