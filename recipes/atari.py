"""The Atari study: any games, agents and seeds, here or on a cluster. Run the same command again to resume.

  --protocol paper    no sticky actions; the best policy in hindsight, scored on 200 games
  --protocol modern   sticky actions; the final policy

Evaluations play whole games with sampled indices, and their scores are not clipped.
"""

import argparse
import itertools
import sys
import time
import timeit
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import gymnasium
import joblib
import psutil
from sklearn.base import clone

import kerashyper
from kerashyper import HyperFQI
from kerashyper.agents import Agent, NeuralAgent
from kerashyper.baselines import DoubleDQN
from kerashyper.experiments import Problem, Protocol, read_trials
from recipes.helpers import atari_published as published
from recipes.helpers import atari_report, atari_video
from recipes.helpers.common import at_full_speed, run_name
from recipes.helpers.sweeps import make_sweep_parser, run_sweep, with_settings

AGENTS: dict[str, Agent] = {
    "HyperFQI": HyperFQI(),
    "HyperFQI-OIS": HyperFQI(optimism=5),
    "HyperFQI-OH": HyperFQI(index="one_hot"),
    "HyperFQI-OIS-OH": HyperFQI(index="one_hot", optimism=5),
    "DoubleDQN": DoubleDQN(),
}
GAME_SETS = {"paper": list(published.SCORES), "hard": published.HARD_EXPLORATION, "all": published.RANDOM_AND_HUMAN}
STICKY = {"paper": 0.0, "modern": 0.25}
BYTES_A_STEP = 7700  # One frame, the prior's output and the transition.
STEPS_A_GAME = 1500  # A guess: it runs from 100 to 27,000 with the game and the skill.


@dataclass(frozen=True)
class AtariProtocol(Protocol):
    video_steps: int = field(default=0, compare=False)
    # Release 0.1 kept each run in a folder of its own. A trial goes on from one that it finds.
    single_runs: dict[str, Path] = field(default_factory=dict, compare=False)

    def begin(self, agent: Agent) -> Agent:
        path = self.single_runs.get(_identity(agent))
        return kerashyper.load(path) if path else super().begin(agent)

    def finish(self, agent: Agent, folder: Path) -> dict[str, float]:
        scored = self.scored_agent(agent, folder)
        assert isinstance(scored, NeuralAgent)
        if self.video_steps:
            atari_video.record(scored, folder / "artifacts" / "game.gif", self.video_steps)
        network = scored.network_
        trained = sum(weight.numpy().size for weight in network.trainable_weights)
        return super().finish(agent, folder) | {"parameters": network.count_params(), "trained_parameters": trained}


def _identity(agent: Agent) -> str:
    return repr(agent.get_params() | {"env_kwargs": None})


def make_protocol(args: argparse.Namespace) -> AtariProtocol:
    is_paper = args.protocol == "paper"
    episodes = args.final_episodes or (200 if is_paper else args.episodes)
    is_standard = args.sticky == STICKY[args.protocol] and (episodes == 200 or not is_paper)
    policy = "best in hindsight" if is_paper else "final policy"
    name = f"{args.protocol if is_standard else 'custom'}: sticky {args.sticky:g}, {policy}, {episodes} games"
    single_runs = {}
    for label, game, seed in itertools.product(args.agents, args.games, args.seeds):
        folder = run_name(f"{game}-sticky{args.sticky:g}-{label}-seed{seed}", args.settings)
        if not is_paper and (path := args.output / "atari" / folder / "checkpoint.kh").exists():
            (agent,) = with_settings({label: AGENTS[label]}, args.settings).values()
            single_runs[_identity(agent.set_params(env=f"ALE/{game}-v5", random_state=seed))] = path.resolve()
    return AtariProtocol(
        name, episodes, True, args.evaluate_every, args.episodes, is_paper, args.video_steps, single_runs
    )


