"""Statistics for a few seeds on many tasks, after Agarwal et al., "Deep RL at the edge of the statistical precipice".

`scores` is always one sequence of per-seed scores for each task. Tasks may have different numbers of seeds.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import trim_mean

from kerashyper import checks

Scores = Iterable[Sequence[float]] | Iterable[np.ndarray]


def _arrays(scores: Scores) -> list[np.ndarray]:
    arrays = [np.asarray(task, float) for task in scores]
    if not arrays or not all(task.ndim == 1 and task.size and np.isfinite(task).all() for task in arrays):
        raise ValueError("`scores` must hold, for each task, a sequence of one or more finite scores.")
    return arrays


def iqm(scores: Scores) -> float:
    """The interquartile mean: the mean of the middle half of all runs."""
    return float(trim_mean(np.concatenate(_arrays(scores)), 0.25))


def performance_profile(scores: Scores, thresholds: ArrayLike) -> np.ndarray:
    """The share of runs that score above each threshold, with every task counting the same."""
    return np.mean([(task > np.asarray(thresholds)[..., None]).mean(axis=-1) for task in _arrays(scores)], axis=0)


def probability_of_improvement(scores: Scores, others: Scores) -> float:
    """The chance that a run beats one of `others` on the same, randomly chosen, task. A tie counts half."""
    ours = _arrays(scores)
    theirs = _arrays(others)
    if len(ours) != len(theirs):
        raise ValueError(f"The two agents must have the same tasks, but have {len(ours)} and {len(theirs)}.")
    return float(np.mean([(np.sign(x[:, None] - y).mean() + 1) / 2 for x, y in zip(ours, theirs, strict=True)]))


def interval(
    statistic: Callable[..., Any], *scores: Scores, confidence: float = 0.95, resamples: int = 2000, seed: int = 0
) -> np.ndarray:
    """The low and high ends of `statistic(*scores)`, by a percentile bootstrap that redraws seeds within each task.

    With fewer than about five seeds a task it is too narrow, and with one it has no width.
    """
    tail = (1 - checks.number("confidence", confidence, high=1)) / 2
    rng = np.random.default_rng(seed)
    agents = map(_arrays, scores)
    resamples = checks.whole("resamples", resamples)
    draws = [[rng.choice(task, (resamples, len(task))) for task in tasks] for tasks in agents]
    values = [statistic(*([task[draw] for task in tasks] for tasks in draws)) for draw in range(resamples)]
    return np.quantile(values, [tail, 1 - tail], axis=0)
