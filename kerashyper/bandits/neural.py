"""The neural bandit's network: what it remembers, and when it learns."""

import math
from dataclasses import asdict

import numpy as np
from sklearn.utils import Bunch

from kerashyper import checks, migrations
from kerashyper.bandits.network import RewardNetwork, default_torso
from kerashyper.learner import Learner, Scalars, Update
from kerashyper.networks import Blueprint
from kerashyper.nn.indices import unit_vectors
from kerashyper.replay import Layout, Replay
from kerashyper.runtime.archive import Groups, Json, Reader
from kerashyper.runtime.locks import letting_others_act
from kerashyper.scaling.contexts import ContextScaler
from kerashyper.scaling.values import RewardScaler
from kerashyper.settings import Settings
from kerashyper.spaces.observations import Part

DEFAULT_ROWS = 100_000
DEFAULT_BYTES = 1 << 30
MAX_WIDTH = 1_000_000
NOISE_WINDOW = 500
CALIBRATION_ROWS = 512
DEFAULT_RATE = 3e-3
RATE_WITH_FIXED_UPDATES = 5e-3
RATE_WITH_TORSO = 1e-3
RATE_STEPS = 200
DECAY = 60.0
BLOCK = 16
# Up to so many rows, so many updates for each. Early rows teach the most, and there are few of them.
DEFAULT_UPDATES = ((512, 8), (2048, 4), (math.inf, 1))
_COUNTERS = ("n_errors", "updates_owed", "squared_error", "calibrate_at", "n_remembered")


