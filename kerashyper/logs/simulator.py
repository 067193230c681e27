"""A simulator of the world that a log came from. States and actions are rows of numbers, with categories as codes."""

import math
from typing import NamedTuple

import numpy as np

N_FEATURES = 256
PENALTY = 0.01
N_NEIGHBOURS = 5
MOST_ALIKE = 0.5  # If a larger share of the rewards are one number, the others are events, and are not smoothed.
CATEGORY_DISTANCE = 2.0
TIE_DISTANCE = 0.02
BLUR = 0.25  # In standard deviations.
FEW_VALUES = 20
FAR_QUANTILE = 0.99
FAR_FACTOR = 1.5
NEVER_FAR = 0.3


class Steps(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray


class Kinds(NamedTuple):
    """For each column of a state and then of an action."""

    is_category: np.ndarray
    is_amount: np.ndarray  # A discrete action is both, since neighbouring choices are often alike but need not be.
    weights: np.ndarray  # 1, or 0 if it is left out of the distance between two steps.


class Outcomes(NamedTuple):
    states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    neighbours: np.ndarray
    is_far: np.ndarray


class Simulator:
    """A step repeats a similar logged one, corrected for the difference between them by a smooth regression.

    The neighbour brings the noise, the categories and the ends of episodes, whatever their distributions. The
    regression, on random Fourier features, keeps deterministic dynamics accurate over a long episode.
    """

    def __init__(self, steps: Steps, kinds: Kinds, rng: np.random.Generator) -> None:
        from sklearn.neighbors import NearestNeighbors

        self._steps = steps
        self._kinds = kinds
        self._rng = rng
        rows = np.column_stack([steps.states, steps.actions])
        width = steps.states.shape[1]
        self._centre = rows.mean(axis=0)
        self._spread = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1)
        self._tables = {at: _directions(rows[:, at], rng) for at in np.flatnonzero(kinds.is_category)}
        x = self._inputs(rows)
        stretch = np.sqrt(5 / rng.chisquare(5, N_FEATURES) / max(x.var(axis=0).sum(), 1))
        self._frequencies = (rng.standard_normal((x.shape[1], N_FEATURES)) * stretch).astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, N_FEATURES).astype(np.float32)

        changes = (steps.next_states - steps.states) * kinds.is_amount[:width]
        targets = np.column_stack([changes, steps.rewards])
        features = self._features(x, rows)
        usable = ~steps.terminated if (~steps.terminated).any() else slice(None)  # An end has no next state.
        own = features[usable]
        self._weights = np.linalg.solve(own.T @ own + PENALTY * np.eye(own.shape[1]), own.T @ targets[usable])
        self._residuals = targets - features @ self._weights
        self._is_smooth = not are_events(steps.rewards)
        seen = np.concatenate([steps.states, steps.next_states])
        self._bounds = (seen.min(axis=0), seen.max(axis=0))
        self._is_whole = ~(seen % 1).any(axis=0)

        # A trait that stays fixed would keep finding the steps of one logged episode, and so repeat its luck.
        self._is_fixed = (steps.next_states == steps.states)[usable].all(axis=0) & (~steps.terminated).any()
        is_trait = self._is_fixed & [len(np.unique(column)) > FEW_VALUES for column in steps.states.T]
        blurs = BLUR * np.pad(is_trait, (0, rows.shape[1] - width)) * kinds.weights
        self._blurs = np.pad(blurs[kinds.is_amount], (0, x.shape[1] - kinds.is_amount.sum()))
        self._finder = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS, len(x))).fit(self._untied(x))
        distances = self._nearest(x[:1000])[0][:, min(1, len(x) - 1)]
        self._far = max(FAR_FACTOR * np.quantile(distances, FAR_QUANTILE), NEVER_FAR)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        pieces = [((rows - self._centre) / self._spread * self._kinds.weights)[:, self._kinds.is_amount]]
        for at, (codes, table) in self._tables.items():
            places = np.searchsorted(codes, rows[:, at]).clip(max=len(codes) - 1)
            length = self._kinds.weights[at] * (0.15 if self._kinds.is_amount[at] else 1)
            pieces.append(length * table[np.where(codes[places] == rows[:, at], places, -1)])
        return np.column_stack(pieces)

    def _features(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A column that is left out of distances is still regressed on, since the policy may read it."""
        others = ((rows - self._centre) / self._spread)[:, self._kinds.is_amount & (self._kinds.weights == 0)]
        waves = np.cos(x.astype(np.float32) @ self._frequencies + self._phases) * math.sqrt(2 / N_FEATURES)
        return np.column_stack([np.full(len(x), 10.0), x, others, waves])

    def _untied(self, x: np.ndarray) -> np.ndarray:
        """A random column has equal rows found equally often."""
        return np.column_stack([x, TIE_DISTANCE * self._rng.random(len(x))])

    def _nearest(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blurred = x + self._blurs * self._rng.standard_normal(x.shape) if self._blurs.any() else x
        return self._finder.kneighbors(self._untied(blurred))

    def step(self, states: np.ndarray, actions: np.ndarray) -> Outcomes:
        steps = self._steps
        rows = np.column_stack([states, actions])
        x = self._inputs(rows)
        distances, found = self._nearest(x)
        # One that is much further than the nearest, as with another action, is not worth its variety.
        n_near = (distances <= 2 * distances[:, :1] + TIE_DISTANCE).sum(axis=1)
        neighbours = found[np.arange(len(x)), self._rng.integers(n_near)]
        outcomes = self._features(x, rows) @ self._weights + self._residuals[neighbours]
        moved = np.where(
            self._kinds.is_amount[: states.shape[1]], states + outcomes[:, :-1], steps.next_states[neighbours]
        )
        moved = np.where(self._is_fixed, states, moved)
        moved = np.where(self._is_whole, np.floor(moved + self._rng.uniform(0.01, 0.99, moved.shape)), moved)
        rewards = outcomes[:, -1].clip(steps.rewards.min(), steps.rewards.max())
        rewards = rewards if self._is_smooth else steps.rewards[neighbours]
        return Outcomes(
            moved.clip(*self._bounds), rewards, steps.terminated[neighbours], neighbours, distances[:, 0] > self._far
        )


def are_events(rewards: np.ndarray) -> bool:
    return bool(np.unique(rewards, return_counts=True)[1].max() > MOST_ALIKE * len(rewards))


def _directions(column: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, and a direction for each and for any other, nearly at right angles."""
    codes = np.unique(column)
    count = len(codes) + 1
    return codes, CATEGORY_DISTANCE * (np.eye(count) if count <= 8 else rng.standard_normal((count, 8)) / 8**0.5)
