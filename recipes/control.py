"""Score the defaults on continuous and many-part actions, and time them beside Stable-Baselines3's SAC.

Each agent is evaluated 20 times, and the first evaluation that reaches the task's mark gives the steps and the seconds
of training, compiling included. Ours trains on to the end, where SAC stops at the mark. Finished runs are skipped.
The MuJoCo and Box2D tasks need `pip install ".[control]"`.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from recipes.helpers.common import AGENTS, import_sb3, make_parser, run_label, run_name
from recipes.helpers.control_tasks import Shelves, SparseSwingUp
from recipes.helpers.results import Results

N_EVALUATIONS, CURVE_EPISODES, FINAL_EPISODES, EVALUATION_SEED = 20, 10, 20, 10_000
SAC, RANDOM = "SB3-SAC", "random"


@dataclass(frozen=True)
class Task:
    env: str | Callable[[], gymnasium.Env]
    steps: int
    mark: float = np.inf
    sac: dict[str, Any] = field(default_factory=dict)  # Where its zoo departs from its defaults.

    def make(self) -> gymnasium.Env:
        return gymnasium.make(self.env) if isinstance(self.env, str) else self.env()


_SAC_CAR = {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "train_freq": 32, "gradient_steps": 32}
_SAC_CAR |= {"gamma": 0.9999, "tau": 0.01, "learning_starts": 0, "use_sde": True}
_SAC_LANDER = {"learning_rate": 7.3e-4, "tau": 0.01, "learning_starts": 10_000}
TASKS = {
    "Pendulum": Task("Pendulum-v1", 20_000, -200, {"learning_rate": 1e-3}),
    "MountainCar": Task(
        "MountainCarContinuous-v0",
        30_000,
        90,
        _SAC_CAR | {"policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
    ),
    "InvertedPendulum": Task("InvertedPendulum-v5", 50_000, 950),
    "LunarLander": Task(
        "LunarLanderContinuous-v3", 200_000, 200, _SAC_LANDER | {"policy_kwargs": {"net_arch": [400, 300]}}
    ),
    "SparseSwingUp": Task(SparseSwingUp, 20_000, 100, {"learning_rate": 1e-3}),
    "Shelves": Task(Shelves, 30_000),
    "Reacher": Task("Reacher-v5", 50_000),
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 50_000, 9100),
}


def play(env: gymnasium.Env, policy: Callable, episodes: int, seed: int) -> float:
    total = 0.0
    for episode in range(episodes):
        (observation, _), ended = env.reset(seed=seed + episode), False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, ended = total + float(reward), terminated or truncated
    return total / episodes


def trainer(name: str, task: Task, seed: int, settings: dict[str, Any]) -> tuple[Callable[[int], Any], Callable]:
    """A function that trains for so many more steps, and the greedy policy."""
    if name == RANDOM:
        (space := task.make().action_space).seed(seed)
        return int, lambda _: space.sample()
    if name == SAC:
        model = import_sb3().SAC("MlpPolicy", task.make(), seed=seed, **task.sac)
        return (
            lambda steps: model.learn(steps, reset_num_timesteps=False),
            lambda observation: model.predict(observation, deterministic=True)[0],
        )
    agent = AGENTS[name](task.env, random_state=seed, **settings)
    return lambda steps: agent.partial_fit(steps=steps, verbose=False), agent.act


def run(name: str, task: Task, seed: int, args: argparse.Namespace) -> dict[str, float]:
    train, policy = trainer(name, task, seed, dict(args.settings))
    size, result = int(task.steps * args.fraction / N_EVALUATIONS), {"steps": 0, "seconds": 0.0}
    with task.make() as env:
        for _ in range(0 if name == RANDOM else N_EVALUATIONS):
            began = time.perf_counter()
            train(size)
            result |= {"steps": result["steps"] + size, "seconds": result["seconds"] + time.perf_counter() - began}
            is_open = task.mark < np.inf and "steps_to_mark" not in result
            if is_open and play(env, policy, CURVE_EPISODES, seed=0) >= task.mark:
                result |= {"steps_to_mark": result["steps"], "seconds_to_mark": result["seconds"]}
            if name == SAC and ("steps_to_mark" in result or result["seconds"] > args.sac_seconds):
                break
        final = play(env, policy, FINAL_EPISODES, EVALUATION_SEED)
    return result | {"final_return": final}


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS), help="default: all")
    add("--agents", nargs="+", choices=[*AGENTS, SAC, RANDOM], default=["HyperFQI", SAC, RANDOM])
    add("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    add("--fraction", type=float, default=1.0, help="train for this share of each task's steps")
    add("--sac-seconds", type=float, default=np.inf, help="stop SAC after this much training")
    args = parser.parse_args(argv)

    results = Results(args.output / "control")
    for task_name, name, seed in itertools.product(args.tasks, args.agents, args.seeds):
        task, settings = TASKS[task_name], args.settings if name in AGENTS else []
        if name != SAC or isinstance(task.make().action_space, gymnasium.spaces.Box):
            stem = run_name(f"{task_name}-{args.fraction:g}-{name}-seed{seed}", settings)
            keys = {"task": task_name, "agent": run_label(name, settings), "seed": seed}
            results.add(stem, keys, run, name, task, seed, args)
    table = pd.DataFrame(results.rows()).round(1)
    table.to_csv(results.folder / "results.csv", index=False)
    print(table.drop(columns="seed").groupby(["task", "agent"]).median().to_string())


if __name__ == "__main__":
    main()
