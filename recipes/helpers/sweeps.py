"""The options of recipes that run a sweep, here or on a Dask cluster."""

import argparse
import sys
from typing import Any

import pandas as pd
from sklearn.base import clone

from kerashyper.agents import Agent
from kerashyper.experiments import Sweep
from recipes.helpers.options import add_settings, make_parser, run_label


def make_sweep_parser(description: str | None) -> argparse.ArgumentParser:
    parser = make_parser(description)
    add_settings(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, help="local processes (default: one for each core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler instead")
    return parser


def with_settings(agents: dict[str, Agent], settings: list[tuple[str, Any]]) -> dict[str, Agent]:
    """Apply `--set` to each agent that has the setting, and put it in that agent's name."""
    if unknown := [name for name, _ in settings if not any(name in agent.get_params() for agent in agents.values())]:
        sys.exit(f"None of these agents has the setting {unknown[0]!r}.")
    changed = {}
    for label, agent in agents.items():
        own = {name: value for name, value in sorted(dict(settings).items()) if name in agent.get_params()}
        changed[run_label(label, own.items())] = clone(agent).set_params(**own)
    return changed


def run_sweep(args: argparse.Namespace, *arguments: Any, **options: Any) -> pd.DataFrame:
    sweep = Sweep(*arguments, tracking_uri=args.tracking_uri, folder=args.output, **options)
    try:
        if args.scheduler is None:
            return sweep.run(workers=args.workers)
        with _dask_client(args.scheduler) as client:
            return sweep.run(client.get_executor(pure=False))
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command to go on.")
    except ValueError as error:
        sys.exit(str(error))


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address)
    except ImportError as error:
        sys.exit(f'A cluster needs Dask ({error}). Run `pip install "kerashyper[cluster]"`.')
    except OSError as error:
        sys.exit(str(error))
