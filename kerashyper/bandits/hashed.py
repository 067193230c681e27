"""A linear model for sparse features that are too many for a covariance matrix."""

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from kerashyper.bandits.model import NOISE_SHARE, Model, reward_span
from kerashyper.bandits.sparse_rows import SparseRows, scrambled
from kerashyper.nn.indices import unit_vectors
from kerashyper.runtime.archive import Groups, Json, Reader

SLOT_BITS = 21
N_DIRECTIONS = 1 << 12
PENALTIES = (1.0, 30.0, 1000.0)
INTERCEPT_PENALTY = 1e-4
ARM_PENALTY = 1.0
COMMON_ROWS = 100
COMMON_PENALTY = 2.0


def _slots(context_columns: np.ndarray, arm_columns: np.ndarray) -> np.ndarray:
    pairs = (context_columns[:, None] << 32) + arm_columns
    return (scrambled(pairs) >> np.uint64(64 - SLOT_BITS)).astype(np.intp)


def _entries(rows: sparse.csr_array, row: int) -> tuple[np.ndarray, np.ndarray]:
    """A row's columns and values, after a constant 1 in column 0."""
    own = slice(rows.indptr[row], rows.indptr[row + 1])
    return np.append(0, rows.indices[own].astype(np.int64) + 1), np.append(1.0, rows.data[own])


