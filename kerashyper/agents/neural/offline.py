"""What a neural agent does differently when it learns from a log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np

from kerashyper.envs.observations import Encoded
from kerashyper.indices import unit_vectors
from kerashyper.logs import encoding
from kerashyper.logs.transitions import Transitions
from kerashyper.replay import Stretch
from kerashyper.schedules import Schedule
from kerashyper.settings import Settings

if TYPE_CHECKING:
    from kerashyper.agents.neural.run import NeuralRun

DEFAULT_UPDATES = 20_000
UNITS_A_SPREAD = 4.0  # The network's unit of value is the spread of the logged returns, over this.
TEMPERATURE = 0.02  # In spreads of the returns.
LEAST_RANDOMNESS, FOREST_ROWS, FOREST_WIDTH, MOST_TARGETS = 0.1, 5000, 64, 64
ONE_HABIT, FEW_EXCEPTIONS = 0.1, 20  # The actions' variance, as a share of random ones', below which one is usual.
TYPICAL_ROWS, TYPICAL_SHARE = 1024, 0.9
# A log has its rewards already, so the settings that find them give way to those that steady the values.
_CHANGES: dict[str, Any] = {
    "prior_scale": 0.5,
    "double_q": True,
    "patience": 0,
    "advantage_learning": 0,
    "fourier_features": 0,
    "n_step": 3,
    "recency": 1.0,
    "target_period": 32,
    "updates_per_step": 1.0,
    "learning_rate": Schedule(1e-3, 2e-4, DEFAULT_UPDATES),
}


def spread_of_returns(log: Transitions, gamma: float) -> float:
    return max(float(log.returns_to_go(gamma).std()), float(np.abs(log.rewards).mean())) or 1.0


def for_log(settings: Settings, log: Transitions, is_auto: bool, has_pictures: bool) -> Settings:
    settings = replace(settings, buffer_size=max(settings.buffer_size, len(log.rewards) * 5 // 4), emulators=1)
    settings = replace(settings, stride=1) if settings.stride == "auto" else settings
    if not is_auto:
        return settings
    changes = _CHANGES | ({} if has_pictures else {"batch_size": 128, "updates_per_call": 16})
    if not settings.clip_rewards:
        changes["reward_scale"] = spread_of_returns(log, settings.at(0).gamma) / UNITS_A_SPREAD
    return settings.override(changes)


def store_log(run: "NeuralRun", log: Transitions) -> None:
    """Everything is checked before anything changes. The log that was stored last is not stored again."""
    if run.log_digest.endswith(digest := joblib.hash(log)):
        return
    log = encoding.within(log, run.actions)
    replay, settings, count = run.replay, run.settings_now(), len(log.rewards)
    if count > replay.capacity:
        raise ValueError(f"The log has {count:,} transitions, but `buffer_size` is {replay.capacity:,}.")
    observations = encoding.encoded_observations(log, run.observations)
    actions, allowed = encoding.action_codes(log, run.actions), encoding.allowed_actions(log, run.actions)
    log = log._replace(rewards=log.rewards.clip(-1, 1)) if settings.clip_rewards else log
    perturbations = unit_vectors(run.rngs["training"], (count, settings.index_dim))
    steps = {"action": actions, "reward": log.rewards, "terminal": log.terminated, "perturbation": perturbations}
    rows = replay.extend(Stretch(observations, allowed, log.starts, log.arrivals, log.successors, steps))
    run.n_logged, run.return_spread = run.n_logged + count, spread_of_returns(log, settings.gamma)
    run.logged_until = replay.n_steps
    run.start_reviews_again()
    run.randomness = randomness(run, log, observations)
    run.log_digest += digest
    if run.calibrated:
        if run.scaler and run.scaler.watch(observations[-1]):
            run.learner.freeze(run.scaler.arrays())
        run.cache_priors(rows)
    else:
        run.calibrate()
        if settings.dueling:
            # The values then start at the right level, which they would take thousands of backups to reach.
            run.normalizer.level = float(log.returns_to_go(settings.gamma).mean()) * (1 - settings.gamma)


def has_stored(run: "NeuralRun", log: Transitions) -> bool:
    """A run that kept no digests, as after `forget`, is taken to have."""
    return not run.log_digest or joblib.hash(log) in run.log_digest


def randomness(run: "NeuralRun", log: Transitions, observations: Encoded) -> float:
    """How badly a forest predicts the logged actions: 0 for a fixed rule, and 1 for uniformly random ones."""
    from sklearn.ensemble import ExtraTreesRegressor

    rng, dimensions = np.random.default_rng(0), run.actions.dimensions
    if len(rows := rng.permutation(len(log.rewards))[:FOREST_ROWS]) < 20:
        return LEAST_RANDOMNESS
    x = np.column_stack([part[log.starts[rows]].reshape(len(rows), -1) for part in observations]).astype(np.float32)
    if x.shape[1] > FOREST_WIDTH:
        x = x @ rng.standard_normal((x.shape[1], FOREST_WIDTH), np.float32)
    # Each dimension's targets have a variance of 1 under uniformly random actions.
    numbers = encoding.action_numbers(log, run.actions)[rows].T
    targets = np.column_stack(
        [
            column / (np.ptp(choices.astype(float)) or 1) * 12**0.5
            if is_binned
            else (column[:, None] == np.unique(column)[:MOST_TARGETS]) / max(1 - 1 / len(choices), 0.5) ** 0.5
            for column, choices, is_binned in zip(numbers, dimensions.choices, dimensions.is_binned, strict=True)
        ]
    ).squeeze()
    forest = ExtraTreesRegressor(10, min_samples_leaf=5, random_state=0).fit(x[len(x) // 5 :], targets[len(x) // 5 :])
    checked = targets[: len(x) // 5]
    error = np.square(forest.predict(x[: len(x) // 5]) - checked).sum() / len(checked) / len(numbers)
    # A rare action, such as a repair, is no fixed rule's doing if the state says little about when it comes.
    if (usual := np.square(checked - targets.mean(axis=0)).sum() / len(checked) / len(numbers)) < ONE_HABIT:
        error /= usual + FEW_EXCEPTIONS / len(x)
    return float(np.clip(error, LEAST_RANDOMNESS, 1))


def caution_and_temperature(run: "NeuralRun") -> tuple[float, float]:
    """A log that seldom shows an alternative is imitated closely, and a varied one is improved on."""
    spread = run.return_spread / run.unit
    return run.settings.caution * run.logged_share * spread / run.randomness**2, TEMPERATURE * spread


def measure_typical_spread(run: "NeuralRun") -> None:
    """The spread that most stored actions are within. It is saved, so that `support` needs no replay."""
    slots = run.replay.draw(np.random.default_rng(0), (TYPICAL_ROWS,), after=run.n_forgotten)
    batch = run.replay.steps_at(slots)
    coefficients = run.forward("greedy", batch.observations)
    weights = batch.actions if batch.actions.ndim == 2 else np.eye(run.actions.n)[batch.actions]
    _, spreads = run.learner.update.distribution.moments(np.matmul(weights[:, None], coefficients)[:, 0])
    run.typical_spread = float(np.quantile(spreads, TYPICAL_SHARE)) * run.unit
