"""The options that recipes share, and the agents that they can name."""

import argparse
import ast
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from kerashyper import HyperFQI, Preset, baselines

AGENTS = {"HyperFQI": HyperFQI} | {
    name: getattr(baselines, name)
    for name in ("DoubleDQN", "BootstrappedDQN", "HyperDQN", "EpinetDQN", "HyperModelDQN")
}


def no_prior(**settings: Any) -> HyperFQI:
    """The defaults with no prior, and so no spread to follow. A tenth of the actions are random instead."""
    return HyperFQI(preset=Preset(prior_scale=0, epsilon=0.1), **settings)


def make_parser(description: str | None, seeds: Sequence[int] = (), tracks: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("runs"), help="folder for checkpoints and results")
    if seeds:
        parser.add_argument("--seeds", nargs="+", type=at_least(0), default=list(seeds), help="default: %(default)s")
    if tracks:
        parser.add_argument("--tracking-uri", default="sqlite:///mlflow.db", help="MLflow store (default: %(default)s)")
    return parser


def add_settings(parser: argparse.ArgumentParser) -> None:
    advice = "agent settings, such as preset=paper optimism=5"
    parser.add_argument(
        "--set", dest="settings", metavar="NAME=VALUE", type=_setting, nargs="+", default=[], help=advice
    )


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def at_least(low: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < low:
            raise argparse.ArgumentTypeError(f"must be at least {low}")
        return int(text)

    return whole_number


def at_full_speed(agent: Any) -> Any:
    """Skip the part of a run in which it updates and explores more, so that a short timing stands for a long run."""
    if agent.settings_.get("patience"):
        agent.set_params(patience=0)
    schedule = agent.settings_.get("schedules", {}).get("updates_per_step")
    return agent if schedule is None else agent.set_params(updates_per_step=schedule.end)


def run_name(name: str, settings: list[tuple[str, object]]) -> str:
    return f"{name}-{hashlib.sha256(repr(sorted(settings)).encode()).hexdigest()[:6]}" if settings else name


def run_label(name: str, settings: Iterable[tuple[str, object]]) -> str:
    """A name for tables and plots, where `run_name` is one for files."""
    return " ".join([name, *(f"{key}={value}" for key, value in settings)])
