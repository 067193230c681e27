"""What the recipes share: their common options, and runs that resume."""

import argparse
import ast
import csv
import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import kerashyper
from kerashyper import baselines
from kerashyper.callbacks import Callback, Checkpoint, MLflowLogger

AGENTS = {"HyperFQI": kerashyper.HyperFQI} | {
    name: getattr(baselines, name)
    for name in ("DoubleDQN", "BootstrappedDQN", "HyperDQN", "EpinetDQN", "HyperModelDQN")
}


def no_doubt(**settings: Any) -> kerashyper.HyperFQI:
    """The defaults with no prior, so that nothing is in doubt. A tenth of the actions are random instead."""
    return kerashyper.HyperFQI(preset=kerashyper.Preset(prior_scale=0, epsilon=0.1), **settings)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("runs"), help="folder for checkpoints and results")
    parser.add_argument("--tracking-uri", default="sqlite:///mlflow.db", help="MLflow store (default: %(default)s)")
    parser.add_argument(
        "--set",
        dest="settings",
        metavar="NAME=VALUE",
        type=_setting,
        nargs="+",
        default=[],
        help="agent settings, such as preset=paper optimism=5",
    )
    return parser


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def at_full_speed(agent: Any) -> Any:
    """Skip the part of a run in which it updates and explores more, so that a short timing stands for a long run."""
    if agent.settings_.get("patience"):
        agent.set_params(patience=0)
    schedule = agent.settings_.get("schedules", {}).get("updates_per_step")
    return agent if schedule is None else agent.set_params(updates_per_step=schedule.end)


def run_name(name: str, settings: list[tuple[str, Any]]) -> str:
    return f"{name}-{hashlib.sha256(repr(sorted(settings)).encode()).hexdigest()[:6]}" if settings else name


def run_label(name: str, settings: Iterable[tuple[str, Any]]) -> str:
    """A name for tables and plots, where `run_name` is one for files."""
    return " ".join([name, *(f"{key}={value}" for key, value in settings)])


class Run:
    """One agent's training, tracked in MLflow. Running it again goes on from its checkpoint, in the same run."""

    def __init__(self, args: argparse.Namespace, experiment: str, name: str, agent: Any, env: Any = None) -> None:
        """`env` is for an env that a checkpoint cannot name, and `--set` overrides `agent`'s parameters."""
        agent.set_params(**dict(args.settings))
        name = run_name(name, args.settings)
        self.name, self.folder = name, args.output / experiment / name
        self.checkpoint = self.folder / "checkpoint.kh"
        self.logger = MLflowLogger(experiment, args.tracking_uri, run_name=name)
        if self.checkpoint.exists():
            self.agent = kerashyper.load(self.checkpoint, env=env)
        else:
            self.agent = agent.fit(env, steps=0, verbose=False)

    def train(self, steps: int, every: int, callbacks: Sequence[Callback] = (), verbose: bool = True) -> Any:
        """Train until the agent has taken `steps` steps in all."""
        callbacks = [*callbacks, self.logger, Checkpoint(self.checkpoint, every)]
        self.agent.partial_fit(steps=max(steps - self.agent.n_steps_, 0), callbacks=callbacks, verbose=verbose)
        if self.agent.interrupted_:
            sys.exit(f"Interrupted at step {self.agent.n_steps_:,}. Run the same command to go on.")
        return self.agent

    def finish(self, result: dict[str, float]) -> None:
        """Record the run's final figures, in MLflow and for `result`."""
        self.logger.log_metrics(result, self.agent.n_steps_)
        (self.folder / "result.json").write_text(json.dumps(result))

    def result(self) -> dict[str, float] | None:
        path = self.folder / "result.json"
        return json.loads(path.read_text()) if path.exists() else None


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(f"The figures are in {path}")


def import_sb3() -> Any:
    try:
        import stable_baselines3
    except ImportError:
        sys.exit('This comparison needs Stable-Baselines3. Run `pip install ".[benchmarks]"`.')
    return stable_baselines3
