"""The parameters and methods that agents with a network share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import keras

from kerashyper import backend, checks
from kerashyper.agents.agent import Agent
from kerashyper.agents.neural.run import NeuralRun
from kerashyper.envs.actions import action_codec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.envs.source import Task
from kerashyper.interruptions import uninterrupted
from kerashyper.learner import Update
from kerashyper.networks import Blueprint, QNetwork
from kerashyper.networks.user_torsos import checked_torso
from kerashyper.replay import Layout
from kerashyper.schedules import Schedule
from kerashyper.settings import DEFAULT_REPLAY_BYTES, FIXED_SETTINGS, SCHEDULED, Preset, Settings, preset_settings


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralAgent(Agent[NeuralRun]):
    """An agent that trains a network on a replay. A setting that is `None` comes from the preset.

    docs/settings.md says what each means, and gives its value in each preset.
    """

    preset: str | Preset = "auto"
    torso: Callable | None = None
    gamma: float | Schedule | None = None
    n_step: int | Schedule | None = None
    double_q: bool | None = None
    learning_rate: float | Schedule | None = None
    table_boost: float | None = None
    adam_epsilon: float | None = None
    recency: float | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    learning_starts: int | None = None
    updates_per_step: float | Schedule | None = None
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

    def _new_run(self, task: Task, seed: int, saved: dict[str, Any] | None = None) -> NeuralRun:
        backend.leave_a_core()
        if saved is None:
            settings = self._resolve_settings(task)
        else:
            # A setting that is newer than the file keeps its default. A user may not choose a point estimate's 0.
            settings = Settings(index_dim=0).override(saved | {"index_dim": saved["index_dim"] or None})

        def make(blueprint: Blueprint) -> Update:
            return self.make_update(self.make_network(blueprint), blueprint.settings)

        return NeuralRun(task, seed, settings, checked_torso("torso", self.torso), make)

    def _resolve_settings(self, task: Task) -> Settings:
        parts, actions = ObservationCodec(task.observation_space).parts, action_codec(task.action_space, bins=2)
        preset = preset_settings(self.preset, parts, task.is_atari, actions)
        # The hook sees numbers, and a schedule stays wherever it leaves the number alone.
        adapted = self.adapt_preset(start := preset.at(0))
        kept = {name: getattr(preset, name) for name in SCHEDULED if getattr(adapted, name) == getattr(start, name)}
        settings = replace(adapted, **kept).override(self.get_params(deep=False))
        # A user's torso is promised pixels from 0 to 1.
        if self.torso is not None:
            is_first = keras.config.image_data_format() == "channels_first"
            settings = replace(settings, scale_pixels=False, channels_first=is_first)
        if self.buffer_size is not None or "buffer_size" in getattr(self.preset, "changes", ()):
            return settings
        room = int(DEFAULT_REPLAY_BYTES / Layout.of(task, settings).bytes_a_step())
        return replace(settings, buffer_size=min(settings.buffer_size, room))

    def _take_up(self, changed: list[str]) -> None:
        run = self.state_
        # What is no setting, such as the preset or the torso, was used to build the agent.
        super()._take_up([name for name in changed if not hasattr(run.settings, name)])
        old, resolved = run.settings, self._resolve_settings(run.task)
        new = replace(old, **{name: getattr(resolved, name) for name in changed})
        changed = [name for name in changed if getattr(new, name) != getattr(old, name)]
        super()._take_up([name for name in changed if name in FIXED_SETTINGS])
        if any(name not in SCHEDULED for name in changed):
            run.learner.configure(self.make_update(run.learner.network, new.at(run.n_steps)))
            for lane in run.lanes.values():
                lane.sample = None
        run.settings = new

    def learn(self, updates: int) -> Self:
        """Make `updates` gradient steps on the transitions stored so far."""
        run, updates = self.state_, checks.whole("updates", updates, low=0)
        self._apply_changed_params()
        if not len(run.replay):
            raise ValueError("There are no transitions to learn from. Call `observe` first.")
        size = run.updates_per_call
        # Each size of call is compiled anew, so the remainder goes one by one.
        for n_updates in [size] * (updates // size) + [1] * (updates % size):
            with uninterrupted(), self._locks:
                run.learn(n_updates)
        return self

    @property
    def network_(self) -> keras.Model:
        """The greedy policy's network, with its weights as they are now. Changing them does not change the agent.

        It maps encoded, scaled observations to coefficients, in the agent's own unit of value.
        """
        with self._locks:
            return self.state_.learner.publish()

    @property
    def loss_(self) -> float:
        """The mean loss of about the last 100 updates."""
        with self._locks.acting:
            return self.state_.learner.figure("loss")

    @property
    def device_(self) -> str:
        """Where the weights are: `"cpu"`, `"gpu"` or another of the backend's devices."""
        with self._locks.acting:
            return backend.device_of(self.state_.learner.state.figures["loss"])