def state_needs(args: argparse.Namespace, agent: Agent, protocol: Protocol) -> None:
    """Time a few steps on this machine, say what the study needs, and choose workers that fit in memory."""
    probe = clone(agent).set_params(env=f"ALE/{args.games[0]}-v5", learning_starts=20).fit(steps=64, verbose=False)
    steps = round(20 / max(at_full_speed(probe).partial_fit(steps=1, verbose=False).settings_.updates_per_step, 0.01))
    # A worker has one thread, so on a CPU it needs the time of all the threads here.
    clock = time.process_time if probe.device_ == "cpu" else time.monotonic
    seconds_a_step = (
        timeit.Timer(lambda: probe.partial_fit(steps=steps, verbose=False).loss_, timer=clock).timeit(1) / steps
    )
    with cast(gymnasium.Env, probe.make_env()) as env:
        observation, _ = env.reset()
        seconds_a_move = min(timeit.repeat(lambda: env.step(probe.act(observation)), timer=clock, number=10)) / 10
    games = args.steps // args.evaluate_every * args.episodes + protocol.episodes
    hours = (args.steps * seconds_a_step + games * STEPS_A_GAME * seconds_a_move) / 3600
    replay = min(args.steps, probe.settings_.buffer_size) * BYTES_A_STEP
    memory, available = replay + psutil.Process().memory_info().rss, psutil.virtual_memory().available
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
        help="names as in ALE/Pong-v5, or paper (26), hard (8), all (30)",
    )
    add("--agents", "--agent", nargs="+", choices=[*AGENTS, "all"], default=["HyperFQI"])
    add("--seeds", "--seed", nargs="+", type=int, default=[0])
    add("--steps", type=int, default=2_000_000, help="default: %(default)s")
    add("--protocol", choices=STICKY, default="modern", help="default: %(default)s")
    add("--sticky", type=float, help="chance of a repeated action, in place of the protocol's")
    add("--evaluate-every", type=int, default=20_000, help="default: %(default)s steps")
    add("--episodes", type=int, default=30, help="games in each of those evaluations (default: %(default)s)")
    add("--final-episodes", type=int, help="games for the final score (default: 200 for paper, else --episodes)")
    add("--video-steps", type=int, default=450, help="length of each trial's GIF; 0 for none (default: %(default)s)")
    add(
        "--drop-checkpoints",
        action="store_true",
        help="delete a trial's checkpoint (up to 3.8 GB) once it has finished",
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--estimate", action="store_true", help="only say what the study needs")
    only.add_argument("--report", action="store_true", help="only report what has been run with this protocol")
    args = parser.parse_args(argv)
    args.games = list(dict.fromkeys(game for name in args.games for game in GAME_SETS.get(name, [name])))
    if unknown := [game for game in args.games if f"ALE/{game}-v5" not in gymnasium.registry]:
        parser.error(f"ALE has no game {unknown[0]!r}. Names are like Pong or MsPacman.")
    if min(args.steps, args.evaluate_every, args.episodes) < 1 or not 0 <= (args.sticky or 0) <= 1:
        parser.error("--steps, --evaluate-every and --episodes must be at least 1, and --sticky from 0 to 1.")
    if args.protocol == "paper" and args.steps < args.evaluate_every:
        parser.error("The best policy in hindsight needs --steps of at least --evaluate-every.")
    args.agents = list(AGENTS) if "all" in args.agents else args.agents
    args.sticky = STICKY[args.protocol] if args.sticky is None else args.sticky
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    agents, protocol = with_settings({name: AGENTS[name] for name in args.agents}, args.settings), make_protocol(args)
    name = f"{protocol.name}; {args.episodes} every {args.evaluate_every}"
    if args.report:
        try:
            trials = read_trials(name, args.tracking_uri, experiment="atari")
        except (FileNotFoundError, ValueError) as error:
            sys.exit(str(error))
    else:
        state_needs(args, next(iter(agents.values())), protocol)
        if args.estimate:
            return
        print(f"Follow the runs with: mlflow ui --backend-store-uri {args.tracking_uri}", flush=True)
        games = {game: Problem(f"ALE/{game}-v5", {"repeat_action_probability": args.sticky}) for game in args.games}
        saving = {"checkpoint_every": args.evaluate_every, "keep_checkpoints": not args.drop_checkpoints}
        options = {"seeds": args.seeds, "steps": args.steps, "protocol": protocol, "experiment": "atari"}
        trials = run_sweep(args, name, agents, games, **options, **saving)
    atari_report.write(trials, args.tracking_uri, args.output / "atari" / "report")


if __name__ == "__main__":
    main()
