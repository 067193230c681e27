"""Ridge penalties from the data: large for features that seem not to matter, so that they cause no exploration."""

import numpy as np

VARIANCES = 4.0 ** np.arange(-5, 1)  # Of a weight that matters, over the rewards' variance.
SHARES = np.array([0.02, 0.15, 0.6])  # Of the features that matter.
# A feature can matter only beside another, which its own correlation does not show. This much of the largest variance
# is enough for it to be learnt in the end.
FLOOR = 0.01
EARLY_ROWS = 100  # Before so many, a strong signal cannot be told from none, and the penalties stay small.


def estimate_penalties(squares: np.ndarray, products: np.ndarray, variances: np.ndarray, n_rows: float) -> np.ndarray:
    """λ = σ²/τ² for each feature, where τ² is its weights' expected variance under a spike-and-slab prior.

    A feature matters to all outputs or to none, and is judged by its correlation with the rewards. The slab's variance
    and share are averaged over a grid. λ is at least 1, and a power of 4 so that it seldom changes.

    Args:
        squares: Σ x² of the scaled features, of shape (outputs, features).
        products: Σ x r, of the same shape.
        variances: Of each output's rewards.
        n_rows: Of all outputs together.
    """
    gains = 1 + squares * VARIANCES[:, None, None]
    explained = np.square(products) / variances[:, None] * VARIANCES[:, None, None] / gains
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
