"""Action repeat, for tasks whose steps are too small for one of them to change a value."""

from dataclasses import dataclass

from kerashyper.exploration import Explorer
from kerashyper.replay import Seen

MEASURED_AFTER = 2000  # Steps. They are given up if the stride turns out above 1, so it is not measured much later.
STRIDES_A_DEVIATION, LEAST_STRIDE, LONGEST_STRIDE = 3.5, 4, 16


@dataclass(slots=True)
class Hold:
    """The steps for which an action has been held so far. The replay gets them as one."""

    start: Seen
    reward: float = 0.0  # Discounted.
    length: int = 0

    def add(self, reward: float, gamma: float) -> None:
        self.reward += gamma**self.length * reward
        self.length += 1


def best_stride(explorer: Explorer | None) -> int:
    """Above 1 only if rewards are sparse, the features change slowly, and no region could tell single steps apart."""
    if explorer is None or explorer.cells is None or explorer.replay.n_steps > 2 * MEASURED_AFTER:
        return 1
    if explorer.cells.radius < LEAST_STRIDE or not explorer.budget.is_sparse:
        return 1
    replay = explorer.replay
    slots = replay.oldest_first(MEASURED_AFTER)
    slots = slots[~replay.steps["terminal"][slots]]
    ends = (replay.observations_at(replay.steps[end][slots]) for end in ("start", "arrival"))
    stride = round(explorer.cells.time_scale(*ends) / STRIDES_A_DEVIATION)
    return min(stride, LONGEST_STRIDE) if stride >= LEAST_STRIDE else 1
