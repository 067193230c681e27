"""How far the values are off. A hypermodel's spread says how unfamiliar an observation is, and misses this."""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from kerashyper.agents.neural.run import NeuralRun

RECENT_SHARE, LEAST_STEPS = 0.5, 16  # Older steps are from another policy.


def added_up(residuals: np.ndarray, discounts: np.ndarray) -> float:
    """The error of a value, from the Bellman residuals along the policy's steps, which add up over its horizon.

    It is the root of their squared mean plus that mean's variance, times the horizon.
    """
    horizon = 1 / max(1 - discounts.mean(), 1 / len(residuals))
    return horizon * math.sqrt(residuals.mean() ** 2 + residuals.var() / len(residuals))


def measure(run: "NeuralRun", serials: np.ndarray) -> float | None:
    """On the recent ones among these stored steps, with the greedy policy's weights. None if they are too few."""
    replay = run.replay
    serials = serials[serials > replay.n_steps - RECENT_SHARE * min(run.n_remembered, len(replay))]
    if len(serials) < LEAST_STEPS:
        return None
    batch = replay.transitions_at((serials - 1) % replay.capacity, 1, run.gamma)
    mean_index = run.learner.update.distribution.mean
    here, there = (
        run.forward("greedy", each, is_padded=True) @ mean_index
        for each in (batch.observations, batch.next_observations or [])
    )
    taken = (here * batch.actions).sum(axis=1) if batch.actions.ndim == 2 else here[np.arange(len(here)), batch.actions]
    firsts = np.cumsum(run.actions.sizes) - run.actions.sizes
    best = np.maximum.reduceat(np.where(batch.next_allowed, there, -np.inf), firsts, axis=1).mean(axis=1)
    discounts = batch.discounts[:, 0].astype(float)
    residuals = run.unit * (taken - discounts * best) + (1 - discounts) * run.centre - batch.returns[:, 0]
    return added_up(residuals, discounts)
