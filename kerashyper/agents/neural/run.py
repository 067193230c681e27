"""A neural agent's run: acting on sampled values, storing steps, and updating on schedule."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from kerashyper import backend, checks, migrations
from kerashyper.agents.lanes import Lanes
from kerashyper.agents.neural import exploring, offline, strides, value_error
from kerashyper.agents.run import Run
from kerashyper.archive import Arrays, Groups, Reader
from kerashyper.envs.actions import Code
from kerashyper.envs.drivers import Outcomes
from kerashyper.envs.observations import Encoded
from kerashyper.envs.seen import Seen
from kerashyper.envs.source import Task
from kerashyper.exploration import Course, Explorer
from kerashyper.exploration.axes import Moves, wave_directions
from kerashyper.indices import IndexDistribution, IndexStream
from kerashyper.learner import Learner, Scalars, Update
from kerashyper.learner.device_frames import DeviceFrames
from kerashyper.locks import letting_others_act
from kerashyper.networks import Blueprint, NonlinearNetwork
from kerashyper.networks.user_torsos import torso_config
from kerashyper.normalizer import Normalizer
from kerashyper.replay import Layout, Links, Replay
from kerashyper.scaling import ObservationScaler, pixel_scales
from kerashyper.settings import Settings

MIN_CALIBRATION = 32  # Fewer steps than this say too little about any scale.
PIXEL_SAMPLE = 256
DIVERGENCE_CHECK = 2000  # Updates between two looks at the loss, each of which waits for the device.
_COUNTERS = (
    *("n_steps", "n_drawn", "updates_owed", "calibrated", "next_review_at", "next_greedy_at", "value_error"),
    *("n_logged", "n_forgotten", "return_spread", "randomness", "typical_spread", "log_digest", "logged_until"),
)
SCALE_SAMPLE = 100_000
PICTURE_ERROR_PERIOD = 10_000
LEAST_REVIEW_PERIOD, REVIEWS_A_DOUBLING = 128, 20


class NeuralRun(Run):
    """Until `learning_starts` it acts at random. Then it fixes the scales of the observations and of the prior."""

    settings: Settings
    keeps_gamma = False  # Whether the user chose it.

    def __init__(
        self, task: Task, seed: int, settings: Settings, torso: Callable | None, make: Callable[[Blueprint], Update]
    ) -> None:
        super().__init__(task, seed, settings.bins, settings.halve_pictures)
        parts, self.settings, self.index_dim = self.observations.parts, settings, settings.index_dim
        self.replay = Replay(Layout.of(task, settings), settings.buffer_size)
        self.streams.most = min(self.streams.most, max(settings.buffer_size, 1000))
        blueprint = Blueprint(parts, self.actions.n, settings.at(0), torso, self.rngs["weights"])
        update = make(blueprint)
        self._is_linear = not isinstance(update.network, NonlinearNetwork)
        widening = settings.advantage_learning if self._is_linear and update.outputs_coefficients else 0.0
        update.network.act_on(self.actions, widening, update.distribution.mean)
        self.learner, self._fresh = Learner(update, parts), lambda rng: make(replace(blueprint, rng=rng))
        self._chunk = 64 if parts[0].kind == "image" else 1024
        scales = settings.scale_observations and parts[-1].kind == "vector"
        self.scaler = ObservationScaler(parts[-1].shape[0]) if scales else None
        self.learner.freeze(self.scaler.arrays() if self.scaler else {})
        self._pictures = [part for part in parts if part.kind == "image" and settings.scale_pixels]
        self.learner.freeze(pixel_scales([np.zeros((1, *part.shape), part.dtype) for part in self._pictures]))
        is_on_device = settings.replay_on_device and parts[0].kind == "image" and backend.on_gpu()
        self._frames = DeviceFrames(self.replay) if is_on_device else None
        stream_seed = int(self.rngs["training"].integers(2**63))
        self._indices = IndexStream(self.learner.update.distribution, stream_seed)
        self._perturbations = IndexStream(IndexDistribution("sphere", settings.index_dim), stream_seed + 1)
        self.normalizer = Normalizer(1.0 if isinstance(settings.reward_scale, str) else settings.reward_scale)
        self.explorer = Explorer(self.replay, self.actions) if settings.patience else None
        self.next_review_at = self.next_greedy_at = 0
        # The serials of the newest steps that followed the values, on which their error is measured.
        self._on_policy = deque[int](maxlen=min(4096 if parts[0].kind != "image" else 1024, settings.buffer_size))
        self.value_error = 0.0
        self.n_drawn, self.updates_owed, self.calibrated = 0, 0.0, False
        self.n_logged, self.n_forgotten, self.log_digest = 0, 0, ""
        self.logged_until = 0  # The serial of the newest logged step.
        self.return_spread, self.randomness, self.typical_spread = 1.0, 1.0, 0.0  # Of a log. See `offline`.

    @property
    def n_updates(self) -> int:  # type: ignore[override]
        return self.learner.n_updates

    @property
    def unit(self) -> float:
        """The reward that the network counts as 1."""
        return self.normalizer.unit

    @property
    def centre(self) -> float:
        """The value that the network counts as 0."""
        return self.normalizer.centre(self.gamma**self.stride)

    @property
    def gamma(self) -> float:
        return self.settings.value_at("gamma", self.n_steps)

    @property
    def stride(self) -> int:
        return 1 if isinstance(stride := self.settings.stride, str) else stride

    @property
    def patience(self) -> float:
        """Small steps make for a long way to a reward, even when it is counted in strides."""
        return self.settings.patience * self.stride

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

    @property
    def all_lanes(self) -> tuple[Lanes, Lanes]:
        return self.lanes, self.streams.lanes

    def take_up(self, settings: Settings) -> None:
        """Change settings that do not shape the network."""
        self.settings = settings
        if bool(settings.patience) != bool(self.explorer):
            self.explorer = Explorer(self.replay, self.actions) if settings.patience else None
            self.next_review_at = 0
            for lanes in self.all_lanes:
                lanes.is_greedy[:] = lanes.has_forecast[:] = False
                lanes.courses[:] = [Course() for _ in lanes.courses]

    def settings_now(self) -> Settings:
        return self.settings.at(self.n_steps)

    def check_room_for(self, n_lanes: int) -> None:
        checks.whole("buffer_size", self.settings.buffer_size, low=n_lanes * (self.settings.at(0).n_step + 1))

    def forward(self, outputs: str, parts: Encoded, is_padded: bool = False) -> np.ndarray:
        """Each batch size is compiled anew, so only powers of two are used; or if `is_padded`, only one size."""
        count, found = len(parts[0]), []
        size = self._chunk if is_padded else min(self._chunk, 1 << (count - 1).bit_length())
        if size == count:
            return self.learner.forward(outputs, parts)
        for start in range(0, count, size):
            rows = np.arange(start, start + size)
            found.append(self.learner.forward(outputs, [part.take(rows, 0, mode="wrap") for part in parts]))
        return np.concatenate(found)[:count]

    def means(self, encoded: Encoded) -> np.ndarray:
        return self.moments_of(self.forward("greedy", encoded))[0]

    def greedy(self, seen: Seen) -> np.ndarray:
        means = self.forward("greedy", seen.encoded) @ self.learner.update.distribution.mean
        return self.actions.best(means[..., None], seen.allowed)

    def moments(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        means, spreads = self.moments_of(self.forward("greedy", encoded))
        return means, np.hypot(spreads, np.float32(self.value_error))

    def moments_of(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distribution, centre = self.learner.update.distribution, self.centre
        means, spreads = distribution.moments(
            self.actions.of_whole_actions(coefficients * self.unit, distribution.mean)
        )
        return means + np.float64(centre) if centre else means, spreads

    def look(self, seen: Seen) -> None:
        """One pass gives both the coefficients for the next action and the prior to cache."""
        if self._is_linear:
            outputs = self.forward("exploring", seen.encoded)
            seen.coefficients, seen.prior = outputs[:, 0], outputs[:, 1]
        elif self.settings.cache_prior:
            seen.prior = self.forward("prior", seen.encoded)

    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        return self.learner.update.distribution.sample(rng, (self.settings.optimism,))

    def next_indices(self, count: int) -> np.ndarray:
        """For so many lanes in training, from a stream that is drawn in blocks."""
        self.n_drawn += count
        return self._indices.at(self.n_drawn - count, count, self.settings.optimism)

    def explore(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        if self.stride == 1:
            return exploring.next_actions(self, lanes, rows, rng, is_training)
        actions, is_free = lanes.action[rows], lanes.n_held[rows] == 0
        if is_free.any():
            actions[is_free] = exploring.next_actions(self, lanes, rows[is_free], rng, is_training)
        return actions

    def explore_once(self, seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator) -> Code:
        return exploring.action_for_user(self, seen, indices, is_given, rng)

    def figures(self, lanes: Lanes, row: int) -> dict[str, float]:
        return exploring.figures(self, lanes, row)

    def sampled_values(self, seen: Seen, samples: np.ndarray) -> np.ndarray:
        """(observations, optimism, 1 + index_dim) -> (observations, actions, optimism)."""
        if seen.coefficients is not None:
            return seen.coefficients @ samples.transpose(0, 2, 1)
        each = ([part[at : at + 1] for part in seen.encoded] for at in range(len(seen)))
        return np.concatenate(list(map(partial(self.learner.forward, "sampled"), each, samples)))

    def receive(self, seen: Seen) -> None:
        if self.calibrated:
            if self.scaler and not self.scaler.all_varied and self.scaler.watch(seen.encoded[-1]):
                self.learner.freeze(self.scaler.arrays())
            self.look(seen)

    def begin(self, lanes: Lanes, starts: Outcomes, seen: Seen) -> None:
        super().begin(lanes, starts, seen)
        self._lose_lives(lanes, starts)

    def _lose_lives(self, lanes: Lanes, outcomes: Outcomes) -> np.ndarray:
        """Mark the terminal steps."""
        if not (self.settings.life_loss_is_terminal and outcomes.lives):
            return outcomes.terminated
        before, now = lanes.lives[outcomes.lanes], np.array(outcomes.lives, float)
        lanes.lives[outcomes.lanes] = np.where(np.isnan(now), before, now)
        return outcomes.terminated | (now < before)

    def store(self, lanes: Lanes, actions: np.ndarray, outcomes: Outcomes, arrivals: Seen | None) -> None:
        if self.settings.clip_rewards:
            outcomes = outcomes._replace(rewards=outcomes.rewards.clip(-1, 1))
        rows, terminal = outcomes.lanes, self._lose_lives(lanes, outcomes)
        exploring.realise(self, lanes, rows, outcomes.rewards, terminal)
        columns = {
            "action": actions,
            "reward": outcomes.rewards,
            "terminal": terminal,
            "perturbation": self._perturbations.at(self.n_steps, len(rows), 1)[:, 0, 1:],
        }
        terminated, truncated = outcomes.terminated, outcomes.truncated
        if lanes is not self.lanes:
            self._settle_stride(1)  # The user's own steps are never given up.
        elif self.stride > 1:
            is_over = strides.hold(lanes, outcomes, terminal, arrivals, self.stride, self.gamma)
            if not np.count_nonzero(is_over):
                return
            arrivals = arrivals and arrivals.take(is_over[~terminated].nonzero()[0])
            rows, terminated, truncated = rows[is_over], terminated[is_over], truncated[is_over]
            columns = {name: column[is_over] for name, column in columns.items()}
            columns |= {"reward": lanes.held_reward[rows], "repeats": lanes.n_held[rows] - 1}
            lanes.held_reward[rows] = lanes.n_held[rows] = 0

        self._add(lanes, rows, columns, arrivals, terminated, truncated)

    def _add(
        self,
        lanes: Lanes,
        rows: np.ndarray,
        columns: Arrays,
        arrivals: Seen | None,
        terminated: np.ndarray,
        truncated: np.ndarray,
    ) -> None:
        starts, which = lanes.seen.take(rows), lanes.which(rows)
        if arrivals:
            self.receive(arrivals)
        if arrivals is None or len(arrivals) < len(rows):
            # For a lane that has terminated, any observation stands in.
            arrivals = arrivals.pick(np.cumsum(~terminated) - 1) if arrivals else starts
        links = Links(lanes.serial[which], lanes.is_off_policy[which], arrivals, terminated)
        lanes.serial[which] = serials = self.replay.add(starts, columns, links)
        if self.explorer:
            courses = lanes.courses[which].tolist()
            self._on_policy.extend(compress(serials.tolist(), [not course.is_exploring for course in courses]))
            self.explorer.watch(starts, columns, arrivals, truncated, courses, self.patience)
        lanes.seen.put(rows, arrivals)

    def _settle_stride(self, stride: int) -> None:
        """Held actions reach other states, and have other values. So the steps and scales so far are given up."""
        if self.settings.stride != "auto":
            return
        self.settings = replace(self.settings, stride=stride)
        if stride > 1:
            if not self.keeps_gamma:
                self.settings = replace(self.settings, gamma=self.gamma ** (1 / stride))
            self.forget(keep=0)
            self.calibrated = False

    def forget(self, keep: int) -> None:
        self.n_forgotten = max(self.replay.n_steps - keep, self.n_forgotten)
        self.n_logged, self.log_digest = min(self.n_logged, max(self.logged_until - self.n_forgotten, 0)), ""
        self.start_reviews_again()

    def start_reviews_again(self) -> None:
        self.next_review_at = 0
        if self.explorer:
            self.explorer.start_again()

    def _review(self) -> None:
        """What takes a pass over the replay. It comes less often as that grows, so its cost for each step stays."""
        settings, slots = self.settings, self.replay.oldest_first(self.n_remembered)
        self.next_review_at = self.replay.n_steps + max(len(slots) // REVIEWS_A_DOUBLING, LEAST_REVIEW_PERIOD)
        if settings.reward_scale == "auto":
            rewards, terminals = self.replay.steps["reward"][slots], self.replay.steps["terminal"][slots]
            # An agent that explores by its prior needs one as large as the reward that it has yet to find.
            least = float(self.explorer is None and rewards.max() == 0)
            gamma = self.gamma**self.stride
            factor = self.normalizer.review(rewards, terminals, self._highest_value(), gamma, least)
            if factor != 1 and self.calibrated:
                self._multiply(self.learner.network.output_weights(), factor)
        if self.explorer:
            self.explorer.review(self.n_remembered, self.gamma, self.patience, self.rngs["training"])
            # With pictures, a measurement takes as long as a hundred steps, so it waits for them to double.
            period = min(PICTURE_ERROR_PERIOD, 1 << self.replay.n_steps.bit_length())
            is_due = self.next_review_at // period > self.replay.n_steps // period
            if is_due or self.replay.layout.parts[0].kind != "image":
                self._measure_value_error()

    def _measure_value_error(self) -> None:
        if self.explorer and self.n_updates:
            with letting_others_act():
                self.value_error = value_error.measure(self, np.array(self._on_policy)) or self.value_error

    def _highest_value(self) -> float:
        """Among those that are at hand."""
        at_hand = (lanes.seen.take(lanes.live()).coefficients for lanes in self.all_lanes)
        highest = [self.moments_of(each)[0].max() for each in at_hand if each is not None and len(each)]
        if self.explorer and self.explorer.bounds is not None:
            highest.append(self.explorer.bounds[1:, 0].max())
        return float(max(highest, default=-np.inf))

    def learn_on_schedule(self, n_new_steps: int) -> None:
        settings = self.settings
        if settings.stride == "auto" and self.n_remembered >= strides.MEASURED_AFTER:
            self._settle_stride(1 if self.n_logged else strides.best_stride(self.explorer))
        has_scales = not self.calibrated and (self.scaler or self._pictures or settings.scale_prior)
        if settings.reset_period and self.n_steps % settings.reset_period < n_new_steps:
            self.learner.reset(self._fresh(np.random.default_rng([self.seed, self.n_steps])))
        # An agent that was saved without its replay gathers a new one before it learns again.
        if self.n_remembered - len(self.in_hand) >= max(settings.learning_starts, MIN_CALIBRATION if has_scales else 1):
            self.updates_owed += n_new_steps * settings.value_at("updates_per_step", self.n_steps)
            while self.updates_owed >= (size := self.updates_per_call):
                self.updates_owed -= size
                self.learn(size)

    def end_fit(self) -> None:
        with self.locks:
            self._measure_value_error()
            if self.n_logged:
                offline.measure_typical_spread(self)

    def learn_offline(self, most: int) -> int:
        # Each size of call is compiled anew, so the remainder goes one by one.
        self.learn(size := self.updates_per_call if most >= self.updates_per_call else 1)
        return size

    def learn(self, n_updates: int) -> None:
        """Make `n_updates` updates in one compiled call."""
        settings, learner, rng, step = self.settings, self.learner, self.rngs["training"], self.n_steps
        if self.replay.n_steps >= self.next_review_at:
            self._review()
        if not self.calibrated:
            self.calibrate()
        shape, gamma, unit = (n_updates, settings.batch_size), self.gamma, self.unit
        slots = self.replay.draw(rng, shape, settings.recency, self.n_forgotten)
        if self.explorer:
            self.explorer.rebalance(slots, rng)
        frames = self._frames.updated() if self._frames else None
        n_step, centre = round(settings.value_at("n_step", step)), self.centre
        if self.explorer and self.explorer.bounds is not None:
            n_step = 1  # The bounds carry a reward further, and without the exploring actions that came between.
        is_cautious = bool(self.n_logged and settings.caution)
        all_priors = is_cautious or bool(learner.network.advantage_learning)
        batches = self.replay.transitions_at(slots, n_step, gamma, frames is not None, all_priors)
        if self.explorer and self.explorer.cells and self.explorer.cells.repeat:
            batches = batches._replace(is_best=self.explorer.are_best(slots).astype(np.float32))
            bounds = self.explorer.bounds_after(self.replay.last_of(slots, n_step))
            batches = batches._replace(bounds=((bounds - centre) / unit).clip(-1e38, 1e38).astype(np.float32))
        target_indices = self._target_indices(shape, rng)
        caution = temperature = None
        if is_cautious:
            caution, temperature = offline.caution_and_temperature(self)
            mean = learner.update.distribution.mean
            # The maximum over a sampled function would reward going where the log has never been.
            target_indices += np.float32(self.logged_share) * (mean - target_indices)
        loss_indices = learner.update.draw_loss_indices(rng, shape)
        returns = ((batches.returns - (1 - batches.discounts.astype(float)) * centre) / unit).astype(np.float32)
        batches = batches._replace(returns=returns, target_indices=target_indices, loss_indices=loss_indices)
        rate = settings.value_at("learning_rate", step)
        learner.learn(batches, Scalars(rate, learner.update.noise_scale, None, caution, temperature), rng, frames)
        if learner.n_updates % DIVERGENCE_CHECK < n_updates and not math.isfinite(loss := learner.figure("loss")):
            raise FloatingPointError(
                f"Training has diverged: the loss is {loss} at step {step}. "
                "Lower `learning_rate`, or look for huge rewards or observations."
            )

    def _target_indices(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        settings, distribution = self.settings, self.learner.update.distribution
        if settings.target_index == "mean":
            return np.tile(distribution.mean, (*shape, 1, 1))
        live = [(lanes, lanes.live()) for lanes in self.all_lanes if settings.target_index == "acting"]
        if not (live := [(lanes, rows) for lanes, rows in live if len(rows)]):
            return distribution.sample(rng, (*shape, settings.optimism))
        for lanes, rows in live:
            if len(new := rows[~lanes.has_sample[rows]]):
                lanes.follow(new, self.next_indices(len(new)))
        acting = np.concatenate([lanes.samples[rows] for lanes, rows in live])
        return acting[rng.integers(len(acting), size=shape)]

    def calibrate(self) -> None:
        replay, network, rows = self.replay, self.learner.network, self.replay.observed_rows()
        if self.scaler:
            self.scaler.calibrate(replay.observations_at(rows)[-1])
            self.learner.freeze(self.scaler.arrays())
            if (waves := getattr(network.torso, "waves", None)) is not None:
                steps = {name: column[: len(replay)] for name, column in replay.steps.items()}
                ends = [self.scaler.linear(replay.observations_at(steps[end])[-1]) for end in ("start", "arrival")]
                moves = Moves(ends[0], ends[1], self.actions.nearest_landmarks(steps["action"]), steps["terminal"])
                directions = wave_directions(moves, waves.units, self.rngs["weights"])
                self.learner.assign(waves.kernel, np.vstack([0 * directions, directions]))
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
            priors = self.forward("prior", self.replay.observations_at(own))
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
        for lanes in self.all_lanes:
            if len(rows := lanes.live()):
                self.look(seen := lanes.seen.take(rows))
                lanes.seen.put(rows, seen)

    def describe(self, with_replay: bool) -> dict[str, Any]:
        return super().describe(with_replay) | {
            "torso": torso_config(self.learner.network.torso),
            "counters": {name: getattr(self, name) for name in _COUNTERS},
            "normalizer": asdict(self.normalizer),
            "replay": self.replay.sizes() if with_replay else None,
            "explorer": self.explorer.describe() if self.explorer and with_replay else None,
        }

    def arrays(self, with_replay: bool) -> Groups:
        own = {"learner": self.learner.arrays(), "replay": self.replay.arrays() if with_replay else {}}
        if self.explorer and with_replay:
            own["explorer"] = self.explorer.arrays() | {"on_policy": np.array(self._on_policy, np.int64)}
        return super().arrays(with_replay) | own

    def restore(self, reader: Reader) -> None:
        super().restore(reader)
        migrations.upgrade_agent(reader, self.learner, self.replay)
        saved = reader.manifest["fitted"]
        vars(self).update({name: saved["counters"][name] for name in _COUNTERS})
        self.normalizer = Normalizer(**saved["normalizer"])
        self.learner.restore(arrays := reader.read_into("learner", self.learner.arrays()))
        if self.scaler:
            self.scaler.centre, self.scaler.factor = arrays["frozen/scaler/centre"], arrays["frozen/scaler/factor"]
        if saved["replay"]:
            self.replay.restore(saved["replay"], reader)
            if self.explorer and saved["explorer"]:
                arrays = {name: reader.read(f"explorer/{name}") for name in reader.names("explorer")}
                self._on_policy.extend(arrays.pop("on_policy").tolist())
                self.explorer.restore(saved["explorer"], arrays)
        else:
            self.n_logged, self.n_forgotten, self.next_review_at, self.log_digest = 0, 0, 0, ""
