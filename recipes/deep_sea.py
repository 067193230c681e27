"""Solve DeepSea, and draw where the agent went and what it was unsure of. Run it again to resume.

A seed is solved once 100 evaluation episodes have a mean return of 0.99. They are greedy, or for an agent that explores
by sampling indices alone, sampled as in the paper. That is checked every 10 training episodes. Each seed has its own
action map.
"""

import statistics
import sys
from pathlib import Path
from typing import cast

import gymnasium
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import kerashyper
from kerashyper.agents import Agent
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Callback, Checkpoint, Episode, MLflowLogger
from kerashyper.envs import DeepSea
from recipes.helpers.options import AGENTS, add_settings, make_parser, run_name

BEST_RETURN = 0.99 - 1e-6
CHECK_EVERY = 10


class StopWhenSolved(Callback):
    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        if "solved_after" in agent.metadata_:
            agent.stop()

    def on_episode_end(self, agent: Agent, episode: Episode) -> None:
        if agent.n_episodes_ % CHECK_EVERY:
            return
        # One failure already rules out the mean, so most checks end after the first few episodes.
        explore = not (isinstance(agent, DoubleDQN) or agent.settings_.get("patience"))
        if all(agent.score(episodes=episodes, explore=explore) >= BEST_RETURN for episodes in (2, 98)):
            agent.metadata_["solved_after"] = agent.n_episodes_
            agent.stop()


class CountVisits(Callback):
    """Counts, in the agent's metadata, so that the counts survive a resumed run."""

    def __init__(self, env: DeepSea) -> None:
        self.env = env

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self.visits = agent.metadata_.setdefault("visits", np.zeros((self.env.size,) * 2, int).tolist())

    def on_step(self, agent: Agent) -> None:
        ended = self.env.row == self.env.size
        self.visits[0 if ended else self.env.row][0 if ended else self.env.column] += 1


def draw(agent: Agent, sea: DeepSea, path: Path) -> None:
    size = sea.size
    values = np.full((2, size, size), np.nan)
    for row, column in zip(*np.tril_indices(size), strict=True):
        mean, std = agent.q_values(row * size + column)
        values[:, row, column] = mean.max(), std.max()
    visits = np.array(agent.metadata_["visits"], float)
    panels = [
        ("Visits (white: none)", np.where(visits > 0, visits, np.nan), LogNorm()),
        ("Largest mean value", values[0], None),
        ("Largest spread of a value", values[1], None),
    ]
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    figure.suptitle(f"{type(agent).__name__} on DeepSea-{size} after {agent.n_episodes_} episodes")
    for axes, (title, grid, norm) in zip(figure.subplots(1, 3), panels, strict=True):
        figure.colorbar(axes.imshow(grid, norm=norm), ax=axes)
        axes.set(title=title, xlabel="column", ylabel="row", xticks=[0, size - 1], yticks=[0, size - 1])
    figure.savefig(path, dpi=90)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=[0])
    add_settings(parser)
    parser.add_argument("--size", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--agent", choices=AGENTS, default="HyperFQI")
    parser.add_argument("--episodes", type=int, default=2000, help="give up after this many (default: %(default)s)")
    args = parser.parse_args(argv)

    rows = []
    backend = kerashyper.backend.NAME
    for seed in args.seeds:
        env = gymnasium.make("kerashyper/DeepSea-v0", size=args.size, mapping_seed=seed)
        sea = cast(DeepSea, env.unwrapped)
        name = run_name(f"size{args.size}-{args.agent}-{backend}-seed{seed}", args.settings)
        folder = args.output / "deep_sea" / name
        logger = MLflowLogger("deep_sea", args.tracking_uri, run_name=name)
        checkpoint = Checkpoint(folder / "checkpoint.kh", 10_000, resume=True)
        agent = AGENTS[args.agent](env, random_state=seed).set_params(**dict(args.settings))
        callbacks = [CountVisits(sea), StopWhenSolved(), logger, checkpoint]
        agent.fit(steps=args.episodes * args.size, callbacks=callbacks, verbose=len(args.seeds) == 1)
        if agent.interrupted_:
            sys.exit(f"Interrupted at step {agent.n_steps_:,}. Run the same command to go on.")
        picture = folder / "deep_sea.png"
        draw(agent, sea, picture)
        logger.log_artifact(picture)
        solved_after = agent.metadata_.get("solved_after")
        logger.log_metrics({"solved": solved_after is not None, "training_episodes": agent.n_episodes_}, agent.n_steps_)
        rows.append(
            {"size": args.size, "agent": args.agent, "backend": backend, "seed": seed, "episodes": solved_after}
        )
        outcome = "solved after" if solved_after else "not solved in"
        print(f"Seed {seed}: {outcome} {agent.n_episodes_} episodes. The picture is {picture}", flush=True)
    episodes = [row["episodes"] or float("inf") for row in rows]
    print(f"Solved {np.isfinite(episodes).sum()} of {len(rows)}; median {statistics.median(episodes):g} episodes.")
    print(f"See the runs with: mlflow ui --backend-store-uri {args.tracking_uri}")
    pd.DataFrame(rows).to_csv(args.output / "deep_sea" / f"size{args.size}-{args.agent}-{backend}.csv", index=False)


if __name__ == "__main__":
    main()
