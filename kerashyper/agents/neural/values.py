"""The Q-function in the env's own units: a network, between the scales of its inputs and of its outputs."""

import math
from collections.abc import Sequence
from functools import partial

import keras
import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.agents.neural.clock import Clock
from kerashyper.exploration.axes import Moves, wave_directions
from kerashyper.features import Features
from kerashyper.learner import Learner, Update
from kerashyper.networks import NonlinearNetwork
from kerashyper.replay import Replay
from kerashyper.runtime.archive import Reader
from kerashyper.scaling.observations import ObservationScaler, pixel_scales
from kerashyper.scaling.values import Normalizer
from kerashyper.spaces.observations import Encoded
from kerashyper.spaces.seen import Seen

PIXEL_SAMPLE = 256
SCALE_SAMPLE = 100_000


class Values:
    """`calibrate` fixes the scales of the observations and of the prior, whose outputs `replay` caches.

    Attributes:
        error: How far the values were last measured to be off.
    """

    def __init__(self, update: Update, features: Features, clock: Clock, replay: Replay) -> None:
        settings = clock.settings
        parts = features.parts
        self._actions = features.actions
        self._goals = features.goals
        self._clock = clock
        self._replay = replay
        self._is_linear = not isinstance(update.network, NonlinearNetwork)
        self._chunk = 64 if parts[0].kind == "image" else 1024
        widening = settings.advantage_learning if self._is_linear and update.outputs_coefficients else 0.0
        update.network.act_on(features.actions, widening, update.distribution.mean)
        self.learner = Learner(update, parts)
        scales = settings.scale_observations and parts[-1].kind == "vector"
        self._scaler = ObservationScaler(parts[-1].shape[0], features.scaled_like()) if scales else None
        self.learner.freeze(self._scaler.arrays() if self._scaler else {})
        self._pictures = [part for part in parts if part.kind == "image" and settings.scale_pixels]
        self.learner.freeze(pixel_scales([np.zeros((1, *part.shape), part.dtype) for part in self._pictures]))
        self.normalizer = Normalizer(1.0 if isinstance(settings.reward_scale, str) else settings.reward_scale)
        self.calibrated = False
        self.error = 0.0

    @property
    def unit(self) -> float:
        """The reward that the network counts as 1."""
        return self.normalizer.unit

    @property
    def centre(self) -> float:
        """The value that the network counts as 0."""
        return self.normalizer.centre(self._clock.gamma**self._clock.stride)

    @property
    def has_scales_to_fix(self) -> bool:
        return not self.calibrated and bool(self._scaler or self._pictures or self._clock.settings.scale_prior)

    def forward(self, outputs: str, parts: Encoded, is_padded: bool = False) -> np.ndarray:
        """Each batch size is compiled anew, so only powers of two are used; or if `is_padded`, only one size."""
        count = len(parts[0])
        size = self._chunk if is_padded else min(self._chunk, 1 << (count - 1).bit_length())
        if size == count:
            return self.learner.forward(outputs, parts)
        found = []
        for start in range(0, count, size):
            rows = np.arange(start, start + size)
            found.append(self.learner.forward(outputs, [part.take(rows, 0, mode="wrap") for part in parts]))
        return np.concatenate(found)[:count]

    def moments_of(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the hypermodel's spread of each action's value, in units of reward."""
        distribution = self.learner.update.distribution
        centre = self.centre
        whole = self._actions.of_whole_actions(coefficients * self.unit, distribution.means)
        means, spreads = distribution.moments(whole)
        return means + np.float64(centre) if centre else means, spreads

    def look(self, seen: Seen) -> None:
        """One pass gives both the coefficients for the next action and the prior to cache."""
        if self._is_linear:
            outputs = self.forward("exploring", seen.encoded)
            seen.coefficients = outputs[:, 0]
            seen.prior = outputs[:, 1]
        elif self._clock.settings.cache_prior:
            seen.prior = self.forward("prior", seen.encoded)

    def sampled(self, seen: Seen, samples: np.ndarray) -> np.ndarray:
        """(observations, optimism, 1 + index_dim) -> (observations, actions, optimism)."""
        if seen.coefficients is not None:
            return np.vecdot(seen.coefficients[:, :, None], samples[:, None])
        each = ([part[at : at + 1] for part in seen.encoded] for at in range(len(seen)))
        return np.concatenate(list(map(partial(self.learner.forward, "sampled"), each, samples)))

    def watch(self, observations: Encoded) -> None:
        """Give a scale to any feature that varies for the first time."""
        if self._scaler and not self._scaler.all_varied and self._scaler.watch(observations[-1]):
            self.learner.freeze(self._scaler.arrays())

    def calibrate(self, replay: Replay, n_newest: int, all_lanes: Sequence[Lanes], rng: np.random.Generator) -> None:
        """Fix the scales by the run's own replay, or by the demonstrations'.

        Every observation shows the features' ranges. The length of a step is that of the `n_newest`, which will be
        learnt from: those from before a stride are far shorter.
        """
        network = self.learner.network
        settings = self._clock.settings
        rows = replay.observed_rows()
        if self._scaler:
            self._scaler.calibrate(replay.rows.at(rows)[-1])
            self.learner.freeze(self._scaler.arrays())
            if (waves := getattr(network.torso, "waves", None)) is not None:
                slots = replay.oldest_first(n_newest)
                steps = {name: column[slots] for name, column in replay.steps.items()}
                ends = [self._scaler.linear(replay.rows.at(steps[end])[-1]) for end in ("start", "arrival")]
                moves = Moves(ends[0], ends[1], self._actions.nearest_landmarks(steps["action"]), steps["terminal"])
                directions = self._wave_directions(moves, waves.units, rng)
                self.learner.assign(waves.kernel, np.vstack([0 * directions, directions]))
        if self._pictures:
            sample = replay.rows.at(rows[:: math.ceil(len(rows) / PIXEL_SAMPLE)])
            self.learner.freeze(pixel_scales(sample[: len(self._pictures)]))
        priors = self.cache_priors(replay, rows, SCALE_SAMPLE)
        # Whatever the torso and the inputs, ‖m‖ is then `prior_scale` on the states of the warm-up.
        if settings.scale_prior and priors[..., 1:].any():
            self.multiply([network.prior_gain], settings.prior_scale / float(network.prior_size(priors)), all_lanes)
        else:
            self._look_again(all_lanes)
        self.calibrated = True

    def _wave_directions(self, moves: Moves, count: int, rng: np.random.Generator) -> np.ndarray:
        """With goals, half of the waves run along the achieved goal, and half along the desired one."""
        if (goals := self._goals) is None:
            return wave_directions(moves, count, rng)
        identity = np.eye(moves.before.shape[1])
        own = wave_directions(moves.projected(identity[:, goals.achieved]), count, rng)
        is_even = np.arange(count) % 2 == 0
        return np.where(is_even, identity[:, goals.achieved] @ own, identity[:, goals.desired] @ own)

    def cache_priors(self, replay: Replay, rows: np.ndarray, n_wanted: int = 0) -> np.ndarray:
        """Also return about `n_wanted` of them."""
        sample = []
        stride = math.ceil(len(rows) / max(n_wanted, 1))
        for own in np.split(rows, range(16 * self._chunk, len(rows), 16 * self._chunk)):
            priors = self.forward("prior", replay.rows.at(own))
            sample.append(priors[::stride].copy())
            if replay.layout.with_priors:
                replay.rows["prior"][own] = priors
        return np.concatenate(sample)

    def multiply(self, variables: list[keras.Variable], factor: float, all_lanes: Sequence[Lanes]) -> None:
        """Scale weights among which is the prior's gain, and so also what has been worked out from the prior."""
        self.learner.multiply(variables, factor)
        if self._clock.settings.cache_prior:
            self._replay.rows["prior"][: self._replay.rows.n_used] *= factor
        self._look_again(all_lanes)

    def _look_again(self, all_lanes: Sequence[Lanes]) -> None:
        for lanes in all_lanes:
            if len(rows := lanes.live()):
                seen = lanes.seen.take(rows)
                self.look(seen)
                lanes.seen.put(rows, seen)

    def restore(self, reader: Reader) -> None:
        saved = reader.manifest["fitted"]
        self.calibrated = saved["counters"]["calibrated"]
        self.error = saved["counters"]["value_error"]
        self.normalizer = Normalizer(**saved["normalizer"])
        arrays = reader.read_into("learner", self.learner.arrays())
        self.learner.restore(arrays)
        if self._scaler:
            self._scaler.centre = arrays["frozen/scaler/centre"]
            self._scaler.factor = arrays["frozen/scaler/factor"]
