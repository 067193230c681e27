"""Raw steps in NumPy, and the n-step transitions that are formed from them when sampling."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kerashyper import checks
from kerashyper.archive import Arrays, Reader
from kerashyper.backend import Tensor
from kerashyper.envs.actions import DecoupledActions, action_codec
from kerashyper.envs.observations import Encoded, ObservationCodec, Part, n_bytes
from kerashyper.envs.seen import Seen
from kerashyper.envs.source import Task
from kerashyper.settings import MOST_STRIDE, Settings

SPARE_ROWS = 1 / 32  # For the ends of episodes, and so that a search for free rows finds many at once.
FEW_STEPS = 6  # Fewer than this are stored faster one by one.


class Links(NamedTuple):
    """How each of some new steps joins its episode."""

    previous: np.ndarray  # The serial of the step that arrived where it starts, or 0.
    breaks_return: np.ndarray  # Whether the returns of earlier steps end before it.
    arrivals: Seen
    has_terminated: np.ndarray  # If so, its arrival is not stored. After a lost life an episode goes on from one.


class Batch(NamedTuple):
    """Sampled transitions. The shapes are those of one transition, and M is `index_dim`."""

    observations: list[Tensor]
    actions: Tensor  # A number; or for decoupled actions, (actions,): each output's share in the value.
    returns: Tensor  # (1,): up to n rewards, discounted.
    perturbations: Tensor  # (M,): z, which a step keeps for good.
    discounts: Tensor = None  # (1,): γⁿ, or 0 if the episode ended. Without it, the target is the return alone.
    next_observations: list[Tensor] | None = None
    next_allowed: Tensor = None  # (actions,): 1 or 0.
    priors: Tensor = None  # (1 + M,): the prior's coefficients for the action taken.
    next_priors: Tensor = None  # (actions, 1 + M)
    target_indices: Tensor = None  # (n, 1 + M), each with a leading 1.
    loss_indices: Tensor = None  # (loss_samples, 1 + M)
    start_priors: Tensor = None  # (actions, 1 + M): in place of `priors`, where the loss compares the actions.
    bounds: Tensor = None  # (2,): the least and the most that the next state counts as worth.
    is_best: Tensor = None  # 1 if exact backups show that no known action is better, and otherwise 0.


class Stretch(NamedTuple):
    """Many steps at once. `starts` and `arrivals` count in the observations, and `successors` in the steps."""

    observations: Encoded
    allowed: np.ndarray | None
    starts: np.ndarray
    arrivals: np.ndarray
    successors: np.ndarray
    steps: Arrays  # Their other columns.


class Layout(NamedTuple):
    """What a replay stores. `depth` is the number of frames in a stacked observation, or 0."""

    parts: list[Part]
    n_actions: int
    index_dim: int
    depth: int = 0
    with_priors: bool = False
    decoupled: DecoupledActions | None = None

    @classmethod
    def of(cls, task: Task, settings: Settings) -> "Layout":
        codec = ObservationCodec(task.observation_space, settings.halve_pictures)
        is_stack = task.frame_stack and len(codec.parts) == 1 and codec.parts[0].channels_first
        shape = codec.leaves[0][1].shape
        depth = (shape[0] if len(shape) > 2 else 1) if is_stack else 0
        actions = action_codec(task.action_space, settings.bins)
        decoupled = actions if isinstance(actions, DecoupledActions) else None
        return cls(codec.parts, actions.n, settings.index_dim, depth, settings.cache_prior, decoupled)

    def bytes_a_step(self) -> int:
        priors = 4 * self.with_priors * self.n_actions * (1 + self.index_dim)
        row = n_bytes(self.parts) // max(self.depth, 1) + 4 * self.depth + self.n_actions + priors + 8
        n_numbers = self.index_dim + (len(self.decoupled.sizes) if self.decoupled else 1)
        return math.ceil(row * (1 + SPARE_ROWS)) + 4 * n_numbers + 22


class Replay:
    """The newest `capacity` steps, in a ring. Each has a serial number, counted from 1.

    A step points to the next step of its episode, and to the `rows` that hold its two observations, which it shares
    with its neighbours. Of stacked frames, a row holds the newest and points to the rows of the others. A row is
    reused once the last step that needs it has left the ring, and there are more rows if the steps share few.
    """

    def __init__(self, layout: Layout, capacity: int) -> None:
        size = capacity * layout.bytes_a_step()
        checks.fits_in_memory(f"A replay of {capacity:,} steps", size, "Lower `buffer_size`.")
        self.layout, self.capacity, self.n_steps, self.n_rows = layout, capacity, 0, 0
        # The system gives memory to zeros only as they are written.
        self.steps = {name: np.zeros(capacity, np.int32) for name in ("start", "arrival", "successor", "action")}
        self.steps |= {"reward": np.zeros(capacity), "terminal": np.zeros(capacity, bool)}
        self.steps["repeats"] = np.zeros(capacity, np.uint8)  # For how many more steps of the env its action was held.
        self.steps["perturbation"] = np.zeros((capacity, layout.index_dim), np.float32)
        if layout.decoupled:
            self.steps["action"] = np.zeros((capacity, len(layout.decoupled.sizes)), np.float32)
        self._part_names = [f"observation_{number}" for number in range(len(layout.parts))]
        self._most_rows_a_step = 2 * max(layout.depth, 1)
        self.rows = self._empty_rows(math.ceil(capacity * (1 + SPARE_ROWS)) + 2 * self._most_rows_a_step)
        self._free: list[int] = []
        self.written: list[int] | None = None  # The rows that a copy on the device lacks, if there is one.

    def __len__(self) -> int:
        return min(self.n_steps, self.capacity)

    def _empty_rows(self, count: int) -> Arrays:
        parts, n_actions, index_dim, depth, with_priors, _ = self.layout
        shapes = [(part.shape[0] // depth, *part.shape[1:]) if depth else part.shape for part in parts]
        named = zip(self._part_names, shapes, parts, strict=True)
        rows = {name: np.zeros((count, *shape), part.dtype) for name, shape, part in named}
        rows |= {"frames": np.zeros((count, depth), np.int32), "allowed": np.zeros((count, n_actions), bool)}
        rows["needed_by"] = np.zeros(count, np.int64)  # The serial of the newest step that needs the row.
        return rows | ({"prior": np.zeros((count, n_actions, 1 + index_dim), np.float32)} if with_priors else {})

    def add(self, starts: Seen, columns: Arrays, links: Links) -> np.ndarray:
        """Store a step of each of several episodes, and return their serials. No return passes a terminal step.

        `columns` has their "action", "reward", "perturbation" and "terminal", and may have their "repeats".
        """
        steps, count = self.steps, len(starts)
        if count < FEW_STEPS or self.layout.depth:
            return np.array([self._add_at(at, starts, columns, links) for at in range(count)])
        self._make_room(count * self._most_rows_a_step)
        serials = np.arange(self.n_steps + 1, self.n_steps + count + 1)
        slots, before = (serials - 1) % self.capacity, (links.previous - 1) % self.capacity
        self.n_steps += count
        is_new = links.previous <= max(self.n_steps - self.capacity, 0)
        joins = ~(is_new | links.breaks_return | steps["terminal"][before])
        steps["successor"][before[joins]] = slots[joins]
        rows = steps["arrival"][before]
        if len(new := is_new.nonzero()[0]):
            rows[new] = self._store_all(starts, new)
        ends, going = rows.copy(), (~links.has_terminated).nonzero()[0]
        ends[going] = self._store_all(links.arrivals, going)
        self.rows["needed_by"][rows] = self.rows["needed_by"][ends] = serials
        self._write(slots, rows, ends, columns)
        return serials

    def _add_at(self, at: int, starts: Seen, columns: Arrays, links: Links | None) -> int:
        """`add` for one of the steps. Stacked frames are shared only here."""
        self._make_room(self._most_rows_a_step)
        steps, serial, slot = self.steps, self.n_steps + 1, self.n_steps % self.capacity
        if links and (previous := links.previous.item(at)) > max(serial - self.capacity, 0):
            before = (previous - 1) % self.capacity
            row = steps["arrival"].item(before)
            if not (links.breaks_return.item(at) or steps["terminal"].item(before)):
                steps["successor"][before] = slot
        else:
            row = self._store(starts, at)
        end = self._store(links.arrivals, at, row) if links and not links.has_terminated.item(at) else row
        needed_by = self.rows["needed_by"]
        if self.layout.depth:
            needed_by[self.rows["frames"][row]] = needed_by[self.rows["frames"][end]] = serial
        needed_by[row] = needed_by[end] = self.n_steps = serial
        self._write(slot, row, end, {name: column[at] for name, column in columns.items()})
        return serial

    def _write(self, slots: Any, starts: Any, arrivals: Any, columns: Arrays) -> None:
        steps = self.steps
        steps["start"][slots] = starts
        steps["arrival"][slots] = arrivals
        steps["successor"][slots] = slots  # The last step so far is its own successor.
        steps["repeats"][slots] = 0
        for name, column in columns.items():
            steps[name][slots] = column

    def add_one(self, observation: Encoded, action: Any, reward: float, perturbation: np.ndarray) -> None:
        """Store a step that is a whole episode, as a bandit's is."""
        columns: dict = {"action": [action], "reward": [reward], "perturbation": [perturbation], "terminal": [True]}
        self._add_at(0, Seen([part[None] for part in observation]), columns, None)

    def extend(self, stretch: Stretch) -> np.ndarray:
        """Store no more than `capacity` steps, and return the rows of their observations."""
        count, depth = len(stretch.starts), self.layout.depth
        used, places = np.unique(np.stack([stretch.starts, stretch.arrivals]), return_inverse=True)
        stale = np.flatnonzero(self.rows["needed_by"][: self.n_rows] <= self.n_steps + count - self.capacity)
        n_needed = len(used) * max(depth, 1)
        if (end := self.n_rows + max(n_needed - len(stale), 0)) + self._most_rows_a_step > len(self.rows["needed_by"]):
            self._grow(end + end // 32 + self._most_rows_a_step)
        claimed = np.concatenate([stale, np.arange(self.n_rows, end)])[:n_needed].reshape(len(used), -1)
        self.n_rows, self._free, rows = end, [], claimed[:, -1]
        for name, part in zip(self._part_names, stretch.observations, strict=True):
            self.rows[name][claimed.ravel()] = part[used].reshape(n_needed, *self.rows[name].shape[1:])
        self.rows["frames"][rows] = claimed[:, :depth]
        self.rows["allowed"][rows] = True if stretch.allowed is None else stretch.allowed[used]
        if self.written is not None:
            self.written += claimed.ravel().tolist()
        serials, needed_by = self.n_steps + 1 + np.arange(count), np.zeros(len(used), np.int64)
        np.maximum.at(needed_by, places.ravel(), np.tile(serials, 2))
        self.rows["needed_by"][claimed] = needed_by[:, None]
        slots, self.n_steps = (serials - 1) % self.capacity, self.n_steps + count
        links = {"start": rows[places[0]], "arrival": rows[places[1]], "successor": slots[stretch.successors]}
        for name, column in (stretch.steps | links | {"repeats": np.zeros(count, np.uint8)}).items():
            self.steps[name][slots] = column
        return rows

    def _make_room(self, n_needed: int) -> None:
        count = len(self.rows["needed_by"])
        if len(self._free) + count - self.n_rows >= n_needed:
            return
        is_stale = self.rows["needed_by"][: self.n_rows] <= self.n_steps - self.capacity
        self._free = np.flatnonzero(is_stale)[::-1].tolist()
        if len(self._free) < count // 64 + n_needed:
            self._grow(count + count // 4 + n_needed)

    def _grow(self, count: int) -> None:
        size = (count + self.n_rows) * sum(column[:1].nbytes for column in self.rows.values())
        checks.fits_in_memory("A replay of steps that share so few observations", size, "Lower `buffer_size`.")
        rows = self._empty_rows(count)
        for name, column in rows.items():
            column[: self.n_rows] = self.rows[name][: self.n_rows]
        self.rows = rows

    def _claim(self) -> int:
        row = self._free.pop() if self._free else self.n_rows
        self.n_rows = max(self.n_rows, row + 1)
        if self.written is not None:
            self.written.append(row)
        return row

    def _store_all(self, seen: Seen, places: np.ndarray) -> np.ndarray:
        reused = [self._free.pop() for _ in range(min(len(self._free), len(places)))]
        fresh = slice(self.n_rows, self.n_rows + len(places) - len(reused))
        rows = np.arange(fresh.start - len(reused), fresh.stop)
        if reused:
            rows[: len(reused)] = reused
        self.n_rows = fresh.stop
        if self.written is not None:
            self.written += rows.tolist()
        self._fill(
            rows if reused else fresh, seen, slice(None) if len(places) == len(seen) else places, self._part_names
        )
        return rows

    def _store(self, seen: Seen, at: int, before: int | None = None) -> int:
        row = self._store_frames(seen.encoded[0][at], before) if self.layout.depth else self._claim()
        self._fill(row, seen, at, [] if self.layout.depth else self._part_names)
        return row

    def _fill(self, rows: Any, seen: Seen, which: Any, part_names: list[str]) -> None:
        for number, name in enumerate(part_names):
            self.rows[name][rows] = seen.encoded[number][which]
        self.rows["allowed"][rows] = True if seen.allowed is None else seen.allowed[which]
        if self.layout.with_priors and seen.prior is not None:
            self.rows["prior"][rows] = seen.prior[which]

    def _store_frames(self, observation: np.ndarray, before: int | None) -> int:
        pictures = self.rows[self._part_names[0]]
        stack = observation.reshape(self.layout.depth, *pictures.shape[1:])
        frames = [] if before is None else self.rows["frames"][before, 1:].tolist()
        # Sharing is checked, not assumed, so that any padding and any wrapper above the stack are safe.
        if not frames or pictures[frames].tobytes() != stack[:-1].tobytes():
            frames = []
        is_new = not frames
        for position in range(len(frames), len(stack)):
            repeats = is_new and position > 0 and np.array_equal(stack[position], stack[position - 1])
            frames.append(frames[-1] if repeats else self._claim())
            pictures[frames[-1]] = stack[position]
        self.rows["frames"][frames[-1]] = frames
        return frames[-1]

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], recency: float = 1.0, after: int = 0
    ) -> np.ndarray:
        """Draw slots with replacement. A share p^(1 / recency) of them comes from the newest share p of the steps.

        The chance depends on age alone and never on the outcome, so noisy rewards are not biased. Only steps
        whose serials are above `after` count.
        """
        shares = rng.random(shape)
        ages = (min(len(self), self.n_steps - after) * (shares if recency == 1 else shares**recency)).astype(np.int64)
        return (self.n_steps - 1 - ages) % self.capacity

    def oldest_first(self, most: float = math.inf) -> np.ndarray:
        return np.arange(self.n_steps - min(len(self), most), self.n_steps) % self.capacity

    def last_of(self, slots: np.ndarray, n_step: int) -> np.ndarray:
        """The step with which each one's `n_step` return ends."""
        for _ in range(n_step - 1):
            slots = self.steps["successor"].take(slots)
        return slots

    def steps_at(self, slots: np.ndarray, by_row: bool = False) -> Batch:
        """Single steps, with nothing of what follows them. Each array's shape begins with that of `slots`."""
        names = "start", "action", "reward", "perturbation"
        starts, actions, rewards, perturbations = (self.steps[name].take(slots, 0) for name in names)
        actions = self.layout.decoupled.weights(actions) if self.layout.decoupled else actions
        return Batch(self.observations_at(starts, by_row), actions, rewards[..., None], perturbations)

    def transitions_at(
        self, slots: np.ndarray, n_step: int, gamma: float, by_row: bool = False, all_priors: bool = False
    ) -> Batch:
        """Those steps with the next `n_step` - 1 of each, or as many as there are."""
        steps, batch = self.steps, self.steps_at(slots, by_row)
        last, returns, powers = slots, batch.returns[..., 0], _powers(gamma)
        discounts = powers.take(steps["repeats"].take(slots))
        for _ in range(n_step - 1):
            following = steps["successor"].take(last)
            goes_on, last = following != last, following
            returns += goes_on * discounts * steps["reward"].take(last)
            np.multiply(discounts, powers.take(steps["repeats"].take(last)), out=discounts, where=goes_on)
        arrivals = steps["arrival"].take(last)
        batch = batch._replace(
            discounts=(discounts * ~steps["terminal"].take(last)).astype(np.float32)[..., None],
            next_observations=self.observations_at(arrivals, by_row),
            next_allowed=self.rows["allowed"].take(arrivals, 0).astype(np.float32),
        )
        if (priors := self.rows.get("prior")) is None:
            return batch
        if all_priors:
            return batch._replace(
                start_priors=priors.take(steps["start"].take(slots), 0), next_priors=priors.take(arrivals, 0)
            )
        if self.layout.decoupled:
            taken = np.matmul(batch.actions[..., None, :], priors.take(steps["start"].take(slots), 0))[..., 0, :]
        else:
            pairs = steps["start"].take(slots).astype(np.int64) * priors.shape[1] + batch.actions
            taken = priors.reshape(-1, priors.shape[2]).take(pairs, 0)
        return batch._replace(priors=taken, next_priors=priors.take(arrivals, 0))

    def observations_at(self, rows: np.ndarray, by_row: bool = False) -> Encoded:
        """With `by_row`, the numbers of the rows that hold the first part stand in for it."""
        first, *others = (self.rows[name] for name in self._part_names)
        places = self.rows["frames"].take(rows, 0) if self.layout.depth else rows
        pictures = places if by_row else first.take(places, 0).reshape(rows.shape + self.layout.parts[0].shape)
        return [pictures, *(column.take(rows, 0) for column in others)]

    def observed_rows(self) -> np.ndarray:
        return np.union1d(self.steps["start"][: len(self)], self.steps["arrival"][: len(self)])

    def sizes(self) -> dict[str, int]:
        room = len(self.rows["needed_by"])
        return {"steps": self.n_steps, "rows": self.n_rows, "free": len(self._free), "room": room}

    def arrays(self) -> Arrays:
        """Views of all that has been written. The repeats are left out if there are none."""
        steps = {f"steps/{name}": column[: len(self)] for name, column in self.steps.items()}
        if not steps["steps/repeats"].any():
            del steps["steps/repeats"]
        rows = {f"rows/{name}": column[: self.n_rows] for name, column in self.rows.items()}
        return steps | rows | {"free": np.array(self._free, np.int32)}

    def restore(self, sizes: dict[str, int], reader: Reader) -> None:
        if sizes["room"] != len(self.rows["needed_by"]):
            self._grow(sizes["room"])
        self.n_steps, self.n_rows, self._free = sizes["steps"], sizes["rows"], [0] * min(sizes["free"], sizes["room"])
        arrays = self.arrays()
        if "steps/repeats" in reader.names("replay"):
            arrays["steps/repeats"] = self.steps["repeats"][: len(self)]
        self._free = reader.read_into("replay", arrays)["free"].tolist()


@functools.lru_cache(1)
def _powers(gamma: float) -> np.ndarray:
    """The discount over a step, for each number of repeats."""
    return gamma ** np.arange(1, MOST_STRIDE + 1)
