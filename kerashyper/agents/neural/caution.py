"""How closely an agent keeps to the actions of a log."""

from dataclasses import dataclass

import joblib
import numpy as np

from kerashyper.learner import Scalars
from kerashyper.logs import encoding
from kerashyper.logs.transitions import Transitions
from kerashyper.spaces.actions import Actions
from kerashyper.spaces.observations import Encoded

TEMPERATURE = 0.02  # In spreads of the returns.
LEAST_RANDOMNESS = 0.1
FOREST_ROWS = 5000
FOREST_WIDTH = 64
MOST_TARGETS = 64
ONE_HABIT = 0.1  # The actions' variance, as a share of random ones', below which one of them is the usual one.
FEW_EXCEPTIONS = 20


@dataclass
class Caution:
    """What is known of the logs in the replay."""

    n_logged: int = 0
    logged_until: int = 0  # The serial of the newest logged step.
    log_digest: str = ""  # Of each log, joined.
    return_spread: float = 1.0
    randomness: float = 1.0

    def added_to(self, scalars: Scalars, weight: float, unit: float) -> Scalars:
        """A log that seldom shows an alternative is imitated closely, and a varied one is improved on."""
        spread = self.return_spread / unit
        return scalars._replace(caution=weight * spread / self.randomness**2, temperature=TEMPERATURE * spread)

    def has_stored(self, log: Transitions) -> bool:
        """A run that kept no digests, as after `forget`, is taken to have."""
        return not self.log_digest or joblib.hash(log) in self.log_digest

    def forget(self, n_forgotten: int) -> None:
        self.n_logged = min(self.n_logged, max(self.logged_until - n_forgotten, 0))
        self.log_digest = ""


def randomness_of(log: Transitions, observations: Encoded, actions: Actions) -> float:
    """How badly a forest predicts the logged actions: 0 for a fixed rule, and 1 for uniformly random ones."""
    from sklearn.ensemble import ExtraTreesRegressor

    rng = np.random.default_rng(0)
    dimensions = actions.dimensions
    if len(rows := rng.permutation(len(log.rewards))[:FOREST_ROWS]) < 20:
        return LEAST_RANDOMNESS
    x = np.column_stack([part[log.starts[rows]].reshape(len(rows), -1) for part in observations]).astype(np.float32)
    if x.shape[1] > FOREST_WIDTH:
        x = x @ rng.standard_normal((x.shape[1], FOREST_WIDTH), np.float32)
    # Each dimension's targets have a variance of 1 under uniformly random actions.
    numbers = encoding.action_numbers(log, actions)[rows].T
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
