"""A neural agent's run: acting on sampled values, storing steps, and updating on schedule."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kerashyper import backend, checks, migrations
from kerashyper.agents.neural import exploring, offline
from kerashyper.agents.run import Lane, Run
from kerashyper.archive import Groups, Reader
from kerashyper.envs.actions import Code
from kerashyper.envs.drivers import Outcome
from kerashyper.envs.observations import Encoded
from kerashyper.envs.source import Task
from kerashyper.exploration import Planner
from kerashyper.indices import IndexDistribution, IndexStream
from kerashyper.learner import Learner, Scalars, Update
from kerashyper.learner.device_frames import DeviceFrames
from kerashyper.networks import Blueprint, NonlinearNetwork
from kerashyper.networks.user_torsos import torso_config
from kerashyper.replay import Layout, Replay, Seen
from kerashyper.scaling import ObservationScaler, RewardScale, ValueScale, pixel_scales, typical_step
from kerashyper.settings import Settings

MIN_CALIBRATION = 32  # Fewer steps than this say too little about any scale.
PIXEL_SAMPLE = 256
DIVERGENCE_CHECK = 2000  # Updates between two looks at the loss, each of which waits for the device.
_COUNTERS = ("n_steps", "n_drawn", "updates_owed", "calibrated")
# Files before version 6 lack all of these, and version 6 the last two.
_NEWER_COUNTERS = (
    *("n_logged", "n_forgotten", "return_spread", "randomness", "typical_spread", "log_digest"),
    *("next_review_at", "next_greedy_at"),
)
SCALE_SAMPLE = 100_000
LEAST_REVIEW_PERIOD, REVIEWS_A_DOUBLING = 128, 20


class NeuralRun(Run):
    """Until `learning_starts` it acts at random. Then it fixes the scales of the observations and of the prior."""

    settings: Settings

    def __init__(
        self, task: Task, seed: int, settings: Settings, torso: Callable | None, make: Callable[[Blueprint], Update]
    ) -> None:
        super().__init__(task, seed, settings.bins)
        parts, self.settings, self.index_dim = self.observations.parts, settings, settings.index_dim
        self.replay = Replay(Layout.of(task, settings), settings.buffer_size)
        self.most_lanes = min(self.most_lanes, max(settings.buffer_size, 1000))
        blueprint = Blueprint(parts, self.actions.n, settings.at(0), torso, self.rngs["weights"])
        (update := make(blueprint)).network.act_on(self.actions)
        self.learner, self._fresh = Learner(update, parts), lambda rng: make(replace(blueprint, rng=rng))
        self._is_linear = not isinstance(self.learner.network, NonlinearNetwork)
        self._chunk = 64 if parts[0].kind == "image" else 1024
        scales = settings.scale_observations and parts[-1].kind == "vector"
        self.scaler, self.rewards = ObservationScaler(parts[-1].shape[0]) if scales else None, RewardScale()
        self.learner.freeze(self.scaler.arrays() if self.scaler else {})
        self._pictures = [part for part in parts if part.kind == "image" and settings.scale_pixels]
        self.learner.freeze(pixel_scales([np.zeros((1, *part.shape), part.dtype) for part in self._pictures]))
        is_on_device = settings.replay_on_device and parts[0].kind == "image" and backend.on_gpu()
        self._frames = DeviceFrames(self.replay) if is_on_device else None
        stream_seed = int(self.rngs["training"].integers(2**63))
        self._indices = IndexStream(self.learner.update.distribution, stream_seed)
        self._perturbations = IndexStream(IndexDistribution("sphere", settings.index_dim), stream_seed + 1)
        self.values, self.planner = ValueScale(), Planner(self.replay) if settings.planning else None
        self.next_review_at = self.next_greedy_at = 0
        self.n_drawn, self.updates_owed, self.calibrated = 0, 0.0, False
        self.n_logged, self.n_forgotten, self.log_digest = 0, 0, ""
        self.return_spread, self.randomness, self.typical_spread = 1.0, 1.0, 0.0  # Of a log. See `offline`.

    @property
    def n_updates(self) -> int:  # type: ignore[override]
        return self.learner.n_updates

    @property
    def unit(self) -> float:
        """The reward that the network counts as 1."""
        scale = self.settings.reward_scale
        if not isinstance(scale, str):
            return scale
        return self.values.unit if self.settings.centre_rewards else self.rewards.unit

    @property
    def centre(self) -> float:
        """The value that the network counts as 0."""
        if not self.settings.centre_rewards:
            return 0.0
        return self.values.centre(self.settings.value_at("gamma", self.n_steps))

    @property
    def gamma(self) -> float:
        """The discount that is being learnt now."""
        return self.settings.value_at("gamma", self.n_steps) * (self.planner.shortening if self.planner else 1)

    @property
    def updates_per_call(self) -> int:
        """The target network is synchronized only between calls."""
        return min(self.settings.updates_per_call, self.settings.target_period)

    @property
    def emulators(self) -> int:  # type: ignore[override]
        """No more than the replay can follow."""
        return min(self.settings.emulators, self.settings.buffer_size // (self.settings.at(0).n_step + 1))

    @property
    def n_remembered(self) -> int:
        return self.replay.n_steps - self.n_forgotten

    @property
    def logged_share(self) -> float:
        """Caution fades as the agent's own steps outnumber a log's."""
        return self.n_logged / self.n_remembered if self.n_logged else 0.0

    def settings_now(self) -> Settings:
        return self.settings.at(self.n_steps)

    def check_room_for(self, n_lanes: int) -> None:
        checks.whole("buffer_size", self.settings.buffer_size, low=n_lanes * (self.settings.at(0).n_step + 1))

    def _forward(self, outputs: str, encoded: Sequence[Encoded]) -> np.ndarray:
        if len(encoded) == 1:
            return self.learner.forward(outputs, [part[None] for part in encoded[0]])
        chunks = (encoded[start : start + self._chunk] for start in range(0, len(encoded), self._chunk))
        stacked = ([np.stack(parts) for parts in zip(*chunk, strict=True)] for chunk in chunks)
        return np.concatenate([self.forward_all(outputs, parts) for parts in stacked])

    def forward_all(self, outputs: str, parts: Encoded) -> np.ndarray:
        """For stacked observations. Each batch size is compiled anew, so only powers of two are used."""
        size, count, found = min(self._chunk, 1 << (len(parts[0]) - 1).bit_length()), len(parts[0]), []
        for start in range(0, count, size):
            rows = slice(start, start + size) if start + size <= count else np.arange(start, start + size) % count
            found.append(self.learner.forward(outputs, [part[rows] for part in parts]))
        return np.concatenate(found)[:count]

    def moments(self, encoded: list[Encoded]) -> tuple[np.ndarray, np.ndarray]:
        return self.moments_of(self._forward("greedy", encoded))

    def moments_of(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distribution, centre = self.learner.update.distribution, self.centre
        means, spreads = distribution.moments(
            self.actions.of_whole_actions(coefficients * self.unit, distribution.mean)
        )
        return means + np.float64(centre) if centre else means, spreads

    def look(self, seen: Sequence[Seen]) -> None:
        """One pass gives both the coefficients for the next action and the prior to cache."""
        encoded = [each.encoded for each in seen]
        if seen and self._is_linear:
            outputs = self._forward("exploring", encoded)
            for number, each in enumerate(seen):  # Iterating over an array is slow enough to show.
                each.coefficients, each.prior = outputs[number, 0], outputs[number, 1]
        elif seen and self.settings.cache_prior:
            for each, prior in zip(seen, self._forward("prior", encoded), strict=True):
                each.prior = prior

    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        if rng is not self.rngs["training"]:
            return self.learner.update.distribution.sample(rng, (self.settings.optimism,))
        self.n_drawn += 1
        return self._indices.at(self.n_drawn - 1, self.settings.optimism)

    def explore(self, lane: Lane, rng: np.random.Generator) -> Code:
        return exploring.next_action(self, lane, rng)

    def narrow(self, seen: Seen, indices: np.ndarray, is_given: bool) -> None:
        if self.planner:
            exploring.narrow_for_user(self, self.planner, seen, indices, is_given)

    def figures(self, lane: Lane) -> dict[str, float]:
        return exploring.figures(self, lane)

    def choose(self, seen: Seen, sample: np.ndarray, rng: np.random.Generator) -> Code:
        settings = self.settings
        remaining = max(1 - self.n_steps / settings.epsilon_steps, 0) if settings.epsilon_steps else 0
        if (epsilon := settings.epsilon + (1 - settings.epsilon) * remaining) and rng.random() < epsilon:
            return self.actions.random(rng, seen.allowed)
        if seen.coefficients is not None:
            values = seen.coefficients.dot(sample.T)
        else:
            values = self.learner.forward("sampled", [part[None] for part in seen.encoded], sample)[0]
        return self.actions.best(values, seen.allowed)

    def receive(self, seen: Sequence[Seen]) -> None:
        if self.calibrated:
            if self.scaler and not self.scaler.all_varied and sum(self.scaler.watch(each.encoded[-1]) for each in seen):
                self.learner.freeze(self.scaler.arrays())
            self.look(seen)

    def store(self, lane: Lane, action: Code, outcome: Outcome, arrival: Seen | None) -> None:
        settings = self.settings
        reward = min(max(outcome.reward, -1.0), 1.0) if settings.clip_rewards else outcome.reward
        lost_a_life = outcome.lives is not None and lane.lives is not None and outcome.lives < lane.lives
        terminal = outcome.terminated or (lost_a_life and settings.life_loss_is_terminal)
        perturbation = self._perturbations.at(self.n_steps, 1)[0, 1:]
        lane.serial = self.replay.add(lane.seen, action, reward, perturbation, arrival, terminal, lane.serial)
        # The ceiling is made from the same rewards, and has to see the whole of each.
        share = settings.end_reward_share if outcome.terminated and not settings.cap_values else 1
        self.rewards.watch(reward * share, outcome.terminated)
        if lane.forecast:
            lane.forecast.add(reward, 0.0 if terminal else self.gamma)
        if self.planner:
            has_ended, following = terminal or outcome.truncated, None if terminal else arrival
            self.planner.add(lane.seen, following, has_ended, self.values.has_rewards, self.n_remembered)

    def forget(self, keep: int) -> None:
        self.n_forgotten = max(self.replay.n_steps - keep, self.n_forgotten)
        self.n_logged, self.log_digest = min(self.n_logged, self.n_remembered), ""
        self.start_reviews_again()

    def start_reviews_again(self) -> None:
        self.next_review_at = 0
        if self.planner:
            self.planner.start_again()

    def _review(self) -> None:
        """What takes a pass over the replay. It comes less often as that grows, so its cost for each step stays."""
        settings, slots = self.settings, self.replay.oldest_first(self.n_remembered)
        self.next_review_at = self.replay.n_steps + max(len(slots) // REVIEWS_A_DOUBLING, LEAST_REVIEW_PERIOD)
        # The scale follows the discount that was set. With the shortened one, every value would jump with novelty.
        full_gamma, steps = settings.value_at("gamma", self.n_steps), self.replay.steps
        factor = self.values.review(steps["reward"][slots], steps["terminal"][slots], self._highest_value(), full_gamma)
        if settings.centre_rewards:
            self._change_unit(factor)
        if self.planner:
            self.planner.review(self.n_remembered, self.gamma, self.values.has_rewards, self.rngs["training"])
            self.values.lift(self.planner.typical_floor(self.n_remembered), full_gamma)

    def _highest_value(self) -> float:
        """Among those that are at hand."""
        at_hand = [lane.seen.coefficients for lane in self.lanes.values() if lane.seen.coefficients is not None]
        highest = [self.moments_of(each[None])[0].max() for each in at_hand]
        if self.planner and self.planner.lessons:
            highest.append(self.planner.lessons.bounds[1:, 0].max())
        return float(max(highest, default=-np.inf))

    def _change_unit(self, factor: float) -> None:
        if factor != 1 and self.calibrated and self.settings.reward_scale == "auto":
            self._multiply(self.learner.network.output_weights(), factor)

    def learn_on_schedule(self, n_new_steps: int) -> None:
        settings = self.settings
        has_scales = not self.calibrated and (self.scaler or self._pictures or settings.scale_prior)
        if settings.reset_period and self.n_steps % settings.reset_period < n_new_steps:
            self.learner.reset(self._fresh(np.random.default_rng([self.seed, self.n_steps])))
        # An agent that was saved without its replay gathers a new one before it learns again.
        if self.n_remembered >= max(settings.learning_starts, MIN_CALIBRATION if has_scales else 1):
            self.updates_owed += n_new_steps * settings.value_at("updates_per_step", self.n_steps)
            while self.updates_owed >= (size := self.updates_per_call):
                self.updates_owed -= size
                self.learn(size)

    def end_fit(self) -> None:
        if self.n_logged:
            with self.locks:
                offline.measure_typical_spread(self)

    def learn_offline(self, most: int) -> int:
        # Each size of call is compiled anew, so the remainder goes one by one.
        self.learn(size := self.updates_per_call if most >= self.updates_per_call else 1)
        return size

    def learn(self, n_updates: int) -> None:
        """Make `n_updates` updates in one compiled call."""
        settings, learner, rng, step = self.settings, self.learner, self.rngs["training"], self.n_steps
        if not settings.centre_rewards:
            self._change_unit(self.rewards.settle())
        if (settings.centre_rewards or settings.planning) and self.replay.n_steps >= self.next_review_at:
            self._review()
        if not self.calibrated:
            self.calibrate()
        shape, gamma, unit = (n_updates, settings.batch_size), self.gamma, self.unit
        slots = self.replay.draw(rng, shape, settings.recency, self.n_forgotten)
        if self.planner and self.planner.lessons:
            self.planner.lessons.rehearse(slots, rng)
        frames = self._frames.updated() if self._frames else None
        n_step, centre = round(settings.value_at("n_step", step)), self.centre
        batches = self.replay.transitions_at(slots, n_step, gamma, frames is not None)
        if self.planner:
            margins, bounds = self.planner.guide(slots, n_step, unit)
            bounds = ((bounds - centre) / unit).clip(-1e38, 1e38).astype(np.float32)
            batches = batches._replace(returns=batches.returns - margins[..., None], bounds=bounds)
        target_indices = self._target_indices(shape, rng)
        caution = temperature = None
        if self.n_logged and settings.caution:
            caution, temperature = offline.caution_and_temperature(self)
            mean = learner.update.distribution.mean
            # The maximum over a sampled function would reward going where the log has never been.
            target_indices += np.float32(self.logged_share) * (mean - target_indices)
            if settings.cache_prior:
                batches = batches._replace(
                    start_priors=self.replay.rows["prior"].take(self.replay.steps["start"][slots], 0)
                )
        loss_indices = learner.update.draw_loss_indices(rng, shape)
        returns = ((batches.returns - (1 - batches.discounts.astype(float)) * centre) / unit).astype(np.float32)
        batches = batches._replace(returns=returns, target_indices=target_indices, loss_indices=loss_indices)
        ceiling = min(self.rewards.ceiling(gamma, unit) - centre / unit, 1e38) if settings.cap_values else None
        rate = settings.value_at("learning_rate", step)
        learner.learn(
            batches, Scalars(rate, learner.update.noise_scale, ceiling, None, caution, temperature), rng, frames
        )
        if learner.n_updates % DIVERGENCE_CHECK < n_updates and not math.isfinite(loss := learner.figure("loss")):
            raise FloatingPointError(
                f"Training has diverged: the loss is {loss} at step {step}. "
                "Lower `learning_rate`, or look for huge rewards or observations."
            )

    def _target_indices(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        settings, distribution = self.settings, self.learner.update.distribution
        if settings.target_index == "mean" and not settings.optimistic_target:
            return np.tile(distribution.mean, (*shape, 1, 1))
        if settings.target_index != "acting" or not self.lanes:
            return distribution.sample(rng, (*shape, settings.n_target_indices))
        for lane in self.lanes.values():
            lane.sample = self.draw_index(rng) if lane.sample is None else lane.sample
        acting = np.array([lane.sample for lane in self.lanes.values()])[:, : settings.n_target_indices]
        return acting[rng.integers(len(acting), size=shape)]

    def calibrate(self) -> None:
        replay, network, rows = self.replay, self.learner.network, self.replay.observed_rows()
        if self.scaler:
            self.scaler.calibrate(replay.observations_at(rows)[-1])
            self.learner.freeze(self.scaler.arrays())
        if (waves := getattr(network.torso, "waves", None)) is not None:
            ends = (replay.observations_at(replay.steps[end][: len(replay)])[-1] for end in ("start", "arrival"))
            length = typical_step(*(self.scaler.apply(each) if self.scaler else each for each in ends))
            self.learner.multiply([waves.kernel], 1 / length)
        if self._pictures:
            sample = replay.observations_at(rows[:: math.ceil(len(rows) / PIXEL_SAMPLE)])
            self.learner.freeze(pixel_scales(sample[: len(self._pictures)]))
        priors = self.cache_priors(rows, SCALE_SAMPLE)
        # Whatever the torso and the inputs, ‖m‖ is then `prior_scale` on the states of the warm-up.
        if self.settings.scale_prior and priors[..., 1:].any():
            self._multiply([network.prior_gain], self.settings.prior_scale / float(network.prior_size(priors)))
        else:
            self._look_again()
        self.calibrated = True

    def cache_priors(self, rows: np.ndarray, n_wanted: int = 0) -> np.ndarray:
        """Also return about `n_wanted` of them."""
        sample, stride = [], math.ceil(len(rows) / max(n_wanted, 1))
        for own in np.split(rows, range(16 * self._chunk, len(rows), 16 * self._chunk)):
            priors = self.forward_all("prior", self.replay.observations_at(own))
            sample.append(priors[::stride].copy())
            if self.settings.cache_prior:
                self.replay.rows["prior"][own] = priors
        return np.concatenate(sample)

    def _multiply(self, variables: list, factor: float) -> None:
        """Scale weights among which is the prior's gain, and so also what has been worked out from the prior."""
        self.learner.multiply(variables, factor)
        if self.settings.cache_prior:
            self.replay.rows["prior"][: self.replay.n_rows] *= factor
        self._look_again()

    def _look_again(self) -> None:
        self.look([seen for lane in self.lanes.values() for seen in (lane.seen, lane.arrival) if seen])

    def describe(self, with_replay: bool) -> dict[str, Any]:
        return super().describe(with_replay) | {
            "torso": torso_config(self.learner.network.torso),
            "counters": {name: getattr(self, name) for name in _COUNTERS + _NEWER_COUNTERS},
            "reward_scale": asdict(self.rewards),
            "value_scale": asdict(self.values),
            "replay": self.replay.sizes() if with_replay else None,
            "planner": self.planner.describe() if self.planner and with_replay else None,
        }

    def arrays(self, with_replay: bool) -> Groups:
        own = {"learner": self.learner.arrays(), "replay": self.replay.arrays() if with_replay else {}}
        own["planner"] = self.planner.arrays() if self.planner and with_replay else {}
        return super().arrays(with_replay) | own

    def restore(self, reader: Reader) -> None:
        super().restore(reader)
        if reader.manifest["version"] < 3:
            migrations.upgrade_agent(reader, self.learner, self.replay)
        saved = reader.manifest["fitted"]
        vars(self).update({name: saved["counters"][name] for name in _COUNTERS})
        vars(self).update({name: saved["counters"][name] for name in _NEWER_COUNTERS if name in saved["counters"]})
        self.rewards, self.values = RewardScale(**saved["reward_scale"]), ValueScale(**saved.get("value_scale", {}))
        self.learner.restore(arrays := reader.read_into("learner", self.learner.arrays()))
        if self.scaler:
            self.scaler.centre, self.scaler.factor = arrays["frozen/scaler/centre"], arrays["frozen/scaler/factor"]
        if saved["replay"]:
            self.replay.restore(saved["replay"], reader)
            if self.planner:
                arrays = {name: reader.read(f"planner/{name}") for name in reader.names("planner")}
                self.planner.restore(saved["planner"], arrays)
        else:
            self.n_logged, self.n_forgotten, self.next_review_at, self.log_digest = 0, 0, 0, ""
