"""Whether the first rewards depend on the state. An actor climbs their slope, and sparse ones have none."""

import numpy as np

from kerashyper.replay import Replay

MEASURED_AFTER = 256  # Random steps.
USUAL_SHARE = 0.9  # The other steps may have met a prize or a penalty.
LEAST_UNEXPLAINED = 0.05  # Of the rewards' deviation.


def has_dense_rewards(replay: Replay, n_bins: int) -> bool:
    """Whether they vary by more than a cost of the action explains."""
    slots = replay.oldest_first()[:MEASURED_AFTER]
    rewards = replay.steps["reward"][slots]
    places = replay.steps["action"][slots] % n_bins * (2 / (n_bins - 1)) - 1
    # A range may run from 0, or be centred there.
    lengths = [np.linalg.norm(each, axis=1) for each in (places, places + 1)]
    costs = np.column_stack([np.ones(len(slots)), places, np.abs(places), np.square(places), *lengths]).astype(float)
    if 2 * costs.shape[1] > len(slots):
        return bool(np.ptp(rewards))
    distances = np.abs(rewards - np.median(rewards))
    is_usual = distances <= np.quantile(distances, USUAL_SHARE)
    usual = rewards[is_usual] - np.median(rewards)
    residuals = usual - costs[is_usual] @ np.linalg.lstsq(costs[is_usual], usual)[0]
    return bool(residuals.std() > LEAST_UNEXPLAINED * usual.std())
