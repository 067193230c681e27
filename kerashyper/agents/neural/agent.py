"""The parameters and methods that agents with a network share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import keras
import numpy as np

from kerashyper import backend, checks
from kerashyper.agents.agent import Agent
from kerashyper.agents.hooks import Callback
from kerashyper.agents.neural import offline
from kerashyper.agents.neural.policy import Scores
from kerashyper.agents.neural.run import NeuralRun
from kerashyper.envs.connection import Connection
from kerashyper.envs.memory import MOST_MEMORY, MOST_STACKED, USE_A_LONG_MEMORY
from kerashyper.envs.source import Task
from kerashyper.features import Features, Goals
from kerashyper.learner import Update
from kerashyper.logs import Log
from kerashyper.logs.log import as_log
from kerashyper.networks import Blueprint, QNetwork
from kerashyper.networks.user_torsos import checked_torso
from kerashyper.replay import Layout
from kerashyper.runtime.archive import Json
from kerashyper.runtime.interruptions import uninterrupted
from kerashyper.settings import Preset, Schedule, Settings
from kerashyper.settings.fields import FIXED_SETTINGS, SCHEDULED
from kerashyper.settings.presets import DEFAULT_REPLAY_BYTES, Kind, has_large_image, preset_settings


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralAgent(Agent[NeuralRun]):
    """An agent that trains a network on a replay. A setting that is `None` comes from the preset.

    docs/settings.md says what each means, and gives its value in each preset.
    """

    preset: str | Preset = "auto"
    torso: Callable | None = None
    memory: int | None = None
    gamma: float | Schedule | None = None
    n_step: int | Schedule | None = None
    double_q: bool | None = None
    learning_rate: float | Schedule | None = None
    adam_epsilon: float | None = None
    recency: float | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    learning_starts: int | None = None
    updates_per_step: float | Schedule | None = None
    updates_per_call: int | None = None
    target_period: int | None = None
    target_rate: float | None = None
    average_over: int | None = None
    layer_norm: bool | None = None
    sparse_updates: bool | None = None
    scale_observations: bool | None = None
    reward_scale: str | float | None = None
    clip_rewards: bool | None = None
    life_loss_is_terminal: bool | None = None
    mixed_precision: bool | None = None

    @property
    def _memory(self) -> int:
        chosen = getattr(self.preset, "changes", {}).get("memory", 1) if self.memory is None else self.memory
        return checks.whole("memory", chosen, high=MOST_MEMORY)

    @property
    def _n_stacked(self) -> int:
        return self._memory if self._memory <= MOST_STACKED else 1

    @property
    def _can_have_actor(self) -> bool:
        return False

    def adapt_preset(self, settings: Settings) -> Settings:
        """What this kind of agent changes in every preset. `settings` is a frozen dataclass."""
        return settings

    def make_network(self, blueprint: Blueprint) -> QNetwork:
        raise NotImplementedError

    def make_update(self, network: QNetwork, settings: Settings) -> Update:
        """This kind of agent's target and loss."""
        return Update(network, settings)

    def make_explorer(self) -> Scores | None:
        """None, or a function that takes the place of the count-based explorer and of sampled values.

        It is given the means and spreads of some observations' values, as NumPy arrays of shape (observations, actions)
        in units of reward, and a generator. It returns a score for each, and the best allowed action is taken.
        """
        return None

    def _new_run(self, task: Task, seed: int, saved: Json | None = None, log: Log | None = None) -> NeuralRun:
        backend.leave_a_core()
        if saved is None:
            settings = self._resolve_settings(task, log)
        else:
            # A user may not choose a point estimate's `index_dim` of 0.
            settings = Settings(index_dim=0).override(saved | {"index_dim": saved["index_dim"] or None})

        def make(blueprint: Blueprint) -> Update:
            return self.make_update(self.make_network(blueprint), blueprint.settings)

        run = NeuralRun(task, seed, settings, checked_torso("torso", self.torso), make)
        self._pass_choices_to(run)
        return run

    def _pass_choices_to(self, run: NeuralRun) -> None:
        run.keeps_gamma = self._is_chosen("gamma")
        run.policy.scores = self.make_explorer()
        if run.settings.actor_critic and "actor_critic" not in getattr(self.preset, "changes", ()):
            run.if_sparse = self._resolve_settings(run.task, may_have_actor=False)

    def _is_chosen(self, setting: str) -> bool:
        return getattr(self, setting) is not None or setting in getattr(self.preset, "changes", ())

    def _resolve_settings(self, task: Task, log: Log | None = None, may_have_actor: bool = True) -> Settings:
        plain = Features(task)
        parts = plain.parts
        dimensions = plain.actions.dimensions
        takes_actor = self._can_have_actor and dimensions.is_continuous
        n_joints = len(dimensions.sizes) if takes_actor and may_have_actor and log is None else 0
        kind = Kind(parts, task.is_atari, Goals.are_in(plain.observations), self._memory > MOST_STACKED, n_joints)
        preset = preset_settings(self.preset, kind)
        if log is not None:
            changes = getattr(self.preset, "changes", {})
            is_auto = getattr(self.preset, "name", self.preset) == "auto"
            own = preset.override({"gamma": self.gamma})
            preset = offline.for_log(own, log.transitions, is_auto, has_large_image(parts)).override(changes)
        if self.make_explorer() is not None:
            preset = replace(preset, patience=0.0)
        # The hook sees numbers, and a schedule stays wherever it leaves the number alone.
        start = preset.at(0)
        adapted = self.adapt_preset(start)
        kept = {name: getattr(preset, name) for name in SCHEDULED if getattr(adapted, name) == getattr(start, name)}
        settings = replace(adapted, **kept).override(self.get_params(deep=False))
        if settings.actor_critic and not takes_actor:
            raise ValueError(
                "`actor_critic=True` is for HyperFQI with its own network and update, and for actions that are "
                f"ranges of floats. Received: {type(self).__name__}, with {task.action_space!s:.200}"
            )
        # A user's torso is promised pixels from 0 to 1.
        if self.torso is not None:
            is_first = keras.config.image_data_format() == "channels_first"
            settings = replace(settings, scale_pixels=False, halve_pictures=False, channels_first=is_first)
        if self._is_chosen("buffer_size"):
            return settings
        room = int(DEFAULT_REPLAY_BYTES / Layout.of(Features(task, settings), settings).bytes_a_step())
        return replace(settings, buffer_size=min(settings.buffer_size, max(room, len(log or ()))))

    def _take_up(self, changed: list[str]) -> None:
        run = self.state_
        # What is no setting, such as the preset or the torso, was used to build the agent.
        super()._take_up([name for name in changed if not hasattr(run.settings, name)])
        old = run.settings
        resolved = self._resolve_settings(run.task, may_have_actor=old.actor_critic)
        new = replace(old, **{name: getattr(resolved, name) for name in changed})
        changed = [name for name in changed if getattr(new, name) != getattr(old, name)]
        super()._take_up([name for name in changed if name in FIXED_SETTINGS])
        if any(name not in SCHEDULED for name in changed):
            run.learner.configure(self.make_update(run.learner.network, new.at(run.n_steps)))
            for lanes in run.all_lanes:
                lanes.has_sample[:] = False
        run.take_up(new)
        self._pass_choices_to(run)

    def _fit_log(self, log: Log | None, steps: int | None, callbacks: list[Callback], afresh: bool) -> Self:
        steps = checks.whole("steps", offline.DEFAULT_UPDATES if steps is None else steps, low=0)
        if log is not None and self._n_stacked > 1:
            raise ValueError(f"A stack of {self._n_stacked} observations is not for logs. {USE_A_LONG_MEMORY}")
        given = log
        if log is not None and afresh:
            has_env = self.env is not None and as_log(self.env) is None
            connection = self._connect(self.env) if has_env else Connection(None)
            task = Task.of(connection.env) if has_env else log.task()
            if saved := next(filter(None, (each.saved_run() for each in callbacks)), None):
                self._resume(saved, connection, 1, task, partial(_check_same_log, saved, log))
                log = None if self.state_.experience.caution.n_logged else log
                steps = max(steps - self.n_steps_, 0)
            else:
                run = self._new_run(task, checks.seed(self.random_state), log=log)
                offline.store_log(run, log.transitions, self._is_chosen("n_step"))
                self._link(run, connection)
                log = None
        with uninterrupted(), self._locks:
            self._apply_changed_params()
            if log is not None:
                offline.store_log(self.state_, log.transitions, self._is_chosen("n_step"))
            self.interrupted_ = False
        self._describe(given, callbacks)
        return self._train(steps, callbacks, is_offline=True)

    def _imitate(self, run: NeuralRun, demonstrations: Log) -> None:
        if self._n_stacked > 1:
            raise ValueError(
                f"A stack of {self._n_stacked} observations is not for demonstrations. {USE_A_LONG_MEMORY}"
            )
        offline.store_demonstrations(run, demonstrations.transitions, demonstrations.has_rewards)

    def _has_only_a_log(self) -> bool:
        run = self.state_
        has_no_env = run.connection.source is None and (self.env is None or bool(as_log(self.env)))
        return bool(run.experience.caution.n_logged) and has_no_env

    def support(self, observations: object) -> np.ndarray:
        """How well experience supports the greedy action in each of a batch of observations, from 0 to 1.

        It is the posterior's spread that nine tenths of the stored actions are within, over this action's, up to 1.
        """
        run = self.state_
        with self._locks.acting:
            run.support.measure(run.policy)
        if not run.support.typical_spread:
            raise ValueError("`support` needs an agent with a posterior that has been trained, in an env or on a log.")
        if not (rows := run.observations.split(observations)):
            return np.zeros(0)
        seen = self._seen(rows)
        with self._locks.acting:
            return run.support.of(run.policy, seen)

    def novelty(self, observations: object) -> np.ndarray:
        """The spread that exploring follows, for each of a batch of observations: the largest of its actions'.

        It is 1 while an action has not been tried there, and then falls with the square root of the tries.
        """
        run = self.state_
        if (explorer := run.experience.explorer) is None:
            raise ValueError("`novelty` is the explorer's, and there is none with `patience=0`. See `q_values`.")
        if not (rows := run.observations.split(observations)):
            return np.zeros(0)
        seen = self._seen(rows)
        with self._locks.acting:
            return explorer.spreads(seen)

    def forget(self, keep: int = 0) -> Self:
        """Learn no more from the stored transitions but the newest `keep`, as after the world has changed.

        The weights stay. Training goes on once there are `learning_starts` transitions again.
        """
        run = self.state_
        with self._locks:
            run.experience.forget(checks.whole("keep", keep, low=0))
        return self

    def learn(self, updates: int) -> Self:
        """Make `updates` gradient steps on the transitions stored so far."""
        run = self.state_
        updates = checks.whole("updates", updates, low=0)
        self._apply_changed_params()
        if not run.experience.n_remembered:
            raise ValueError("There are no transitions to learn from. Call `observe` first.")
        while updates:
            with uninterrupted(), self._locks:
                updates -= run.learn_offline(updates)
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


def _check_same_log(path: Path, log: Log, saved: NeuralRun) -> None:
    if not saved.experience.caution.has_stored(log.transitions):
        raise ValueError(
            f"{path} holds a run on another log. Give each its own file, or to add this log to that run, use "
            "kerashyper.load(path).partial_fit(log)."
        )
