"""Where to go next: to the nearest action whose value is still in doubt."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kerashyper.archive import Arrays
from kerashyper.exploration.cells import Cells
from kerashyper.exploration.lessons import UNBOUNDED, Lessons
from kerashyper.exploration.model import DOUBT_DISCOUNT, Model
from kerashyper.replay import Replay, Seen

MOST_STEPS, MOST_PAIRS = 1 << 19, 1 << 20  # It plans on the newest steps, and rests while its tables would be larger.
NOISE = 0.5  # σ where every try has another outcome. The prior's spread is 1.
PATIENCE = 3000  # The random outcomes after which half as many episodes are spent on exploring.
LEAST_RANDOMNESS = 0.03  # So that a deterministic task with no end of states is not explored for ever.
MOST_RANDOMNESS, LEAST_REPEATS = 0.5, 10  # What a model must show before the network is taught from it.
SLACK = 500  # Steps of exploring that may be saved up.
WORK_A_STEP, MOST_CREDIT = 30_000, 5_000_000  # In the units of `Model.work`.
NOVELTY_EPISODES, MOST_SHORTENING = 10, 0.15  # The episodes that novelty is a mean of, and what it can take off γ.
_TABLES = ("visits", "sums", "spreads", "ahead")


@dataclass
class Progress:
    next_grid_at: int = 0  # The replay's count of steps.
    randomness: float = 0.0
    impatience: float = 0.0
    credit: float = 0.0
    debt: float = 0.0  # The steps spent on exploring, beyond their share.
    is_stale: bool = False
    novelty: float = 0.0  # The share of recent episodes that began in a new cell.


class Planner:
    """Each action in each cell has the spread ‖m‖ of a tabular hypermodel, in closed form.

    m is the prior's, of length 1, until the action has been tried there, and then σ times the mean of its steps'
    perturbations. `ahead` is the largest spread that the action leads to.
    """

    def __init__(self, replay: Replay) -> None:
        if replay.layout.decoupled:
            raise ValueError("`planning` needs discrete actions, of at most 1,024 combinations. Leave it out.")
        self.replay, self.progress = replay, Progress()
        self.cells: Cells | None = None
        self.lessons: Lessons | None = None
        # The cells of each step in the replay.
        self.starts, self.arrivals = (np.zeros(replay.capacity, np.int32) for _ in range(2))
        self._make_tables(0)

    def _make_tables(self, n_cells: int) -> None:
        shape = n_cells, self.replay.layout.n_actions
        self.visits, self.spreads, self.ahead = np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape)
        self.sums = np.zeros((*shape, self.replay.layout.index_dim), np.float32)

    def narrow(self, seen: Seen, draw: float, boldness: float) -> np.ndarray | None:
        """The actions to choose from. They are those that lead to most doubt, if this `draw` from [0, 1) is high.

        An episode keeps its draw, so that it goes all the way.
        """
        chance = boldness * self.share
        if self.cells is None or draw <= 1 - chance or not (cell := self.cells.numbers.get(self._key(seen))):
            return seen.allowed
        doubts = np.maximum(self.spreads[cell], self.ahead[cell])
        most = (doubts if seen.allowed is None else (doubts := doubts * seen.allowed)).max()
        return doubts >= most * (1 - 1e-6) if draw > max(1 - chance * math.sqrt(most), 0) else seen.allowed

    def untried(self, seen: Seen, by_cell: dict[int, np.ndarray]) -> np.ndarray | None:
        """Where the same action has the same outcome and there is an end to reach, a second try only closes a loop.

        `by_cell` is the episode's own, and holds the actions that are left. The caller crosses off the one it takes.
        """
        if self.lessons is None or not self.lessons.can_end:
            return None
        allowed = np.ones(self.replay.layout.n_actions, bool) if seen.allowed is None else seen.allowed
        left = by_cell.get(key := self._key(seen), allowed) & allowed
        by_cell[key] = left if left.any() else allowed.copy()
        return by_cell[key]

    def charge(self, has_explored: bool, boldness: float) -> None:
        """Exploring episodes are often much the longer, so their share is counted in steps too."""
        self.progress.debt = max(self.progress.debt + has_explored - boldness * self.share, -SLACK)

    @property
    def share(self) -> float:
        return 1 / (1 + self.progress.impatience / PATIENCE)

    @property
    def shortening(self) -> float:
        """A factor on γ. Where episodes begin in new cells, the model's values bound few of the network's.

        Its errors then add up over the horizon and hide the first rewards, unless that horizon starts short.
        """
        if self.lessons is None or not self.lessons.can_end:
            return 1.0
        return 1 - MOST_SHORTENING * self.progress.novelty * self.share

    @property
    def _trust(self) -> float:
        """Where outcomes are random, a plan goes out of date slowly."""
        return 1 - 0.8 * self.progress.randomness

    def _key(self, seen: Seen) -> int:
        assert self.cells is not None
        if seen.cell is None or seen.cell[0] is not self.cells:
            seen.cell = self.cells, self.cells.key(seen.encoded)
        return seen.cell[1]

    def _enter(self, seen: Seen) -> int:
        assert self.cells is not None
        n_cells, cell = len(self.cells), self.cells.number(self._key(seen))
        if cell == n_cells:
            if cell >= len(self.visits):
                for name in _TABLES:
                    setattr(self, name, np.concatenate([table := getattr(self, name), np.zeros_like(table)]))
            self.spreads[cell] = 1 if seen.allowed is None else seen.allowed
        return cell

    def add(self, start: Seen, arrival: Seen | None, has_ended: bool, has_rewards: bool, n_remembered: int) -> None:
        """Take in the replay's newest step. Until it `has_rewards` to go after, there is only exploring to do."""
        progress, steps, slot = self.progress, self.replay.steps, (self.replay.n_steps - 1) % self.replay.capacity
        progress.impatience += has_rewards * (progress.randomness + LEAST_RANDOMNESS)
        if self.cells is None:
            return
        n_cells = len(self.cells)
        self.starts[slot] = cell = self._enter(start)
        progress.novelty = min(
            progress.novelty + ((cell == n_cells) - has_ended * progress.novelty) / NOVELTY_EPISODES, 1
        )
        self.arrivals[slot] = following = 0 if arrival is None else self._enter(arrival)
        pair = cell, steps["action"][slot]
        self.visits[pair] = visits = self.visits[pair] + 1
        self.sums[pair] = total = self.sums[pair] + steps["perturbation"][slot]
        self.spreads[pair] = NOISE * math.sqrt(progress.randomness * total.dot(total)) / visits
        found = DOUBT_DISCOUNT * np.maximum(self.spreads[following], self.ahead[following]).max()
        expected = self.ahead[pair]
        self.ahead[pair] += (found - expected) * max(1 / visits, 1 - progress.randomness)

        progress.is_stale |= bool(visits == 1 or progress.randomness)
        progress.credit = min(progress.credit + WORK_A_STEP * self.share * self._trust, MOST_CREDIT)
        if len(self.cells) * self.replay.layout.n_actions > MOST_PAIRS:
            self._rest()
        elif progress.is_stale and progress.credit > 0 and (has_ended or found < 0.999 * expected):
            self._plan(self._slots(n_remembered))

    def _rest(self) -> None:
        self.cells, self.lessons = None, None
        self._make_tables(0)

    def start_again(self) -> None:
        """For when the replay has changed by more than a step."""
        self._rest()
        self.progress = Progress()

    def _slots(self, n_remembered: int) -> np.ndarray:
        return self.replay.oldest_first(min(n_remembered, MOST_STEPS))

    def _model(self, slots: np.ndarray) -> Model:
        assert self.cells is not None
        return Model(self.replay, slots, self.starts[slots], self.arrivals[slots], len(self.cells))

    def _plan(self, slots: np.ndarray) -> None:
        model, progress = self._model(slots), self.progress
        progress.randomness, own = model.randomness(), slice(model.shape[1])
        is_possible = (self.spreads[own] > 0) | (self.visits[own] > 0)
        self.visits[own] = visits = model.visits.T
        for axis, column in enumerate(self.replay.steps["perturbation"][slots].T):
            self.sums[own, :, axis] = model.total(column).T
        lengths = np.sqrt(np.einsum("...i,...i->...", self.sums[own], self.sums[own]))
        spreads = NOISE * math.sqrt(progress.randomness) * lengths / np.maximum(visits, 1)
        self.spreads[own] = np.where(visits > 0, spreads, is_possible)
        self.ahead[own] = model.doubt_ahead(np.ascontiguousarray(self.spreads[own].T)).T
        progress.credit, progress.is_stale = progress.credit - model.work, False

    def review(self, n_remembered: int, gamma: float, has_rewards: bool, rng: np.random.Generator) -> None:
        """Work out the lessons again, and the cells too whenever the steps have doubled."""
        slots = self._slots(n_remembered)
        if self.replay.n_steps >= self.progress.next_grid_at:
            self.progress.next_grid_at = self.replay.n_steps + len(slots)
            self._lay_grid(slots, rng)
        self.lessons = None
        # Where outcomes are mostly random the floors would be far too low to matter.
        if self.cells and self.cells.is_exact and has_rewards and self.progress.randomness < MOST_RANDOMNESS:
            has_doubt = np.maximum(self.spreads, self.ahead)[: len(self.cells)].max(axis=1) + self.progress.is_stale > 0
            if (model := self._model(slots)).repeats.sum() >= LEAST_REPEATS:
                self.lessons = Lessons.of(model, slots, has_doubt, gamma, rng)

    def _lay_grid(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        replay, goes_on = self.replay, ~self.replay.steps["terminal"][slots]
        starts, arrivals = replay.steps["start"][slots], replay.steps["arrival"][slots]
        cells, rows = Cells.fitted(replay.observations_at, starts, arrivals, rng), np.append(starts, arrivals[goes_on])
        numbers = cells.number_rows(replay.observations_at, rows)
        if len(cells) * replay.layout.n_actions > MOST_PAIRS:
            return self._rest()
        self.cells, self.starts[slots], self.arrivals[slots] = cells, numbers[: len(slots)], 0
        self.arrivals[slots[goes_on]] = numbers[len(slots) :]
        self._make_tables(len(cells))
        places, actions = replay.rows["allowed"][rows].nonzero()
        self.spreads[numbers[places], actions] = 1
        return self._plan(slots)

    def typical_floor(self, n_remembered: int) -> float:
        if self.lessons is None:
            return -math.inf
        return float(np.median(self.lessons.bounds[self.starts[self._slots(n_remembered)], 0]))

    def guide(self, slots: np.ndarray, n_step: int, unit: float) -> tuple[np.ndarray, np.ndarray]:
        """For each of these steps: what to take off its target, and bounds on the value of the state after it."""
        if self.lessons is None:
            return np.zeros(slots.shape), np.full((*slots.shape, 2), UNBOUNDED)
        replay = self.replay
        margins = self.lessons.margins(self.starts[slots], replay.steps["action"][slots], unit)
        bounds = self.lessons.bounds_of(self.arrivals[replay.last_of(slots, n_step)])
        has_cells = (replay.n_steps - 1 - slots) % replay.capacity < MOST_STEPS
        return margins * has_cells, np.where(has_cells[..., None], bounds, UNBOUNDED)

    def describe(self) -> dict[str, Any]:
        return asdict(self.progress)

    def arrays(self) -> Arrays:
        if self.cells is None:
            return {}
        steps = {name: getattr(self, name)[: len(self.replay)] for name in ("starts", "arrivals")}
        lessons = self.lessons._asdict() if self.lessons else {}
        return self.cells.arrays() | steps | lessons | {name: getattr(self, name) for name in _TABLES}

    def restore(self, described: dict[str, Any], arrays: Arrays) -> None:
        self.progress = Progress(**described)
        if arrays:
            self.cells = Cells.from_arrays(arrays)
            self.starts[: len(self.replay)], self.arrivals[: len(self.replay)] = arrays["starts"], arrays["arrivals"]
            vars(self).update({name: arrays[name] for name in _TABLES})
        if "bounds" in arrays:
            self.lessons = Lessons(*(arrays[name] for name in Lessons._fields))
