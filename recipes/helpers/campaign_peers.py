"""The policies that `recipes.campaigns` sets beside ours. Arms are numbered from 0."""

from typing import Any

import numpy as np
from scipy import sparse

# The best three of seven settings, among them epsilon-greedy, on other seeds.
VW_SETTINGS = {
    "VW-default": "--squarecb",
    "VW-fast": "--squarecb --gamma_scale 30 -l 0.05",
    "VW-slow": "--squarecb --gamma_scale 10 -l 0.01",
}


class NoContext:
    """Thompson sampling that ignores the context: a Beta posterior for each arm's rate of clicks or sales."""

    def __init__(self, n_arms: int, seed: int) -> None:
        self._counts = np.ones((2, n_arms))
        self._rng = np.random.default_rng([seed, 1])

    def act(self, contexts: np.ndarray) -> np.ndarray:
        return self._rng.beta(self._counts[0], self._counts[1], (len(contexts), self._counts.shape[1])).argmax(axis=1)

    def partial_fit(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        np.add.at(self._counts, ((rewards == 0).astype(int), arms), 1)


class VowpalWabbit:
    """`--cb_explore_adf` with every product of a context's feature and an arm's, through its Python package."""

    def __init__(self, arms: int | sparse.csr_array, seed: int, settings: str, reward_unit: float = 1) -> None:
        from vowpalwabbit import Workspace

        self._model: Any = Workspace(f"--cb_explore_adf -q ca -b 22 --quiet {settings}")
        features = [f"{arm}" for arm in range(arms)] if isinstance(arms, int) else _as_text(arms)
        self._arms = [f"|a {text}" for text in features]
        self._unit = reward_unit
        self._rng = np.random.default_rng([seed, 1])

    def act(self, contexts: Any) -> np.ndarray:
        self._lines = [f"shared |c {text}" for text in _as_text(sparse.csr_array(contexts))]
        chances = np.array([self._model.predict([line, *self._arms]) for line in self._lines])
        cumulative = chances.cumsum(axis=1)
        arms = (cumulative < self._rng.random((len(chances), 1)) * cumulative[:, -1:]).sum(axis=1)
        self._propensities = chances[np.arange(len(arms)), arms]
        return arms

    def partial_fit(self, contexts: Any, arms: np.ndarray, rewards: np.ndarray) -> None:
        """For the rows of the last `act`."""
        for line, arm, reward, chance in zip(self._lines, arms.tolist(), rewards, self._propensities, strict=True):
            lines = [line, *self._arms]
            lines[1 + arm] = f"0:{-reward / self._unit:.5g}:{chance:.5g} {lines[1 + arm]}"
            self._model.learn(lines)


def _as_text(rows: sparse.csr_array) -> list[str]:
    entries = [f"{column}:{value:.4g}" for column, value in zip(rows.indices.tolist(), rows.data.tolist(), strict=True)]
    return [" ".join(entries[start:stop]) for start, stop in zip(rows.indptr, rows.indptr[1:], strict=False)]
