"""A neural agent's run: its parts, what each step gives them, and when it updates."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np

from kerashyper import checks, migrations
from kerashyper.agents.lanes import Lanes
from kerashyper.agents.neural import density, strides
from kerashyper.agents.neural.clock import Clock
from kerashyper.agents.neural.experience import Experience
from kerashyper.agents.neural.policy import NeuralPolicy
from kerashyper.agents.neural.support import Support
from kerashyper.agents.neural.trainer import Trainer
from kerashyper.agents.neural.values import Values
from kerashyper.agents.run import Run
from kerashyper.envs.drivers import Outcomes
from kerashyper.envs.source import Task
from kerashyper.exploration import Course
from kerashyper.features import Features
from kerashyper.learner import Update
from kerashyper.networks import Blueprint, hypermodel_network
from kerashyper.networks.user_torsos import torso_config
from kerashyper.nn.indices import IndexDistribution, IndexStream
from kerashyper.runtime.archive import Groups, Json, Reader
from kerashyper.settings import Settings
from kerashyper.spaces.seen import Seen

_OF_THE_REPLAY = ("cache_prior", "buffer_size")
MIN_CALIBRATION = 32  # Fewer steps than this say too little about any scale.


class NeuralRun(Run):
    """The `policy` acts on the `values`, and the `trainer` fits those to the `experience`."""

    policy: NeuralPolicy

    def __init__(
        self, task: Task, seed: int, settings: Settings, torso: Callable | None, make: Callable[[Blueprint], Update]
    ) -> None:
        features = Features(task, settings)
        super().__init__(features, seed)
        self.streams.most = min(self.streams.most, max(settings.buffer_size, 1000))
        self.clock = Clock(settings, self.history)
        self.experience = Experience(features, self.clock)
        self.replay = self.experience.replay
        self._torso = torso
        self._stream_seed = int(self.rngs["training"].integers(2**63))
        self._perturbations = IndexStream(IndexDistribution("sphere", settings.index_dim), self._stream_seed + 1)
        self._build(make)
        self.if_sparse: Settings | None = None  # Those with no actor, until the first rewards have decided.
        self.support = Support()
        self.updates_owed = 0.0
        self.keeps_gamma = False  # Whether the user chose it.

    def _build(self, make: Callable[[Blueprint], Update]) -> None:
        features = self.features
        update = make(Blueprint(features.parts, self.actions.n, self.settings.at(0), self._torso, self.rngs["weights"]))
        self.values = Values(update, features, self.clock, self.replay)
        self.learner = self.values.learner
        self.policy = NeuralPolicy(self.values, self.experience, self.clock, self.actions, self._stream_seed)
        self.trainer = Trainer(self.policy, self.rngs)

    def _settle_network(self, if_sparse: Settings) -> None:
        """Nothing has been learnt yet, so only the steps are kept."""
        self.if_sparse = None
        if not (self.values.calibrated or density.has_dense_rewards(self.replay, if_sparse.bins)):
            scores = self.policy.scores
            self.clock.settings = replace(if_sparse, **{name: getattr(self.settings, name) for name in _OF_THE_REPLAY})
            self._build(lambda blueprint: Update(hypermodel_network(blueprint), blueprint.settings))
            self.policy.scores = scores

    @property
    def settings(self) -> Settings:
        return self.clock.settings

    def settings_now(self) -> Settings:
        return self.clock.now()

    @property
    def n_updates(self) -> int:
        return self.learner.n_updates

    def take_up(self, settings: Settings) -> None:
        """Change settings that do not shape the network."""
        self.clock.settings = settings
        if bool(settings.patience) != bool(self.experience.explorer):
            self.experience.renew_explorer()
            for lanes in self.all_lanes:
                lanes.is_greedy[:] = lanes.has_forecast[:] = False
                lanes.courses[:] = [Course() for _ in lanes.courses]

    @property
    def emulators(self) -> int:  # type: ignore[override]
        """No more than the replay can follow."""
        return min(self.settings.emulators, self.settings.buffer_size // (self.settings.at(0).n_step + 1))

    def check_room_for(self, n_lanes: int) -> None:
        checks.whole("buffer_size", self.settings.buffer_size, low=n_lanes * (self.settings.at(0).n_step + 1))

    def success(self, outcomes: Outcomes, position: int) -> float:
        """For a goal env that does not say, it is whether the last reward was that of a goal that is reached."""
        said = super().success(outcomes, position)
        judge = self.experience.hindsight and self.experience.hindsight.judge
        return float(outcomes.rewards[position] >= judge.best) if judge and math.isnan(said) else said

    def receive(self, seen: Seen) -> None:
        if self.values.calibrated:
            self.values.watch(seen.encoded)
            self.values.look(seen)

    def begin(self, lanes: Lanes, starts: Outcomes, seen: Seen) -> None:
        super().begin(lanes, starts, seen)
        if self.settings.life_loss_is_terminal:
            lanes.lose_lives(starts)

    def store(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> None:
        clock = self.clock
        if clock.settings.clip_rewards:
            outcomes = outcomes._replace(rewards=outcomes.rewards.clip(-1, 1))
        rows = outcomes.lanes
        terminal = lanes.lose_lives(outcomes) if clock.settings.life_loss_is_terminal else outcomes.terminated
        self.policy.realise(lanes, rows, outcomes.rewards, terminal)
        columns = {
            "action": actions,
            "reward": outcomes.rewards,
            "terminal": terminal,
            "perturbation": self._perturbations.at(self.history.n_steps, len(rows), 1)[:, 0, 1:],
        }
        ends = outcomes.terminated, outcomes.truncated
        if lanes is not self.lanes:
            self._settle_stride(1)  # The user's own steps are never given up.
        elif clock.stride > 1:
            is_over = strides.hold(lanes, outcomes, terminal, arrivals, clock.stride, clock.gamma)
            if not np.count_nonzero(is_over):
                return
            arrivals = arrivals and arrivals.take(is_over[~outcomes.terminated].nonzero()[0])
            rows = rows[is_over]
            ends = outcomes.terminated[is_over], outcomes.truncated[is_over]
            columns = {name: column[is_over] for name, column in columns.items()}
            columns |= {"reward": lanes.held_reward[rows], "repeats": lanes.n_held[rows] - 1}
            lanes.held_reward[rows] = lanes.n_held[rows] = 0
        # The greedy policy's returns end before any other action, as in Watkins's Q(λ). An explorer marks its own.
        if clock.settings.target_index == "mean" and not (self.experience.explorer and lanes is self.lanes):
            lanes.is_off_policy[rows] = self.policy.are_off_policy(lanes.seen.take(rows), columns["action"])
        if arrivals:
            self.receive(arrivals)
        self.experience.add(lanes, rows, columns, arrivals, ends)

    def _settle_stride(self, stride: int) -> None:
        """Held actions reach other states, and have other values. So the steps and scales so far are given up."""
        clock = self.clock
        if clock.settings.stride != "auto":
            return
        clock.settings = replace(clock.settings, stride=stride)
        if stride > 1:
            if not self.keeps_gamma:
                clock.settings = replace(clock.settings, gamma=clock.gamma ** (1 / stride))
            self.experience.forget(keep=0)
            self.values.calibrated = False

    def learn_on_schedule(self, n_new_steps: int) -> None:
        experience = self.experience
        if self.if_sparse and experience.n_remembered >= density.MEASURED_AFTER:
            self._settle_network(self.if_sparse)
        settings = self.clock.settings
        if settings.stride == "auto" and experience.n_remembered >= strides.MEASURED_AFTER:
            has_others_steps = experience.caution.n_logged or experience.demonstrations
            has_goals = self.features.goals is not None
            self._settle_stride(1 if has_others_steps else strides.best_stride(experience.explorer, has_goals))
        least = max(settings.learning_starts, MIN_CALIBRATION if self.values.has_scales_to_fix else 1)
        # An agent that was saved without its replay gathers a new one before it learns again.
        if experience.n_remembered - len(self.in_hand) >= least:
            self.updates_owed += n_new_steps * self.clock.value_of("updates_per_step")
            while self.updates_owed >= (size := self.clock.updates_per_call):
                self.updates_owed -= size
                self.learn(size)

    def learn_offline(self, most: int) -> int:
        # Each size of call is compiled anew, so the remainder goes one by one.
        size = self.clock.updates_per_call if most >= self.clock.updates_per_call else 1
        self.learn(size)
        return size

    def learn(self, n_updates: int, only_shown: bool = False) -> None:
        if self.experience.hindsight and self.connection.source and self.experience.n_remembered:
            self.experience.hindsight.connect(self.connection.env)
        self.trainer.learn(n_updates, self.all_lanes, only_shown)

    def end_fit(self) -> None:
        with self.locks:
            self.trainer.measure_value_error()

    def describe(self, with_replay: bool) -> Json:
        self.support.measure(self.policy)
        counters = self.experience.counters() | {
            "n_steps": self.n_steps,
            "n_drawn": self.policy.n_drawn,
            "next_greedy_at": self.policy.next_greedy_at,
            "updates_owed": self.updates_owed,
            "calibrated": self.values.calibrated,
            "value_error": self.values.error,
            "typical_spread": self.support.typical_spread,
        }
        stored = self.experience.describe()
        return {
            **super().describe(with_replay),
            **(stored if with_replay else dict.fromkeys(stored)),
            "torso": torso_config(self.learner.network.torso),
            "counters": counters,
            "normalizer": asdict(self.values.normalizer),
        }

    def arrays(self, with_replay: bool) -> Groups:
        stored = self.experience.arrays() if with_replay else {}
        return super().arrays(with_replay) | {"learner": self.learner.arrays()} | stored

    def restore(self, reader: Reader) -> None:
        migrations.upgrade_agent(reader, self.learner, self.replay)
        super().restore(reader)
        self.values.restore(reader)
        self.experience.restore(reader)
        counters = reader.manifest["fitted"]["counters"]
        self.policy.n_drawn = counters["n_drawn"]
        self.policy.next_greedy_at = counters["next_greedy_at"]
        self.updates_owed = counters["updates_owed"]
        self.support = Support(counters["typical_spread"])