class Hashed(Model[SparseRows]):
    """An independent Gaussian weight for each product of one of (1, context) and one of (1, the arm's features).

    A named arm is one feature of its own. The weights are kept in a hash table, and updated by assumed density
    filtering. A posterior cannot change its prior afterwards, so there is one for each of a few penalties, and the one
    that has predicted best is used.
    """

    rows_a_call = 128

    def __init__(self, n_outputs: int, settings: Bunch, seed: np.random.SeedSequence) -> None:
        self.settings = settings
        self.rngs = dict[str, np.random.Generator]()
        self._penalties = np.array(PENALTIES if settings.l2 is None else [settings.l2])
        self._directions = unit_vectors(np.random.default_rng(seed), (N_DIRECTIONS, settings.index_dim))
        # For each slot: its feature's largest size; each posterior's mean; and the precision that the data have added.
        self._table = np.zeros((1 << SLOT_BITS, 1 + 2 * len(self._penalties)), np.float32)
        self.counts = np.zeros(n_outputs)
        self.errors = np.zeros(len(self._penalties))
        self.reward_range = np.array([np.inf, -np.inf])

    @property
    def shifts(self) -> np.ndarray:
        return np.zeros(len(self.counts))

    def add_outputs(self, count: int) -> None:
        self.counts = np.pad(self.counts, (0, count))

    def _prior_precisions(self, sizes: np.ndarray, is_named: bool) -> np.ndarray:
        """(context's entries, arm's entries) -> (..., penalties), in units of 1/σ²."""
        precisions = np.square(sizes if self.settings.scale_contexts else np.ones_like(sizes))[..., None]
        precisions = precisions * self._penalties + 1e-300
        intercepts = precisions[0, : None if is_named else 1]
        intercepts[:] = ARM_PENALTY if self.settings.fit_intercept else np.inf
        intercepts[0] *= INTERCEPT_PENALTY
        return precisions

    def coefficients(self, x: SparseRows) -> np.ndarray:
        best = self.errors.argmin()
        n_posteriors = len(self._penalties)
        noise_scale = self.noise_scale
        rows = []
        arms = None
        for row, places in enumerate(x.places):
            if arms is None or (x.features is not None and places[0] != x.places[0, 0]):
                arms = sparse.eye_array(len(self.counts), format="csr") if x.features is None else x.features[places]
                arm_columns, compact = np.unique(arms.indices.astype(np.int64), return_inverse=True)
                arms = sparse.csr_array((arms.data, compact, arms.indptr), (arms.shape[0], len(arm_columns)))
                arm_columns = np.append(0, arm_columns + 1)
                arm_sizes = np.ones(len(arm_columns))
                arm_sizes[1:] = abs(arms).max(axis=0).toarray() if arms.nnz else 0
                directions = self._directions[arm_columns % N_DIRECTIONS]
            columns, values = _entries(x.contexts, row)
            table = self._table[_slots(columns, arm_columns)]
            sizes = np.maximum(table[..., 0], np.outer(np.abs(values), arm_sizes))
            added = table[..., 1 + n_posteriors + best]
            precisions = self._prior_precisions(sizes, x.features is None)[..., best] + added
            # Most sparse features never recur, and exploring their priors gains nothing. A common one may matter a lot.
            counts = added[:, :1] / np.maximum(np.square(sizes[:, :1]), 1e-30)
            is_common = counts / (counts + COMMON_ROWS)
            variances = is_common / (added + COMMON_PENALTY * np.square(sizes) + 1e-30)
            variances[0] = 1 / precisions[0]
            spreads = noise_scale * np.sqrt(values**2 @ variances)
            by_feature = np.column_stack([values @ table[..., 1 + best], spreads[:, None] * directions])
            rows.append(by_feature[0] + arms @ by_feature[1:])
        coefficients = np.stack(rows)
        untried = np.flatnonzero(self.counts == 0)
        if x.features is None and self.settings.fit_intercept:
            coefficients[:, untried, 1:] += 10 * reward_span(self.reward_range) * directions[1 + untried]
        return coefficients

    @property
    def noise_scale(self) -> float:
        if self.settings.noise_scale is not None:
            return self.settings.noise_scale
        squares = self.errors.min() + (reward_span(self.reward_range) / 2) ** 2
        return NOISE_SHARE * float(np.sqrt(squares / (self.counts.sum() + 1)))

    def learn(self, x: SparseRows, outputs: np.ndarray, rewards: np.ndarray) -> None:
        n_posteriors = len(self._penalties)
        self.reward_range[:] = min(self.reward_range[0], rewards.min()), max(self.reward_range[1], rewards.max())
        for row, (output, reward) in enumerate(zip(outputs.tolist(), rewards.tolist(), strict=True)):
            columns, values = _entries(x.contexts, row)
            own = (
                (np.array([0, output + 1]), np.ones(2))
                if x.features is None
                else _entries(x.features, x.places[row, 0])
            )
            slots = _slots(columns, own[0]).ravel()
            products = np.outer(values, own[1])
            table = self._table[slots].astype(np.float64)
            table[:, 0] = np.maximum(table[:, 0], np.abs(products).ravel())
            means = table[:, 1 : 1 + n_posteriors]
            added = table[:, 1 + n_posteriors :]
            prior = self._prior_precisions(table[:, 0].reshape(products.shape), x.features is None)
            products = products.reshape(-1, 1)
            gains = products / (prior.reshape(added.shape) + added)
            errors = reward - (products * means).sum(axis=0)
            variances = 1 + (products * gains).sum(axis=0)
            means += gains * errors / variances
            added += products**2 / (variances - products * gains)
            self._table[slots] = table
            # The first error says only how far the rewards are from 0.
            self.errors += errors**2 * self.counts.any()
            self.counts[output] += 1

    def forget(self, kept: float) -> None:
        self._table[:, 1 + len(self._penalties) :] *= kept
        self.counts = np.maximum(self.counts * kept, np.minimum(self.counts, 1))
        self.errors = self.errors * kept

    def describe(self, with_replay: bool) -> Json:
        return {}

    def _sums(self) -> dict[str, np.ndarray]:
        return {"counts": self.counts, "errors": self.errors, "reward_range": self.reward_range}

    def arrays(self, with_replay: bool) -> Groups:
        used = np.flatnonzero(self._table[:, 0])
        return {"model": self._sums(), "table": {"slots": used, "rows": self._table[used]}}

    def restore(self, saved: Json, reader: Reader, prefix: str = "") -> None:
        reader.read_into(f"{prefix}model", self._sums())
        self._table[:] = 0
        self._table[reader.read(f"{prefix}table/slots")] = reader.read(f"{prefix}table/rows")
