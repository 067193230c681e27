"""Noticing that rewards have left the model's predictions, and saying how much of the past to keep."""

from typing import NamedTuple

import numpy as np

WINDOWS = 16.0 * 4 ** np.arange(6)  # A large change shows in a short window, and a small one only in a long one.
THRESHOLD = 5.0  # Standard errors.
KEPT_SHARE = 0.1  # Of the window that showed the change. The posterior is then about as wide as the change is large.
SUSPECT = 2.5  # Standard errors: as far as a batch of equal rewards can take a window in which all was well.
UNLIKELY = 3.0  # Standard errors. Where clicks are rare, a batch without one is no outage.
PEAK_HALF_LIFE = 100_000
MOST_SHARED_BAR = 12.0


class Change(NamedTuple):
    kept: float  # The share of the past.
    output: int  # The one in which it showed most, or -1 for all together.
    shortfall: float  # Below 0 for an output that has got better.
    predicted: float  # The mean prediction for that output's latest rows.
    variance: float  # Of an error.


class DriftWatch:
    """Keeps exponentially weighted sums of the errors of predictions, for each output and, last, for all together.

    When the best arm changes, the arm that was being played earns less than predicted, or another earns more while the
    rest do not. The rows of one batch count as simultaneous, so their order is free.
    """

    def __init__(self, n_outputs: int) -> None:
        self.totals = np.zeros((n_outputs + 1, 2))  # The rows remembered, and their squared errors.
        # The sum of errors; its variance from noise; its standard deviation from the posterior; the highest z.
        self.windows = np.zeros((n_outputs + 1, 4, len(WINDOWS)))

    def add_outputs(self, count: int) -> None:
        self.totals = np.insert(self.totals, [-1] * count, 0, axis=0)
        self.windows = np.insert(self.windows, [-1] * count, 0, axis=0)

    def look(
        self,
        outputs: np.ndarray,
        rewards: np.ndarray,
        coefficients: np.ndarray,
        n_known: float,
        noise_scale: float,
        is_in_a_dip: bool,
    ) -> Change | None:
        """Take in a batch and its predictions, of shape (rows, 1 + M).

        `n_known` is how many rows the model has learnt from, of which this need not have seen the first batch.
        Its `noise_scale` is the least that errors are expected to be, since a short run of rare rewards may have none.
        If it `is_in_a_dip`, a rise of all outputs counts too, since what it has learnt meanwhile would then mislead it.
        """
        errors = rewards - coefficients[:, 0]
        terms = np.column_stack([np.ones(len(errors)), errors**2, errors, coefficients[:, 1:]])
        seen, places = np.unique(outputs, return_inverse=True)
        sums = np.zeros((len(seen) + 1, terms.shape[1]))
        seen = np.append(seen, -1)
        sums[:-1] = np.transpose([np.bincount(places, column) for column in terms.T]) if len(terms) > 1 else terms
        sums[-1] = sums[:-1].sum(axis=0)
        self.totals[seen] += sums[:, :2]
        variances = np.maximum(self.totals[seen, 1:] / self.totals[seen, :1], noise_scale**2)
        count = sums[:, :1]
        squares = sums[:, 1:2]
        total = sums[:, 2:3]

        error, noise, spread, peak = self.windows[seen].swapaxes(0, 1)
        decay = np.exp(-count / WINDOWS)
        earlier = decay * error
        error = decay * error + total
        # This mix of the observed and the expected squares keeps z's tails thin for skewed rewards (Delyon, 2009).
        noise = decay**2 * noise + (squares + 2 * count * np.maximum(variances, variances[-1])) / 3
        spread = decay * spread + np.linalg.norm(sums[:, 3:], axis=1, keepdims=True)
        deviation = np.sqrt(noise + spread**2 + 1e-300)
        is_unlikely = -total[-1, 0] > UNLIKELY * np.sqrt(len(rewards) * variances[-1, 0])
        if len(rewards) > 1 and is_unlikely and rewards.min() == rewards.max():
            # That is how an outage looks, and it says nothing of which arm is best. The next batch has to agree.
            last_error, last_noise, last_spread, _ = self.windows[-1, :, 0]
            was_well = last_error >= -0.9 * SUSPECT * np.sqrt(last_noise + last_spread**2)
            error = np.where(was_well, np.maximum(error, np.minimum(earlier, -SUSPECT * deviation)), error)
        z = error / deviation
        # In a daily cycle, or where clicks are reported before the rows without one, a fall only undoes a rise.
        bars = _bars(peak)
        if (highest := peak[-1].max()) > THRESHOLD:
            # A cycle shows in each output and in other windows too. A lasting change passes even this bar in the end.
            bars = np.maximum(bars, np.minimum(_bars(highest), MOST_SHARED_BAR))
        is_alone = (np.abs(error[-1] - error) < SUSPECT * deviation[-1]) & (noise < noise[-1] / 4)
        has_changed = (-z > bars) | (is_alone & (z > THRESHOLD) & (peak[-1] < THRESHOLD))
        has_changed[-1] |= is_in_a_dip & (z[-1] > THRESHOLD)
        peak = np.maximum(np.where(is_alone, 0, z), peak * 0.5 ** (count / PEAK_HALF_LIFE))
        self.windows[seen] = np.stack([error, noise, spread, peak], axis=1)
        if not has_changed.any():
            return None
        # The window in which the change would just have shown.
        needed = np.maximum(WINDOWS, count) * (THRESHOLD / np.maximum(np.abs(z), THRESHOLD)) ** 2
        remembered = self.totals[seen, :1] * max(n_known / self.totals[-1, 0], 1)
        self.windows[:, :3] = 0
        at, window = divmod(int((np.abs(z) * has_changed).argmax()), len(WINDOWS))
        if error[at, window] < 0:
            # A fall is one output's if most of it is.
            at = int(error[:-1, window].argmin()) if error[:-1, window].min() < error[-1, window] / 2 else -1
        elif has_changed[-1, window]:
            at = -1
        return Change(
            kept=float(min((KEPT_SHARE * needed / remembered)[has_changed].min(), 0.5)),
            output=int(seen[at]),
            shortfall=float(-error[at, window] / max(WINDOWS[window], count[at, 0])),
            predicted=float(coefficients[(outputs == seen[at]) | (seen[at] < 0), 0].mean()),
            variance=float(variances[at, 0]),
        )

    def tolerate(self, n_rows: int, n_forgotten: float) -> None:
        """After a fall that was over within `n_rows`, it takes a deeper one to count as a change in such a time."""
        peaks = self.windows[:, 3]
        peaks[:] = np.where(4 * n_rows >= WINDOWS, 2 * _bars(peaks), peaks)
        self.windows[:, :3] = 0
        self.totals *= 1 + n_forgotten / self.totals[-1, 0]

    def forget(self, kept: float) -> None:
        self.totals *= kept


def _bars(peaks: np.ndarray) -> np.ndarray:
    return np.maximum(THRESHOLD, 2 * peaks - 1)
