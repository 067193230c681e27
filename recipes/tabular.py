"""Tabular HyperFQI beside PSRL and RLSVI: regret, time per episode, and uncertainty flowing backwards.

Regret is the best policy's expected return less each episode's return, summed. Run it again to resume.
"""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from kerashyper import TabularHyperFQI
from kerashyper.agents import Agent
from kerashyper.baselines import PSRL, RLSVI
from kerashyper.callbacks import Callback, Episode
from kerashyper.experiments import Problem, Protocol
from recipes.helpers.sweeps import make_sweep_parser, run_sweep, with_settings

HORIZON = 10
N_POINTS = 20


class DirichletMDP(gymnasium.Env):
    """The regret bound's setting: each step has its own states, and each action's outcomes are Dirichlet.

    An outcome is a next state and a reward of 0 or 1.
    """

    def __init__(self, seed: int, width: int = 5, n_actions: int = 3) -> None:
        self.width = width
        concentrations = np.full(2 * width, 3 / (2 * width))
        self.chances = np.random.default_rng(seed).dirichlet(concentrations, (HORIZON, width, n_actions))
        self.observation_space = spaces.Discrete(HORIZON * width)
        self.action_space = spaces.Discrete(n_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.time = self.place = 0
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        outcome = self.np_random.choice(2 * self.width, p=self.chances[self.time, self.place, action])
        reward, self.place = divmod(int(outcome), self.width)
        self.time += 1
        return self.time % HORIZON * self.width + self.place, float(reward), self.time == HORIZON, False, {}

    @property
    def best_return(self) -> float:
        values = np.zeros(self.width)
        for chances in self.chances[::-1]:
            values = (chances @ np.concatenate([values, values + 1])).max(axis=1)
        return float(values[0])


# Each with a prior over values, and for PSRL one over a single reward. The defaults suit returns of about 1.
PROBLEMS: dict[str, tuple[Problem, dict, dict]] = {
    "DeepSea-10": (Problem("kerashyper/DeepSea-v0", {"size": HORIZON}, seed_kwarg="mapping_seed"), {}, {}),
    "Dirichlet MDPs": (
        Problem(DirichletMDP, seed_kwarg="seed"),
        {"prior_mean": HORIZON / 2, "prior_scale": HORIZON / 4, "noise_scale": 0.5},
        {"prior_mean": 0.5, "prior_scale": 0.5, "noise_scale": 0.5},
    ),
}


class EpisodeTimer(Callback):
    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self.last = time.process_time()

    def on_episode_end(self, agent: Agent, episode: Episode) -> None:
        before = self.last
        self.last = time.process_time()
        agent.metadata_.setdefault("episode_seconds", []).append(self.last - before)


@dataclass(frozen=True)
class Regret(Protocol):
    name: str = "regret"

    def callbacks(self, agent: Agent, folder: Path) -> list[Callback]:
        return [EpisodeTimer()]

    def finish(self, agent: Agent, folder: Path) -> dict[str, float]:
        best = getattr(agent.make_env().unwrapped, "best_return", 0.99)
        regret = np.cumsum(best - np.array(agent.history_["return"]))
        figures = super().finish(agent, folder) | {"regret": regret[-1]}
        for number, episodes in enumerate(np.array_split(np.arange(len(regret)), N_POINTS)):
            figures[f"regret.{number}"] = regret[episodes[-1]]
            figures[f"milliseconds.{number}"] = 1000 * np.median(np.take(agent.metadata_["episode_seconds"], episodes))
        return figures


def draw_curves(trials: pd.DataFrame, episodes: int, path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    ends = np.cumsum([len(part) for part in np.array_split(range(episodes), N_POINTS)])
    for column, (env, of_env) in zip(figure.subplots(2, 2).T, trials.groupby("env", sort=False), strict=False):
        for axes, name, label in zip(column, ("regret", "milliseconds"), ("regret", "ms an episode"), strict=True):
            for number, (agent, own) in enumerate(of_env.groupby("agent", sort=False)):
                values = own[[f"{name}.{point}" for point in range(N_POINTS)]].to_numpy()
                axes.plot(ends, values.T, color=f"C{number}", linewidth=0.5, alpha=0.4)
                axes.plot(ends, values.mean(axis=0), color=f"C{number}", label=agent)
            axes.set(title=env, xlabel="episodes", ylabel=label, ylim=(0, None))
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


def four_state_spreads(visits: int = 300) -> np.ndarray:
    """The paper's Example 5.1: the spread of each value, by (time, state, action), for actions up and down.

    Every move has been seen `visits` times, but for "down" in the bottom state, which has been seen once.
    """
    agent = TabularHyperFQI(gamma=1, horizon=6, noise_scale=1, index_dim=64, random_state=0)
    agent.setup(spaces.Discrete(24), spaces.Discrete(2))
    for step, state, action in np.ndindex(6, 4, 2):
        following = (step + 1) % 6 * 4 + min(max(state + (1 if action else -1), 0), 3)
        for _ in range(1 if (state, action) == (3, 1) else visits):
            agent.observe(step * 4 + state, action, 0.0, following, terminated=step == 5)
    return np.array([agent.q_values(state)[1] for state in range(24)]).reshape(6, 4, 2)


def draw_four_states(path: Path) -> None:
    spreads = four_state_spreads()
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    triangles = [
        [(step - 0.35, state + 1), (step + 0.35, state + 1), (step + 0.35, state + (1.4 if action else 0.6))]
        for step, state, action in np.ndindex(spreads.shape)
    ]
    axes = figure.subplots()
    shapes = axes.add_collection(PolyCollection(triangles, array=spreads.ravel(), cmap="Reds", edgecolors="grey"))
    figure.colorbar(shapes, label="spread of the value")
    axes.set(xlim=(-0.5, 5.5), ylim=(4.6, 0.4), yticks=[1, 2, 3, 4], xlabel="time", ylabel="state")
    axes.set_title("Only (4, down) is uncertain. Upper halves are up, and lower are down", fontsize="medium")
    figure.savefig(path, dpi=90)


def main(argv: list[str] | None = None) -> None:
    parser = make_sweep_parser(__doc__)
    parser.add_argument("--episodes", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    args = parser.parse_args(argv)
    if args.episodes < N_POINTS:
        parser.error(f"--episodes must be at least {N_POINTS}")

    options = {"seeds": args.seeds, "steps": args.episodes * HORIZON, "protocol": Regret(), "experiment": "tabular"}
    tables = []
    for env, (problem, value_prior, reward_prior) in PROBLEMS.items():
        priors = {TabularHyperFQI: value_prior, RLSVI: value_prior, PSRL: reward_prior}
        agents = {kind.__name__: kind(gamma=1, horizon=HORIZON, **prior) for kind, prior in priors.items()}
        name = f"{env}, {args.episodes} episodes"
        tables.append(run_sweep(args, name, with_settings(agents, args.settings), {env: problem}, **options))
    trials = pd.concat(tables)
    trials = trials[trials.state == "finished"]
    folder = args.output / "tabular"
    folder.mkdir(parents=True, exist_ok=True)
    draw_curves(trials, args.episodes, folder / "regret.png")
    draw_four_states(folder / "four_states.png")
    times = {"milliseconds.1": "early_ms", f"milliseconds.{N_POINTS - 1}": "late_ms"}
    rows = trials[["env", "agent", "seed", "regret", *times]].rename(columns=times).round(2)
    rows.to_csv(folder / "tabular.csv", index=False)
    print(rows.drop(columns="seed").groupby(["env", "agent"], sort=False).mean().round(2).to_string())
    print(f"Each seed and the plots are in {folder}")


if __name__ == "__main__":
    main()
