"""All that a fitted agent holds: how it acts, takes in experience and is saved. Each family fills in the rest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kerashyper.archive import Groups, Reader
from kerashyper.envs.actions import DEFAULT_BINS, Code, action_codec
from kerashyper.envs.connection import Connection
from kerashyper.envs.drivers import Outcome
from kerashyper.envs.observations import Encoded, ObservationCodec, n_bytes
from kerashyper.envs.source import Task
from kerashyper.exploration import Course
from kerashyper.locks import Locks
from kerashyper.replay import Seen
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


@dataclass(slots=True)
class Lane:
    """An episode under way, in one env or one stream."""

    seen: Seen
    lives: int | None = None
    sample: np.ndarray | None = None  # The value function that it follows: indices, or a table.
    course: Course = field(default_factory=Course)
    is_greedy: bool = False
    hold: Any = None  # While it repeats `action`.
    n_decisions: int = 0
    is_off_policy: bool = False  # Whether `action` was chosen against the values.
    forecast: Any = None
    serial: int = 0  # Its last step in the replay.
    total_reward: float = 0.0
    length: int = 0
    action: Code = 0
    outcome: Outcome | None = None  # What came of `action`, until it is recorded.
    arrival: Seen | None = None

    def advance(self, outcome: Outcome, arrival: Seen | None) -> bool:
        """Take a step, and say whether the episode has ended."""
        self.seen, self.lives = arrival or self.seen, self.lives if outcome.lives is None else outcome.lives
        self.total_reward += outcome.reward
        self.length += 1
        self.outcome = self.arrival = None
        return outcome.terminated or outcome.truncated


class Run(ABC):
    """Training, acting and evaluating each have a generator of their own, so that none disturbs another."""

    settings: Any  # A dataclass.
    n_updates: int
    index_dim: int
    emulators = 1

    def __init__(self, task: Task, seed: int, bins: int = DEFAULT_BINS) -> None:
        self.task, self.seed, self.connection, self.locks = task, seed, Connection(None), Locks()
        self.observations = ObservationCodec(task.observation_space)
        self.actions = action_codec(task.action_space, bins)
        streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
        self.rngs = dict(zip(("weights", "training", "acting", "evaluation"), streams, strict=True))
        self.lanes: dict[Hashable, Lane] = {}
        self.history: dict[str, list] = {name: [] for name in _HISTORY_TYPES}
        self.evaluations: list[dict[str, float]] = []
        self.metadata: dict[str, Any] = {}
        self.n_steps, self.stop_requested = 0, False
        self.is_observing = False  # Whether the last step came from the user's own loop.
        self.most_lanes = min(MOST_STREAMS, STREAM_BYTES // n_bytes(self.observations.parts) + 1)

    @abstractmethod
    def moments(self, encoded: list[Encoded]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each value, of shape (observations, actions), in units of reward."""

    def look(self, seen: Sequence[Seen]) -> None:  # noqa: B027  A table has nothing to work out.
        """Work out, for many observations at once, what `choose` needs of each."""

    @abstractmethod
    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        """Indices for one choice, a row each, with a leading 1."""

    def sample_of(self, indices: np.ndarray) -> np.ndarray:
        """The value function that these pick, in the form that `choose` takes."""
        return indices

    @abstractmethod
    def choose(self, seen: Seen, sample: np.ndarray, rng: np.random.Generator) -> Code:
        """The action to try under a sampled value function."""

    def explore_once(self, seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator) -> Code:
        """The action for an `act` that explores with these indices."""
        return self.choose(seen, self.sample_of(indices), rng)

    @abstractmethod
    def explore(self, lanes: Sequence[Lane], rng: np.random.Generator, is_training: bool) -> list[Code]:
        """Each lane's next action. A lane draws a new sample when one is due."""

    @abstractmethod
    def store(self, lane: Lane, action: Code, outcome: Outcome, arrival: Seen | None) -> None: ...

    def receive(self, seen: Sequence[Seen]) -> None:  # noqa: B027
        """Prepare observations that come from training."""

    def figures(self, lane: Lane) -> dict[str, float]:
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

    def check(self, outcome: Outcome) -> Any:
        """An outcome's observation as `Seen`, or None for a terminal one, which may be anything."""
        if outcome.terminated:
            return None
        allowed = self.actions.mask(outcome.observation, outcome.mask, live=not outcome.truncated)
        # The env may reuse its arrays.
        return Seen([part.copy() for part in self.observations.encode(outcome.observation)], allowed)

    def begin(self, outcomes: list[Outcome], seen: list[Seen]) -> None:
        """Start an episode in each lane of `outcomes`."""
        self.receive(seen)
        self.lanes |= {outcome.lane: Lane(each, outcome.lives) for outcome, each in zip(outcomes, seen, strict=True)}

    def arrive(self, outcomes: list[Outcome], seen: list[Seen | None]) -> None:
        """Hold what came of the last action in each lane of `outcomes`, for `record`."""
        self.receive([each for each in seen if each is not None])
        for outcome, arrival in zip(outcomes, seen, strict=True):
            lane = self.lanes[outcome.lane]
            lane.outcome, lane.arrival = outcome, arrival

    def record(self, outcomes: list[Outcome]) -> list[Episode]:
        """Store these steps, which have arrived, and return the episodes that they ended."""
        episodes = []
        for outcome in outcomes:
            lane = self.lanes[outcome.lane]
            self.store(lane, lane.action, outcome, lane.arrival)
            self.n_steps, self.is_observing = self.n_steps + 1, isinstance(outcome.lane, tuple)
            if lane.advance(outcome, lane.arrival):
                episodes.append(Episode(lane.total_reward, lane.length, self.n_steps))
                figures = dict.fromkeys(FIGURES, math.nan) | self.figures(lane)
                for column, value in zip(self.history.values(), (*episodes[-1], *figures.values()), strict=True):
                    column.append(value)
                del self.lanes[outcome.lane]
        return episodes

    def observe(self, start: Outcome, action: Any, outcome: Outcome) -> None:
        """Store a transition from the user. It joins its stream's last if it begins exactly as that one ended."""
        before, after, code = self.check(start), self.check(outcome), self.actions.encode(action)
        if before.allowed is not None and not self.actions.allows(before.allowed, code):
            raise ValueError(f"The action {action!r} is forbidden by `action_mask`.")
        # Putting the lane back at the end keeps the streams in the order of their last use.
        lane = self.lanes.pop(start.lane, None)
        if lane is not None and all(map(np.array_equal, lane.seen.encoded, before.encoded)):
            self.lanes[start.lane] = lane
        else:
            self.begin([start], [before])
        self.lanes[start.lane].action = code
        self.arrive([outcome], [after])
        self.record([outcome])
        if len(self.lanes) > self.most_lanes:
            streams = [key for key in self.lanes if isinstance(key, tuple)]
            for key in streams[: len(streams) // 4]:
                del self.lanes[key]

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
