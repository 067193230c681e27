"""All that a bandit holds once it has seen its first contexts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kerashyper.archive import Groups, Reader
from kerashyper.bandits.arms import Arms
from kerashyper.bandits.choice import Chooser
from kerashyper.bandits.inputs import Call, Inputs
from kerashyper.interruptions import uninterrupted
from kerashyper.locks import Locks

NUMBERS_A_PIECE = 1 << 21  # A large batch is taken in pieces of about this many numbers, to bound the memory.


class NoRows:
    """Stands in for the state in a call with no rows, from which no columns can be told."""

    def coefficients(self, call: Call, is_choosing: bool = False) -> tuple:
        return ()

    def learn(self, call: Call, chosen: np.ndarray, rewards: np.ndarray, locks: Locks) -> None:
        pass


class Fitted:
    """The columns, the model and the chooser. Choosing has its own generator, so it never disturbs learning.

    The model is a `Ridge` or a `Neural`. It has an output for each named arm, or one for all arms with features.
    """

    def __init__(self, arms: Arms | None, inputs: Inputs, seed: int, make_model: Callable) -> None:
        self.arms, self.inputs, self.seed, self.n_steps = arms, inputs, seed, 0
        model_seed, acting_seed = np.random.SeedSequence(seed).spawn(2)
        self.model = make_model(inputs, 1 if arms is None else len(arms), model_seed)
        self.rngs = {"acting": np.random.default_rng(acting_seed), **self.model.rngs}
        self.chooser = Chooser(self.model.settings.index_dim, self.rngs["acting"])

    def coefficients(self, call: Call, is_choosing: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield pieces of the rows with their coefficients, of shape (rows, arms, 1 + M), in units of reward."""
        contexts, features = self.inputs.check(call)
        n_rows, n_arms, depth = len(call.contexts), len(call.arms), 1 + self.model.settings.index_dim
        size = max(NUMBERS_A_PIECE // (n_arms * (self.inputs.width() + depth)), 1)
        for start in range(0, n_rows, size):
            rows = slice(start, min(start + size, n_rows))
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
            yield rows, coefficients.reshape(-1, n_arms, depth)

    def learn(self, call: Call, chosen: np.ndarray, rewards: np.ndarray, locks: Locks) -> None:
        """Everything is checked before anything changes."""
        inputs, model = self.inputs, self.model
        contexts, features = inputs.check(call)
        new_by_row = inputs.contexts.new_categories(contexts)
        new_in_contexts, new_in_features = _joined(new_by_row), []
        if inputs.features and features:
            # Arms that were not chosen count too: a known category has a prior, which gets its arm tried.
            new_in_features = _joined(inputs.features.new_categories(features))
            inputs.features.check_room(new_in_features, model.can_grow)
        if new_in_contexts or new_in_features:
            inputs.contexts.check_room(new_in_contexts, model.can_grow)
            model.check_width(inputs.width(len(new_in_contexts), len(new_in_features)))

        width = inputs.width(len(new_in_contexts), len(new_in_features))
        size = max(min(NUMBERS_A_PIECE // (width + 1), model.rows_a_call), 1)
        # A new category starts a new piece, so that a batch gives the same result as its rows one by one.
        starts = sorted({*range(0, len(chosen), size), *new_by_row})
        outputs = chosen if features is None else np.zeros_like(chosen)
        for start, stop in zip(starts, [*starts[1:], len(chosen)], strict=False):
            with uninterrupted(), locks:
                if start in new_by_row or (new_in_features and not start):
                    inputs.contexts.add(new_by_row.get(start, []))
                    if inputs.features and not start:
                        inputs.features.add(new_in_features)
                    inputs.note_growth()
                    model.widen(inputs.width())
                rows = slice(start, stop)
                places = (np.arange(start, stop) * call.stride + chosen[rows])[:, None]
                model.learn(inputs.join(contexts.take(rows), features, places), outputs[rows], rewards[rows])
                self.n_steps += stop - start

    def describe(self, with_replay: bool) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        return {
            "seed": self.seed,
            "n_steps": self.n_steps,
            "inputs": self.inputs.describe(),
            "generators": {name: rng.bit_generator.state for name, rng in self.rngs.items()},
            "model": self.model.describe(with_replay),
        }

    def arrays(self, with_replay: bool) -> Groups:
        return self.model.arrays(with_replay)

    def restore(self, reader: Reader) -> None:
        saved = reader.manifest["fitted"]
        self.model.restore(saved["model"], reader)
        self.n_steps = saved["n_steps"]
        for name, rng in self.rngs.items():
            rng.bit_generator.state = saved["generators"][name]


def _joined(by_row: dict[int, list]) -> list:
    return [pair for pairs in by_row.values() for pair in pairs]