class Neural:
    """Learns from a replay, on a schedule that counts rows, so the weights do not depend on how they were batched."""

    def __init__(
        self, shape: tuple[int, ...], is_pixels: bool, n_outputs: int, settings: Bunch, seed: np.random.SeedSequence
    ) -> None:
        self.settings = settings
        self._n_outputs = n_outputs
        self.n_remembered = 0.0
        names = ("weights", "perturbations", "batches")
        self.rngs = dict(zip(names, map(np.random.default_rng, seed.spawn(3)), strict=True))
        self.n_errors = self.calibrate_at = 0
        self.updates_owed = 0.0
        self.squared_error = 0.25
        self.rewards = RewardScaler()
        self.can_grow = settings.torso is None
        if self.can_grow or len(shape) == 1:
            shape = (max(math.prod(shape), 1),)
            is_pixels = False
        self._part = Part("vector", shape, "uint8" if is_pixels else "float32")
        self.check_width(math.prod(shape))
        self._build()
        # Scaled ids would be other ids.
        takes_ids = any(weight.name == "embeddings" for weight in self.learner.network.torso.weights)
        self.takes_amounts = len(shape) == 1 and not takes_ids
        is_scaled = self.takes_amounts if settings.scale_contexts is None else settings.scale_contexts
        if is_scaled and len(shape) > 1:
            raise ValueError(f"`scale_contexts=True` needs flat contexts, but each has shape {shape}.")
        self.scaler = ContextScaler(shape[0], limits_length=self.can_grow) if is_scaled else None

    def _build(self) -> None:
        rng = self.rngs["weights"]
        index_dim = self.settings.index_dim
        settings = Settings(index="gaussian", index_dim=index_dim)
        torso = self.settings.torso or default_torso(rng)
        network = RewardNetwork(Blueprint([self._part], self._n_outputs, settings, torso, rng))
        self.learner = Learner(Update(network, settings), [self._part], with_target=False)
        self._compiled: set[int] = set()
        self.replay = Replay(Layout([self._part], 0, index_dim), _room(self.settings, self._part)[0])
        self.configure(self.settings)

    def configure(self, settings: Bunch) -> None:
        self.settings = settings
        self.learner.freeze({"prior_gain": np.array(settings.prior_scale, np.float32)})

    def check_width(self, width: int) -> None:
        if width > MAX_WIDTH:
            raise ValueError(f"A context may have at most {MAX_WIDTH:,} features, but these have {width:,}.")
        rows, n_bytes = _room(self.settings, self._part._replace(shape=(width,)))
        checks.fits_in_memory(f"A replay of {rows:,} rows", n_bytes, "Lower `buffer_size`.")

    def widen(self, width: int) -> None:
        """Make room for features that have been 0 so far, and for more, since each width is compiled anew."""
        if width > self._part.shape[0]:
            self._resize(max(128, 1 << (width - 1).bit_length()) if width < 1024 else width + 256)

    def add_outputs(self, count: int) -> None:
        self._n_outputs += count
        self._resize(self._part.shape[0])

    def forget(self, kept: float) -> None:
        """Batches then come from the newest rows alone, and the learning rate is as it was after so many."""
        self.n_remembered = max(self.n_remembered * kept, 1.0)

    def _resize(self, width: int) -> None:
        narrow = self.learner.arrays()
        old = self.replay
        self._part = self._part._replace(shape=(width, *self._part.shape[1:]))
        self._build()
        # The new inputs and outputs keep their fresh weights.
        for name, array in (wide := self.learner.arrays()).items():
            array[tuple(map(slice, narrow[name].shape))] = narrow[name]
        self.learner.restore(wide)
        if self.replay.layout == old.layout:
            self.replay = old
            return
        for slot in old.oldest_first()[-self.replay.capacity :]:
            (context,), arm, (reward,), perturbation, *_ = old.steps_at(slot)
            self.replay.add_one([self._fitting(context[None], 1)[0]], arm, reward, perturbation)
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
        size = 1 if len(x) == 1 else 16 if len(x) <= 48 else most
        pieces = []
        if size not in self._compiled:
            with letting_others_act():
                self.learner.forward("greedy", [self._scaled(self._fitting(x[:1], size))])
            self._compiled.add(size)
        for start in range(0, len(x), size):
            batch = self._fitting(x[start : start + size], size)
            pieces.append(self.learner.forward("greedy", [self._scaled(batch)]))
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

    def store(self, context: np.ndarray, output: int, reward: float) -> None:
        (perturbation,) = unit_vectors(self.rngs["perturbations"], (1, self.settings.index_dim))
        self.replay.add_one([self._fitting(context[None], 1)[0]], output, reward, perturbation)
        self.rewards.watch(reward)
        self.n_remembered += 1

    def train(self, slots: np.ndarray) -> None:
        """Make the updates that these new rows call for."""
        if self.scaler and self.rewards.count >= self.calibrate_at:
            self._calibrate(self.scaler)
        n_updates, self.updates_owed = divmod(
            self.updates_owed + len(slots) * _updates_per_step(self.settings, self.n_remembered), 1
        )
        # Each size of call is compiled anew.
        blocks, rest = divmod(int(n_updates), BLOCK)
        for number, size in enumerate([BLOCK] * blocks + [4] * (rest // 4) + [1] * (rest % 4)):
            self._update(size, slots[:0] if number else slots[-size:])

    def _calibrate(self, scaler: ContextScaler) -> None:
        count = self.rewards.count
        self.calibrate_at = count + min(1 + count // 4, 4096)
        # A replay that was saved without its rows starts too empty to be a fair sample.
        if len(self.replay) >= min(count, CALIBRATION_ROWS, self.replay.capacity):
            rows = self.rngs["batches"].choice(len(self.replay), min(len(self.replay), CALIBRATION_ROWS), replace=False)
            scaler.calibrate(self.replay.steps_at(rows).observations[0])

    def _update(self, n_updates: int, newest: np.ndarray) -> None:
        settings = self.settings
        unit = self.rewards.unit
        n_rows = len(self.replay)
        window = min(math.ceil(self.n_remembered), n_rows)
        rows = (self.rngs["batches"].random((n_updates, settings.batch_size)) * window).astype(np.intp)
        if window < n_rows:
            rows = (self.replay.n_steps - 1 - rows) % self.replay.capacity
        rows[n_updates - len(newest) :, 0] = newest
        batch = self.replay.steps_at(rows)
        returns = ((batch.returns - self.rewards.centre) / unit).astype(np.float32)
        batch = batch._replace(observations=[self._scaled(batch.observations[0])], returns=returns)
        count = min(self.n_remembered, self.replay.capacity)
        repeats = max(_updates_per_step(settings, self.n_remembered), 1)
        rate = _first_rate(self.settings) * max(math.sqrt(RATE_STEPS / (RATE_STEPS + self.n_remembered)), 0.1)
        # A bandit that was saved without its rows would otherwise forget the rest while fitting the first few new ones.
        if (share := len(self.replay) / min(count, CALIBRATION_ROWS)) < 1:
            rate *= share / repeats
        # Noisy rewards need weight decay and clean ones are hurt by it. A user's torso may be pretrained, so gets none.
        # Over many early updates, the full decay would bring every weight to 0, from where none recovers.
        decay = DECAY * self.squared_error**2 / count / repeats**2 if settings.torso is None else None
        self.learner.learn(batch, Scalars(rate, self.noise_scale / unit, weight_decay=decay), self.rngs["batches"])
        if len(newest) and math.isfinite(error := self.learner.figure("error")):
            self.n_errors += 1
            self.squared_error += (min(error**2, 1) - self.squared_error) / min(self.n_errors + 1, NOISE_WINDOW)

    def resolved(self) -> Json:
        return {
            "noise_scale": self.noise_scale,
            "learning_rate": _first_rate(self.settings),
            "updates_per_step": _updates_per_step(self.settings, self.n_remembered),
            "buffer_size": self.replay.capacity,
            "scale_contexts": self.scaler is not None,
        }

    def describe(self, with_replay: bool) -> Json:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        replay = self.replay.sizes() if with_replay else None
        return {"shape": self._part.shape, "counters": counters, "rewards": asdict(self.rewards), "replay": replay}

    def arrays(self, with_replay: bool) -> Groups:
        scaler = {name: getattr(self.scaler, name) for name in ("centre", "factor", "gain") if self.scaler}
        replay = self.replay.arrays() if with_replay else {}
        return {"learner": self.learner.arrays(), "scaler": scaler, "replay": replay}

    def restore(self, saved: Json, reader: Reader) -> None:
        if self.can_grow and saved["shape"][0] > self._part.shape[0]:
            self.check_width(saved["shape"][0])
            self._resize(saved["shape"][0])
        migrations.upgrade_bandit(reader, self.learner, self.replay)
        vars(self).update({name: saved["counters"][name] for name in _COUNTERS})
        self.rewards = RewardScaler(**saved["rewards"])
        arrays = self.arrays(with_replay=False)
        self.learner.restore(reader.read_into("learner", arrays["learner"]))
        reader.read_into("scaler", arrays["scaler"])
        if saved["replay"]:
            self.replay.restore(saved["replay"], reader)


def _room(settings: Bunch, part: Part) -> tuple[int, int]:
    """The replay's rows, and their bytes."""
    row = math.prod(part.shape) * np.dtype(part.dtype).itemsize + 8 * (2 + settings.index_dim)
    rows = settings.buffer_size or max(min(DEFAULT_ROWS, DEFAULT_BYTES // row), 1)
    return rows, rows * row


def _first_rate(settings: Bunch) -> float:
    own = DEFAULT_RATE if settings.updates_per_step is None else RATE_WITH_FIXED_UPDATES
    return settings.learning_rate or (own if settings.torso is None else RATE_WITH_TORSO)


def _updates_per_step(settings: Bunch, n_rows: float) -> float:
    if settings.updates_per_step is not None or settings.torso is not None:
        return settings.updates_per_step or 1.0
    return next(updates for most, updates in DEFAULT_UPDATES if n_rows <= most)
