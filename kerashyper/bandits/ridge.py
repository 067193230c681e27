"""The hypermodel's closed form, for features that are fixed."""

import numpy as np
from sklearn.utils import Bunch

from kerashyper import checks
from kerashyper.bandits.model import NOISE_SHARE, Model, reward_span
from kerashyper.bandits.relevance import estimate_penalties, pooling
from kerashyper.nn.indices import unit_vectors
from kerashyper.runtime.archive import Groups, Json, Reader

# Rounding errors build up in an inverse that is only ever corrected.
UPDATES_BEFORE_INVERTING = 2000
POOLED_ROWS = 100  # An arm's variance starts at that of all arms, with the weight of so many rows.
FEWEST_COUNTS = 0.1  # Forgetting stops here, so that an arm that is never played keeps a finite spread.


class Ridge(Model[np.ndarray]):
    """One ridge regression an output, of the targets (r, z) on x, where z is a random unit vector for each row.

    With the precision Λ = λS² + Σ x xᵀ, the features' scales S and penalties λ, and random unit rows Z₀:

        μ = xᵀ Λ⁻¹ Σ x r        m = σ xᵀ Λ⁻¹ (√λ S Z₀ + Σ x zᵀ)

    With an intercept, x, r and z are taken about their means, which gives it a flat prior. The scales and λ depend
    only on the set of rows seen, so neither their order nor their batches matter.
    """

    rows_a_call = 1 << 11

    def __init__(self, width: int, n_outputs: int, settings: Bunch, seed: np.random.SeedSequence) -> None:
        self.settings = settings
        self.n_updates = 0
        self._n_outputs = n_outputs
        self.rngs = dict(zip(("prior", "perturbations"), map(np.random.default_rng, seed.spawn(2)), strict=True))
        n_targets = 1 + settings.index_dim
        self.counts = np.zeros(n_outputs)
        self.reward_scatter = np.zeros(n_outputs)
        # Added to each output's mean in a report. Choosing does without, so that no arm is judged by the others.
        self.shifts = np.zeros(n_outputs)
        self.reward_range = np.array([np.inf, -np.inf])
        self.target_means = np.zeros((n_outputs, n_targets))
        self.untried = unit_vectors(self.rngs["prior"], (n_outputs, settings.index_dim))
        self.means = np.zeros((n_outputs, 0))
        self.scales = np.zeros(0)
        self.is_binary = np.zeros(0, bool)
        self.scatter, self.inverse = np.zeros((2, n_outputs, 0, 0))
        self.cross, self.prior, self.weights = np.zeros((3, n_outputs, 0, n_targets))
        self._noise_scale: float | None = None  # Until the weights next change.
        self.penalties = np.zeros(0)
        self.n_zeros = np.zeros(0)
        self.widen(width)

    def check_width(self, width: int) -> None:
        n_bytes = 32 * self._n_outputs * width * (width + self.settings.index_dim)
        advice = "Use fewer features or arms, or HyperBandit."
        checks.fits_in_memory(f"A linear bandit with {width:,} features", n_bytes, advice)

    def widen(self, width: int) -> None:
        self.check_width(width)
        self._noise_scale = None
        old = len(self.scales)
        new = width - len(self.scales)
        prior = np.zeros((self._n_outputs, new, 1 + self.settings.index_dim))
        prior[..., 1:] = unit_vectors(self.rngs["prior"], (new, self._n_outputs, prior.shape[2] - 1)).swapaxes(0, 1)
        self.prior = np.concatenate([self.prior, prior], axis=1)
        penalty = self.settings.l2 or float(np.median(self.penalties) if old else 1)
        self.penalties = np.append(self.penalties, [penalty] * new)
        self.weights = np.concatenate([self.weights, prior / np.sqrt(penalty)], axis=1)
        self.n_zeros = np.append(self.n_zeros, [self.counts.sum()] * new)
        self.means = np.pad(self.means, [(0, 0), (0, new)])
        self.cross = np.pad(self.cross, [(0, 0), (0, new), (0, 0)])
        self.scatter, self.inverse = (np.pad(a, [(0, 0), (0, new), (0, new)]) for a in (self.scatter, self.inverse))
        self.inverse[:, range(old, width), range(old, width)] = 1 / penalty
        self.scales = np.append(self.scales, np.ones(new))
        self.is_binary = np.append(self.is_binary, [True] * new) > 0

    def add_outputs(self, count: int) -> None:
        old = self._n_outputs
        self._n_outputs = self._n_outputs + count
        depth = self.settings.index_dim
        for name, array in self.arrays(True)["model"].items():
            if name not in ("reward_range", "scales", "penalties", "is_binary", "n_zeros"):
                setattr(self, name, np.pad(array, [(0, count)] + [(0, 0)] * (array.ndim - 1)))
        self.untried[old:] = unit_vectors(self.rngs["prior"], (count, depth))
        self.prior[old:, :, 1:] = unit_vectors(self.rngs["prior"], (count, len(self.scales), depth))
        self._solve_afresh(range(old, self._n_outputs))

    def forget(self, kept: float | np.ndarray) -> None:
        """Count each row so far as this share of a row. Each output may have a share of its own."""
        shares = np.clip(FEWEST_COUNTS / np.maximum(self.counts, FEWEST_COUNTS), kept, 1)
        self.n_zeros *= self.counts @ shares / max(self.counts.sum(), 1e-300)
        self.counts *= shares
        self.reward_scatter *= shares
        self.scatter *= shares[:, None, None]
        self.cross[..., 0] *= shares[:, None]
        # The perturbations stand for noise, whose sums grow with the root of the count.
        self.cross[..., 1:] *= np.sqrt(shares)[:, None, None]
        self.target_means[:, 1:] /= np.sqrt(shares)[:, None]
        self.penalties = self._measure_penalties()
        self._solve_afresh(range(self._n_outputs))

    def _solve_afresh(self, outputs: range) -> None:
        for at in outputs:
            self._invert(at)
            self._solve(at)

    def _solve(self, at: int) -> None:
        prior = self.prior[at] * (np.sqrt(self.penalties) * self.scales)[:, None]
        self.weights[at] = self.inverse[at] @ (self.cross[at] + prior)
        self._noise_scale = None

    def _measure_penalties(self) -> np.ndarray:
        if self.settings.l2 is not None or not len(self.scales) or not (n_rows := self.counts.sum()):
            return self.penalties
        # The made-up error stands in until there has been a reward of each size.
        pooled = (self.reward_scatter.sum() + (reward_span(self.reward_range) / 2) ** 2) / n_rows
        variances = (self.reward_scatter + POOLED_ROWS * pooled) / (self.counts + POOLED_ROWS)
        squares = self.scatter.diagonal(axis1=1, axis2=2) / self.scales**2
        skew = self.reward_range.sum() - 2 * self.counts @ self.target_means[:, 0] / n_rows
        jumps = skew * (1 - self._densities())
        return estimate_penalties(squares, self.cross[..., 0] / self.scales, variances, n_rows, jumps)

    def _densities(self) -> np.ndarray:
        """Twice the share of the rows in which each feature is not 0, up to 1."""
        return np.clip(2 - 2 * self.n_zeros / self.counts.sum(), 1e-12, 1)

    def _measure_shifts(self) -> np.ndarray:
        if self.settings.l2 is not None or not self.settings.fit_intercept:
            return np.zeros(self._n_outputs)
        # The made-up error in `noise_scale` would blur arms that a few exact rewards have told apart.
        variance = self.reward_scatter.sum() / max(np.maximum(self.counts - 1, 0).sum(), 1)
        return pooling(self.target_means[:, 0], self.counts, min(variance, (self.noise_scale / NOISE_SHARE) ** 2))

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        centred = x.reshape(len(x), -1) - self.means[:, None]
        coefficients = np.matmul(centred, self.weights) + self.target_means[:, None]
        noise_scale = self.noise_scale
        coefficients[..., 1:] *= noise_scale
        if np.count_nonzero(self.counts) < self._n_outputs and self.settings.fit_intercept:
            # A flat prior has no finite spread. One far wider than the rewards has the arm tried as soon.
            untried = self.counts == 0
            coefficients[untried, :, 0] = self.counts @ self.target_means[:, 0] / max(self.counts.sum(), 1)
            coefficients[untried, :, 1:] += (
                10 * max(reward_span(self.reward_range), noise_scale) * self.untried[untried, None]
            )
        return coefficients.swapaxes(0, 1)

    @property
    def noise_scale(self) -> float:
        """σ. Its estimate comes from the penalized residuals, plus one made-up error of half the rewards' range."""
        if self._noise_scale is None:
            residual = max(self.reward_scatter.sum() - np.vdot(self.cross[..., 0], self.weights[..., 0]), 0)
            n_errors = np.maximum(self.counts - self.settings.fit_intercept, 0).sum()
            squares = residual + (reward_span(self.reward_range) / 2) ** 2
            self._noise_scale = NOISE_SHARE * float(np.sqrt(squares / (n_errors + 1)))
        return self.settings["noise_scale"] if self.settings["noise_scale"] is not None else self._noise_scale

    def learn(self, x: np.ndarray, outputs: np.ndarray, rewards: np.ndarray) -> None:
        x = x.reshape(len(x), -1).astype(np.float64)
        perturbations = unit_vectors(self.rngs["perturbations"], (len(x), self.settings.index_dim))
        targets = np.concatenate([rewards[:, None], perturbations], axis=1)
        self.reward_range[:] = min(self.reward_range[0], rewards.min()), max(self.reward_range[1], rewards.max())
        self.n_zeros += len(x) - np.count_nonzero(x, axis=0)
        self.is_binary &= ((x == 0) | (x == 1)).all(axis=0)
        added = {at: self._add(at, x[outputs == at], targets[outputs == at]) for at in set(outputs.tolist())}

        # Λ has gained uᵀu for each added row u, and its diagonal has changed wherever a scale or a penalty has.
        old = self.penalties * self.scales**2
        self.scales = self._measure_scales()
        self.penalties = self._measure_penalties()
        new = self.penalties * self.scales**2
        changed = np.flatnonzero(new != old)
        change = (new - old)[changed]
        diagonal_rows = np.zeros((len(changed), len(old)))
        diagonal_rows[range(len(changed)), changed] = np.sqrt(np.abs(change))
        self.n_updates += 1
        is_far = len(changed) and np.abs(np.log2(new / old)).max() > 4
        afresh = is_far or self.n_updates % UPDATES_BEFORE_INVERTING == 0
        for at in range(self._n_outputs) if afresh or len(changed) else added:
            own = added.get(at, diagonal_rows[:0])
            rows = np.concatenate([own, diagonal_rows])
            signs = np.concatenate([np.ones(len(own)), np.sign(change)])
            is_near = not afresh and len(rows) <= 1 + len(old) // 4
            if not is_near or not self._correct_inverse(at, rows, signs):
                self._invert(at)
            self._solve(at)
        self.shifts = self._measure_shifts()

    def _add(self, at: int, x: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Add rows to one output's sums, and return the rows u whose uᵀu its scatter has gained."""
        before = self.counts[at]
        count = len(x)
        self.counts[at] += count
        if self.settings.fit_intercept:
            # Measuring from the point between the old mean and the batch's makes one product serve for both the
            # batch's own scatter and the shift of the mean. No large sums are subtracted, so timestamps are safe.
            pull = 1 - np.sqrt(before / (before + count))
            centred = []
            for values, mean in ((x, self.means[at]), (targets, self.target_means[at])):
                if not before:
                    mean[:] = values[0]
                values = values - mean
                shift = values.sum(axis=0) / count
                mean += shift * (count / (before + count))
                centred.append(values - pull * shift)
            x, targets = centred
        self.scatter[at] += np.dot(x.T, x.copy())  # The copy avoids BLAS's symmetric product, slow for a few rows.
        self.cross[at] += np.dot(x.T, targets)
        self.reward_scatter[at] += targets[:, 0] @ targets[:, 0]
        return x

    def _measure_scales(self) -> np.ndarray:
        """Each feature's standard deviation, rounded to a power of two so that it seldom changes. 1 for 0/1.

        One that is mostly 0 has about the size of its other values, or its few rows would be fitted exactly.
        """
        if not self.settings.scale_contexts or self.is_binary.all():
            return self.scales
        total = self.counts.sum()
        mean = self.counts @ self.means / total
        within = self.scatter.diagonal(axis1=1, axis2=2).sum(axis=0)
        std = np.sqrt((within + self.counts @ (self.means - mean) ** 2) / total)
        # A feature that has not varied has no effect yet, whatever its scale.
        std = np.where(std > 1e-12 * np.abs(mean) + 1e-100, std / np.sqrt(self._densities()), np.abs(mean))
        return np.exp2(np.round(np.log2(np.where(self.is_binary | (std < 1e-100), 1, std)) + 1e-6))

    def _correct_inverse(self, at: int, rows: np.ndarray, signs: np.ndarray) -> bool:
        """Woodbury's identity, in O(width²) a row. It declines where it would lose too many digits."""
        projected = rows @ self.inverse[at]
        inner = projected @ rows.T
        if inner.max() > 1e6:
            return False
        inner += np.diag(signs)
        self.inverse[at] -= np.dot(
            projected.T, projected / inner if len(rows) == 1 else np.linalg.solve(inner, projected)
        )
        return True

    def _invert(self, at: int) -> None:
        # The last term keeps Λ invertible where huge unscaled features make λ vanish in rounding.
        diagonal = self.penalties * self.scales**2 + 1e-10 * self.scatter[at].diagonal()
        precision = self.scatter[at] + np.diag(diagonal)
        size = np.outer(*[np.sqrt(precision.diagonal())] * 2)
        inverse = np.linalg.inv(precision / size) / size
        self.inverse[at] = (inverse + inverse.T) / 2

    def describe(self, with_replay: bool) -> Json:
        return {"n_updates": self.n_updates}

    def arrays(self, with_replay: bool) -> Groups:
        own = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {"model": {name: np.ascontiguousarray(value) for name, value in own.items()}}

    def restore(self, saved: Json, reader: Reader, prefix: str = "") -> None:
        arrays = self.arrays(True)["model"]
        vars(self).update(reader.read_into(f"{prefix}model", arrays), n_updates=saved["n_updates"], _noise_scale=None)
