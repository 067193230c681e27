"""All that a bandit holds once it has seen its first contexts."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from kerashyper.bandits.arms import Arms
from kerashyper.bandits.choice import Chooser
from kerashyper.bandits.columns import Rows
from kerashyper.bandits.drift import Change, DriftWatch
from kerashyper.bandits.inputs import Call, Inputs
from kerashyper.bandits.model import ModelInput
from kerashyper.bandits.ridge import Ridge
from kerashyper.bandits.trial import Trial
from kerashyper.runtime.archive import Groups, Json, Reader
from kerashyper.runtime.interruptions import uninterrupted
from kerashyper.runtime.locks import Locks

NUMBERS_A_PIECE = 1 << 21  # A large batch is taken in pieces of about this many numbers, to bound the memory.
STEPS_A_HALF_LIFE = 16
# A small linear model takes as long over one row as over dozens. So some wait: at most this share of those learnt.
MOST_WAITING = 64
WAITING_SHARE = 1 / 64
SMALL_MODEL = 1 << 18
_WAITING = ("inputs", "outputs", "rewards")
_COUNTERS = ("n_steps", "n_remembered", "changes", "is_binary")


class NoRows:
    """Stands in for the state in a call with no rows, from which no columns can be told."""

    is_binary = False

    def coefficients(self, call: Call, is_choosing: bool = False) -> tuple:
        return ()

    def learn(self, call: Call, names: np.ndarray, rewards: np.ndarray, locks: Locks, rows: np.ndarray) -> None:
        pass


class Fitted:
    """The columns, the model and the chooser. Choosing has its own generator, so it never disturbs learning.

    The model is a `Ridge`, a `Hashed` or a `Blend`. It has one output for all arms with features, or one for each of
    `every_arm`, which holds retired arms too. `arms` are those in use.
    """

    def __init__(
        self, arms: Arms | None, inputs: Inputs, transformer: BaseEstimator | Callable, seed: int, make_model: Callable
    ) -> None:
        self.inputs = inputs
        self.transformer = transformer
        self.seed = seed
        self.arms = self.every_arm = arms
        self._outputs: np.ndarray | slice = slice(None)
        self.n_steps = 0
        self.n_remembered = 0.0
        self.is_binary = True
        self.changes = list[int]()
        model_seed, acting_seed = np.random.SeedSequence(seed).spawn(2)
        n_outputs = 1 if arms is None else len(arms)
        self.model = make_model(inputs, n_outputs, model_seed)
        self.rngs = {"acting": np.random.default_rng(acting_seed), **self.model.rngs}
        self.chooser = Chooser(self.model.settings.index_dim, self.rngs["acting"])
        self.watch = DriftWatch(n_outputs)
        self.trial: Trial | None = None
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._whole: Ridge | None = None  # A copy of the model that has learnt those too.

    def configure(self, settings: Bunch) -> None:
        self._catch_up()
        self.model.configure(settings)

    def use(self, arms: Arms) -> None:
        """Arms that are left out are retired, and keep what was learnt of them."""
        assert self.every_arm is not None
        every_arm = Arms(list(dict.fromkeys([*self.every_arm.names.tolist(), *arms.names.tolist()])))
        if n_new := len(every_arm) - len(self.every_arm):
            self._catch_up()
            self.model.add_outputs(n_new)
            if self.trial:
                self.trial.former.add_outputs(n_new)
            self.watch.add_outputs(n_new)
        self.arms = arms
        self.every_arm = every_arm
        self._outputs = every_arm.positions(arms.names.tolist(), "`arms`")

    def _rows_a_piece(self, n_inputs_a_row: int) -> int:
        depth = (1 if self.every_arm is None else len(self.every_arm)) * (1 + self.model.settings.index_dim)
        return max(NUMBERS_A_PIECE // (n_inputs_a_row * (self.inputs.width() + depth)), 1)

    def coefficients(self, call: Call, is_choosing: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield pieces of the rows with their coefficients, of shape (rows, arms, 1 + M), in units of reward."""
        contexts, features = self.inputs.check(call)
        n_arms = len(call.arms)
        depth = 1 + self.model.settings.index_dim
        size = self._rows_a_piece(1 if features is None else n_arms)
        model = self.model if is_choosing else self.whole_model()
        for start in range(0, call.n_rows, size):
            rows = slice(start, min(start + size, call.n_rows))
            if is_choosing and not self.n_steps:
                # With no data every arm is tied.
                yield rows, np.zeros((rows.stop - start, n_arms, depth))
                continue
            places = np.arange(start, rows.stop)[:, None] * call.stride + np.arange(n_arms)
            coefficients = model.coefficients(self.inputs.join(contexts.take(rows), features, places))
            if not is_choosing:
                coefficients[..., 0] += model.shifts
            if np.count_nonzero(np.isfinite(coefficients)) < coefficients.size:
                raise ValueError(
                    "The model's values for these contexts are not finite. Check their scale and the torso."
                )
            yield rows, coefficients.reshape(rows.stop - start, -1, depth)[:, self._outputs]

    def whole_model(self) -> Any:
        """With the rows that wait, so that what is reported does not depend on how they were batched."""
        if self._waiting and self._whole is None:
            self._whole = whole = copy.deepcopy(self.model)
            whole.learn(*self._waiting_rows())
        return self._whole or self.model

    def _waiting_rows(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*self._waiting, strict=True)]

    def _catch_up(self) -> None:
        """Learn the rows that wait. The caller holds the bandit's locks, so the ones used here guard nothing."""
        if self._waiting:
            x, outputs, rewards = self._waiting_rows()
            self._waiting = []
            self._whole = None
            if self.model.settings.half_life is None:
                self._look_for_a_change(x.__getitem__, outputs, rewards, Locks(), self.n_steps - len(x))
            self.model.learn(x, outputs, rewards)
            self.n_remembered += len(x)

    def _may_wait(self, n_rows: int) -> bool:
        model = self.model
        is_small = isinstance(model, Ridge) and model.scatter.size <= SMALL_MODEL
        return is_small and model.settings["half_life"] in (None, math.inf) and 0 < n_rows < self._most_waiting / 2

    @property
    def _most_waiting(self) -> float:
        return min(MOST_WAITING, WAITING_SHARE * self.n_remembered)

    def learn(self, call: Call, names: np.ndarray, rewards: np.ndarray, locks: Locks, rows: np.ndarray) -> None:
        """`rows` says which context each reward belongs to. Everything is checked before anything changes."""
        inputs = self.inputs
        model = self.model
        chosen = (self.every_arm or call.arms).positions(names.tolist(), "`arms`")
        contexts, features = inputs.check(call)
        contexts = contexts.take(rows)
        new_by_row, new_in_features = self._new_categories(call, contexts, features)
        outputs = chosen if features is None else np.zeros_like(chosen)
        places = (rows * call.stride + chosen)[:, None]

        def joined(piece: slice) -> ModelInput:
            return inputs.join(contexts.take(piece), features, places[piece])

        if not (new_by_row or new_in_features) and self._may_wait(len(rows)):
            with locks:
                self._wait(np.array(joined(slice(None)), float), outputs, rewards)
            return
        if self._waiting:
            with uninterrupted(), locks:
                self._catch_up()
        if (half_life := model.settings.half_life) is None and self.n_steps and len(rows):
            self._look_for_a_change(joined, outputs, rewards, locks, self.n_steps)

        size = min(self._rows_a_piece(1), model.rows_a_call)
        # A new category or a step of forgetting starts a new piece, so that a batch acts as its rows one by one.
        period = math.ceil(half_life / STEPS_A_HALF_LIFE) if half_life and half_life < math.inf else 0
        forgetting = range(-self.n_steps % period, len(rows), period) if period else ()
        starts = sorted({*range(0, len(rows), size), *new_by_row, *forgetting})
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            with uninterrupted(), locks:
                if start in new_by_row or (new_in_features and not start):
                    inputs.contexts.add(new_by_row.get(start, []))
                    if inputs.features and not start:
                        inputs.features.add(new_in_features)
                    inputs.note_growth()
                    model.widen(inputs.width())
                    if self.trial and isinstance(model.linear, Ridge):
                        self.trial.former.widen(len(model.linear.scales))
                if start in forgetting and self.n_steps:
                    self._forget(0.5 ** (period / half_life))
                piece = slice(start, stop)
                model.learn(joined(piece), outputs[piece], rewards[piece])
                self.is_binary &= bool(((rewards[piece] == 0) | (rewards[piece] == 1)).all())
                self.n_steps = self.n_steps + stop - start
                self.n_remembered = self.n_remembered + stop - start

    def _wait(self, x: np.ndarray, outputs: np.ndarray, rewards: np.ndarray) -> None:
        self.is_binary &= {0, 1}.issuperset(rewards.tolist())
        self._whole = None
        self._waiting.append((x.reshape(len(x), -1), outputs, rewards))
        self.n_steps += len(x)
        if sum([len(each[1]) for each in self._waiting]) >= self._most_waiting:
            with uninterrupted():
                self._catch_up()

    def _new_categories(self, call: Call, contexts: Rows, features: Rows | None) -> tuple[dict[int, list], list]:
        """Those of the contexts by the row in which each first appears, and those of the arms. They must fit."""
        inputs = self.inputs
        can_grow = self.model.can_grow
        new_by_row = inputs.contexts.new_categories(contexts)
        in_contexts = _joined(new_by_row)
        in_features = []
        if inputs.features and features:
            # Arms that were not chosen count too: a known category has a prior, which gets its arm tried.
            in_features = _joined(inputs.features.new_categories(features))
            inputs.features.check_room(in_features, can_grow)
        if in_contexts or in_features:
            inputs.contexts.check_no_ids(in_contexts, self.n_steps + len(contexts.categories), call.contexts)
            inputs.contexts.check_room(in_contexts, can_grow)
            self.model.check_width(inputs.width(len(in_contexts), len(in_features)))
        return new_by_row, in_features

    def _look_for_a_change(
        self, inputs: Callable[[slice], ModelInput], outputs: np.ndarray, rewards: np.ndarray, locks: Locks, step: int
    ) -> None:
        """Before a batch is learnt. `inputs` gives those of a piece of it."""
        predictions = []
        size = min(self._rows_a_piece(1), 256)
        for start in range(0, len(rewards), size):
            piece = slice(start, start + size)
            x = inputs(piece)
            if self.trial and self.trial.has_passed(self.model.for_linear(x), outputs[piece], rewards[piece]):
                with uninterrupted(), locks:
                    return self._go_back(self.trial)
            with locks.acting:
                coefficients = self.model.coefficients(x)
            predictions.append(coefficients[np.arange(len(coefficients)), outputs[piece]])
        if self.trial and self.trial.has_expired:
            self.trial = None
        if not np.isfinite(coefficients := np.concatenate(predictions)).all():
            return
        with uninterrupted():  # Acting never reads the watch.
            facts = self.n_remembered, self.model.noise_scale, self.trial is not None
            if change := self.watch.look(outputs, rewards, coefficients, *facts):
                with locks:
                    self._react(change, step)

    def _react(self, change: Change, step: int) -> None:
        linear = self.model.linear
        if change.shortfall > 0 or change.output < 0:
            if self.trial is None and linear:
                self.trial = Trial.after(change, linear, self.n_remembered)
            self._forget(change.kept)
        elif isinstance(linear, Ridge):
            # What is known of the other arms still holds.
            linear.forget(np.where(np.arange(len(linear.counts)) == change.output, change.kept, 1))
            self.watch.totals[change.output] *= change.kept
        else:
            return
        self.changes.append(step)

    def _go_back(self, trial: Trial) -> None:
        """The linear model leaves out the rows of the dip, which would only mislead it."""
        linear = self.model.linear
        vars(linear).update(vars(trial.former), settings=linear.settings)
        self.model.remember(trial.n_forgotten)
        self.watch.tolerate(trial.n_rows, trial.n_forgotten)
        self.n_remembered += trial.n_forgotten
        self.trial = None

    def _forget(self, kept: float) -> None:
        self.model.forget(kept)
        self.watch.forget(kept)
        self.n_remembered *= kept

    def describe(self, with_replay: bool) -> Json:
        """All but the arrays, as JSON."""
        return {name: getattr(self, name) for name in _COUNTERS} | {
            "seed": self.seed,
            "every_arm": None if self.every_arm is None else self.every_arm.names.tolist(),
            "inputs": self.inputs.describe(),
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "model": self.model.describe(with_replay),
            "trial": self.trial and self.trial.describe(),
        }

    def arrays(self, with_replay: bool) -> Groups:
        own = {"watch": dict(vars(self.watch)), "waiting": dict(zip(_WAITING, self._waiting_rows(), strict=False))}
        return self.model.arrays(with_replay) | own | (self.trial.arrays() if self.trial else {})

    def restore(self, reader: Reader) -> None:
        saved = reader.manifest["fitted"]
        self.model.restore(saved["model"], reader)
        vars(self).update({name: saved[name] for name in _COUNTERS})
        reader.read_into("watch", vars(self.watch))
        if saved["trial"]:
            self.trial = Trial.restore(saved["trial"], self.model.linear, reader)
        if reader.names("waiting"):
            x, outputs, rewards = (reader.read(f"waiting/{name}") for name in _WAITING)
            self._waiting = [(x, outputs, rewards)]
        for name, state in saved["generators"].items():
            self.rngs[name].bit_generator.state = state


def _joined(by_row: dict[int, list]) -> list:
    return [pair for pairs in by_row.values() for pair in pairs]
