"""Ridge penalties from the data: large for features that seem not to matter, so that they cause no exploration."""

import numpy as np

VARIANCES = 4.0 ** np.arange(-5, 1)  # Of a weight that matters, over the rewards' variance.
SHARES = np.array([0.02, 0.15, 0.6])  # Of the features that matter.
# A feature can matter only beside another, which its own correlation does not show. This much of the largest variance
# is enough for it to be learnt in the end.
FLOOR = 0.01
EARLY_ROWS = 100  # Before so many, a strong signal cannot be told from none, and the penalties stay small.


def estimate_penalties(
    squares: np.ndarray, products: np.ndarray, variances: np.ndarray, n_rows: float, jumps: np.ndarray
) -> np.ndarray:
    """λ = σ²/τ² for each feature, where τ² is its weights' expected variance under a spike-and-slab prior.

    A feature matters to all outputs or to none, and is judged by its correlation with the rewards. The slab's variance
    and share are averaged over a grid. λ is at least 1, and a power of 4 so that it seldom changes.

    Args:
        squares: Σ x² of the scaled features, of shape (outputs, features).
        products: Σ x r, of the same shape.
        variances: Of each output's rewards.
        n_rows: Of all outputs together.
        jumps: For each feature, how far one rare row can move Σ x r; or 0 where that is symmetric.
    """
    gains = 1 + squares * VARIANCES[:, None, None]
    explained = (
        _surprise_share(products, squares * variances[:, None], jumps)
        * np.square(products)
        / variances[:, None]
        * VARIANCES[:, None, None]
        / gains
    )
    log_factors = 0.5 * (explained - np.log(gains)).sum(axis=1)
    # These are of shape (shares, variances, features).
    log_odds = log_factors + np.log(SHARES / (1 - SHARES))[:, None, None]
    odds = np.exp(np.minimum(log_odds, 30))
    evidence = np.maximum(np.log1p(odds), log_odds).sum(axis=2) + squares.shape[1] * np.log(1 - SHARES)[:, None]
    posterior = np.exp(evidence - evidence.max())
    expected = np.tensordot(posterior * VARIANCES / posterior.sum(), odds / (1 + odds), 2)
    noise_share = 1 - expected @ squares.sum(axis=0) / n_rows
    penalties = noise_share / (expected + FLOOR * expected.max() + 1e-12) * n_rows / (n_rows + EARLY_ROWS)
    return 4.0 ** np.floor(np.log2(np.maximum(penalties, 1)) / 2 + 0.25)


def _surprise_share(sums: np.ndarray, variances: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """A Poisson deviance over a Gaussian one. A rare click beside a rare feature is luck, not fourteen deviations."""
    sizes = np.maximum(sums * jumps / (variances + 1e-300), 1e-3).clip(max=1e12)
    return 2 * ((1 + sizes) * np.log1p(sizes) - sizes) / sizes**2


def pooling(means: np.ndarray, counts: np.ndarray, variance: float) -> np.ndarray:
    """What to add to each output's mean reward, to shrink it towards the others' as far as they seem alike.

    This is empirical Bayes, averaged over the variance between outputs. The best of many would otherwise be overrated.
    """
    tried = counts > 0
    shifts = np.zeros(len(means))
    if tried.sum() > 3 and variance:
        means = means[tried]
        noises = variance / counts[tried]
        weights = 1 / (noises + variance * 2.0 ** np.arange(-16, 13)[:, None])
        gaps = means - np.average(np.broadcast_to(means, weights.shape), axis=1, weights=weights, keepdims=True)
        evidence = (np.log(weights) - weights * gaps**2).sum(axis=1) / 2 - np.log(weights.sum(axis=1)) / 2
        shifts[tried] = -np.average(noises * weights * gaps, axis=0, weights=np.exp(evidence - evidence.max()))
    return shifts
