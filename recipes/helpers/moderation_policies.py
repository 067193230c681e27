"""The moderation task, and the policies that are compared on it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kerashyper import HyperBandit, LinearHyperBandit

ARMS = ["block", "publish"]
BLOCKED = 0.5  # What a blocked post pays, and then each kind of published one.
HARMLESS = 1.0
HARMFUL = -0.5
EPSILON = 0.1
RANDOM_SHARE = 0.25


def rewards_of(published: np.ndarray, is_harmful: np.ndarray) -> np.ndarray:
    return np.where(published, np.where(is_harmful, HARMFUL, HARMLESS), BLOCKED)


def condense(features: np.ndarray, stream: np.ndarray, components: int) -> np.ndarray:
    """Standardize, keep the first principal components, and make the mean variance 1. No label is used."""
    features = StandardScaler().fit(features[stream]).transform(features)
    if 0 < components < min(len(stream), features.shape[1]):
        features = PCA(components, random_state=0).fit(features[stream]).transform(features)
    return features / (np.sqrt(features[stream].var(axis=0).mean()) or 1)


def make_bandit(model: str, width: int, seed: int, explores: bool) -> Any:
    """Without `explores`, the same learner serves as a plain regression."""
    if model == "linear":
        # The prior's variance of a value grows with the number of features, so the penalty does too.
        return LinearHyperBandit(ARMS, l2=width / 4, noise_scale=0.35, scale_contexts=False, random_state=seed)
    # Most posts are best blocked, so the default prior gives up on publishing too soon.
    settings: dict[str, Any] = {"prior_scale": 0.4} if explores else {"prior_scale": 0, "noise_scale": 0}
    return HyperBandit(ARMS, random_state=seed, **settings)


class Moderator:
    """A bandit on the posts' features, and a rule for what to publish. Posts are given as row numbers."""

    def __init__(self, bandit: Any, features: np.ndarray, rule: Callable, seed: int) -> None:
        self.bandit = bandit
        self.features = features
        self._rule = rule
        self.rng = np.random.default_rng([seed, 1])

    def publishes(self, posts: np.ndarray) -> np.ndarray:
        return self._rule(self, posts)

    def learn(self, posts: np.ndarray, published: np.ndarray, rewards: np.ndarray) -> None:
        self.bandit.partial_fit(self.features[posts], np.take(ARMS, published.astype(int)), rewards)

    def values(self, posts: np.ndarray) -> np.ndarray:
        """The expected reward for publishing each post."""
        return self.bandit.q_values(self.features[posts])[0][:, ARMS.index("publish")]


def thompson(moderator: Moderator, posts: np.ndarray) -> np.ndarray:
    return moderator.bandit.act(moderator.features[posts]) == "publish"


def greedy(moderator: Moderator, posts: np.ndarray) -> np.ndarray:
    return moderator.values(posts) > BLOCKED


def epsilon_greedy(moderator: Moderator, posts: np.ndarray) -> np.ndarray:
    explores, coin = moderator.rng.random((2, len(posts)))
    return np.where(explores < EPSILON, coin < 0.5, greedy(moderator, posts))


def at_random(moderator: Moderator, posts: np.ndarray) -> np.ndarray:
    return moderator.rng.random(len(posts)) < RANDOM_SHARE


def everything(moderator: Any, posts: np.ndarray) -> np.ndarray:
    return np.ones(len(posts), bool)


RULES = {
    "bandit": thompson,
    "greedy": greedy,
    "epsilon-greedy": epsilon_greedy,
    "random": at_random,
    "everything": everything,
}


class TfIdf:
    """Labels everything, and fits a logistic regression on words and pairs of words."""

    publishes = everything

    def __init__(self, texts: np.ndarray) -> None:
        self._texts = texts
        self._rewards = np.full(len(texts), np.nan)

    def learn(self, posts: np.ndarray, published: np.ndarray, rewards: np.ndarray) -> None:
        self._rewards[posts] = rewards

    def values(self, posts: np.ndarray) -> np.ndarray:
        known = np.flatnonzero(~np.isnan(self._rewards))
        rewards = self._rewards[known]
        if np.ptp(rewards) == 0:
            return np.full(len(posts), rewards[0])
        # Every run of word characters and every symbol is a token, so no text is without one.
        words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S")
        model = make_pipeline(words, LogisticRegression(C=10, solver="liblinear", random_state=0))
        chance = model.fit(self._texts[known], rewards == HARMFUL).predict_proba(self._texts[posts])[:, 1]
        return chance * HARMFUL + (1 - chance) * HARMLESS
