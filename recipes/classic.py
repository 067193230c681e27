"""Score the default settings on classic tasks, beside DoubleDQN and Stable-Baselines3's DQN at its defaults.

Each figure is the median over seeds of the final greedy policy's mean return in 20 episodes. Run the same
command again to resume. For an ablation, add for example `--agents HyperFQI --set layer_norm=False`.
"""

import argparse
import json
import statistics
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward

from recipes.helpers.common import AGENTS, Run, import_sb3, make_parser, write_csv

EPISODES, EVALUATION_SEED = 20, 10_000
SB3 = "SB3-DQN"


@dataclass(frozen=True)
class Task:
    env_id: str
    steps: int
    kwargs: dict[str, Any] = field(default_factory=dict)
    observation_factor: float = 1
    reward_factor: float = 1

    def make(self, seed: int) -> gymnasium.Env:
        own_map: dict[str, Any] = {"mapping_seed": seed} if "DeepSea" in self.env_id else {}
        env = gymnasium.make(self.env_id, **self.kwargs, **own_map)
        if self.observation_factor != 1:
            unbounded = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
            env = TransformObservation(env, lambda observation: observation * self.observation_factor, unbounded)
        if self.reward_factor != 1:
            env = TransformReward(env, lambda reward: float(reward) * self.reward_factor)
        return env


TASKS = {
    "CartPole": Task("CartPole-v1", 20_000),
    "MountainCar": Task("MountainCar-v0", 30_000),
    "Acrobot": Task("Acrobot-v1", 30_000),
    "FrozenLake8x8": Task("FrozenLake8x8-v1", 60_000),
    "Taxi": Task("Taxi-v4", 100_000),
    "DeepSea": Task("kerashyper/DeepSea-v0", 12_000),
    "DeepSea-one-hot": Task("kerashyper/DeepSea-v0", 12_000, {"one_hot": True}),
}
RESCALED = {
    f"{name}-{suffix}": Task(TASKS[name].env_id, TASKS[name].steps, {}, *factors)
    for name in ("CartPole", "MountainCar")
    for suffix, factors in {"obs-x1000": (1000, 1), "reward-x100": (1, 100), "reward-x0.01": (1, 0.01)}.items()
}
# Tasks for ablations, and for checking the defaults elsewhere. LunarLander needs `pip install box2d pygame-ce`.
OTHERS = {
    "CliffWalking": Task("CliffWalking-v1", 20_000, {"max_episode_steps": 200}),
    "LunarLander": Task("LunarLander-v3", 60_000),
}


def train_ours(args: argparse.Namespace, name: str, agent: str, task: Task, seed: int) -> float:
    run = Run(args, "classic", name, AGENTS[agent](random_state=seed), partial(task.make, seed))
    if (result := run.result()) is None:
        trained = run.train(int(task.steps * args.fraction), every=25_000, verbose=False)
        result = {"final_return": trained.score(episodes=EPISODES, seed=EVALUATION_SEED) / task.reward_factor}
        run.finish(result)
    return result["final_return"]


def train_sb3(args: argparse.Namespace, name: str, task: Task, seed: int) -> float:
    path = args.output / "classic" / f"{name}.json"
    if not path.exists():
        model = import_sb3().DQN("MlpPolicy", task.make(seed), seed=seed).learn(int(task.steps * args.fraction))
        env, total = task.make(seed), 0.0
        for episode in range(EPISODES):
            observation, _ = env.reset(seed=None if episode else EVALUATION_SEED)
            ended = False
            while not ended:
                action = int(model.predict(observation, deterministic=True)[0])
                observation, reward, terminated, truncated, _ = env.step(action)
                total, ended = total + float(reward), terminated or truncated
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(total / EPISODES / task.reward_factor))
    return json.loads(path.read_text())


def main(argv: list[str] | None = None) -> None:
    tasks = TASKS | RESCALED | OTHERS
    parser = make_parser(__doc__)
    parser.add_argument(
        "--tasks", nargs="+", choices=tasks, help="default: the main table, and its rescaled tasks for HyperFQI"
    )
    parser.add_argument("--agents", nargs="+", choices=[*AGENTS, SB3], default=["HyperFQI", "DoubleDQN", SB3])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    parser.add_argument("--fraction", type=float, default=1.0, help="train for this share of each task's steps")
    args = parser.parse_args(argv)
    if SB3 in args.agents:
        import_sb3()

    rows = []
    for agent in args.agents:
        for task_name in args.tasks or (TASKS | RESCALED if agent == "HyperFQI" else TASKS):
            task, scores = tasks[task_name], []
            for seed in args.seeds:
                name = f"{task_name}-{int(task.steps * args.fraction)}-{agent}-seed{seed}"
                is_peer = agent == SB3
                scores.append(
                    train_sb3(args, name, task, seed) if is_peer else train_ours(args, name, agent, task, seed)
                )
                rows.append({"task": task_name, "agent": agent, "seed": seed, "return": round(scores[-1], 4)})
            each = ", ".join(f"{score:.4g}" for score in scores)
            print(f"{task_name:<26}{agent:<11}median {statistics.median(scores):<9.4g}({each})", flush=True)
    write_csv(args.output / "classic" / "results.csv", rows)


if __name__ == "__main__":
    main()
