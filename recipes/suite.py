"""Score the defaults on twenty small tasks of many kinds, beside four other agents and random play.

A score is the final greedy policy's mean return. Random play counts as 0, and the best of the other agents as 1. Run
the same command again to resume. The tasks of docs/results/exploration.md are run by name, with --tasks.
"""

import argparse
import copy
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from kerashyper import HyperFQI
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Evaluation
from recipes.helpers.common import import_sb3, make_parser, no_doubt, run_name
from recipes.helpers.results import Results
from recipes.helpers.sb3_settings import SHORT_DQN, SHORT_PPO, ZOO_DQN
from recipes.helpers.suite_tasks import OTHERS, SUITE, Task

OURS: dict[str, Callable] = {
    "HyperFQI": HyperFQI,
    "paper": partial(HyperFQI, preset="paper"),
    "DoubleDQN": DoubleDQN,
    "no-doubt": no_doubt,
}
RIVALS = ["paper", "DoubleDQN", "SB3-DQN", "SB3-PPO"]
EVALUATION_SEED, LEAST_EPISODES, LEAST_STEPS = 10_000, 10, 3000


class Episode(NamedTuple):
    start: tuple[Any, np.ndarray | None]  # The observation, and its action mask.
    rewards: np.ndarray
    terminated: bool

    def value(self, gamma: float) -> float:
        """The discounted return. Past a time limit, the mean reward of the second half counts as going on for ever."""
        length = len(self.rewards)
        beyond = 0.0 if self.terminated else self.rewards[length // 2 :].mean() / (1 - gamma)
        return float(self.rewards @ gamma ** np.arange(length) + gamma**length * beyond)


def play(env: gymnasium.Env, policy: Callable) -> list[Episode]:
    """At least 10 episodes and 3,000 steps."""
    episodes, steps = list[Episode](), 0
    while len(episodes) < LEAST_EPISODES or steps < LEAST_STEPS:
        observation, info = env.reset(seed=None if episodes else EVALUATION_SEED)
        start, rewards, has_ended = copy.deepcopy((observation, info.get("action_mask"))), [], False
        while not has_ended:
            observation, reward, terminated, truncated, info = env.step(policy(observation, info.get("action_mask")))
            rewards.append(float(reward))
            steps, has_ended = steps + 1, terminated or truncated
        episodes.append(Episode(start, np.array(rewards), terminated))
    return episodes


def mean_return(episodes: list[Episode]) -> dict[str, float]:
    return {"return": float(np.mean([episode.rewards.sum() for episode in episodes]))}


def start_values(agent: HyperFQI, episodes: list[Episode]) -> dict[str, float]:
    """What the agent says that the episodes' first states are worth, how sure it is, and what they came to."""
    said = []
    for start, mask in (episode.start for episode in episodes):
        means, deviations = agent.q_values(start)
        best = (means if mask is None else np.where(mask, means, -np.inf)).argmax()
        said.append((means[best], deviations[best]))
    predicted, deviation = np.mean(said, axis=0).tolist()
    realised = float(np.mean([episode.value(agent.settings_["gamma"]) for episode in episodes]))
    return {"predicted": predicted, "deviation": deviation, "realised": realised}


def first_success(agent: HyperFQI, task: Task) -> dict[str, float]:
    """The steps at which a training episode, and then an evaluation, first earned the task's `success`."""
    if task.success is None:
        return {}
    tables = {
        "found_at": pd.DataFrame(agent.history_),
        "learnt_at": pd.DataFrame(agent.evaluations_, columns=["step", "return"]),
    }
    return {name: float(table.step[table["return"] >= task.success].min()) for name, table in tables.items()}


def flattened(env: gymnasium.Env) -> gymnasium.Env:
    """With one Box to observe and one Discrete to choose from, which is all that Stable-Baselines3's DQN takes."""
    if isinstance(space := env.action_space, gymnasium.spaces.MultiDiscrete):
        joint = gymnasium.spaces.Discrete(int(space.nvec.prod()))
        env = gymnasium.wrappers.TransformAction(env, lambda action: np.unravel_index(action, space.nvec), joint)
    return gymnasium.wrappers.FlattenObservation(env)


def score(name: str, task: Task, seed: int, settings: dict[str, Any]) -> dict[str, float]:
    env = task.make(seed)
    if name == "random":
        env.action_space.seed(seed)
        return mean_return(play(env, lambda *_: env.action_space.sample()))
    if name in OURS:
        agent = OURS[name](random_state=seed).set_params(**settings)
        checks = [] if task.success is None else [Evaluation(every=1000, episodes=1)]
        agent.fit(partial(task.make, seed), steps=task.steps, callbacks=checks, verbose=False)
        episodes = play(agent.make_env(), lambda observation, mask: agent.act(observation, action_mask=mask))
        return mean_return(episodes) | start_values(agent, episodes) | first_success(agent, task)
    sb3, dqn_options = import_sb3(), ZOO_DQN.get(env.spec.id if env.spec else "", SHORT_DQN)
    kind, options = (sb3.DQN, dqn_options) if name == "SB3-DQN" else (sb3.PPO, SHORT_PPO)
    model = kind("MlpPolicy", flattened(task.make(seed)), seed=seed, device="cpu", **options).learn(task.steps)
    return mean_return(
        play(flattened(env), lambda observation, _: int(model.predict(observation, deterministic=True)[0]))
    )


def normalized(rows: pd.DataFrame) -> pd.DataFrame:
    """Each agent's mean on each task, from random play's (0) to the best rival's (1).

    Where no rival gets a tenth of the way from random play to the best agent, that agent's mean is 1 instead.
    """
    means = rows.pivot_table("return", "task", "agent", sort=False)
    gains = means.drop(columns="random").sub(means["random"], axis=0)
    rival, best = gains.filter(RIVALS).max(axis=1), gains.max(axis=1)
    return gains.div(rival.where(rival > best / 10, best), axis=0)


def main(argv: list[str] | None = None) -> None:
    tasks, agents = SUITE | OTHERS, ["HyperFQI", *RIVALS, "random"]
    parser = make_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(SUITE), help="default: the twenty")
    parser.add_argument("--agents", nargs="+", choices=[*agents, "no-doubt"], default=agents)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    parser.add_argument("--fraction", type=float, default=1.0, help="train for this share of each task's steps")
    args: argparse.Namespace = parser.parse_args(argv)

    results = Results(args.output / run_name(f"suite-{args.fraction:g}", args.settings))
    for seed, task_name, name in itertools.product(args.seeds, args.tasks, args.agents):
        task = tasks[task_name]._replace(steps=int(tasks[task_name].steps * args.fraction))
        keys = {"task": task_name, "steps": task.steps, "agent": name, "seed": seed}
        results.add(f"{task_name}-{name}-{seed}", keys, score, name, task, seed, dict(args.settings))
    rows = pd.DataFrame(results.rows()).round(4)
    rows.to_csv(results.folder / "results.csv", index=False)
    print(rows.pivot_table("return", "task", "agent").round(2).to_string())
    if "random" in rows.agent.values:
        scores = normalized(rows)
        scores.loc["Interquartile mean"] = scores.apply(lambda column: trim_mean(column.dropna(), 0.25))
        print(scores.round(2).to_string())


if __name__ == "__main__":
    main()
