"""Raw steps in NumPy, and the n-step transitions that are formed from them when sampling."""

import functools
import math
from typing import NamedTuple

import numpy as np

from kerashyper import checks
from kerashyper.replay.batch import Batch
from kerashyper.replay.rows import Layout, Rows
from kerashyper.runtime.archive import Arrays, Reader
from kerashyper.settings.fields import MOST_STRIDE
from kerashyper.spaces.observations import Encoded
from kerashyper.spaces.seen import Seen

FEW_STEPS = 6  # Fewer than this are stored faster one by one.


class Links(NamedTuple):
    """How each of some new steps joins its episode."""

    previous: np.ndarray  # The serial of the step that arrived where it starts, or 0.
    breaks_return: np.ndarray  # Whether the returns of earlier steps end before it.
    arrivals: Seen
    has_terminated: np.ndarray  # If so, its arrival is not stored. After a lost life an episode goes on from one.


class Stretch(NamedTuple):
    """Many steps at once. `starts` and `arrivals` count in the observations, and `successors` in the steps."""

    observations: Encoded
    allowed: np.ndarray | None
    starts: np.ndarray
    arrivals: np.ndarray
    successors: np.ndarray
    steps: Arrays  # Their other columns.


class Replay:
    """The newest `capacity` steps, in a ring. Each has a serial number, counted from 1.

    A step points to the next step of its episode, and to the `rows` that hold its two observations, which it shares
    with its neighbours.
    """

    def __init__(self, layout: Layout, capacity: int) -> None:
        size = capacity * layout.bytes_a_step()
        checks.fits_in_memory(f"A replay of {capacity:,} steps", size, "Lower `buffer_size`.")
        self.layout = layout
        self.capacity = capacity
        self.n_steps = 0
        # The system gives memory to zeros only as they are written.
        self.steps = {name: np.zeros(capacity, np.int32) for name in ("start", "arrival", "successor", "action")}
        self.steps |= {"reward": np.zeros(capacity), "terminal": np.zeros(capacity, bool)}
        self.steps["repeats"] = np.zeros(capacity, np.uint8)  # For how many more steps of the env its action was held.
        self.steps["perturbation"] = np.zeros((capacity, layout.index_dim), np.float32)
        if layout.decoupled:
            self.steps["action"] = np.zeros((capacity, len(layout.decoupled.sizes)), np.float32)
        self.rows = Rows(layout, capacity)

    def __len__(self) -> int:
        return min(self.n_steps, self.capacity)

    def add(self, starts: Seen, columns: Arrays, links: Links) -> np.ndarray:
        """Store a step of each of several episodes, and return their serials. No return passes a terminal step.

        `columns` has their "action", "reward", "perturbation" and "terminal", and may have their "repeats".
        """
        steps = self.steps
        count = len(starts)
        if count < FEW_STEPS or self.layout.depth:
            return np.array([self._add_at(at, starts, columns, links) for at in range(count)])
        self.rows.make_room(count, self.n_steps - self.capacity)
        serials = np.arange(self.n_steps + 1, self.n_steps + count + 1)
        slots = (serials - 1) % self.capacity
        before = (links.previous - 1) % self.capacity
        self.n_steps += count
        is_new = links.previous <= max(self.n_steps - self.capacity, 0)
        joins = ~(is_new | links.breaks_return | steps["terminal"][before])
        steps["successor"][before[joins]] = slots[joins]
        rows = steps["arrival"][before]
        if len(new := is_new.nonzero()[0]):
            rows[new] = self.rows.store_all(starts, new)
        ends = rows.copy()
        going = (~links.has_terminated).nonzero()[0]
        ends[going] = self.rows.store_all(links.arrivals, going)
        self.rows["needed_by"][rows] = self.rows["needed_by"][ends] = serials
        self._write(slots, rows, ends, columns)
        return serials

    def _add_at(self, at: int, starts: Seen, columns: Arrays, links: Links | None) -> int:
        """`add` for one of the steps. Stacked frames are shared only here."""
        self.rows.make_room(1, self.n_steps - self.capacity)
        steps = self.steps
        serial = self.n_steps + 1
        slot = self.n_steps % self.capacity
        if links and (previous := links.previous.item(at)) > max(serial - self.capacity, 0):
            before = (previous - 1) % self.capacity
            row = steps["arrival"].item(before)
            if not (links.breaks_return.item(at) or steps["terminal"].item(before)):
                steps["successor"][before] = slot
        else:
            row = self.rows.store(starts, at)
        end = self.rows.store(links.arrivals, at, row) if links and not links.has_terminated.item(at) else row
        needed_by = self.rows["needed_by"]
        if self.layout.depth:
            needed_by[self.rows["frames"][row]] = needed_by[self.rows["frames"][end]] = serial
        needed_by[row] = needed_by[end] = self.n_steps = serial
        self._write(slot, row, end, {name: column[at] for name, column in columns.items()})
        return serial

    def _write(
        self, slots: int | np.ndarray, starts: int | np.ndarray, arrivals: int | np.ndarray, columns: Arrays
    ) -> None:
        steps = self.steps
        steps["start"][slots] = starts
        steps["arrival"][slots] = arrivals
        steps["successor"][slots] = slots  # The last step so far is its own successor.
        steps["repeats"][slots] = 0
        for name, column in columns.items():
            steps[name][slots] = column

    def add_one(self, observation: Encoded, action: int, reward: float, perturbation: np.ndarray) -> None:
        """Store a step that is a whole episode, as a bandit's is."""
        columns: dict = {"action": [action], "reward": [reward], "perturbation": [perturbation], "terminal": [True]}
        self._add_at(0, Seen([part[None] for part in observation]), columns, None)

    def extend(self, stretch: Stretch) -> np.ndarray:
        """Store no more than `capacity` steps, and return the rows of their observations."""
        count = len(stretch.starts)
        used, places = np.unique(np.stack([stretch.starts, stretch.arrivals]), return_inverse=True)
        serials = self.n_steps + 1 + np.arange(count)
        needed_by = np.zeros(len(used), np.int64)
        np.maximum.at(needed_by, places.ravel(), np.tile(serials, 2))
        seen = Seen(stretch.observations, stretch.allowed)
        rows = self.rows.extend(seen, used, needed_by, self.n_steps + count - self.capacity)
        slots = (serials - 1) % self.capacity
        self.n_steps = self.n_steps + count
        links = {"start": rows[places[0]], "arrival": rows[places[1]], "successor": slots[stretch.successors]}
        for name, column in (stretch.steps | links | {"repeats": np.zeros(count, np.uint8)}).items():
            self.steps[name][slots] = column
        return rows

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
        return Batch(self.rows.at(starts, by_row), actions, rewards[..., None], perturbations)

    def transitions_at(
        self, slots: np.ndarray, n_step: int, gamma: float, by_row: bool = False, all_priors: bool = False
    ) -> Batch:
        """Those steps with the next `n_step` - 1 of each, or as many as there are."""
        steps = self.steps
        batch = self.steps_at(slots, by_row)
        last = slots
        returns = batch.returns[..., 0]
        powers = _powers(gamma)
        discounts = powers.take(steps["repeats"].take(slots))
        for _ in range(n_step - 1):
            following = steps["successor"].take(last)
            goes_on = following != last
            last = following
            returns += goes_on * discounts * steps["reward"].take(last)
            np.multiply(discounts, powers.take(steps["repeats"].take(last)), out=discounts, where=goes_on)
        arrivals = steps["arrival"].take(last)
        batch = batch._replace(
            discounts=(discounts * ~steps["terminal"].take(last)).astype(np.float32)[..., None],
            next_observations=self.rows.at(arrivals, by_row),
            next_allowed=self.rows["allowed"].take(arrivals, 0).astype(np.float32),
        )
        if (priors := self.rows.columns.get("prior")) is None:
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

    def observed_rows(self) -> np.ndarray:
        return np.union1d(self.steps["start"][: len(self)], self.steps["arrival"][: len(self)])

    def sizes(self) -> dict[str, int]:
        return {"steps": self.n_steps, "rows": self.rows.n_used, "free": len(self.rows.free), "room": self.rows.room}

    def arrays(self) -> Arrays:
        """Views of all that has been written. The repeats are left out if there are none."""
        steps = {f"steps/{name}": column[: len(self)] for name, column in self.steps.items()}
        if not steps["steps/repeats"].any():
            del steps["steps/repeats"]
        rows = {f"rows/{name}": column[: self.rows.n_used] for name, column in self.rows.columns.items()}
        return steps | rows | {"free": np.array(self.rows.free, np.int32)}

    def restore(self, sizes: dict[str, int], reader: Reader, group: str = "replay") -> None:
        if sizes["room"] != self.rows.room:
            self.rows.grow(sizes["room"])
        self.n_steps = sizes["steps"]
        self.rows.n_used = sizes["rows"]
        self.rows.free = [0] * min(sizes["free"], sizes["room"])
        arrays = self.arrays()
        if "steps/repeats" in reader.names(group):
            arrays["steps/repeats"] = self.steps["repeats"][: len(self)]
        self.rows.free = reader.read_into(group, arrays)["free"].tolist()


@functools.lru_cache(1)
def _powers(gamma: float) -> np.ndarray:
    """The discount over a step, for each number of repeats."""
    return gamma ** np.arange(1, MOST_STRIDE + 1)
