"""All that a fitted agent holds: how it acts, takes in experience and is saved. Each family fills in the rest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from kerashyper.agents.lanes import Lanes, Streams
from kerashyper.archive import Groups, Reader
from kerashyper.envs.actions import DEFAULT_BINS, Code, action_codec
from kerashyper.envs.connection import Connection
from kerashyper.envs.drivers import Outcomes
from kerashyper.envs.observations import Encoded, ObservationCodec, n_bytes
from kerashyper.envs.seen import Seen
from kerashyper.envs.source import Task
from kerashyper.locks import Locks
from kerashyper.settings import to_json

FIGURES = ("greedy_return", "predicted_value", "realised_value", "spread")  # Only some episodes measure these.
_HISTORY_TYPES = {"return": "float64", "length": "int64", "step": "int64"} | dict.fromkeys(FIGURES, "float64")
MOST_STREAMS, STREAM_BYTES = 100_000, 1 << 28


class Episode(NamedTuple):
    """A finished training episode.

    Attributes:
        total_reward: Its true return: not clipped, scaled or discounted.
        length: Its number of steps.
        step: The agent's step count when it ended.
    """

    total_reward: float
    length: int
    step: int


# For each of some steps: None, or the row of the history for the episode that it ended, but for its "step".
Endings = list[dict[str, Any] | None]


class Run(ABC):
    """Training, acting and evaluating each have a generator of their own, so that none disturbs another."""

    settings: Any  # A dataclass.
    n_updates: int
    index_dim: int
    emulators = 1

    def __init__(self, task: Task, seed: int, bins: int = DEFAULT_BINS, halves: bool = False) -> None:
        self.task, self.seed, self.connection, self.locks = task, seed, Connection(None), Locks()
        self.observations = ObservationCodec(task.observation_space, halves)
        self.actions = action_codec(task.action_space, bins)
        streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
        self.rngs = dict(zip(("weights", "training", "acting", "evaluation"), streams, strict=True))
        self.lanes = self.new_lanes(1)
        most_streams = min(MOST_STREAMS, STREAM_BYTES // n_bytes(self.observations.parts) + 1)
        self.streams = Streams(most_streams, self.observations.parts, self.actions.first)
        self.in_hand: Endings = []  # Steps that are stored and not yet counted.
        self.history: dict[str, list] = {name: [] for name in _HISTORY_TYPES}
        self.evaluations: list[dict[str, float]] = []
        self.metadata: dict[str, Any] = {}
        self.n_steps, self.stop_requested = 0, False
        self.is_observing = False  # Whether the last step came from the user's own loop.

    def new_lanes(self, count: int) -> Lanes:
        return Lanes(count, self.observations.parts, self.actions.first)

    @abstractmethod
    def moments(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each value, of shape (observations, actions), in units of reward."""

    def means(self, encoded: Encoded) -> np.ndarray:
        return self.moments(encoded)[0]

    def greedy(self, seen: Seen) -> np.ndarray:
        return self.actions.best(self.means(seen.encoded)[..., None], seen.allowed)

    def look(self, seen: Seen) -> None:  # noqa: B027  A table has nothing to work out.
        """Work out what exploring needs of each observation."""

    @abstractmethod
    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        """Indices for one choice, a row each, with a leading 1."""

    @abstractmethod
    def explore_once(self, seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator) -> Code:
        """The action for an `act` that explores with these indices. `seen` holds one observation."""

    @abstractmethod
    def explore(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        """The next action of each of these lanes. A lane draws a new sample when one is due."""

    @abstractmethod
    def store(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> None:
        """Keep these steps, and move the lanes on to their `arrivals`, which are as `check` gives them."""

    def receive(self, seen: Seen) -> None:  # noqa: B027
        """Prepare observations that come from training."""

    def figures(self, lanes: Lanes, row: int) -> dict[str, float]:
        """Those of `FIGURES` that an episode has measured, once it has ended."""
        return {}

    def learn_on_schedule(self, n_new_steps: int) -> None:  # noqa: B027  A planner learns as it stores.
        """Make the updates that these steps call for."""

    def learn_offline(self, most: int) -> int:
        """Make a few updates with no new step, and say how many."""
        raise NotImplementedError

    def end_fit(self) -> None:  # noqa: B027
        """Called as a `fit` ends, before its callbacks are."""

    def check_room_for(self, n_lanes: int) -> None:  # noqa: B027  Only a replay can be too small.
        """Refuse more envs side by side than the agent can follow."""

    def settings_now(self) -> Any:
        return self.settings

    def check(self, outcomes: Outcomes) -> Seen | None:
        """The observations of the lanes that have not terminated, if any. A terminal one may be anything."""
        if not (going := [at for at, is_terminal in enumerate(outcomes.terminated.tolist()) if not is_terminal]):
            return None
        allowed = None
        if masks := outcomes.masks:
            allowed = self.actions.stacked(
                [self.actions.mask(None, masks[at], not outcomes.truncated[at]) for at in going]
            )
        if outcomes.places is None:
            # The env may reuse its arrays.
            return Seen([part[None].copy() for part in self.observations.encode(outcomes.observations)], allowed)
        return Seen(self.observations.encode_batch(outcomes.observations, outcomes.places[going]), allowed)

    def begin(self, lanes: Lanes, starts: Outcomes, seen: Seen) -> None:
        self.receive(seen)
        lanes.begin(starts.lanes, seen)

    def record(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> Endings:
        """Store a step of each lane in `outcomes`. They become part of the history once they are counted."""
        self.store(lanes, actions, outcomes, arrivals)
        self.is_observing = lanes is not self.lanes
        endings: Endings = [None] * len(actions)
        for position in lanes.advance(outcomes):
            row = outcomes.lanes.item(position)
            totals = {"return": lanes.total_reward.item(row), "length": lanes.length.item(row)}
            endings[position] = totals | self.figures(lanes, row)
            lanes.is_live[row] = False
        return endings

    def count(self, endings: Endings) -> list[Episode]:
        """Add steps to `n_steps`, and return the episodes that they ended."""
        episodes = []
        for step, ending in enumerate(endings, self.n_steps + 1):
            if ending:
                episodes.append(Episode(ending["return"], ending["length"], step))
                for name, column in self.history.items():
                    column.append(step if name == "step" else ending.get(name, math.nan))
        self.n_steps += len(endings)
        return episodes

    def observe(self, stream: Hashable, start: Outcomes, action: Any, outcome: Outcomes) -> None:
        """Store a transition from the user. It joins its stream's last if it begins exactly as that one ended."""
        before, after, code = self.check(start), self.check(outcome), self.actions.encode(action)
        assert before is not None
        if before.allowed is not None and not self.actions.allows(before.allowed[0], code):
            raise ValueError(f"The action {action!r} is forbidden by `action_mask`.")
        row = self.streams.row_of(stream)
        lanes, rows = self.streams.lanes, np.array([row])
        if not (lanes.is_live[row] and all(map(np.array_equal, lanes.seen.take(rows).encoded, before.encoded))):
            self.begin(lanes, start._replace(lanes=rows), before)
        if self.count(self.record(lanes, np.array([code]), outcome._replace(lanes=rows), after)):
            self.streams.close(stream)

    def describe(self, with_replay: bool) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        return {
            "task": self.task.to_json(),
            "settings": to_json(vars(self.settings)),
            "seed": self.seed,
            "torso": None,
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "evaluations": self.evaluations,
            "metadata": self.metadata,
        }

    def arrays(self, with_replay: bool) -> Groups:
        return {"history": {name: np.array(column, _HISTORY_TYPES[name]) for name, column in self.history.items()}}

    def restore(self, reader: Reader) -> None:
        """Turn a new run, made with the saved task, settings and seed, into the saved one."""
        saved = reader.manifest["fitted"]
        for name, rng in self.rngs.items():
            rng.bit_generator.state = saved["generators"][name]
        self.evaluations, self.metadata = saved["evaluations"], saved["metadata"]
        self.history = {name: reader.read(f"history/{name}").tolist() for name in _HISTORY_TYPES if name not in FIGURES}
        for name in FIGURES:
            is_saved = reader.manifest["version"] >= 7
            column = reader.read(f"history/{name}").tolist() if is_saved else [math.nan] * len(self.history["step"])
            # Lists are equal only if their NaNs are one object.
            self.history[name] = [math.nan if math.isnan(value) else value for value in column]
