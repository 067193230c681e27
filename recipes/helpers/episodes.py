"""Playing any policy, ours or a peer's, on the same episodes."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from kerashyper.agents import Agent

# Gives one episode's policy, which is called as `Actor.act` is.
NewPolicy = Callable[[], Callable[..., Any]]


class Episode(NamedTuple):
    start: tuple[Any, np.ndarray | None]  # The observation, and its action mask.
    rewards: np.ndarray
    terminated: bool
    is_success: bool = False

    def value(self, gamma: float) -> float:
        """The discounted return. Past a time limit, the mean reward of the second half counts as going on for ever."""
        length = len(self.rewards)
        beyond = 0.0 if self.terminated else self.rewards[length // 2 :].mean() / (1 - gamma)
        return float(self.rewards @ gamma ** np.arange(length) + gamma**length * beyond)


def play(env: gymnasium.Env, new_policy: NewPolicy, seed: int, count: int, steps: int = 0) -> list[Episode]:
    """At least `count` episodes and `steps` steps."""
    episodes: list[Episode] = []
    while len(episodes) < count or steps > 0:
        observation, info = env.reset(seed=seed + len(episodes))
        start = copy.deepcopy((observation, info.get("action_mask")))
        policy = new_policy()
        rewards: list[float] = []
        has_ended = False
        while not has_ended:
            action = policy(observation, rewards[-1] if rewards else None, action_mask=info.get("action_mask"))
            observation, reward, terminated, truncated, info = env.step(action)
            rewards.append(float(reward))
            has_ended = terminated or truncated
        steps -= len(rewards)
        is_success = bool(info.get("is_success", info.get("success")))
        episodes.append(Episode(start, np.array(rewards), terminated, is_success))
    return episodes


def mean_return(env: gymnasium.Env, policy: Callable[[Any], Any], count: int, seed: int) -> float:
    """Of a policy that takes an observation alone."""
    episodes = play(env, lambda: lambda observation, *_, **__: policy(observation), seed, count)
    return float(np.mean([episode.rewards.sum() for episode in episodes]))


def start_values(agent: Agent, episodes: list[Episode]) -> dict[str, float]:
    """What the agent says that the episodes' first states are worth, how sure it is, and what they came to."""
    said = []
    for start, mask in (episode.start for episode in episodes):
        actor = agent.actor()
        actor.act(start, action_mask=mask)
        means, deviations = actor.q_values()
        best = (means if mask is None else np.where(mask, means, -np.inf)).argmax()
        said.append((means[best], deviations[best]))
    predicted, deviation = np.mean(said, axis=0).tolist()
    realised = float(np.mean([episode.value(agent.settings_["gamma"]) for episode in episodes]))
    return {"predicted": predicted, "deviation": deviation, "realised": realised}
