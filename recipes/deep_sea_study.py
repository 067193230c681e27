"""The paper's experiments on DeepSea, and our record. Run the same command again to resume.

  scaling     every method at growing sizes, until most of its seeds fail
  ablations   the paper's ablations, at size 20
  record      preset="explore" at sizes up to 250
  parts       the presets, and the defaults with random actions in place of their prior, at size 40
  stochastic  preset="explore" on the sea with slipping moves and noisy rewards

"Solved" is as in recipes.deep_sea. The stochastic sea is solved once the greedy policy has gone right all the way
down the diagonal at 10 checks in a row. Each seed has its own action map.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import color_sequences
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from kerashyper import HyperFQI
from kerashyper.agents import Agent
from kerashyper.baselines import BootstrappedDQN, DoubleDQN, EpinetDQN, HyperDQN, HyperModelDQN
from kerashyper.callbacks import Callback, Episode
from kerashyper.experiments import Problem, Protocol
from kerashyper.tables import write_table
from recipes.deep_sea import CHECK_EVERY, StopWhenSolved
from recipes.helpers.options import no_prior
from recipes.helpers.sweeps import make_sweep_parser, run_sweep, with_settings

CHECKS_IN_A_ROW = 10
# Without sparse updates, Adam over every row of the table would take most of the time at size 100.
PAPER: dict[str, Any] = {"preset": "paper", "sparse_updates": True}
paper = partial(HyperFQI, **PAPER)
explore = partial(HyperFQI, preset="explore")
EXPLORE = {"explore": explore()}
STUDIES: dict[str, dict[str, Any]] = {
    "scaling": {
        "HyperFQI": paper(),
        "HyperFQI-OIS": paper(optimism=5),
        "HyperFQI-OH": paper(index="one_hot"),
        "HyperFQI-OIS-OH": paper(index="one_hot", optimism=5),
        "BootDQN-4": BootstrappedDQN(index_dim=4, **PAPER),
        "BootDQN-20": BootstrappedDQN(index_dim=20, **PAPER),
        "LSVI-PHE": BootstrappedDQN(
            index_dim=8, optimism=8, bootstrap=False, noise_scale=1e-4, prior_scale=0.3, **PAPER
        ),
        "HyperDQN": HyperDQN(**PAPER),
        "ENN-DQN": EpinetDQN(**PAPER),
        "HyperModel": HyperModelDQN(**PAPER),
        "DoubleDQN": DoubleDQN(**PAPER),
    },
    "ablations": {
        "HyperFQI": paper(),
        **{f"M={dim}": paper(index_dim=dim) for dim in (2, 8, 16)},
        "one-hot, M=16": paper(index="one_hot", index_dim=16),
        "sampled loss, 20": paper(loss_samples=20),
        "sampled loss, 20, M=16": paper(loss_samples=20, index_dim=16),
        "sampled loss, 80, M=16": paper(loss_samples=80, index_dim=16),
        **{f"noise {scale:g}": paper(noise_scale=scale) for scale in (1e-4, 1e-2, 1e-1)},
        "an index per state": paper(resample="step"),
        "one index per episode (SAME)": paper(resample="reset", target_index="acting"),
    },
    "record": EXPLORE,
    "parts": {
        "explore": explore(),
        "auto": HyperFQI(),
        "no prior": no_prior(),
    },
    "stochastic": EXPLORE,
}
SIZES = {"scaling": [10, 20, 30, 40, 60, 80, 100], "record": [20, 40, 60, 80, 100, 150, 250], "parts": [40]}


class StopWhenAlwaysRight(Callback):
    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        sea: Any = agent.make_env().unwrapped
        self.diagonal = range(0, sea.size**2, sea.size + 1)
        self.right = sea.right_action.diagonal()

    def on_episode_end(self, agent: Agent, episode: Episode) -> None:
        if agent.n_episodes_ % CHECK_EVERY == 0:
            goes_right = (agent.predict(list(self.diagonal)) == self.right).all()
            agent.metadata_["streak"] = agent.metadata_.get("streak", 0) + 1 if goes_right else 0
            if agent.metadata_["streak"] == CHECKS_IN_A_ROW:
                agent.metadata_["solved_after"] = agent.n_episodes_
                agent.stop()


@dataclass(frozen=True)
class TimeToLearn(Protocol):
    name: str = "time to learn"
    stochastic: bool = False

    def callbacks(self, agent: Agent, folder: Path) -> list[Callback]:
        return [StopWhenAlwaysRight() if self.stochastic else StopWhenSolved()]

    def finish(self, agent: Agent, folder: Path) -> dict[str, float]:
        return super().finish(agent, folder) | {"solved": "solved_after" in agent.metadata_}


def run_study(args: argparse.Namespace, agents: dict[str, Agent]) -> pd.DataFrame:
    tables = []
    stochastic = args.study == "stochastic"
    for size in args.sizes or SIZES.get(args.study, [20]):
        sea = Problem("kerashyper/DeepSea-v0", {"size": size, "stochastic": stochastic}, seed_kwarg="mapping_seed")
        options = {"seeds": args.seeds, "steps": args.episodes * size, "protocol": TimeToLearn(stochastic=stochastic)}
        table = run_sweep(args, f"deep-sea-{args.study}", agents, {f"DeepSea-{size}": sea}, **options)
        tables.append(
            table.reindex(columns=["agent", "seed", "state", "solved", "training_episodes", "updates", "seconds"])
        )
        tables[-1].insert(1, "size", size)
        # A trial that broke counts as unsolved, and its state says so.
        shares = tables[-1].fillna({"solved": 0}).groupby("agent").solved.mean()
        if not (agents := {name: agent for name, agent in agents.items() if shares[name] > 0.5}):
            break
    return pd.concat(tables).fillna({"solved": 0}).round().convert_dtypes()


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """A median counts an unsolved seed as infinite."""
    episodes = rows.training_episodes.astype(float).where(rows.solved == 1, float("inf"))
    groups = rows.assign(episodes=episodes).groupby(["agent", "size"], sort=False)
    medians = {name: (name, "median") for name in ("episodes", "updates", "seconds")}
    return groups.agg(seeds=("seed", "count"), solved=("solved", "sum"), **medians)


def draw(rows: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    medians = summarise(rows).episodes
    colours = [*color_sequences["tab10"], "black", "gold", "navy"] * len(medians)
    by_size = rows["size"].nunique() > 1
    for number, ((agent, own), colour) in enumerate(zip(rows.groupby("agent", sort=False), colours, strict=False)):
        # Agents are set a little apart, so that those which fail at the same cap can all be seen.
        shift = (number - rows.agent.nunique() / 2) * 0.35
        across = own["size"] + shift if by_size else own.seed * 0.0 + number
        for solved, marker in ((1, "."), (0, "x")):
            axes.scatter(
                across[own.solved == solved],
                own.training_episodes[own.solved == solved].astype(float),
                24,
                color=colour,
                marker=marker,
            )
        if by_size:
            axes.plot(medians[agent].index + shift, medians[agent], color=colour, label=agent)
    if by_size:
        figure.legend(loc="outside right upper", frameon=False)
        axes.set_xlabel("size of the sea")
    else:
        axes.set_xticks(range(rows.agent.nunique()), rows.agent.unique(), rotation=30, ha="right")
    axes.set(
        yscale="log", ylabel="episodes to solve", title="Each dot is a seed, and a cross is one unsolved at the cap"
    )
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator(), major_formatter="{x:,.0f}")
    axes.grid(alpha=0.3, which="both", axis="y")
    figure.savefig(path, dpi=90)


def main(argv: list[str] | None = None) -> None:
    parser = make_sweep_parser(__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--agents", nargs="+", metavar="NAME", help="some of the study's agents")
    parser.add_argument("--sizes", nargs="+", type=int, help="default: the study's own")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--episodes", type=int, default=10_000, help="the cap (default: the paper's %(default)s)")
    args = parser.parse_args(argv)
    known = STUDIES[args.study]
    if unknown := set(args.agents or ()) - set(known):
        parser.error(f"{args.study} has no agent {unknown.pop()!r}. It has: {', '.join(known)}")

    rows = run_study(args, with_settings({name: known[name] for name in args.agents or known}, args.settings))
    print(summarise(rows).to_string())
    path = args.output / f"deep-sea-{args.study}.csv"
    write_table(path, rows)
    draw(rows, path.with_suffix(".png"))
    print(f"Each seed is in {path}, and the plot is beside it.")


if __name__ == "__main__":
    main()
