"""Atari scores against minutes of training, beside Stable-Baselines3's DQN and PPO with their zoo's settings.

A run ends at --steps, --minutes or --score, whichever comes first. Ours then plays --episodes games greedily. Run the
same command again to resume ours. The plot shows every run that is in the output folder.
"""

import argparse
import math
import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kerashyper import HyperFQI, backend
from kerashyper.agents import Agent
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Callback
from recipes.helpers import atari_video
from recipes.helpers.common import Run, import_sb3, make_parser, run_label, run_name

OURS = {"HyperFQI": HyperFQI, "DoubleDQN": DoubleDQN}
PEERS = ("SB3-DQN", "SB3-PPO")
ZOO_STEPS = 10_000_000  # The zoo's schedules are shares of this, however early a run is cut.
WINDOW = 20


class Clock(Callback):
    """Notes the minute at which each game ends, across interruptions, and stops at a time or a score."""

    def __init__(self, minutes: float, score: float) -> None:
        self.minutes, self.score, self._made_at = minutes, score, time.monotonic()

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self._earlier = agent.metadata_.setdefault("minutes", 0.0)
        agent.metadata_.setdefault("ends", [])

    def on_step(self, agent: Agent) -> None:
        agent.metadata_["minutes"] = now = self._earlier + (time.monotonic() - self._made_at) / 60
        agent.metadata_["ends"] += (new := [now] * (agent.n_episodes_ - len(agent.metadata_["ends"])))
        if now >= self.minutes or (new and np.mean(agent.history_["return"][-WINDOW:]) > self.score):
            agent.stop()


def stem_of(args: argparse.Namespace, name: str, game: str, seed: int) -> str:
    return f"{game}-sticky{args.sticky:g}-{name}{f'-{backend.NAME}' if name in OURS else ''}-seed{seed}"


def run_ours(args: argparse.Namespace, name: str, game: str, seed: int) -> tuple[pd.DataFrame, dict[str, float]]:
    clock = Clock(args.minutes, args.score)
    agent = OURS[name](f"ALE/{game}-v5", env_kwargs={"repeat_action_probability": args.sticky}, random_state=seed)
    run = Run(args, "race", stem_of(args, name, game, seed), agent)
    agent = run.train(args.steps, every=500_000, callbacks=[clock])
    result = {"steps": agent.n_steps_, "minutes": agent.metadata_["minutes"]}
    run.finish(result := result | {"score": agent.score(episodes=args.episodes, seed=seed), "games": args.episodes})
    if args.video_steps:
        atari_video.record(agent, run.folder / "game.gif", args.video_steps)
    games = {"minutes": agent.metadata_["ends"], "step": agent.history_["step"], "score": agent.history_["return"]}
    return pd.DataFrame(games), result


def run_peer(args: argparse.Namespace, name: str, game: str, seed: int) -> tuple[pd.DataFrame, dict[str, float]]:
    """Its score is that of its last training games."""
    sb3, began = import_sb3(), time.monotonic()
    rows: list[tuple] = []
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    options = {"frameskip": 1, "repeat_action_probability": args.sticky}
    env = VecFrameStack(make_atari_env(f"ALE/{game}-v5", 1 if name == "SB3-DQN" else 8, seed, env_kwargs=options), 4)
    if name == "SB3-DQN":
        schedule = {"learning_starts": 100_000, "target_update_interval": 1000, "exploration_final_eps": 0.01}
        model = sb3.DQN("CnnPolicy", env, buffer_size=100_000, **schedule, seed=seed)
    else:
        falling = {"learning_rate": lambda left: 2.5e-4 * left, "clip_range": lambda left: 0.1 * left}
        model = sb3.PPO("CnnPolicy", env, n_steps=128, batch_size=256, n_epochs=4, ent_coef=0.01, **falling, seed=seed)

    def goes_on(scope: dict, _: dict) -> bool:
        now = (time.monotonic() - began) / 60
        rows.extend((now, model.num_timesteps, info["episode"]["r"]) for info in scope["infos"] if "episode" in info)
        return now < args.minutes and model.num_timesteps < args.steps

    model.learn(ZOO_STEPS, callback=goes_on)
    games = pd.DataFrame(rows, columns=["minutes", "step", "score"])
    result = {"steps": model.num_timesteps, "minutes": (time.monotonic() - began) / 60}
    return games, result | {"score": games.score.tail(WINDOW).mean(), "games": min(len(games), WINDOW)}


def plot(games: pd.DataFrame) -> Figure:
    panels = games.groupby(["game", "sticky"])
    n_columns, n_rows = min(len(panels), 3), math.ceil(len(panels) / 3)
    figure = Figure((6 * n_columns, 3.6 * n_rows), layout="constrained")
    colours = {agent: f"C{number}" for number, agent in enumerate(sorted(games.agent.unique()))}
    for number, ((game, sticky), rows) in enumerate(panels, 1):
        ax = figure.add_subplot(n_rows, n_columns, number)
        for (agent, _), run in rows.groupby(["agent", "seed"]):
            label = None if agent in ax.get_legend_handles_labels()[1] else agent
            ax.plot(run.minutes, run.score.rolling(WINDOW, 1).mean(), color=colours[agent], label=label, linewidth=1.2)
        title = f"{game}, {'with' if sticky else 'without'} sticky actions"
        ax.set(title=title, xlabel="minutes", ylabel=f"mean of the last {WINDOW} training games")
        ax.grid(alpha=0.3)
        ax.legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--games", nargs="+", default=["Pong"], help="names as in ALE/Pong-v5")
    add("--agents", nargs="+", choices=[*OURS, *PEERS], default=["HyperFQI"])
    add("--seeds", nargs="+", type=int, default=[0])
    add("--steps", type=int, default=2_000_000, help="default: %(default)s")
    add("--minutes", type=float, default=float("inf"), help="default: no limit")
    add("--score", type=float, default=float("inf"), help=f"ours stops once its last {WINDOW} games average more")
    add("--sticky", type=float, default=0.25, help="chance of a repeated action (default: %(default)s)")
    add("--episodes", type=int, default=30, help="games for the final score (default: %(default)s)")
    add("--video-steps", type=int, default=0, help="length of a GIF of our agent (default: none)")
    args = parser.parse_args(argv)

    (folder := args.output / "race").mkdir(parents=True, exist_ok=True)
    for game in args.games:
        for seed in args.seeds:
            for name in args.agents:
                games, result = (run_ours if name in OURS else run_peer)(args, name, game, seed)
                settings = args.settings if name in OURS else []
                label = run_label(f"{name} on {backend.NAME}" if name in OURS else name, settings)
                keys = {"game": game, "sticky": args.sticky, "agent": label, "seed": seed}
                stem = run_name(stem_of(args, name, game, seed), settings)
                games.round(2).assign(**keys).to_csv(folder / f"games-{stem}.csv", index=False)
                pd.DataFrame([keys | result]).round(2).to_csv(folder / f"result-{stem}.csv", index=False)
    print(pd.concat(map(pd.read_csv, sorted(folder.glob("result-*.csv")))).to_string(index=False))
    if len(games := pd.concat(map(pd.read_csv, sorted(folder.glob("games-*.csv"))))):
        plot(games).savefig(folder / "curves.png", dpi=90)
        print(f"Each game and the plot are in {folder}")


if __name__ == "__main__":
    main()
