"""All that a neural agent has stored, and the batches that are drawn from it."""

from collections import deque
from dataclasses import asdict, fields
from itertools import compress

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.agents.neural.caution import Caution
from kerashyper.agents.neural.clock import Clock
from kerashyper.agents.neural.demonstrations import Demonstrations
from kerashyper.agents.neural.hindsight import Hindsight
from kerashyper.exploration import Explorer
from kerashyper.features import Features
from kerashyper.replay import Batch, Layout, Links, Replay
from kerashyper.runtime.archive import Arrays, Groups, Json, Reader
from kerashyper.spaces.seen import Seen


class Experience:
    """The replay, with what is worked out from it: the explorer's counts, and the goals that were achieved.

    Attributes:
        on_policy: The serials of the newest steps that followed the values, on which their error is measured.
        next_review_at: The replay's step count at which a pass over it is due.
    """

    def __init__(self, features: Features, clock: Clock) -> None:
        settings = clock.settings
        self._features = features
        self._clock = clock
        self.replay = Replay(Layout.of(features, settings), settings.buffer_size)
        self.hindsight = features.goals and Hindsight(self.replay, features.goals, settings.hindsight)
        self.demonstrations: Demonstrations | None = None
        self.caution = Caution()
        has_pictures = features.parts[0].kind == "image"
        self.on_policy = deque[int](maxlen=min(1024 if has_pictures else 4096, settings.buffer_size))
        self.n_forgotten = 0
        self._reward_range = 0, 0.0, 0.0  # After the replay's step count when it was found.
        self.renew_explorer()

    def renew_explorer(self) -> None:
        self.explorer = Explorer(self.replay, self._features) if self._clock.settings.patience else None
        self.next_review_at = 0

    @property
    def n_remembered(self) -> int:
        return self.replay.n_steps - self.n_forgotten

    @property
    def logged_share(self) -> float:
        """Caution fades as the agent's own steps outnumber a log's."""
        return self.caution.n_logged / self.n_remembered if self.caution.n_logged else 0.0

    @property
    def patience(self) -> float:
        """Small steps make for a long way to a reward, even when it is counted in strides.

        It grows from 0 as demonstrations fade. Steps far from theirs would fill the replay and undo the imitation.
        """
        clock = self._clock
        imitation = self.demonstrations.strength(clock.history.n_steps) if self.demonstrations else 0.0
        return clock.settings.patience * clock.stride * (1 - imitation)

    @property
    def is_cautious(self) -> bool:
        return bool(self.caution.n_logged and self._clock.settings.caution)

    def add(
        self, lanes: Lanes, rows: np.ndarray, columns: Arrays, arrivals: Seen | None, ends: tuple[np.ndarray, ...]
    ) -> None:
        """Store a step of each of these lanes, and move them on. `ends` is whether each terminated, or was cut."""
        terminated, truncated = ends
        starts = lanes.seen.take(rows)
        which = lanes.which(rows)
        if arrivals is None or len(arrivals) < len(rows):
            # For a lane that has terminated, any observation stands in.
            arrivals = arrivals.pick(np.cumsum(~terminated) - 1) if arrivals else starts
        links = Links(lanes.serial[which], lanes.is_off_policy[which], arrivals, terminated)
        lanes.serial[which] = serials = self.replay.add(starts, columns, links)
        if self.explorer:
            courses = lanes.courses[which].tolist()
            self.on_policy.extend(compress(serials.tolist(), [not course.is_exploring for course in courses]))
            self.explorer.watch(starts, columns, arrivals, truncated, courses, self.patience)
        lanes.seen.put(rows, arrivals)

    def forget(self, keep: int) -> None:
        self.n_forgotten = max(self.replay.n_steps - keep, self.n_forgotten)
        self.caution.forget(self.n_forgotten)
        self.start_reviews_again()

    def start_reviews_again(self) -> None:
        self.next_review_at = 0
        if self.explorer:
            self.explorer.start_again()

    def draw(self, shape: tuple[int, int], by_row: bool, widens: bool, rng: np.random.Generator) -> Batch:
        """Transitions in units of reward. `shape` is (updates, batch size), and `widens` is for advantage learning."""
        replay = self.replay
        explorer = self.explorer
        gamma = self._clock.gamma
        slots = replay.draw(rng, shape, self._clock.settings.recency, self.n_forgotten)
        if explorer:
            explorer.rebalance(slots, rng)
        n_step = round(self._clock.value_of("n_step"))
        # The bounds carry a reward further, and without the exploring actions that came between.
        if self.hindsight or (explorer and explorer.bounds is not None):
            n_step = 1
        batch = replay.transitions_at(slots, n_step, gamma, by_row, all_priors=self.is_cautious or widens)
        if self.hindsight:
            # Cached priors and exact backups are of the goals that were desired.
            batch = batch.without_priors()
            self.hindsight.relabel(batch, slots, gamma, rng)
        elif explorer and explorer.cells and explorer.cells.repeat:
            is_best = explorer.are_best(slots).astype(np.float32) if widens else None
            batch = batch._replace(is_best=is_best, bounds=explorer.bounds_after(replay.last_of(slots, n_step)))
        elif self.logged_share == 1:
            # With no env to correct them, the errors that a maximum picks would grow past any possible return.
            batch = batch._replace(bounds=np.broadcast_to(self._possible_values(gamma), (*shape, 2)))
        return batch

    def _possible_values(self, gamma: float) -> tuple[float, float]:
        """The least and the most that the replay's rewards can add up to, in one step or without end."""
        if self._reward_range[0] != self.replay.n_steps:
            rewards = self.replay.steps["reward"][: len(self.replay)]
            self._reward_range = self.replay.n_steps, float(rewards.min()), float(rewards.max())
        _, lowest, highest = self._reward_range
        horizon = 1 / max(1 - gamma, 1e-12)
        return min(lowest, horizon * lowest), max(highest, horizon * highest)

    def counters(self) -> Json:
        return {"next_review_at": self.next_review_at, "n_forgotten": self.n_forgotten} | asdict(self.caution)

    def describe(self) -> Json:
        return {
            "replay": self.replay.sizes(),
            "demonstrations": self.demonstrations and self.demonstrations.describe(),
            "explorer": self.explorer and self.explorer.describe(),
        }

    def arrays(self) -> Groups:
        own = {"replay": self.replay.arrays()}
        if self.explorer:
            own["explorer"] = self.explorer.arrays() | {"on_policy": np.array(self.on_policy, np.int64)}
        if self.hindsight:
            own["hindsight"] = self.hindsight.arrays()
        if self.demonstrations:
            own["demonstrations"] = self.demonstrations.replay.arrays()
        return own

    def restore(self, reader: Reader) -> None:
        saved = reader.manifest["fitted"]
        self.caution = Caution(**{spec.name: saved["counters"][spec.name] for spec in fields(Caution)})
        if not saved["replay"]:
            self.caution.forget(self.caution.logged_until)
            return
        self.n_forgotten = saved["counters"]["n_forgotten"]
        self.next_review_at = saved["counters"]["next_review_at"]
        self.replay.restore(saved["replay"], reader)
        if self.hindsight:
            self.hindsight.restore(reader.read_group("hindsight"))
        if saved["demonstrations"]:
            self.demonstrations = Demonstrations.restored(saved["demonstrations"], self.replay.layout, reader)
        if self.explorer and saved["explorer"]:
            arrays = reader.read_group("explorer")
            self.on_policy.extend(arrays.pop("on_policy").tolist())
            self.explorer.restore(saved["explorer"], arrays)
