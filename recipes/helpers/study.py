"""Runs that are tracked in MLflow and kept one to a file, so that a recipe skips those that it has finished."""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Metric

from kerashyper.experiments import open_experiment


class Study:
    """`name` is the MLflow experiment. Runs with another `variant`, such as a size, are kept apart."""

    def __init__(self, args: argparse.Namespace, name: str, variant: str = "") -> None:
        self.name = name
        self.folder = args.output / name / variant
        self._tracking_uri = args.tracking_uri

    @cached_property
    def _experiment(self) -> tuple[str, str]:
        """The store's URI and the experiment's id. A study that has nothing left to run opens no store."""
        return open_experiment(self.name, self._tracking_uri)

    @contextmanager
    def tracking(self, keys: dict[str, Any]) -> Iterator[str]:
        """Open a run and yield its id. Within it, an `MLflowLogger()` logs there."""
        uri, experiment = self._experiment
        mlflow.set_tracking_uri(uri)
        try:
            with mlflow.start_run(experiment_id=experiment, run_name=" / ".join(map(str, keys.values()))) as run:
                # The logger's own "agent" is the class, and its "steps" a metric.
                mlflow.log_params({"variant" if key == "agent" else key: value for key, value in keys.items()})
                yield run.info.run_id
        finally:
            mlflow.set_tracking_uri(None)

    def add(self, keys: dict[str, Any], measure: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        """Return the row of `keys` and the figures of `measure(*arguments)`, which is called only once for them."""
        path = self.folder / f"{'-'.join(map(str, keys.values())).replace(' ', '-')}.json"
        if not path.exists():
            with self.tracking(keys):
                figures = measure(*arguments)
                mlflow.log_metrics({name: float(value) for name, value in figures.items()})
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(keys | figures))
            print(path.read_text(), flush=True)
        return json.loads(path.read_text())

    def rows(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("*.json"))]

    def add_curves(self, data: str, curves: pd.DataFrame, step: str, files: list[Path]) -> None:
        """Track a run for each policy and seed in `curves`, and one that holds the files."""
        now = int(time.time() * 1000)
        for (policy, seed), curve in curves.groupby(["policy", "seed"], sort=False):
            points = curve.drop(columns=["policy", "seed"]).set_index(step).stack()
            metrics = [Metric(key, float(value), now, int(at)) for (at, key), value in points.items()]
            with self.tracking({"data": data, "policy": policy, "seed": seed}) as run_id:
                mlflow.MlflowClient().log_batch(run_id, metrics)
        with self.tracking({"data": data, "part": "summary"}):
            for file in files:
                mlflow.log_artifact(str(file))
        print(f"See the runs with: mlflow ui --backend-store-uri {self._experiment[0]}")
