"""Leads some episodes to the actions whose outcome is most uncertain."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from kerashyper.exploration.axes import Moves
from kerashyper.exploration.backups import UNBOUNDED, best_pairs, even_chances, value_bounds
from kerashyper.exploration.budget import END_COST, KNOWN_COST, Budget, are_rare
from kerashyper.exploration.cells import Cells
from kerashyper.exploration.graph import END, LEAST_NOISE, Graph, Steps, actions_by_outcome
from kerashyper.features import Features
from kerashyper.replay import Replay
from kerashyper.runtime.archive import Arrays, Json
from kerashyper.runtime.locks import letting_others_act
from kerashyper.spaces.actions import Code
from kerashyper.spaces.observations import n_bytes
from kerashyper.spaces.seen import Seen

MOST_STEPS = 1 << 19  # Of the newest, from which the cells are laid out.
MOST_BYTES = 1 << 30
GROWTH = 0.5  # The share by which the steps grow between two layouts.
RESTING_GROWTH = 2.0
HOLD = 2  # The most steps for which an action is held, for each typical step in a region's radius.
HOLD_EXPONENT = 1.7
LONGEST_LOST_HOLD = 200
WORK_A_STEP = 15_000  # In the units of `Graph.plan`.
MOST_CREDIT = 3_000_000
POOL_SIZE = 4096
POOL_SHARE = 0.5
RESTING_SHARE = 0.05
RESTING_STEPS = 1 << 12  # In place of `MOST_STEPS`.
UNCOUNTED = -1


@dataclass(slots=True)
class Course:
    """How one episode explores."""

    is_exploring: bool = False
    located: tuple[Cells, int] | None = None  # Its observation's cell, and the layout in which that was looked up.
    cell: int = END  # Where it last chose.
    landmark: int = 0  # Its last action's.
    held: int = 0  # For how many more steps it repeats that, unless it leaves a cell that is trusted.
    taken: dict[int, set[int]] = field(default_factory=dict)  # By cell, if it is not exploring.


class Explorer:
    """Keeps a tabular hypermodel over cells of a replay's observations, and over the `Actions.landmarks`.

    A goal or a memory would make nearly every observation new, so they are left out of the counts. With a memory a
    cell may be of any size, so actions are held for a heavy-tailed number of steps (Dabney and others, 2021).
    An explorer that is lost holds them so too, even from one cell to the next.
    """

    def __init__(self, replay: Replay, features: Features) -> None:
        self.replay = replay
        self.actions = features.actions
        self._memory = features.memory
        self._uncounted = features.uncounted.tolist()
        self._window = min(MOST_STEPS, MOST_BYTES // n_bytes(replay.layout.parts) + 1)
        self._mask_hash = np.random.default_rng(0).integers(2**40, size=self.actions.n)
        # For each step in the replay: its pair and the cell that it arrived in, unless it is `UNCOUNTED`.
        self._pairs, self._arrivals = (np.zeros(replay.capacity, np.int32) for _ in range(2))
        self.start_again()

    def start_again(self) -> None:
        """For when the replay has changed by more than a step."""
        self.budget = Budget()
        self.cells: Cells | None = None
        self.graph: Graph
        self.bounds: np.ndarray | None = None
        self._is_best = np.zeros(0, bool)  # For the pairs that the bounds were made from.
        self._numbers: dict[int, int] = {}  # Each cell's, by its name.
        self._pool = np.zeros(0, np.int64)
        self._last_rewards = np.zeros(len(self.actions.landmarks))
        self._next_layout_at = 0
        self._credit = 0.0

    def is_resting(self, patience: float) -> bool:
        """Among regions, counts serve only episodes that explore. Once those are few, the others are not counted."""
        if self.cells is None or self.cells.repeat:
            return False
        return self.budget.is_dense or self.budget.share(patience) < RESTING_SHARE

    def locate(self, seen: Seen, may_add: bool) -> list[int]:
        """The cell of each observation. Without `may_add`, one in no known cell gets `END`."""
        if self.cells is None:
            return [END] * len(seen)
        names = self.cells.keys(seen.encoded, may_add)
        if seen.allowed is not None:
            names = self._names(np.array(names), seen.allowed).tolist()
        for at, name in enumerate(names):
            if may_add and name not in self._numbers:
                allowed = self.actions.open_landmarks(seen.mask_at(at))
                self._numbers[name] = self.graph.add_cell(int(allowed.sum()))
        return [self._numbers.get(name, END) for name in names]

    def _cells_of(self, seen: Seen, courses: Sequence[Course], places: list[int]) -> list[int]:
        """`locate` for the training episodes at these places, which remember where they are until `watch`."""
        cells = self.cells
        lost = [at for at in places if (located := courses[at].located) is None or located[0] is not cells]
        if lost and cells is not None:
            found = self.locate(seen.take(np.array(lost)), may_add=True)
            for at, cell in zip(lost, found, strict=True):
                courses[at].located = cells, cell
        return [located[1] if (located := courses[at].located) and cells else END for at in places]

    def _names(self, keys: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """A mask is part of the state, whether or not the observation shows it."""
        return keys ^ (~allowed).dot(self._mask_hash)

    def spreads(self, seen: Seen) -> np.ndarray:
        """The largest ‖m‖ among each observation's actions."""
        cells = np.array(self.locate(seen, may_add=False), int)
        return np.ones(len(seen)) if self.cells is None else np.where(cells == END, 1, self.graph.own_spreads()[cells])

    def new_course(self, draw: float, patience: float, is_training: bool) -> Course:
        """A `draw` from [0, 1) decides whether an episode explores. It keeps to that, so as to go all the way."""
        return Course(draw < self.budget.share(patience) and not (is_training and self.budget.debt > 0))

    def narrow(
        self, seen: Seen, courses: Sequence[Course], is_training: bool, rng: np.random.Generator
    ) -> dict[int, np.ndarray | None]:
        """For each episode that is led, by its place: the landmarks to choose among, or None for any action."""
        if not (places := [at for at, course in enumerate(courses) if course.is_exploring or self.bounds is not None]):
            return {}
        cells = (
            self._cells_of(seen, courses, places) if is_training else self.locate(seen.take(np.array(places)), False)
        )
        return {
            at: self._narrow(cell, seen.mask_at(at), courses[at], rng) for at, cell in zip(places, cells, strict=True)
        }

    def _narrow(
        self, cell: int, allowed: np.ndarray | None, course: Course, rng: np.random.Generator
    ) -> np.ndarray | None:
        has_stayed = cell == course.cell
        course.cell = cell
        if self.cells is None or cell == END or not (course.is_exploring or cell in course.taken):
            return None
        spreads = self.actions.open_landmarks(allowed).astype(float)
        if not course.is_exploring:
            # Where outcomes are sure and there is an end to reach, a second try of an action only closes a loop.
            spreads[list(course.taken[cell])] = 0
            if not spreads.any():
                del course.taken[cell]
        elif (has_stayed or self.budget.is_lost) and course.held and spreads[course.landmark]:
            # Small steps in random directions cancel out, so an action is held until it has crossed the region.
            course.held -= 1
            return np.arange(len(spreads)) == course.landmark
        else:
            course.held = 0 if self.cells.repeat else int(HOLD * self.cells.radius)
            if longest := LONGEST_LOST_HOLD if self.budget.is_lost else self._memory and self._memory.length:
                course.held += min(int(rng.zipf(HOLD_EXPONENT)), longest) - 1
            known = self.graph.spreads_ahead(cell)
            spreads[list(known)] *= list(known.values())
        return spreads >= most * (1 - 1e-6) if (most := spreads.max()) else None

    def note(self, course: Course, action: Code) -> None:
        """Tell an episode what it has chosen."""
        if course.is_exploring:
            course.landmark = int(self.actions.nearest_landmarks(action))
        elif self.bounds is not None and self.budget.can_end:
            course.taken.setdefault(course.cell, set()).add(int(self.actions.nearest_landmarks(action)))

    def watch(
        self, starts: Seen, steps: Arrays, arrivals: Seen, truncated: np.ndarray, courses: list[Course], patience: float
    ) -> None:
        """Take in the replay's newest `steps`, one of each of these episodes."""
        budget = self.budget
        first = self.replay.n_steps - len(courses)
        capacity = self.replay.capacity
        rewards = steps["reward"].tolist()
        terminal = steps["terminal"].tolist()
        budget.take_in(min(rewards), max(rewards), any(terminal))
        counted = list(range(len(courses) if self.cells else 0))
        if self.is_resting(patience):
            counted = [at for at in counted if courses[at].is_exploring]
            slots = first % capacity if len(courses) == 1 else self.replay.oldest_first(len(courses))
            self._pairs[slots] = self._arrivals[slots] = UNCOUNTED
            n_ends = sum(terminal) - sum(terminal[at] for at in counted)
            budget.spend(END_COST * n_ends, n_steps=len(courses) - len(counted))
        cells = self._cells_of(starts, courses, counted) if counted else []
        for course in courses:
            course.located = None
        if not counted:
            return
        going = [at for at in counted if not terminal[at]]
        following = dict(zip(going, self._cells_of(arrivals, courses, going), strict=True))
        for at, cell in zip(counted, cells, strict=True):
            has_ended = terminal[at] or truncated.item(at)
            self._count((first + at) % capacity, cell, following.get(at, END), has_ended, patience)

    def _count(self, slot: int, cell: int, following: int, has_ended: bool, patience: float) -> None:
        """Each step changes what the next one counts as news, so they are taken in turn."""
        budget = self.budget
        graph = self.graph
        steps = self.replay.steps
        reward = steps["reward"].item(slot)
        code = steps["action"][slot]
        repeat = self.cells is not None and self.cells.repeat
        action = int(self.actions.nearest_landmarks(code))
        known = graph.tried[cell].get(action)
        expected = 0.0 if known is None else graph.pairs.ahead.item(known)
        if self.actions.are_landmarks(code):
            # What an action costs wherever it is taken is no news.
            usual = [self._last_rewards.item(action)]
            if known is not None:
                usual.append(graph.pairs.reward.item(known))
            elif repeat or not self.replay.layout.decoupled:
                # A first try shows nothing. But among many dimensions nearly all are first, and rewards would pass
                # for sparse however dense they are.
                usual.append(reward)
            budget.compare(reward, *usual)
            self._last_rewards[action] = reward
        elif repeat:
            # Counted with the nearest landmark, an action that does something else would make that one look random.
            action = graph.action_with(cell, reward, following, default=action)
        pair = graph.add(Steps(cell, action, reward, following, steps["perturbation"][slot], self._is_prize(reward)))
        self._pairs[slot] = pair
        self._arrivals[slot] = following

        if following == END:
            budget.spend(0 if repeat else END_COST)
        else:
            budget.spend(KNOWN_COST * (repeat and graph.highest_spread(following) < 2 * LEAST_NOISE))
        self._credit = min(self._credit + WORK_A_STEP * budget.share(patience), MOST_CREDIT)
        if self._credit > 0 and (has_ended or graph.pairs.ahead.item(pair) < 0.999 * expected):
            self._credit -= graph.plan()

    def _is_prize(self, rewards: Any) -> Any:
        """Among regions there are no exact backups, and a network needs to see a reward many times.

        With a goal or a memory, what the cell leaves out decides the reward, so its other actions need as many tries.
        """
        highest = self.budget.highest_reward
        has_regions = self.cells is not None and not (self.cells.repeat or self._uncounted)
        return (rewards > highest / 2) & (highest > 0 and has_regions)

    def review(self, n_remembered: int, gamma: float, patience: float, rng: np.random.Generator) -> None:
        """Work out the bounds and the steps to replay again, and the cells too whenever the steps have grown."""
        slots = self.replay.oldest_first(
            min(n_remembered, self._window, RESTING_STEPS if self.is_resting(patience) else math.inf)
        )
        if self.replay.n_steps >= self._next_layout_at:
            growth = RESTING_GROWTH if self.is_resting(patience) and n_remembered > RESTING_STEPS else GROWTH
            self._next_layout_at = self.replay.n_steps + math.ceil(growth * min(n_remembered, MOST_STEPS))
            self._lay_out(slots, rng)
        self.budget.is_lost = self._is_lost(n_remembered)
        has_bounds = self.cells and self.cells.repeat and self.budget.reward_range > 0
        # Steps of several lengths have no one discount.
        if has_bounds and not self.replay.steps["repeats"][slots].any():
            self.bounds = value_bounds(self.graph, gamma, self.budget.highest_reward)
        else:
            self.bounds = None
        self._is_best = np.zeros(0, bool) if self.bounds is None else best_pairs(self.graph, self.bounds, gamma)
        slots = slots[self._pairs[slots] != UNCOUNTED]
        self._pool = slots[:0]
        if len(slots) and not self.is_resting(patience):
            self._pool = rng.choice(slots, POOL_SIZE, p=even_chances(self.graph, self._is_best, self._pairs[slots]))

    def _is_lost(self, n_remembered: int) -> bool:
        """Much in a picture moves by itself, so a new region of pictures need not be a new place."""
        if self.cells is None or self.cells.repeat or not self.cells.sketches:
            return False
        return are_rare(self.replay.steps["reward"][self.replay.oldest_first(n_remembered)])

    def _lay_out(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        replay = self.replay
        count = len(slots)
        steps = {name: column[slots] for name, column in replay.steps.items()}
        rewards = steps["reward"]
        terminal = steps["terminal"]
        chunks = np.array_split(steps["action"], 64)
        actions = np.concatenate(list(map(self.actions.nearest_landmarks, chunks)))
        rows = Moves(steps["start"], steps["arrival"], actions.astype(np.int64), terminal)
        with letting_others_act():
            cells, keys = Cells.fitted(replay, rows, len(self.actions.landmarks), rng, self._uncounted)
        self.cells = cells
        self.budget.take_in(float(rewards.min()), float(rewards.max()), bool(terminal.any()))

        is_live = np.append(np.ones(count, bool), ~terminal)
        allowed = replay.rows["allowed"][np.append(rows.before, rows.after)[is_live]]
        names = keys[is_live] if allowed.all() else self._names(keys[is_live], allowed)
        names, firsts, places = np.unique(names, return_index=True, return_inverse=True)
        self._numbers = {name: number for number, name in enumerate(names.tolist(), 1)}
        numbers = np.full(2 * count, END)
        numbers[is_live] = places + 1

        starts, arrivals = np.split(numbers, 2)
        counted = Steps(starts, rows.actions, rewards, arrivals, steps["perturbation"], self._is_prize(rewards))
        if cells.repeat and replay.layout.decoupled:
            are_landmarks = np.concatenate(list(map(self.actions.are_landmarks, chunks)))
            counted = counted._replace(action=actions_by_outcome(counted, are_landmarks))
        n_allowed = np.append(0, self.actions.open_landmarks(allowed[firsts]).sum(axis=-1))
        self._pairs[: len(replay)] = self._arrivals[: len(replay)] = UNCOUNTED
        self.graph, self._pairs[slots] = Graph.of(counted, n_allowed)
        self._arrivals[slots] = arrivals
        self.graph.plan()

    def rebalance(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        """Give part of each batch to steps that are drawn evenly over the pairs, unless rewards are dense."""
        if len(self._pool):
            own = slots[:, : int(slots.shape[1] * POOL_SHARE * (1 - self.budget.randomness))]
            own[:] = self._pool[rng.integers(len(self._pool), size=own.shape)]

    def bounds_after(self, slots: np.ndarray) -> np.ndarray:
        """The least and the most that the state after each of these steps is worth."""
        if self.bounds is None:
            return np.full((*slots.shape, 2), UNBOUNDED)
        cells = self._arrivals[slots]
        is_known = (cells >= 0) & (cells < len(self.bounds))
        return np.where(is_known[..., None], self.bounds.take(cells, 0, mode="clip"), UNBOUNDED)

    def are_best(self, slots: np.ndarray) -> np.ndarray:
        """Whether each of these steps took the landmark that is best by the bounds."""
        # Pairs that are newer than the bounds find the False at the end, as does `UNCOUNTED`.
        is_best = np.append(self._is_best, False)[np.minimum(self._pairs[slots], len(self._is_best))]
        return is_best & self.actions.are_landmarks(self.replay.steps["action"][slots])

    def describe(self) -> Json:
        return {"budget": asdict(self.budget), "next_layout_at": self._next_layout_at, "credit": self._credit}

    def arrays(self) -> Arrays:
        if self.cells is None:
            return {}
        count = len(self.replay)
        own: Arrays = {"step_pairs": self._pairs[:count], "step_arrivals": self._arrivals[:count], "pool": self._pool}
        own |= {"names": np.array(list(self._numbers), np.int64), "last_rewards": self._last_rewards}
        own |= {} if self.bounds is None else {"bounds": self.bounds, "is_best": self._is_best}
        return own | self.cells.arrays() | self.graph.arrays()

    def restore(self, described: Json, arrays: Arrays) -> None:
        self.budget = Budget(**described["budget"])
        self._next_layout_at = described["next_layout_at"]
        self._credit = described["credit"]
        if arrays:
            self.cells = Cells.from_arrays(self.replay.layout.parts, arrays)
            self.graph = Graph.from_arrays(arrays)
            self.bounds = arrays.get("bounds")
            self._is_best = arrays.get("is_best", self._is_best)
            self._numbers = {name: number for number, name in enumerate(arrays["names"].tolist(), 1)}
            self._pairs[: len(self.replay)] = arrays["step_pairs"]
            self._arrivals[: len(self.replay)] = arrays["step_arrivals"]
            self._pool = arrays["pool"]
            self._last_rewards = arrays["last_rewards"]
