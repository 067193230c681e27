"""Action repeat, for tasks whose steps are too small for one of them to change a value."""

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.envs.drivers import Outcomes
from kerashyper.exploration import Explorer
from kerashyper.spaces.seen import Seen

MEASURED_AFTER = 2000  # Steps. They are given up if the stride turns out above 1, so it is not measured much later.
STRIDES_A_DEVIATION = 3.5
LEAST_STRIDE = 4
LONGEST_STRIDE = 16
JUMP = 0.9  # Of a feature's range.


def hold(
    lanes: Lanes, outcomes: Outcomes, terminal: np.ndarray, arrivals: Seen | None, stride: int, gamma: float
) -> np.ndarray:
    """Add a step to each lane's `held_reward`, and mark those whose action ends. The replay gets it as one step."""
    rows = outcomes.lanes
    lanes.held_reward[rows] += gamma ** lanes.n_held[rows] * outcomes.rewards
    lanes.n_held[rows] += 1
    is_over = (lanes.n_held[rows] == stride) | terminal | outcomes.truncated
    if arrivals and arrivals.allowed is not None:
        going = ~outcomes.terminated
        held = lanes.action[rows[going]].reshape(len(arrivals), -1)
        is_over[going] |= ~np.take_along_axis(arrivals.allowed, held, axis=1).all(axis=1)
    return is_over


def best_stride(explorer: Explorer | None, has_goals: bool) -> int:
    """Above 1 only if rewards are sparse, the features change slowly, and no region could tell single steps apart."""
    if explorer is None or explorer.cells is None or explorer.replay.n_steps > 2 * MEASURED_AFTER:
        return 1
    replay = explorer.replay
    slots = replay.oldest_first(MEASURED_AFTER)
    # The counts leave out the goal, so they cannot foresee even a reward that only says whether it is reached.
    is_sparse = explorer.budget.is_sparse or (has_goals and len(np.unique(replay.steps["reward"][slots])) <= 2)
    if explorer.cells.radius < LEAST_STRIDE or not is_sparse:
        return 1
    slots = slots[~replay.steps["terminal"][slots]]
    ends = [replay.rows.at(replay.steps[end][slots]) for end in ("start", "arrival")]
    # Among many switches, each is seldom thrown. But a step that throws one is not small.
    before = ends[0][-1]
    after = ends[1][-1]
    if before.ndim == 2 and (np.abs(after - before) > JUMP * np.ptp(after, axis=0)).any(axis=1).mean() > 0.5:
        return 1
    if not len(scales := explorer.cells.time_scales(*ends)):
        return 1
    # Of places and speeds, the lower median is a speed's. A goal is a place, so with one both count.
    stride = round(float(np.quantile(scales, 0.5, method="linear" if has_goals else "lower")) / STRIDES_A_DEVIATION)
    return min(stride, LONGEST_STRIDE) if stride >= LEAST_STRIDE else 1
