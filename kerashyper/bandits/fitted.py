"""All that a bandit holds once it has seen its first contexts."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kerashyper.archive import Groups, Reader
from kerashyper.bandits.arms import Arms
from kerashyper.bandits.choice import Chooser
from kerashyper.bandits.columns import Rows
from kerashyper.bandits.drift import DriftWatch
from kerashyper.bandits.inputs import Call, Inputs
from kerashyper.interruptions import uninterrupted
from kerashyper.locks import Locks

NUMBERS_A_PIECE = 1 << 21  # A large batch is taken in pieces of about this many numbers, to bound the memory.
STEPS_A_HALF_LIFE = 16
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

    def __init__(self, arms: Arms | None, inputs: Inputs, transformer: Any, seed: int, make_model: Callable) -> None:
        self.inputs, self.transformer, self.seed = inputs, transformer, seed
        self.arms = self.every_arm = arms
        self._outputs: np.ndarray | slice = slice(None)
        self.n_steps, self.n_remembered, self.is_binary, self.changes = 0, 0.0, True, list[int]()
        model_seed, acting_seed = np.random.SeedSequence(seed).spawn(2)
        self.model = make_model(inputs, n_outputs := 1 if arms is None else len(arms), model_seed)
        self.rngs = {"acting": np.random.default_rng(acting_seed), **self.model.rngs}
        self.chooser, self.watch = Chooser(self.model.settings.index_dim, self.rngs["acting"]), DriftWatch(n_outputs)

    def use(self, arms: Arms) -> None:
        """Arms that are left out are retired, and keep what was learnt of them."""
        assert self.every_arm is not None
        every_arm = Arms(list(dict.fromkeys([*self.every_arm.names.tolist(), *arms.names.tolist()])))
        if n_new := len(every_arm) - len(self.every_arm):
            self.model.add_outputs(n_new)
            self.watch.add_outputs(n_new)
        self.arms, self.every_arm, self._outputs = arms, every_arm, every_arm.positions(arms.names.tolist(), "`arms`")

    def _rows_a_piece(self, n_inputs_a_row: int) -> int:
        depth = (1 if self.every_arm is None else len(self.every_arm)) * (1 + self.model.settings.index_dim)
        return max(NUMBERS_A_PIECE // (n_inputs_a_row * (self.inputs.width() + depth)), 1)

    def coefficients(self, call: Call, is_choosing: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield pieces of the rows with their coefficients, of shape (rows, arms, 1 + M), in units of reward."""
        contexts, features = self.inputs.check(call)
        n_arms, depth = len(call.arms), 1 + self.model.settings.index_dim
        size = self._rows_a_piece(1 if features is None else n_arms)
        for start in range(0, call.n_rows, size):
            rows = slice(start, min(start + size, call.n_rows))
            if is_choosing and not self.n_steps:
                # With no data every arm is tied.
                yield rows, np.zeros((rows.stop - start, n_arms, depth))
                continue
            places = np.arange(start, rows.stop)[:, None] * call.stride + np.arange(n_arms)
            coefficients = self.model.coefficients(self.inputs.join(contexts.take(rows), features, places))
            if not np.isfinite(coefficients).all():
                raise ValueError(
                    "The model's values for these contexts are not finite. Check their scale and the torso."
                )
            yield rows, coefficients.reshape(rows.stop - start, -1, depth)[:, self._outputs]

    def learn(self, call: Call, names: np.ndarray, rewards: np.ndarray, locks: Locks, rows: np.ndarray) -> None:
        """`rows` says which context each reward belongs to. Everything is checked before anything changes."""
        inputs, model = self.inputs, self.model
        chosen = (self.every_arm or call.arms).positions(names.tolist(), "`arms`")
        contexts, features = inputs.check(call)
        new_by_row, new_in_features = self._new_categories(call, contexts := contexts.take(rows), features)
        outputs = chosen if features is None else np.zeros_like(chosen)
        places = (rows * call.stride + chosen)[:, None]
        if (half_life := model.settings.half_life) is None and self.n_steps and len(rows):
            self._look_for_a_change(contexts, features, places, outputs, rewards, locks)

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
                if start in forgetting and self.n_steps:
                    self._forget(0.5 ** (period / half_life))
                piece = slice(start, stop)
                model.learn(inputs.join(contexts.take(piece), features, places[piece]), outputs[piece], rewards[piece])
                self.is_binary &= bool(((rewards[piece] == 0) | (rewards[piece] == 1)).all())
                self.n_steps, self.n_remembered = self.n_steps + stop - start, self.n_remembered + stop - start

    def _new_categories(self, call: Call, contexts: Rows, features: Rows | None) -> tuple[dict[int, list], list]:
        """Those of the contexts by the row in which each first appears, and those of the arms. They must fit."""
        inputs, can_grow = self.inputs, self.model.can_grow
        new_by_row = inputs.contexts.new_categories(contexts)
        in_contexts, in_features = _joined(new_by_row), []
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
        self,
        contexts: Rows,
        features: Rows | None,
        places: np.ndarray,
        outputs: np.ndarray,
        rewards: np.ndarray,
        locks: Locks,
    ) -> None:
        predictions, size = [], min(self._rows_a_piece(1), 256)
        for start in range(0, len(rewards), size):
            piece = slice(start, start + size)
            with locks.acting:
                coefficients = self.model.coefficients(self.inputs.join(contexts.take(piece), features, places[piece]))
            predictions.append(coefficients[np.arange(len(coefficients)), outputs[piece]])
        if np.isfinite(coefficients := np.concatenate(predictions)).all():
            with uninterrupted():  # Acting never reads the watch.
                noise_scale = self.model.noise_scale
                if (
                    kept := self.watch.share_to_keep(outputs, rewards, coefficients, self.n_remembered, noise_scale)
                ) < 1:
                    with locks:
                        self.changes.append(self.n_steps)
                        self._forget(kept)

    def _forget(self, kept: float) -> None:
        self.model.forget(kept)
        self.watch.forget(kept)
        self.n_remembered *= kept

    def describe(self, with_replay: bool) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        return {name: getattr(self, name) for name in _COUNTERS} | {
            "seed": self.seed,
            "every_arm": None if self.every_arm is None else self.every_arm.names.tolist(),
            "inputs": self.inputs.describe(),
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "model": self.model.describe(with_replay),
        }

    def arrays(self, with_replay: bool) -> Groups:
        return self.model.arrays(with_replay) | {"watch": dict(vars(self.watch))}

    def restore(self, reader: Reader) -> None:
        saved = reader.manifest["fitted"]
        self.model.restore(saved["model"], reader)
        if reader.manifest["version"] < 6:
            self.n_steps, self.n_remembered, self.is_binary = saved["n_steps"], saved["n_steps"], not saved["n_steps"]
        else:
            vars(self).update({name: saved[name] for name in _COUNTERS})
            reader.read_into("watch", vars(self.watch))
        for name, state in saved["generators"].items():
            self.rngs[name].bit_generator.state = state


def _joined(by_row: dict[int, list]) -> list:
    return [pair for pairs in by_row.values() for pair in pairs]
