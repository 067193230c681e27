"""What the bandit recipes share: their options, and their records in MLflow."""

import argparse
import time
from pathlib import Path
from typing import Any

import pandas as pd

from kerashyper.callbacks.mlflow_store import experiment_id, open_client, resolve_uri


def make_parser(description: str | None, seeds: list[int], tracks: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=at_least(0), default=seeds, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default=Path("runs"), help="folder for the results")
    if tracks:
        parser.add_argument("--tracking-uri", default="sqlite:///mlflow.db", help="MLflow store (default: %(default)s)")
    return parser


def at_least(low: int) -> Any:
    def whole_number(text: str) -> int:
        if int(text) < low:
            raise argparse.ArgumentTypeError(f"must be at least {low}")
        return int(text)

    return whole_number


def track(uri: str, experiment: str, name: str, curves: pd.DataFrame, step: str, files: list[Path]) -> None:
    """Log one run for each policy and seed in `curves`, and one that holds the files."""
    from mlflow.entities import Metric, Param

    client = open_client(uri := resolve_uri(uri))
    number, now = experiment_id(client, uri, experiment), int(time.time() * 1000)
    for (policy, seed), curve in curves.groupby(["policy", "seed"], sort=False):
        run = client.create_run(number, run_name=f"{name}-{policy}-seed{seed}").info.run_id
        points = curve.drop(columns=["policy", "seed"]).set_index(step).stack()
        metrics = [Metric(key, float(value), now, int(at)) for (at, key), value in points.items()]
        params = [Param("data", name), Param("policy", str(policy)), Param("seed", str(seed))]
        client.log_batch(run, metrics, params)
        client.set_terminated(run)
    run = client.create_run(number, run_name=f"{name}-summary").info.run_id
    for file in files:
        client.log_artifact(run, str(file))
    client.set_terminated(run)
    print(f"See the runs with: mlflow ui --backend-store-uri {uri}")
