"""All that a fitted agent holds, and how it takes in steps. Each family fills in the rest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from kerashyper.agents.history import Endings, History
from kerashyper.agents.lanes import Lanes, Streams
from kerashyper.agents.policy import Policy
from kerashyper.envs.connection import Connection
from kerashyper.envs.drivers import Outcomes
from kerashyper.features import Features, Past
from kerashyper.runtime.archive import Groups, Json, Reader
from kerashyper.runtime.locks import Locks
from kerashyper.settings.saving import to_json
from kerashyper.spaces.observations import n_bytes
from kerashyper.spaces.seen import Seen

MOST_STREAMS = 100_000
STREAM_BYTES = 1 << 28


class Run(ABC):
    """Training, acting and evaluating each have a generator of their own, so that none disturbs another."""

    policy: Policy
    emulators = 1

    def __init__(self, features: Features, seed: int) -> None:
        self.task = features.task
        self.seed = seed
        self.connection = Connection(None)
        self.locks = Locks()
        self.features = features
        self.observations = features.observations
        self.actions = features.actions
        streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
        self.rngs = dict(zip(("weights", "training", "acting", "evaluation"), streams, strict=True))
        self.lanes = self.new_lanes(1)
        most_streams = min(MOST_STREAMS, STREAM_BYTES // n_bytes(features.parts) + 1)
        self.streams = Streams(most_streams, features.parts, self.actions.first)
        self.in_hand: Endings = []  # Steps that are stored and not yet counted.
        self.history = History()
        self.stop_requested = False

    @property
    def n_steps(self) -> int:
        return self.history.n_steps

    @property
    def all_lanes(self) -> tuple[Lanes, Lanes]:
        return self.lanes, self.streams.lanes

    def new_lanes(self, count: int) -> Lanes:
        return Lanes(count, self.features.parts, self.actions.first)

    @property
    @abstractmethod
    def settings(self) -> Any:
        """A dataclass."""

    @property
    @abstractmethod
    def n_updates(self) -> int: ...

    @abstractmethod
    def store(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> None:
        """Keep these steps, and move the lanes on to their `arrivals`, which are as `check` gives them."""

    def receive(self, seen: Seen) -> None:  # noqa: B027
        """Prepare observations that come from training."""

    def success(self, outcomes: Outcomes, position: int) -> float:
        """1 or 0, for an episode that has ended at this position, if the env says; and otherwise NaN."""
        flag = np.asarray(outcomes.successes[position] if outcomes.successes else None)
        return float(flag.item()) if flag.size == 1 and flag.dtype.kind in "biuf" else math.nan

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
        seen.encoded = self.features.added_to(seen.encoded)
        self.receive(seen)
        lanes.begin(starts.lanes, seen)

    def add_features(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen) -> None:
        """Complete the `arrivals` that `check` gave for these steps, before the lanes move on to them."""
        past = None
        if self.features.memory:
            going = ~outcomes.terminated
            past = Past(lanes.seen.encoded[-1][outcomes.lanes[going]], actions[going], outcomes.rewards[going])
        arrivals.encoded = self.features.added_to(arrivals.encoded, past)

    def record(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> Endings:
        """Store a step of each lane in `outcomes`. They become part of the history once they are counted."""
        if self.features.n_added and arrivals:
            self.add_features(lanes, actions, outcomes, arrivals)
        self.store(lanes, actions, outcomes, arrivals)
        self.history.is_observing = lanes is not self.lanes
        endings: Endings = [None] * len(actions)
        for position in lanes.advance(outcomes):
            row = outcomes.lanes.item(position)
            endings[position] = self.policy.figures(lanes, row) | {
                "return": lanes.total_reward.item(row),
                "length": lanes.length.item(row),
                "success": self.success(outcomes, position),
            }
            lanes.is_live[row] = False
        return endings

    def observe(self, stream: Hashable, start: Outcomes, action: object, outcome: Outcomes) -> None:
        """Store a transition from the user. It joins its stream's last if it begins exactly as that one ended."""
        before = self.check(start)
        after = self.check(outcome)
        code = self.actions.encode(action)
        assert before is not None
        if before.allowed is not None and not self.actions.allows(before.allowed[0], code):
            raise ValueError(f"The action {action!r} is forbidden by `action_mask`.")
        row = self.streams.row_of(stream)
        lanes = self.streams.lanes
        rows = np.array([row])
        last = self.features.without(lanes.seen.take(rows).encoded)
        if not (lanes.is_live[row] and all(map(np.array_equal, last, before.encoded))):
            self.begin(lanes, start._replace(lanes=rows), before)
        if self.history.count(self.record(lanes, np.array([code]), outcome._replace(lanes=rows), after)):
            self.streams.close(stream)

    def describe(self, with_replay: bool) -> Json:
        """All but the arrays, as JSON."""
        return {
            "task": self.task.to_json(),
            "settings": to_json(vars(self.settings)),
            "seed": self.seed,
            "torso": None,
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "evaluations": self.history.evaluations,
            "metadata": self.history.metadata,
        }

    def arrays(self, with_replay: bool) -> Groups:
        return {"history": self.history.arrays()}

    def restore(self, reader: Reader) -> None:
        """Turn a new run, made with the saved task, settings and seed, into the saved one."""
        saved = reader.manifest["fitted"]
        for name, rng in self.rngs.items():
            rng.bit_generator.state = saved["generators"][name]
        self.history.restore(reader)
