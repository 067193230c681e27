"""Score the defaults on tasks of many kinds, beside other agents, Stable-Baselines3 and random play.

A score is the final greedy policy's mean return, or its share of successes. A task with a mark is also checked during
training, which gives the steps and CPU seconds to reach it, compiling included. Finished runs are skipped. Box2D,
MuJoCo, goal and POPGym tasks need `pip install ".[control]"`, and the others of their names `minigrid` or `bsuite`.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from scipy.stats import trim_mean
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kerashyper import HyperFQI, Preset
from kerashyper.agents import Agent
from kerashyper.callbacks import Callback, MLflowLogger
from recipes.helpers import sb3
from recipes.helpers.episodes import NewPolicy, play, start_values
from recipes.helpers.options import AGENTS, add_settings, make_parser, no_prior, run_label
from recipes.helpers.study import Study
from recipes.tasks.catalogue import GROUPS, TASKS, Task

OURS: dict[str, Callable] = AGENTS | {"paper": partial(HyperFQI, preset="paper"), "no-prior": no_prior}
RIVALS = ["paper", "DoubleDQN", "SB3-DQN", "SB3-PPO"]
FINAL_SEED = 10_000
FINAL_STEPS = 3000
FINAL_EPISODES = 20
SUCCESS_EPISODES = 50


class Scorer:
    """Keeps one run's figures. Its clock stands still while it plays."""

    def __init__(self, task: Task, env: gymnasium.Env, new_policy: NewPolicy, args: argparse.Namespace) -> None:
        self.task = task
        self.env = env
        self.new_policy = new_policy
        self.args = args
        self.figures: dict[str, float] = {}
        self._period = max(task.steps // task.n_checks, 1)
        self._check_at = math.inf if task.mark is None else self._period
        self._score_at = args.also_at or math.inf
        self._began = time.process_time()

    @property
    def seconds(self) -> float:
        return time.process_time() - self._began

    def score(self, is_final: bool = True) -> float:
        task = self.task
        paused = time.process_time()
        if is_final:
            count = SUCCESS_EPISODES if task.by_success else FINAL_EPISODES
            self.episodes = play(self.env, self.new_policy, FINAL_SEED, count, 0 if task.by_success else FINAL_STEPS)
        else:
            self.episodes = play(self.env, self.new_policy, 0, task.check_episodes)
        self._began += time.process_time() - paused
        scores = [each.is_success if task.by_success else each.rewards.sum() for each in self.episodes]
        return float(np.mean(scores)) / task.reward_unit

    def goes_on(self, steps: int) -> bool:
        """Called after each step of training."""
        if steps >= self._score_at:
            self.figures[f"seconds_at_{self._score_at}"] = self.seconds
            self.figures[f"return_at_{self._score_at}"] = self.score()
            self._score_at = math.inf
        if steps < self._check_at or self.task.mark is None:
            return True
        self._check_at += self._period
        if self.score(is_final=False) < self.task.mark or (self.args.stop_at_mark and self.score() < self.task.mark):
            return True
        self.figures |= {"steps_to_mark": steps, "seconds_to_mark": self.seconds}
        self._check_at = math.inf
        return not self.args.stop_at_mark

    def finish(self, steps: int) -> dict[str, float]:
        return {"steps": steps, "seconds": self.seconds, "return": self.score()} | self.figures


class Scoring(Callback):
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        if self.scorer.task.demonstrations:
            self.scorer.figures["first_return"] = self.scorer.score()

    def on_step(self, agent: Agent) -> None:
        if not self.scorer.goes_on(agent.n_steps_) or agent.n_episodes_ >= self.scorer.task.episodes:
            agent.stop()


def run_ours(name: str, task: Task, seed: int, args: argparse.Namespace) -> dict[str, float]:
    agent = OURS[name](random_state=seed)
    settings = task.settings | dict(args.settings)
    in_preset = {key: settings.pop(key) for key in list(settings) if key not in agent.get_params()}
    agent.set_params(**settings)
    preset = Preset(agent.preset) if isinstance(agent.preset, str) else agent.preset
    agent.set_params(preset=Preset(preset.name, **preset.changes | in_preset))
    shown = task.demonstrations and task.demonstrations(seed)
    scorer = Scorer(task, task.make(seed), lambda: agent.actor().act, args)
    callbacks = [Scoring(scorer), MLflowLogger(log_agent=False)]
    agent.fit(partial(task.make, seed), steps=task.steps, demonstrations=shown, callbacks=callbacks, verbose=False)
    if agent.interrupted_:
        raise KeyboardInterrupt
    figures = scorer.finish(agent.n_steps_) | start_values(agent, scorer.episodes)
    history = pd.DataFrame(agent.history_)
    if task.mark is not None:
        scores = history["success" if task.by_success else "return"]
        figures["found_at"] = float(history.step[scores >= task.mark].min())
    return figures | (task.training_figures(agent.history_["return"]) if task.training_figures else {})


def run_sb3(name: str, task: Task, seed: int, args: argparse.Namespace) -> dict[str, float]:
    model = sb3.make_model(name, task.make(seed), seed)

    def act(observation: Any, *_: Any, **__: Any) -> Any:
        return model.predict(observation, deterministic=True)[0][()]

    scorer = Scorer(task, sb3.adapted(task.make(seed)), lambda: act, args)
    model.learn(task.steps, lambda *_: scorer.goes_on(model.num_timesteps) and scorer.seconds < args.sb3_seconds)
    return scorer.finish(model.num_timesteps)


def run_classifier(name: str, task: Task, seed: int, args: argparse.Namespace) -> dict[str, float]:
    assert task.demonstrations
    shown = task.demonstrations(seed)
    classifier = make_pipeline(StandardScaler(), MLPClassifier(max_iter=1000, random_state=seed))
    classifier.fit(shown["observations"], shown["actions"])

    def act(observation: np.ndarray, *_: Any, **__: Any) -> Any:
        return classifier.predict(observation[None])[0]

    return Scorer(task, task.make(seed), lambda: act, args).finish(0)


def run_random(name: str, task: Task, seed: int, args: argparse.Namespace) -> dict[str, float]:
    env = task.make(seed)
    env.action_space.seed(seed)
    return Scorer(task, env, lambda: lambda *_, **__: env.action_space.sample(), args).finish(0)


RUNS = dict.fromkeys(OURS, run_ours) | dict.fromkeys(sb3.NAMES, run_sb3)
RUNS |= {"classifier": run_classifier, "random": run_random}


def can_play(name: str, task: Task) -> bool:
    if name in sb3.NAMES:
        return sb3.can_play(name, task.make(0))
    return name != "classifier" or task.demonstrations is not None


def normalized(rows: pd.DataFrame) -> pd.DataFrame:
    """Each agent's mean on each task, from random play's (0) to the best rival's (1).

    Where no rival gets a tenth of the way from random play to the best agent, that agent's mean is 1 instead.
    """
    means = rows.pivot_table("return", "task", "agent", sort=False)
    gains = means.drop(columns="random").sub(means["random"], axis=0)
    rival = gains.filter(RIVALS).max(axis=1)
    best = gains.max(axis=1)
    return gains.div(rival.where(rival > best / 10, best), axis=0)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=range(5))
    add_settings(parser)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=[*GROUPS, *TASKS], default=["twenty"], help="tasks or groups (default: twenty)")
    add("--agents", nargs="+", choices=RUNS, default=["HyperFQI", *RIVALS, "random"], help="default: %(default)s")
    add("--fraction", type=float, default=1.0, help="train for this multiple of each task's steps")
    add("--also-at", type=int, metavar="STEPS", help="take the score after so many steps too")
    add("--stop-at-mark", action="store_true", help="stop once the final episodes reach the mark too")
    add("--sb3-seconds", type=float, default=math.inf, help="stop Stable-Baselines3 after this much training")
    args = parser.parse_args(argv)

    variants = ["to-mark" * args.stop_at_mark, args.also_at and f"also-at-{args.also_at}"]
    study = Study(args, "suite", "-".join(filter(None, variants)))
    task_names = [name for given in args.tasks for name in GROUPS.get(given, [given])]
    for seed, task_name, name in itertools.product(args.seeds, task_names, args.agents):
        task = replace(TASKS[task_name], steps=int(TASKS[task_name].steps * args.fraction))
        if can_play(name, task):
            limit = [("seconds", args.sb3_seconds)] if name in sb3.NAMES and args.sb3_seconds < math.inf else []
            label = run_label(name, args.settings if name in OURS else limit)
            keys = {"task": task_name, "budget": task.steps, "agent": label, "seed": seed}
            study.add(keys, RUNS[name], name, task, seed, args)
    if (rows := pd.DataFrame(study.rows()).round(4)).empty:
        parser.error("None of these agents can play these tasks.")
    rows.to_csv(study.folder / "results.csv", index=False)
    print(rows.drop(columns="seed").groupby(["task", "budget", "agent"]).mean().round(2).to_string())
    if "random" in rows.agent.values and rows.agent.nunique() > 1:
        scores = normalized(rows[rows.budget == rows.groupby("task").budget.transform("max")])
        scores.loc["Interquartile mean"] = scores.apply(lambda column: trim_mean(column.dropna(), 0.25))
        print(scores.round(2).to_string())


if __name__ == "__main__":
    main()
