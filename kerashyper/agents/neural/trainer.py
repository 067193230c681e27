"""Updating the values from the experience."""

import math
from collections.abc import Sequence

import numpy as np

from kerashyper import backend
from kerashyper.agents.lanes import Lanes
from kerashyper.agents.neural import value_error
from kerashyper.agents.neural.policy import NeuralPolicy
from kerashyper.learner import Scalars
from kerashyper.learner.device_frames import DeviceFrames
from kerashyper.runtime.locks import letting_others_act

DIVERGENCE_CHECK = 2000  # Updates between two looks at the loss, each of which waits for the device.
COSTLY_ERROR_PERIOD = 10_000
LEAST_REVIEW_PERIOD = 128
REVIEWS_A_DOUBLING = 20


class Trainer:
    """`all_lanes` are the episodes under way, whose values have to be worked out again when a scale moves."""

    def __init__(self, policy: NeuralPolicy, rngs: dict[str, np.random.Generator]) -> None:
        self._policy = policy
        self._values = policy.values
        self._experience = policy.experience
        self._clock = policy.clock
        self._rngs = rngs
        replay = policy.experience.replay
        self._has_pictures = replay.layout.parts[0].kind == "image"
        is_on_device = policy.clock.settings.replay_on_device and self._has_pictures and backend.on_gpu()
        self._frames = DeviceFrames(replay) if is_on_device else None

    def learn(self, n_updates: int, all_lanes: Sequence[Lanes], only_shown: bool = False) -> None:
        """Make `n_updates` updates in one compiled call; with `only_shown`, on the demonstrations alone."""
        values = self._values
        experience = self._experience
        settings = self._clock.settings
        learner = values.learner
        rng = self._rngs["training"]
        step = self._clock.history.n_steps
        if experience.replay.n_steps >= experience.next_review_at and experience.n_remembered:
            self._review(all_lanes)
        if not values.calibrated:
            values.calibrate(experience.replay, experience.n_remembered, all_lanes, self._rngs["weights"])

        shape = (n_updates, settings.batch_size)
        shown = experience.demonstrations
        shown = shown if shown and shown.strength(step) else None
        frames = self._frames.updated() if self._frames and not shown else None
        widens = bool(learner.network.advantage_learning)
        batch = None if only_shown else experience.draw(shape, frames is not None, widens, rng)
        if shown:
            batch = shown.added_to(batch, shape, self._clock.now(), step, rng)
        assert batch is not None

        scalars = Scalars(self._clock.value_of("learning_rate"), learner.update.noise_scale)
        target_indices = self._target_indices(shape, all_lanes)
        if experience.is_cautious:
            scalars = experience.caution.added_to(scalars, settings.caution * experience.logged_share, values.unit)
            # The maximum over a sampled function would reward going where the log has never been.
            target_indices += np.float32(experience.logged_share) * (learner.update.distribution.mean - target_indices)
        batch = batch._replace(target_indices=target_indices, loss_indices=learner.update.draw_loss_indices(rng, shape))
        if settings.actor_critic:
            noise = rng.standard_normal((*shape, len(learner.network.sizes)), np.float32)
            batch = batch._replace(target_noise=np.float32(settings.action_noise) * noise)
        learner.learn(batch.in_units(values.centre, values.unit), scalars, rng, frames)
        if learner.n_updates % DIVERGENCE_CHECK < n_updates and not math.isfinite(loss := learner.figure("loss")):
            raise FloatingPointError(
                f"Training has diverged: the loss is {loss} at step {step}. "
                "Lower `learning_rate`, or look for huge rewards or observations."
            )

    def _target_indices(self, shape: tuple[int, int], all_lanes: Sequence[Lanes]) -> np.ndarray:
        settings = self._clock.settings
        distribution = self._values.learner.update.distribution
        rng = self._rngs["training"]
        if settings.target_index == "mean":
            return np.tile(distribution.mean, (*shape, 1, 1))
        live = [(lanes, lanes.live()) for lanes in all_lanes if settings.target_index == "acting"]
        if not (live := [(lanes, rows) for lanes, rows in live if len(rows)]):
            return distribution.sample(rng, (*shape, settings.optimism))
        for lanes, rows in live:
            if len(new := rows[~lanes.has_sample[rows]]):
                lanes.follow(new, self._policy.next_indices(len(new)))
        acting = np.concatenate([lanes.samples[rows] for lanes, rows in live])
        return acting[rng.integers(len(acting), size=shape)]

    def _review(self, all_lanes: Sequence[Lanes]) -> None:
        """What takes a pass over the replay. It comes less often as that grows, so its cost for each step stays."""
        experience = self._experience
        n_stored = experience.replay.n_steps
        slots = experience.replay.oldest_first(experience.n_remembered)
        experience.next_review_at = n_stored + max(len(slots) // REVIEWS_A_DOUBLING, LEAST_REVIEW_PERIOD)
        if experience.hindsight:
            experience.hindsight.review(slots)
        if self._clock.settings.reward_scale == "auto":
            self._review_scale(slots, all_lanes)
        if explorer := experience.explorer:
            explorer.review(experience.n_remembered, self._clock.gamma, experience.patience, self._rngs["training"])
            # With pictures or an actor, a measurement takes as long as a hundred steps, so it waits for them to double.
            is_costly = self._has_pictures or self._clock.settings.actor_critic
            period = min(COSTLY_ERROR_PERIOD, 1 << n_stored.bit_length())
            if experience.next_review_at // period > n_stored // period or not is_costly:
                self.measure_value_error()

    def _review_scale(self, slots: np.ndarray, all_lanes: Sequence[Lanes]) -> None:
        values = self._values
        experience = self._experience
        explorer = experience.explorer
        if experience.hindsight:
            rewards, terminals = experience.hindsight.sample(slots, self._clock.gamma, self._rngs["training"])
            if explorer:
                explorer.budget.take_in(float(rewards.min()), float(rewards.max()), False)
        else:
            rewards = experience.replay.steps["reward"][slots]
            terminals = experience.replay.steps["terminal"][slots]
        at_hand = (lanes.seen.take(lanes.live()).coefficients for lanes in all_lanes)
        highs = [values.moments_of(each)[0].max() for each in at_hand if each is not None and len(each)]
        if explorer and explorer.bounds is not None:
            highs.append(explorer.bounds[1:, 0].max())
        # An agent that explores by its prior needs one as large as the reward that it has yet to find.
        least = float(explorer is None and rewards.max() == 0)
        gamma = self._clock.gamma**self._clock.stride
        factor = values.normalizer.review(rewards, terminals, float(max(highs, default=-np.inf)), gamma, least)
        if factor != 1 and values.calibrated:
            values.multiply(values.learner.network.output_weights(), factor, all_lanes)

    def measure_value_error(self) -> None:
        values = self._values
        if self._experience.explorer and values.learner.n_updates:
            with letting_others_act():
                measured = value_error.measure(values, self._experience, self._policy.actions.sizes, self._clock.gamma)
                values.error = measured or values.error
