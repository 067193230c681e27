"""The Atari study: any games, agents and seeds, here or on a cluster. Run the same command again to resume.

  --protocol paper    no sticky actions; the best policy in hindsight, on 200 games with sampled indices
  --protocol modern   sticky actions; the final greedy policy

Evaluations play whole games, and their scores are not clipped. With --minutes it is a race, in which
Stable-Baselines3's DQN and PPO can take part, with their zoo's settings.
"""

import argparse
import itertools
import math
import sys
import time
import timeit
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import gymnasium
import joblib
import pandas as pd
import psutil
from sklearn.base import clone

from kerashyper import HyperFQI
from kerashyper.agents import Agent, NeuralAgent
from kerashyper.baselines import DoubleDQN
from kerashyper.callbacks import Callback
from kerashyper.experiments import Problem, Protocol, read_trials
from recipes.helpers import atari_published as published
from recipes.helpers import atari_record, atari_report, atari_video, sb3
from recipes.helpers.options import at_full_speed
from recipes.helpers.study import Study
from recipes.helpers.sweeps import make_sweep_parser, run_sweep, with_settings

AGENTS: dict[str, Agent] = {
    "HyperFQI": HyperFQI(),
    "HyperFQI-OIS": HyperFQI(optimism=5),
    "HyperFQI-OH": HyperFQI(index="one_hot"),
    "HyperFQI-OIS-OH": HyperFQI(index="one_hot", optimism=5),
    "DoubleDQN": DoubleDQN(),
}
PEERS = ("SB3-DQN", "SB3-PPO")
GAME_SETS = {"paper": list(published.SCORES), "hard": published.HARD_EXPLORATION, "all": published.RANDOM_AND_HUMAN}
STICKY = {"paper": 0.0, "modern": 0.25}
BYTES_BESIDE_A_FRAME = 600  # The prior's output and the transition.
STEPS_A_GAME = 1500  # A guess: it runs from 100 to 27,000 with the game and the skill.


class CpuLimit(Callback):
    """The sweep's count has the CPU time of the emulators' threads and of the evaluations in it."""

    def __init__(self, most_minutes: float) -> None:
        self._most_seconds = 60 * most_minutes

    def on_step(self, agent: Agent) -> None:
        if agent.metadata_["cpu_seconds"] >= self._most_seconds:
            agent.stop()


@dataclass(frozen=True)
class AtariProtocol(Protocol):
    video_steps: int = field(default=0, compare=False)
    # For each trial, by `_identity`: the file for its record, and what that says of it.
    records: dict[str, tuple[Path, dict]] = field(default_factory=dict, compare=False)
    minutes: float = field(default=math.inf, compare=False)  # It is part of the name.

    def callbacks(self, agent: Agent, folder: Path) -> list[Callback]:
        return [*super().callbacks(agent, folder), CpuLimit(self.minutes)]

    def finish(self, agent: Agent, folder: Path) -> dict[str, float]:
        scored = self.scored_agent(agent, folder)
        assert isinstance(scored, NeuralAgent)
        if self.video_steps:
            atari_video.record(scored, folder / "artifacts" / "game.gif", self.video_steps)
        network = scored.network_
        trained = sum(weight.numpy().size for weight in network.trainable_weights)
        figures = super().finish(agent, folder)
        if record := self.records.get(_identity(agent)):
            atari_record.write(*record, agent, figures["score"])
        return figures | {
            "parameters": network.count_params(),
            "trained_parameters": trained,
            "training_score": float(pd.Series(agent.history_["return"][-sb3.LAST_GAMES :], dtype=float).mean()),
        }


def _identity(agent: Agent) -> str:
    return repr(agent.get_params() | {"env_kwargs": None})


def chosen_agents(args: argparse.Namespace) -> dict[str, Agent]:
    return with_settings({label: AGENTS[label] for label in args.agents}, args.settings)


