"""The neural bandit's model: what it remembers, and when it learns."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from kerashyper import checks
from kerashyper.bandits.learner import Learner, default_torso
from kerashyper.bandits.scales import ContextScaler, RewardScaler
from kerashyper.envs.observations import Part
from kerashyper.indices import unit_vectors

DEFAULT_ROWS, DEFAULT_BYTES = 100_000, 1 << 30
MAX_WIDTH = 1_000_000
NOISE_WINDOW, CALIBRATION_ROWS = 500, 512
DEFAULT_RATE, DEFAULT_RATE_WITH_TORSO, RATE_STEPS = 5e-3, 1e-3, 200
DECAY = 60.0
_COUNTERS = ("n_rows", "n_updates", "n_errors", "updates_owed", "squared_error", "calibrate_at")


class Neural:
    """Learns row by row from a replay, so the weights do not depend on how the rows were batched."""

    rows_a_call = 64

    def __init__(
        self, shape: tuple[int, ...], is_pixels: bool, n_outputs: int, settings: Any, seed: np.random.SeedSequence
    ) -> None:
        self.settings, self._n_outputs = settings, n_outputs
        names = ("weights", "perturbations", "batches")
        self.rngs = dict(zip(names, map(np.random.default_rng, seed.spawn(3)), strict=True))
        self.n_rows = self.n_updates = self.n_errors = self.calibrate_at = 0
        self.updates_owed, self.squared_error, self.rewards = 0.0, 0.25, RewardScaler()
        self.can_grow = settings.torso is None
        if self.can_grow or len(shape) == 1:
            shape, is_pixels = (max(math.prod(shape), 1),), False
        self._part = Part("vector", shape, "uint8" if is_pixels else "float32")
        self.check_width(math.prod(shape))
        self.replay = self._empty_replay()
        self.learner = self._new_learner()
        # Scaled ids would be other ids.
        takes_ids = any(weight.name == "embeddings" for weight in self.learner.torso.weights)
        is_scaled = len(shape) == 1 and not takes_ids if settings.scale_contexts is None else settings.scale_contexts
        if is_scaled and len(shape) > 1:
            raise ValueError(f"`scale_contexts=True` needs flat contexts, but each has shape {shape}.")
        self.scaler = ContextScaler(shape[0], limits_length=self.can_grow) if is_scaled else None

    def _new_learner(self) -> Learner:
        rng, settings = self.rngs["weights"], self.settings
        torso: Callable = settings.torso or default_torso(rng)
        return Learner(self._part, self._n_outputs, settings.index_dim, torso, rng)

    def _capacity(self, width: int) -> int:
        row_bytes = self._row_bytes(width)
        return self.settings.buffer_size or max(min(DEFAULT_ROWS, DEFAULT_BYTES // row_bytes), 1)

    def _row_bytes(self, width: int) -> int:
        return width * np.dtype(self._part.dtype).itemsize + 8 * (2 + self.settings.index_dim)

    def _empty_replay(self) -> dict[str, np.ndarray]:
        """`terms` holds each row's output, reward and perturbation. Pages cost memory only once they are written."""
        capacity = self._capacity(math.prod(self._part.shape))
        contexts = np.zeros((capacity, *self._part.shape), self._part.dtype)
        return {"contexts": contexts, "terms": np.zeros((capacity, 2 + self.settings.index_dim))}

    def check_width(self, width: int) -> None:
        if width > MAX_WIDTH:
            raise ValueError(f"A context may have at most {MAX_WIDTH:,} features, but these have {width:,}.")
        rows = self._capacity(width)
        checks.fits_in_memory(f"A replay of {rows:,} rows", rows * self._row_bytes(width), "Lower `buffer_size`.")

    def widen(self, width: int) -> None:
        """Make room for features that have been 0 so far, and for more, since each width is compiled anew."""
        if width > self._part.shape[0]:
            self._resize(max(128, 1 << (width - 1).bit_length()) if width < 1024 else width + 256)

    def _resize(self, width: int) -> None:
        old_learner, old = self.learner, self.replay
        kept = np.arange(max(self.n_rows - min(len(old["terms"]), self._capacity(width)), 0), self.n_rows)
        self._part = self._part._replace(shape=(width,))
        self.learner, self.replay = self._new_learner(), self._empty_replay()
        self.learner.inherit(old_learner)
        for name, column in self.replay.items():
            column[: len(kept), : old[name].shape[1]] = old[name][kept % len(old[name])]
        self.n_rows = len(kept)
        if self.scaler:
            self.scaler.widen(width)

    def _fitting(self, x: np.ndarray, n_rows: int) -> np.ndarray:
        """`x` in the network's shape and type, padded with zeros."""
        fitted = np.zeros((n_rows, *self._part.shape), self._part.dtype)
        x = x.reshape(len(x), -1)
        fitted.reshape(n_rows, -1)[: len(x), : x.shape[1]] = x
        return fitted

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        # Each batch size is compiled anew, so there are few.
        most = 256 if self.can_grow or len(self._part.shape) == 1 else 16
        size, pieces = 1 if len(x) == 1 else 16 if len(x) <= 48 else most, []
        for start in range(0, len(x), size):
            batch = self._fitting(x[start : start + size], size)
            pieces.append(self.learner.coefficients(self._scaled(batch), self.settings.prior_scale))
        coefficients = np.concatenate(pieces, dtype=np.float64)[: len(x)] * self.rewards.unit
        coefficients[..., 0] += self.rewards.centre
        return coefficients

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        return self.scaler(x) if self.scaler else x

    @property
    def noise_scale(self) -> float:
        """σ. Its estimate is half the error on recent rows, each measured before the network had learnt from it.

        Only part of that error is noise, and a network, which can fit each perturbation, overstates the spread.
        """
        given = self.settings.noise_scale
        return math.sqrt(self.squared_error) * self.rewards.unit / 2 if given is None else given

    def learn(self, x: np.ndarray, outputs: np.ndarray, rewards: np.ndarray) -> None:
        contexts, terms = self.replay["contexts"], self.replay["terms"]
        perturbations = unit_vectors(self.rngs["perturbations"], (len(x), self.settings.index_dim))
        for context, output, reward, z in zip(self._fitting(x, len(x)), outputs, rewards, perturbations, strict=True):
            slot = self.n_rows % len(terms)
            contexts[slot], terms[slot, :2], terms[slot, 2:] = context, (output, reward), z
            self.n_rows += 1
            self.rewards.watch(float(reward))
            if self.scaler and self.rewards.count >= self.calibrate_at:
                self._calibrate(self.scaler)
            n_updates, self.updates_owed = divmod(self.updates_owed + self.settings.updates_per_step, 1)
            for number in range(int(n_updates)):
                self._update(newest=None if number else slot)

    @property
    def _n_stored(self) -> int:
        return min(self.n_rows, len(self.replay["terms"]))

    def _calibrate(self, scaler: ContextScaler) -> None:
        count = self.rewards.count
        self.calibrate_at = count + min(1 + count // 4, 4096)
        # A replay that was saved without its rows starts too empty to be a fair sample.
        if self._n_stored >= min(count, CALIBRATION_ROWS, len(self.replay["terms"])):
            rows = self.rngs["batches"].choice(self._n_stored, min(self._n_stored, CALIBRATION_ROWS), replace=False)
            scaler.calibrate(self.replay["contexts"][rows])

    @property
    def _first_rate(self) -> float:
        return self.settings.learning_rate or (DEFAULT_RATE if self.settings.torso is None else DEFAULT_RATE_WITH_TORSO)

    def _update(self, newest: int | None) -> None:
        settings, unit = self.settings, self.rewards.unit
        rows = (self.rngs["batches"].random(settings.batch_size) * self._n_stored).astype(np.intp)
        if newest is not None:
            rows[0] = newest
        terms, noise = self.replay["terms"][rows], self.noise_scale / unit
        terms[:, 1] = (terms[:, 1] - self.rewards.centre) / unit
        terms[:, 2:] *= noise
        self.n_updates += 1
        count = min(self.rewards.count, len(self.replay["terms"]))
        rate = self._first_rate * max(math.sqrt(RATE_STEPS / (RATE_STEPS + self.rewards.count)), 0.1)
        # A bandit that was saved without its rows would otherwise forget the rest while fitting the first few new ones.
        rate *= min(self._n_stored / min(count, CALIBRATION_ROWS), 1)
        # Noisy rewards need weight decay and clean ones are hurt by it. A user's torso may be pretrained, so gets none.
        decay = DECAY * self.squared_error**2 / count if settings.torso is None else 0
        x = self._scaled(self.replay["contexts"][rows])
        error = self.learner.update(x, terms.astype(np.float32), [self.n_updates, rate, settings.prior_scale, decay])
        if newest is not None and math.isfinite(error):
            self.n_errors += 1
            self.squared_error += (min(error**2, 1) - self.squared_error) / min(self.n_errors + 1, NOISE_WINDOW)

    def resolved(self) -> dict[str, Any]:
        return {
            "noise_scale": self.noise_scale,
            "learning_rate": self._first_rate,
            "buffer_size": len(self.replay["terms"]),
            "scale_contexts": self.scaler is not None,
        }

    def describe(self, with_replay: bool) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in _COUNTERS} | ({} if with_replay else {"n_rows": 0})
        return {"shape": self._part.shape, "counters": counters, "rewards": asdict(self.rewards)}

    def arrays(self, with_replay: bool) -> dict[str, np.ndarray]:
        state, frozen = self.learner.arrays()
        arrays = dict(zip(("weights", "first_moment", "second_moment"), state, strict=True))
        arrays |= {f"frozen_{number}": array for number, array in enumerate(frozen)}
        if self.scaler:
            arrays |= {f"scaler/{name}": getattr(self.scaler, name) for name in ("centre", "factor", "gain")}
        n_rows = self._n_stored if with_replay else 0
        return arrays | {f"replay/{name}": column[:n_rows] for name, column in self.replay.items()}

    def restore(self, saved: dict[str, Any], read_into: Callable) -> None:
        if self.can_grow and saved["shape"][0] > self._part.shape[0]:
            self.check_width(saved["shape"][0])
            self._resize(saved["shape"][0])
        vars(self).update({name: saved["counters"][name] for name in _COUNTERS})
        self.rewards = RewardScaler(**saved["rewards"])
        read_into(arrays := self.arrays(with_replay=True))
        frozen = [array for name, array in arrays.items() if name.startswith("frozen_")]
        self.learner.assign(list(arrays.values())[:3], frozen)
