"""bsuite's cartpole_swingup: moving costs a little, and only a balanced pole pays. It needs `pip install bsuite`.

A run's score is half for its mean training return, as a share of 700, and half for any episode above 100. bsuite takes
the mean over its 20 levels, after 1,000 episodes of each. `--steps` ends a run sooner.
Run the same command again to skip finished runs.
"""

import argparse
import itertools
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from recipes.helpers.common import AGENTS, make_parser, run_name
from recipes.helpers.results import Results

N_LEVELS, PERFECT_RETURN, GOOD_RETURN = 20, 700, 100


class Swingup(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, level: int, seed: int) -> None:
        try:
            from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup
        except ImportError:
            sys.exit("This recipe needs bsuite. Run `pip install bsuite`.")
        self.task = CartpoleSwingup(level / N_LEVELS, x_reward_threshold=1 - level / N_LEVELS, seed=seed)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.task.reset().observation[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        outcome = self.task.step(int(action))
        return outcome.observation[0], float(outcome.reward), outcome.last(), False, {}


def score(returns: Sequence[float]) -> float:
    return float(np.clip(np.mean(returns) / PERFECT_RETURN, 0, 1) + (max(returns) > GOOD_RETURN)) / 2


def train(args: argparse.Namespace, name: str, level: int) -> dict[str, float]:
    agent = AGENTS[name](partial(Swingup, level, args.seed), random_state=args.seed).set_params(**dict(args.settings))
    agent.fit(steps=0, verbose=False)
    while agent.n_episodes_ < args.episodes and agent.n_steps_ < (args.steps or np.inf):
        agent.partial_fit(steps=1000, verbose=False)
    returns = agent.history_["return"][: args.episodes]
    figures = {"steps": agent.n_steps_, "mean": np.mean(returns), "best": max(returns), "score": score(returns)}
    return figures | {"greedy": agent.score(episodes=10), "stride": agent.settings_.stride}


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--levels", nargs="+", type=int, choices=range(N_LEVELS), default=range(N_LEVELS))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["HyperFQI", "DoubleDQN"])
    parser.add_argument("--episodes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--steps", type=int, help="the most steps of a run (default: no limit)")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    args = parser.parse_args(argv)

    results = Results(args.output / run_name(f"swingup-{args.episodes}-{args.steps}", args.settings))
    for level, name in itertools.product(args.levels, args.agents):
        keys = {"agent": name, "level": level, "seed": args.seed}
        results.add(f"{name}-{level:02}-{args.seed}", keys, train, args, name, level)
    rows = pd.DataFrame(results.rows()).round(3)
    rows.to_csv(results.folder / "results.csv", index=False)
    print(rows.to_string(index=False), rows.groupby("agent").score.mean().round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
