import numpy as np
import pandas as pd
import pytest

from kerashyper import HyperBandit, LinearHyperBandit
from kerashyper.runtime.archive import flatten

both = pytest.mark.parametrize("kind", [HyperBandit, LinearHyperBandit])


def logged(n=40, seed=0):
    """Rounds of a random policy, in which arm a pays feature a plus noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    arms = rng.integers(3, size=n)
    return x, arms, x[np.arange(n), arms] + 0.1 * rng.normal(size=n)


def visitors(n=40, seed=0):
    """Rounds in which the arm that is named like the visitor's town pays 1."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"age": rng.integers(18, 80, n), "town": rng.choice(list("abc"), n), "new": rng.random(n) < 0.5}
    )
    arms = rng.choice(list("abc"), n)
    return frame, arms, (frame["town"] == arms).astype(float)


def snapshot(bandit):
    state = bandit.state_
    return repr(state.describe(True)), {name: array.tobytes() for name, array in flatten(state.arrays(True)).items()}


def regret(bandit, contexts, means, rewards=None, batch=1):
    """Each round's regret, for `means` and `rewards` of shape (rounds, arms)."""
    rewards = means if rewards is None else rewards
    chosen = []
    for start in range(0, len(means), batch):
        rows = np.arange(start, min(start + batch, len(means)))
        arms = bandit.act(contexts[rows])
        bandit.partial_fit(contexts[rows], arms, rewards[rows, arms])
        chosen.extend(arms)
    return means.max(axis=1) - means[np.arange(len(means)), chosen]