def make_protocol(args: argparse.Namespace) -> AtariProtocol:
    is_paper = args.protocol == "paper"
    episodes = args.final_episodes or (200 if is_paper else args.episodes)
    is_standard = args.sticky == STICKY[args.protocol] and (episodes == 200 or not is_paper)
    policy = "best in hindsight" if is_paper else "final policy"
    name = f"{args.protocol if is_standard else 'custom'}: sticky {args.sticky:g}, {policy}, {episodes} games"
    if args.minutes < math.inf:
        name += f", {args.minutes:g} core-minutes"
    records = {}
    agents = chosen_agents(args)
    for label, game, seed in itertools.product(agents, args.games, args.seeds) if args.record else ():
        identity = _identity(clone(agents[label]).set_params(env=f"ALE/{game}-v5", random_state=seed))
        keys = {"protocol": name, "agent": label, "game": game, "seed": seed}
        records[identity] = atari_record.path_of(args.record.resolve(), label, game, seed, args.steps), keys
    return AtariProtocol(
        name, episodes, is_paper, args.evaluate_every, args.episodes, is_paper, args.video_steps, records, args.minutes
    )


def state_needs(args: argparse.Namespace, agent: Agent, protocol: Protocol) -> None:
    """Time a few steps on this machine, say what the study needs, and choose workers that fit in memory."""
    probe = clone(agent).set_params(env=f"ALE/{args.games[0]}-v5", learning_starts=20).fit(steps=64, verbose=False)
    steps = round(80 / max(at_full_speed(probe).partial_fit(steps=1, verbose=False).settings_.updates_per_step, 0.01))
    # A worker has one thread, so on a CPU it needs the time of all the threads here.
    clock = time.process_time if probe.device_ == "cpu" else time.monotonic
    # The first call compiles.
    seconds_a_step = (
        min(timeit.repeat(lambda: probe.partial_fit(steps=steps, verbose=False).loss_, timer=clock, number=1, repeat=3))
        / steps
    )
    with cast(gymnasium.Env, probe.make_env()) as env:
        observation, _ = env.reset()
        seconds_a_move = min(timeit.repeat(lambda: env.step(probe.act(observation)), timer=clock, number=10)) / 10
    games = args.steps // args.evaluate_every * args.episodes + protocol.episodes
    hours = (min(args.steps * seconds_a_step, 60 * args.minutes) + games * STEPS_A_GAME * seconds_a_move) / 3600
    frame = 84 * 84 // (4 if probe.settings_.halve_pictures else 1)
    replay = min(args.steps, probe.settings_.buffer_size) * (frame + BYTES_BESIDE_A_FRAME)
    memory = replay + psutil.Process().memory_info().rss
    available = psutil.virtual_memory().available
    trials = len(args.games) * len(args.agents) * len(args.seeds)
    print(
        f"Protocol {protocol.name}. {trials} trials of {args.steps:,} steps, at {1 / seconds_a_step:.0f} steps/s here."
    )
    print(
        f"Each needs about {hours:.1f} hours, {memory / 1e9:.1f} GB of memory, and {2 * replay / 1e9:.1f} GB of disk."
    )
    if args.scheduler is None:
        most = joblib.cpu_count() if probe.device_ == "cpu" else 1
        args.workers = min(args.workers or max(min(most, int(available / memory)), 1), trials)
        total = hours * -(-trials // args.workers)
        in_all = f"{args.workers * memory / 1e9:.1f} GB of the {available / 1e9:.1f} GB free"
        print(f"With {args.workers} workers: {total:,.1f} hours from scratch, and {in_all}.")
    sys.stdout.flush()


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = make_sweep_parser(__doc__)
    add = parser.add_argument
    add(
        "--games",
        "--game",
        nargs="+",
        default=["Pong"],
        help="names as in ALE/Pong-v5, or paper (26), hard (8), all (31)",
    )
    add("--agents", "--agent", nargs="+", choices=[*AGENTS, *PEERS, "all"], default=["HyperFQI"])
    add("--seeds", "--seed", nargs="+", type=int, default=[0])
    add("--steps", type=int, default=2_000_000, help="default: %(default)s")
    add("--minutes", type=float, default=math.inf, help="end each run after this much CPU time")
    add("--protocol", choices=STICKY, default="modern", help="default: %(default)s")
    add("--sticky", type=float, help="chance of a repeated action, in place of the protocol's")
    add("--evaluate-every", type=int, help="default: 20,000 steps for paper, and 500,000 for modern")
    add("--episodes", type=int, default=30, help="games in each of those evaluations (default: %(default)s)")
    add("--final-episodes", type=int, help="games for the final score (default: 200 for paper, else --episodes)")
    add("--video-steps", type=int, default=450, help="length of each trial's GIF; 0 for none (default: %(default)s)")
    add(
        "--drop-checkpoints",
        action="store_true",
        help="delete a trial's checkpoint (2 GB by default) once it has finished",
    )
    add("--record", type=Path, metavar="FOLDER", help="keep each game's figures here, and skip those that are there")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--estimate", action="store_true", help="only say what the study needs")
    only.add_argument("--report", action="store_true", help="only report what has been run with this protocol")
    args = parser.parse_args(argv)
    args.games = list(dict.fromkeys(game for name in args.games for game in GAME_SETS.get(name, [name])))
    if unknown := [game for game in args.games if f"ALE/{game}-v5" not in gymnasium.registry]:
        parser.error(f"ALE has no game {unknown[0]!r}. Names are like Pong or MsPacman.")
    if args.evaluate_every is None:
        args.evaluate_every = 20_000 if args.protocol == "paper" else 500_000
    if min(args.steps, args.evaluate_every, args.episodes) < 1 or not 0 <= (args.sticky or 0) <= 1:
        parser.error("--steps, --evaluate-every and --episodes must be at least 1, and --sticky from 0 to 1.")
    if args.protocol == "paper" and args.steps < args.evaluate_every:
        parser.error("The best policy in hindsight needs --steps of at least --evaluate-every.")
    args.peers = [name for name in PEERS if name in args.agents]
    args.agents = [name for name in (AGENTS if "all" in args.agents else args.agents) if name not in PEERS]
    args.sticky = STICKY[args.protocol] if args.sticky is None else args.sticky
    return args


def report_records(args: argparse.Namespace, protocol: AtariProtocol) -> None:
    if records := atari_record.read(args.record, protocol.name):
        folder = args.output / "atari"
        folder.mkdir(parents=True, exist_ok=True)
        atari_record.plot(records).savefig(folder / "records.png", dpi=80)
        table = atari_record.summary(records)
        if len(table) and "HyperFQI" in set(table.agent):
            atari_record.plot_cost(records).savefig(folder / "cost.png", dpi=90)
        for each in (atari_record.by_game(records), table):
            if len(each):
                print(each.round(2).to_string(index=False, na_rep=""), end="\n\n")
        print(f"{len(records)} runs are in {args.record}, and their curves in {folder / 'records.png'}")


def train(args: argparse.Namespace, name: str, protocol: AtariProtocol) -> pd.DataFrame:
    agents = chosen_agents(args)
    state_needs(args, next(iter(agents.values())), protocol)
    if args.estimate:
        return pd.DataFrame()
    print(f"Follow the runs with: mlflow ui --backend-store-uri {args.tracking_uri}", flush=True)
    games = {game: Problem(f"ALE/{game}-v5", {"repeat_action_probability": args.sticky}) for game in args.games}
    saving = {"checkpoint_every": min(args.evaluate_every, 250_000), "keep_checkpoints": not args.drop_checkpoints}
    options = {"seeds": args.seeds, "steps": args.steps, "protocol": protocol, "experiment": "atari"}
    return run_sweep(args, name, agents, games, **options, **saving)


def run_peers(args: argparse.Namespace) -> None:
    study = Study(args, "atari", f"peers-{args.sticky:g}-{args.steps}-{args.minutes:g}")
    for game, name, seed in itertools.product(args.games, args.peers, args.seeds):
        keys = {"task": game, "agent": name, "seed": seed}
        study.add(keys, sb3.play_atari, name, game, seed, args.sticky, args.steps, args.minutes)
    print(pd.DataFrame(study.rows()).to_string(index=False))


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    if args.peers and not (args.report or args.estimate):
        run_peers(args)
    if not args.agents:
        return
    protocol = make_protocol(args)
    name = f"{protocol.name}; {args.episodes} every {args.evaluate_every}"
    try:
        if args.record:
            atari_record.read(args.record, protocol.name)  # Another protocol's folder is refused before any work.
            missing = {keys["game"] for path, keys in protocol.records.values() if not path.exists()}
            args.games = [game for game in args.games if game in missing]
            if args.games and not (args.report or args.estimate):
                for label, agent in chosen_agents(args).items():
                    atari_record.pin_settings(args.record, label, agent)
        trials = read_trials(name, args.tracking_uri, experiment="atari") if args.report and not args.record else None
    except (FileNotFoundError, ValueError) as error:
        sys.exit(str(error))
    if args.games and not args.report:
        trials = train(args, name, protocol)
    if trials is not None and len(trials):
        atari_report.write(trials, args.tracking_uri, args.output / "atari" / "report")
    if args.record:
        report_records(args, protocol)


if __name__ == "__main__":
    main()
