"""All that a fitted agent holds, and how it is built, saved and restored."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np

from kerashyper.agents.feed import Feed
from kerashyper.agents.policy import Policy
from kerashyper.agents.trainer import Trainer
from kerashyper.archive import Reader
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.envs.source import Task
from kerashyper.envs.space_config import space_from_config, space_to_config
from kerashyper.learner import Learner
from kerashyper.replay import Replay
from kerashyper.scaling import RewardScale
from kerashyper.settings import Settings

_COUNTERS = {
    "trainer": ("n_steps", "updates_owed", "calibrated"),
    "indices": ("n_drawn",),
    "learner": ("n_updates", "synced_at", "averaged_at"),
    "replay": ("n_slots", "n_transitions"),
}


class Fitted:
    """The state of one run.

    Training, acting and evaluating each have a generator of their own, so that none disturbs another.
    """

    def __init__(self, task: Task, settings: Settings, seed: int, make_network: Callable, torso: Any) -> None:
        self.task, self.seed = task, seed
        streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
        self.rngs = dict(zip(("weights", "training", "acting", "evaluation"), streams, strict=True))
        observations, actions = ObservationCodec(task.observation_space), ActionCodec(task.action_space)
        parts, rng = observations.parts, self.rngs["training"]
        network = make_network(parts, actions.n, settings, torso, self.rngs["weights"])
        self.learner = Learner(network, settings, convolutional=parts[0].kind == "image")
        self.policy = Policy(observations, actions, self.learner)
        self.replay = Replay(
            parts,
            actions.n,
            settings.index_dim,
            settings.buffer_size,
            settings.n_step,
            settings.gamma,
            task.frame_stack,
            rng,
        )
        self.trainer = Trainer(self.policy, self.replay, rng)
        self.indices = self.trainer.indices
        self.feed = Feed(self.trainer)
        self.evaluations: list[dict[str, float]] = []
        self.metadata: dict[str, Any] = {}

    def describe(self, with_replay: bool) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        owners = [owner for owner in _COUNTERS if with_replay or owner != "replay"]
        return {
            "task": self.task._asdict() | {name: space_to_config(getattr(self.task, name)) for name in _SPACES},
            "settings": self.learner.settings.to_dict(),
            "seed": self.seed,
            "torso": self._torso_config(),
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "counters": {
                owner: {name: getattr(getattr(self, owner), name) for name in _COUNTERS[owner]} for owner in owners
            },
            "reward_scale": asdict(self.trainer.rewards),
            "n_episodes": len(self.trainer.history["return"]),
            "evaluations": self.evaluations,
            "metadata": self.metadata,
        }

    def arrays(self, with_replay: bool) -> dict[str, np.ndarray]:
        history = {name: np.array(column, _HISTORY_TYPES[name]) for name, column in self.trainer.history.items()}
        groups = {"learner": self.learner.arrays(), "history": history, **self._views(with_replay)}
        return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}

    def _views(self, with_replay: bool) -> dict[str, dict[str, np.ndarray]]:
        scaler = self.policy.scaler
        return {
            "scaler": {"centre": scaler.centre, "factor": scaler.factor} if scaler else {},
            "replay": self.replay.columns() if with_replay else {},
        }

    def _torso_config(self) -> dict[str, Any] | None:
        model = getattr(self.learner.network.torso, "model", None)
        if model is None:
            return None
        try:
            return keras.saving.serialize_keras_object(model)
        except (NotImplementedError, TypeError, ValueError) as error:
            warnings.warn(f"The torso has no Keras config, so `load` will need `torso=`: {error}", stacklevel=2)
            return {"class_name": type(model).__name__}

    @classmethod
    def restore(cls, reader: Reader, make_network: Callable, torso: Any) -> "Fitted":
        saved = reader.manifest["fitted"]
        task = Task(**saved["task"] | {name: space_from_config(saved["task"][name]) for name in _SPACES})
        # A point estimate's index_dim of 0 is not a value that a user may choose.
        index_dim = saved["settings"]["index_dim"]
        settings = replace(Settings(), index_dim=0).override(saved["settings"] | {"index_dim": index_dim or None})
        fitted = cls(task, settings, saved["seed"], make_network, torso)
        for name, rng in fitted.rngs.items():
            rng.bit_generator.state = saved["generators"][name]
        for owner, counters in saved["counters"].items():
            for name in _COUNTERS[owner]:
                setattr(getattr(fitted, owner), name, counters[name])
        fitted.trainer.rewards = RewardScale(**saved["reward_scale"])
        fitted.evaluations, fitted.metadata = saved["evaluations"], saved["metadata"]

        if saved["n_episodes"] * 8 > reader.n_bytes:
            raise ValueError(f"it is too small to hold {saved['n_episodes']:,} episodes")
        history = {name: np.zeros(saved["n_episodes"], dtype) for name, dtype in _HISTORY_TYPES.items()}
        groups = {
            "learner": fitted.learner.arrays(),
            "history": history,
            **fitted._views("replay" in saved["counters"]),
        }
        for group, arrays in groups.items():
            reader.read_into({f"{group}/{name}": array for name, array in arrays.items()})
        fitted.learner.restore(groups["learner"])
        fitted.trainer.history = {name: column.tolist() for name, column in history.items()}
        return fitted


_SPACES = ("observation_space", "action_space")
_HISTORY_TYPES = {"return": "float64", "length": "int64", "step": "int64"}
