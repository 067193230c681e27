"""What a policy would have earned, from a log of another policy's choices and their propensities."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm
from scipy.stats import t as student

from kerashyper import checks
from kerashyper.bandits.arms import Arms, plain
from kerashyper.bandits.bandit import Bandit
from kerashyper.bandits.columns import as_floats
from kerashyper.bandits.estimators import LinearHyperBandit
from kerashyper.bandits.inputs import checked_column, checked_rewards
from kerashyper.tables import TableLike, as_frame, as_table
from kerashyper.tables.containers import Table
from kerashyper.tables.estimates import Estimate, reward_range

METHODS = ("doubly_robust", "ips", "self_normalized")
FEW_ROWS = 100
MISSING_WEIGHT = 3.0  # Standard errors by which the mean weight must fall short of 1 to show a gap in the log.


def estimate_value(
    policy: Any,
    contexts: TableLike | None,
    arms: ArrayLike,
    rewards: ArrayLike,
    propensities: ArrayLike,
    *,
    method: str = "doubly_robust",
    confidence: float = 0.9,
    arm_features: TableLike | None = None,
) -> Estimate:
    """Estimate the mean reward of `policy` on the contexts of a log. It warns where the log says too little.

    Args:
        policy: An arm's name, or one for each row; a DataFrame of chances with a column for each arm; a function from
            the contexts to either; or a bandit, for its `act`. Pass `bandit.predict` for its greedy policy. A policy
            that has learnt from these same rows will look better than it is.
        contexts: The log's contexts, in any form that a bandit takes.
        arms: The arm that was chosen in each row.
        rewards: What it earned.
        propensities: The chance that it had of being chosen.
        method: `"ips"` weights each reward by the policy's chance over the logged one. `"self_normalized"` divides by
            the mean weight. `"doubly_robust"` weights only the errors of a linear model of the rewards, which is
            fitted on the other half of the rows.
        confidence: The share of logs for which the interval should hold the true value.
        arm_features: For arms with features, as in `Bandit.act`.
    """
    checks.choice("method", method, METHODS)
    quantile = norm.ppf(0.5 + checks.number("confidence", confidence, 0.5, 0.9999) / 2)
    logged = checked_column(arms, "arms").tolist()
    rewards = checked_rewards(rewards)
    propensities = _checked_propensities(propensities)
    if not len(logged) == len(rewards) == len(propensities) > 1:
        raise ValueError(
            f"There are {len(logged)} arms, {len(rewards)} rewards and {len(propensities)} propensities. "
            "A log needs as many of each, and at least 2."
        )
    options = {} if arm_features is None else {"arm_features": arm_features}
    chances = _chances(policy, np.zeros((len(logged), 0)) if contexts is None else contexts, len(logged), options)
    names = list(dict.fromkeys([*chances.columns, *logged])) if arm_features is None else _described(arm_features)
    every_arm = Arms(names)
    positions = every_arm.positions(logged, "`arms`")
    table = np.zeros((len(logged), len(names)))
    table[:, every_arm.positions(chances.columns, "`policy`")] = chances.to_numpy()
    weights = table[np.arange(len(logged)), positions] / propensities
    if not weights.any():
        raise ValueError(
            "`policy` never chooses as the log did, so the log says nothing about it. Check the arms' names."
        )

    if method == "doubly_robust":
        predicted = _cross_fitted(contexts, names, np.array(logged, object), rewards, arm_features)
        terms = (table * predicted).sum(axis=1) + weights * (rewards - predicted[np.arange(len(logged)), positions])
    elif method == "self_normalized":
        mean = weights @ rewards / weights.sum()
        terms = mean + weights * (rewards - mean) / weights.mean()
    else:
        terms = weights * rewards
    mean = float(terms.mean())
    effective_rows = float(weights.sum() ** 2 / (weights @ weights))
    low, high = _interval(terms, quantile)
    # A reward that none of n rows had may still have a chance of about 3 / n, and the terms then show no spread.
    unseen = min(-math.log(norm.sf(quantile)) / effective_rows, 1)
    least, most = (mean + unseen * (each - mean) for each in reward_range(rewards))
    estimate = Estimate(mean, min(low, least), max(high, most), effective_rows)
    return _allowing_for_gaps(estimate, weights, rewards, quantile)


def _checked_propensities(propensities: ArrayLike) -> np.ndarray:
    column = checked_column(propensities, "propensities")
    numbers = as_floats(column).astype(np.float64)
    if not (valid := (numbers > 0) & (numbers <= 1 + 1e-6)).all():
        row = np.argmin(valid)
        raise ValueError(
            f"The propensity in row {row} is {plain(column[row])!r:.80}, but must be above 0 and at most 1."
        )
    return numbers


def _described(arm_features: TableLike) -> list:
    table = as_table(arm_features, "arm_features")
    return table.index.tolist() if isinstance(table, pd.DataFrame) else list(range(table.shape[-2]))


def _chances(policy: Any, contexts: TableLike | None, n_rows: int, options: dict[str, Any]) -> pd.DataFrame:
    if isinstance(policy, Bandit):
        table = policy.predict_proba(contexts, **options)
        policy = pd.DataFrame(table, columns=_described(*options.values()) if options else policy.arms_)
    elif isinstance(policy, Callable):  # type: ignore[arg-type]
        policy = policy(contexts, **options)
    if not isinstance(policy, pd.DataFrame):
        chosen = checked_column([policy] * n_rows if np.ndim(policy) == 0 else policy, "policy")
        codes, names = pd.factorize(chosen, use_na_sentinel=False)
        policy = pd.DataFrame(codes[:, None] == np.arange(len(names)), columns=names)
    table = as_floats(policy.to_numpy())
    if len(table) != n_rows:
        raise ValueError(f"The log has {n_rows} rows, but `policy` has {len(table)}.")
    if not (valid := (table >= 0).all(axis=1) & (np.abs(table.sum(axis=1) - 1) < 1e-3)).all():
        raise ValueError(f"The chances of `policy` in row {np.argmin(valid)} must be at least 0, and add up to 1.")
    return policy


def _cross_fitted(
    contexts: TableLike | None, names: list, arms: np.ndarray, rewards: np.ndarray, features: Any
) -> np.ndarray:
    """Each arm's predicted reward in each row, from a model that has not seen that row."""
    table = np.zeros((len(arms), 0)) if contexts is None else as_table(as_frame(contexts), "contexts")
    if table.shape[0] != len(arms):
        raise ValueError(f"There are {table.shape[0]} contexts, but {len(arms)} arms.")

    def half(parity: int) -> tuple[Table, dict[str, Any]]:
        return table[parity::2], {"arm_features": features[parity::2] if np.ndim(features) == 3 else features}

    predicted = np.empty((len(arms), len(names)))
    for parity in range(2):
        model = LinearHyperBandit(names if features is None else None, index_dim=1, random_state=0)
        (known, its_options) = half(parity)
        (other, options) = half(1 - parity)
        model.fit(known, arms[parity::2], rewards[parity::2], **its_options)
        predicted[1 - parity :: 2] = model.q_values(other, **options)[0]
    return predicted.clip(rewards.min(), rewards.max())


