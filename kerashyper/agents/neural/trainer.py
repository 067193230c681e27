"""Storing experience in the replay, and updating the network on schedule."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerashyper.agents.neural.policy import NeuralPolicy
from kerashyper.agents.trainer import Episode, Seen, Trainer
from kerashyper.envs.drivers import Outcome
from kerashyper.indices import IndexStream
from kerashyper.replay import Replay, Trail
from kerashyper.settings import Settings

MIN_CALIBRATION = 32  # Fewer steps than this say too little about any scale.
DIVERGENCE_CHECK_PERIOD = 2000


@dataclass(slots=True)
class Lane:
    """An episode under way."""

    trail: Trail
    indices: np.ndarray
    appraisal: Any
    allowed: np.ndarray | None
    lives: int | None
    total_reward: float = 0.0
    length: int = 0


class NeuralTrainer(Trainer):
    """Chooses exploring actions, stores what follows, and updates on schedule.

    Until `learning_starts` it acts at random and stores raw observations. Then it fixes the scales of the
    observations and the prior, and from there on stores each observation scaled, with the prior's output.
    """

    policy: NeuralPolicy

    def __init__(self, policy: NeuralPolicy, replay: Replay, rng: np.random.Generator) -> None:
        super().__init__(policy)
        self.learner, self.replay, self.rng = policy.learner, replay, rng
        self.indices = IndexStream(self.learner.distribution, int(rng.integers(2**63)))
        self.updates_owed = 0.0
        self.calibrated = False

    @property
    def settings(self) -> Settings:
        return self.learner.settings

    @property
    def updates_per_call(self) -> int:
        """The target network is synchronized only between calls."""
        return min(self.learner.settings.updates_per_call, self.learner.settings.target_period)

    def draw_indices(self) -> np.ndarray:
        return self.indices.draw(self.learner.settings.optimism)

    def begin(self, outcomes: list[Outcome], seen: list[Any]) -> None:
        for outcome, (encoded, appraisal, prior, allowed) in zip(outcomes, self._look(seen), strict=True):
            trail = self.replay.begin(encoded, prior, allowed)
            indices = self.draw_indices()
            self.lanes[outcome.lane] = Lane(trail, indices, appraisal, allowed, outcome.lives)

    def choose(self, key: Any) -> int:
        lane = self.lanes.get(key)
        if lane is None:
            return 0
        if lane.appraisal is None:
            return self.policy.random_action(self.rng, lane.allowed)
        # An index lasts as long as the discount looks ahead, so that a long episode tries more than one.
        settings = self.learner.settings
        if settings.resample == "step" or (settings.resample == "episode" and self.rng.random() > settings.gamma):
            lane.indices = self.draw_indices()
        return self.policy.explore(lane.appraisal, lane.allowed, lane.indices, self.rng, self.n_steps)

    def record(self, outcomes: list[Outcome], seen: list[Seen | None], actions: Any) -> list[Episode]:
        settings = self.learner.settings
        episodes: list[Episode] = []
        looks = iter(self._look([each for each in seen if each is not None]))
        for outcome in outcomes:
            lane, reward, terminal = self.lanes[outcome.lane], outcome.reward, outcome.terminated
            if settings.clip_rewards:
                reward = min(max(reward, -1.0), 1.0)
            if outcome.terminated:
                self.replay.extend(lane.trail, actions[outcome.lane], reward, True)
            else:
                if settings.life_loss_is_terminal and outcome.lives is not None:
                    terminal, lane.lives = (lane.lives is not None and outcome.lives < lane.lives, outcome.lives)
                encoded, lane.appraisal, prior, lane.allowed = next(looks)
                self.replay.extend(lane.trail, actions[outcome.lane], reward, terminal, encoded, prior, lane.allowed)
            self.policy.rewards.watch(reward, outcome.terminated)
            self._count(outcome, episodes)
        return episodes

    def _look(self, seen: list[Seen]) -> list[tuple]:
        if not self.calibrated or not seen:
            return [(encoded, None, 0.0, allowed) for encoded, allowed in seen]
        policy = self.policy
        if policy.scaler is not None:
            for encoded, _ in seen:
                policy.scaler.watch(encoded[-1])
        scaled = [policy.scale(encoded) for encoded, _ in seen]
        appraisal, priors = policy.look(scaled)
        return [(scaled[row], appraisal[row], priors[row], seen[row].allowed) for row in range(len(seen))]

    def learn_on_schedule(self, n_new_steps: int) -> None:
        settings = self.learner.settings
        # An agent that was saved without its replay gathers a new one before it learns again.
        if self.replay.n_transitions < max(settings.learning_starts, 1):
            return
        if not self.calibrated and self.replay.n_transitions < MIN_CALIBRATION and self._has_scales():
            return
        self.updates_owed += n_new_steps * settings.updates_per_step
        while self.updates_owed >= (size := self.updates_per_call):
            self.updates_owed -= size
            self.learn(size)

    def learn(self, n_updates: int) -> None:
        """Make `n_updates` updates in one compiled call."""
        if not self.calibrated:
            self._calibrate()
        settings, learner = self.settings, self.learner
        shape = (n_updates, settings.batch_size)
        batch = self.replay.sample(shape, settings.recency)
        if settings.target_index == "acting" and self.lanes:
            acting = np.stack([lane.indices[: settings.n_target_indices] for lane in self.lanes.values()])
            target_indices = acting[self.rng.integers(len(acting), size=shape)]
        else:
            target_indices = learner.distribution.sample(self.rng, (*shape, settings.n_target_indices))
        loss_indices = learner.draw_loss_indices(self.rng, shape)
        unit = self.policy.unit
        ceiling = self.policy.rewards.ceiling(settings.gamma, unit) if settings.cap_values else math.inf
        learner.update(batch, target_indices, loss_indices, unit, ceiling)
        if learner.n_updates % DIVERGENCE_CHECK_PERIOD < n_updates and not math.isfinite(learner.loss()):
            raise FloatingPointError(
                f"Training has diverged: the loss is {learner.loss()} at step {self.n_steps}. "
                "Lower `learning_rate`, or look for huge rewards or observations."
            )

    def _has_scales(self) -> bool:
        return self.policy.scaler is not None or self.settings.scale_prior

    def _calibrate(self) -> None:
        policy, replay = self.policy, self.replay
        if policy.scaler is not None:
            vectors = replay.observations[-1][: replay.n_filled]
            policy.scaler.calibrate(vectors)
            vectors[:] = policy.scaler(vectors)
        replay.fill_priors(policy.priors, policy.chunk)
        priors = replay.priors[: replay.n_filled]
        if self.settings.scale_prior and priors[..., 1:].any():
            # Whatever the torso and the inputs, ‖m‖ is then `prior_scale` on the states of the warm-up.
            gain = self.settings.prior_scale / self.learner.network.prior_size(priors)
            self.learner.set_prior_gain(gain)
            priors *= np.float32(gain)
        self.calibrated = True
