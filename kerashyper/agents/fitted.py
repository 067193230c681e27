"""What every fitted agent holds, and how it is saved and restored."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kerashyper.agents.feed import Feed
from kerashyper.archive import Reader
from kerashyper.envs.source import Task
from kerashyper.envs.space_config import space_from_config, space_to_config

_SPACES = ("observation_space", "action_space")
_HISTORY_TYPES = {"return": "float64", "length": "int64", "step": "int64"}
Groups = dict[str, dict[str, np.ndarray]]


class Fitted(ABC):
    """The state of one run.

    Training, acting and evaluating each have a generator of their own, so that none disturbs another.
    """

    policy: Any
    trainer: Any
    feed: Feed

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
        self.rngs = dict(zip(("weights", "training", "acting", "evaluation"), streams, strict=True))
        self.evaluations: list[dict[str, float]] = []
        self.metadata: dict[str, Any] = {}

    @property
    @abstractmethod
    def settings(self) -> Any:
        """A dataclass."""

    @property
    @abstractmethod
    def n_updates(self) -> int: ...

    @abstractmethod
    def _array_groups(self, with_replay: bool) -> Groups: ...

    def check_room_for(self, n_lanes: int) -> None:  # noqa: B027  Only a replay can be too small.
        """Refuse more envs side by side than the agent can follow."""

    def describe(self, with_replay: bool) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        return {
            "task": self.task._asdict() | {name: space_to_config(getattr(self.task, name)) for name in _SPACES},
            "settings": vars(self.settings),
            "seed": self.seed,
            "torso": None,
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "n_episodes": len(self.trainer.history["return"]),
            "evaluations": self.evaluations,
            "metadata": self.metadata,
        }

    def arrays(self, with_replay: bool) -> dict[str, np.ndarray]:
        history = {name: np.array(column, _HISTORY_TYPES[name]) for name, column in self.trainer.history.items()}
        return flatten({"history": history, **self._array_groups(with_replay)})

    def restore(self, reader: Reader) -> None:
        """Turn a new state, made with the saved task, settings and seed, into the saved one."""
        saved = reader.manifest["fitted"]
        for name, rng in self.rngs.items():
            rng.bit_generator.state = saved["generators"][name]
        self.evaluations, self.metadata = saved["evaluations"], saved["metadata"]
        if saved["n_episodes"] * 8 > reader.n_bytes:
            raise ValueError(f"it is too small to hold {saved['n_episodes']:,} episodes")
        history = {name: np.zeros(saved["n_episodes"], dtype) for name, dtype in _HISTORY_TYPES.items()}
        reader.read_into(flatten({"history": history}))
        self.trainer.history = {name: column.tolist() for name, column in history.items()}


def flatten(groups: Groups) -> dict[str, np.ndarray]:
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def saved_task(saved: dict[str, Any]) -> Task:
    return Task(**saved["task"] | {name: space_from_config(saved["task"][name]) for name in _SPACES})