def _interval(terms: np.ndarray, quantile: float) -> tuple[float, float]:
    """For the mean, with Hall's (1992) correction for skew, of which rare rewards and large weights bring much."""
    mean = terms.mean()
    error = terms.std(ddof=1) / math.sqrt(len(terms))
    skew = np.mean(((terms - mean) / error) ** 3) / len(terms) ** 2 if error else 0
    # A variance that rests on a few large terms has few degrees of freedom (Satterthwaite, 1946).
    squares = (terms - mean) ** 2
    if error:
        quantile = student.ppf(norm.cdf(quantile), max(2 / np.square(squares / squares.sum()).sum(), 3))
    # Further out, the correction's cubic turns over.
    skew = np.clip(skew, -0.75 / quantile, 0.75 / quantile)
    sides = np.array([quantile, -quantile])
    if abs(skew) > 1e-6:
        sides = 3 * (np.cbrt(1 + skew * (sides - skew / 6)) - 1) / skew
    low, high = mean - error * sides
    return float(low), float(high)


def _allowing_for_gaps(estimate: Estimate, weights: np.ndarray, rewards: np.ndarray, quantile: float) -> Estimate:
    """Weights have a mean of 1 if the log could have made each of the policy's choices. The rest may pay anything."""
    missing = 1 - weights.mean()
    error = weights.std(ddof=1) / math.sqrt(len(weights))
    if missing > MISSING_WEIGHT * error + 1e-9:
        warnings.warn(
            f"About {missing:.0%} of the policy's choices were never or hardly ever open to the logging policy. The "
            "interval allows for any reward there. Log with a `floor` to avoid this.",
            stacklevel=3,
        )
        low = _interval(rewards.min() + weights * (rewards - rewards.min()), quantile)[0]
        high = _interval(rewards.max() + weights * (rewards - rewards.max()), quantile)[1]
        return estimate._replace(low=min(low, estimate.low), high=max(high, estimate.high))
    if estimate.effective_rows < FEW_ROWS:
        warnings.warn(
            f"The estimate rests on about {estimate.effective_rows:.0f} of the log's {len(weights):,} rows, so its "
            "interval may be too narrow. Log more rows, or with a `floor`.",
            stacklevel=3,
        )
    return estimate
