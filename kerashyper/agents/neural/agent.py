"""The parameters and methods that agents with a network share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import keras

from kerashyper import backend, checks
from kerashyper.agents import loop
from kerashyper.agents.agent import Agent
from kerashyper.agents.neural.fitted import NeuralFitted
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.envs.source import Task
from kerashyper.learner import Update
from kerashyper.networks import Blueprint, QNetwork
from kerashyper.networks.user_torsos import checked_torso
from kerashyper.replay import check_replay_fits, slot_bytes
from kerashyper.settings import DEFAULT_REPLAY_BYTES, FIXED_SETTINGS, Settings, preset_settings


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralAgent(Agent):
    """An agent that trains a network on a replay. A setting that is `None` comes from the preset.

    docs/settings.md says what each means, and gives its value in each preset.
    """

    preset: str = "auto"
    torso: Callable | None = None
    gamma: float | None = None
    n_step: int | None = None
    double_q: bool | None = None
    learning_rate: float | None = None
    table_boost: float | None = None
    adam_epsilon: float | None = None
    recency: float | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    learning_starts: int | None = None
    updates_per_step: float | None = None
    updates_per_call: int | None = None
    target_period: int | None = None
    target_rate: float | None = None
    cap_values: bool | None = None
    average_over: int | None = None
    layer_norm: bool | None = None
    sparse_updates: bool | None = None
    scale_observations: bool | None = None
    reward_scale: str | float | None = None
    clip_rewards: bool | None = None
    life_loss_is_terminal: bool | None = None
    mixed_precision: bool | None = None

    def adapt_preset(self, settings: Settings) -> Settings:
        """What this kind of agent changes in every preset. `settings` is a frozen dataclass."""
        return settings

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        raise NotImplementedError

    def make_update(self, network: QNetwork, settings: Settings) -> Update:
        """This kind of agent's target and loss."""
        return Update(network, settings)

    def _new_state(self, task: Task, seed: int) -> NeuralFitted:
        checked_torso("torso", self.torso)
        return NeuralFitted(task, self._resolve_settings(task), seed, self, self.torso)

    def _saved_state(self, task: Task, saved: dict[str, Any], torso: Any) -> NeuralFitted:
        # A point estimate's index_dim of 0 is not a value that a user may choose.
        chosen = saved["settings"] | {"index_dim": saved["settings"]["index_dim"] or None}
        # A setting that is newer than the file keeps its default, which turns it off.
        return NeuralFitted(task, Settings(index_dim=0).override(chosen), saved["seed"], self, torso)

    def _resolve_settings(self, task: Task) -> Settings:
        parts, n_actions = ObservationCodec(task.observation_space).parts, ActionCodec(task.action_space).n
        preset = self.adapt_preset(preset_settings(self.preset, parts, task.is_atari))
        settings = preset.override(self.get_params(deep=False))
        bytes_a_slot = slot_bytes(parts, n_actions, settings.index_dim, task.frame_stack)
        if self.buffer_size is None:
            settings = replace(
                settings, buffer_size=min(settings.buffer_size, int(DEFAULT_REPLAY_BYTES / bytes_a_slot))
            )
        check_replay_fits(settings.buffer_size, bytes_a_slot)
        return settings

    def _take_up(self, changed: list[str]) -> None:
        state = self._fitted
        # What is no setting, such as the preset or the torso, was used to build the agent.
        super()._take_up([name for name in changed if not hasattr(state.settings, name)])
        old, resolved = state.settings, self._resolve_settings(state.task)
        new = replace(old, **{name: getattr(resolved, name) for name in changed})
        super()._take_up([name for name in FIXED_SETTINGS if getattr(new, name) != getattr(old, name)])
        if new != old:
            state.learner.configure(new)
            for lane in state.trainer.lanes.values():
                lane.indices = state.trainer.draw_indices()

    def learn(self, updates: int) -> Self:
        """Make `updates` gradient steps on the transitions stored so far."""
        trainer, updates = self._fitted.trainer, checks.whole("updates", updates, low=0)
        self._apply_changed_params()
        if not len(trainer.replay.live_slots()):
            raise ValueError("There are no transitions to learn from. Call `observe` first.")
        size = trainer.updates_per_call
        # Each size of call is compiled anew, so the remainder goes one by one.
        for n_updates in [size] * (updates // size) + [1] * (updates % size):
            with loop.uninterrupted():
                trainer.learn(n_updates)
        return self

    @property
    def network_(self) -> keras.Model:
        """The greedy policy's network, with its weights as they are now. Changing them does not change the agent.

        It maps encoded, scaled observations to coefficients, in the agent's own unit of value.
        """
        return self._fitted.learner.publish()

    @property
    def loss_(self) -> float:
        """The mean loss of about the last 100 updates."""
        return self._fitted.learner.loss()

    @property
    def device_(self) -> str:
        """Where the weights are: `"cpu"`, `"gpu"` or another of the backend's devices."""
        return backend.device_of(self._fitted.learner.state.weights[0])
