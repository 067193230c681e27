"""All that a fitted neural agent holds."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from kerashyper import checks
from kerashyper.agents.feed import Feed
from kerashyper.agents.fitted import Fitted, Groups, flatten
from kerashyper.agents.neural.policy import NeuralPolicy
from kerashyper.agents.neural.sampling_policy import SamplingPolicy
from kerashyper.agents.neural.trainer import NeuralTrainer
from kerashyper.archive import Reader
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.envs.source import Task
from kerashyper.learner import Learner
from kerashyper.networks import Blueprint, NonlinearNetwork
from kerashyper.networks.user_torsos import torso_config
from kerashyper.replay import Replay
from kerashyper.scaling import RewardScale
from kerashyper.settings import Settings

if TYPE_CHECKING:
    from kerashyper.agents.neural.agent import NeuralAgent

_COUNTERS = {
    "trainer": ("n_steps", "updates_owed", "calibrated"),
    "indices": ("n_drawn",),
    "learner": ("n_updates", "synced_at", "averaged_at"),
    "replay": ("n_slots", "n_transitions"),
}


class NeuralFitted(Fitted):
    def __init__(self, task: Task, settings: Settings, seed: int, method: "NeuralAgent", torso: Any) -> None:
        super().__init__(task, seed)
        observations, actions = ObservationCodec(task.observation_space), ActionCodec(task.action_space)
        parts, rng = observations.parts, self.rngs["training"]
        network = method.make_network(Blueprint(parts, actions.n, settings, torso, self.rngs["weights"]))
        self.learner = Learner(network, settings, method.make_update, convolutional=parts[0].kind == "image")
        policy_kind = SamplingPolicy if isinstance(network, NonlinearNetwork) else NeuralPolicy
        self.policy = policy_kind(observations, actions, self.learner)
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
        self.trainer = NeuralTrainer(self.policy, self.replay, rng)
        self.indices = self.trainer.indices
        self.feed = Feed(self.trainer)

    @property
    def settings(self) -> Settings:
        return self.learner.settings

    @property
    def n_updates(self) -> int:
        return self.learner.n_updates

    def check_room_for(self, n_lanes: int) -> None:
        checks.whole("buffer_size", self.settings.buffer_size, low=n_lanes * self.replay.slots_a_lane)

    def describe(self, with_replay: bool) -> dict[str, Any]:
        owners = [owner for owner in _COUNTERS if with_replay or owner != "replay"]
        counters = {owner: {name: getattr(getattr(self, owner), name) for name in _COUNTERS[owner]} for owner in owners}
        own = {"torso": self._torso_config(), "counters": counters, "reward_scale": asdict(self.policy.rewards)}
        return super().describe(with_replay) | own

    def _array_groups(self, with_replay: bool) -> Groups:
        """The learner's arrays are copies, and the others are views."""
        scaler = self.policy.scaler
        return {
            "learner": self.learner.arrays(),
            "scaler": {"centre": scaler.centre, "factor": scaler.factor} if scaler else {},
            "replay": self.replay.columns() if with_replay else {},
        }

    def _torso_config(self) -> dict[str, Any] | None:
        model = getattr(self.learner.network.torso, "model", None)
        return None if model is None else torso_config(model)

    def restore(self, reader: Reader) -> None:
        super().restore(reader)
        saved = reader.manifest["fitted"]
        for owner, counters in saved["counters"].items():
            for name in _COUNTERS[owner]:
                setattr(getattr(self, owner), name, counters[name])
        self.policy.rewards = RewardScale(**saved["reward_scale"])
        groups = self._array_groups("replay" in saved["counters"])
        reader.read_into(flatten(groups))
        self.learner.restore(groups["learner"])
