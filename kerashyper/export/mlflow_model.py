"""An agent or a bandit as an MLflow model. It holds a `.kh` file, and no pickle."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib.metadata import requires, version
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from kerashyper import backend
from kerashyper.agents import Agent
from kerashyper.bandits import Bandit
from kerashyper.export import signatures
from kerashyper.export.choosing import name_of
from kerashyper.export.keras_model import warn_of_statistics
from kerashyper.loading import load
from kerashyper.runtime.archive import FilePath

if TYPE_CHECKING:
    from mlflow.models.model import ModelInfo


def to_mlflow(agent: Agent | Bandit, path: FilePath) -> None:
    """Write a new folder that `mlflow.pyfunc.load_model` opens, and whose `predict` is the agent's or the bandit's.

    An agent's takes a batch of observations, or `{"observation": batch, "action_mask": masks}`.
    """
    import mlflow.pyfunc

    with _parts(agent) as parts:
        mlflow.pyfunc.save_model(str(Path(path).expanduser()), **parts)


def log_to_mlflow(agent: Agent | Bandit, name: str = "policy", **options: Any) -> "ModelInfo":
    """Log that model to the active run. `options` and the result are those of `mlflow.pyfunc.log_model`."""
    import mlflow.pyfunc

    with _parts(agent) as parts:
        return mlflow.pyfunc.log_model(name=name, **parts | options)


@contextmanager
def _parts(agent: Agent | Bandit) -> Iterator[dict[str, Any]]:
    if not isinstance(agent, Agent | Bandit):
        raise TypeError(f"Only an agent or a bandit can become an MLflow model. Received: {agent!r:.200}")
    if isinstance(agent, Agent) and agent.state_.features.memory:
        raise ValueError("An MLflow model keeps no memory between calls. Use `to_onnx`, `to_keras` or `agent.actor()`.")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "agent.kh"
        agent.save(file, replay=False)
        # A file that needs the user's classes must fail here, and not in the service.
        served = Served(load(file))
        if isinstance(agent, Agent):
            warn_of_statistics(agent)
        # The package travels with the model, so that a server needs no access to where it was installed from.
        code = {"loader_module": __name__, "code_paths": [str(Path(__file__).parents[1])]}
        yield (
            code
            | signatures.described(served.agent, served.predict)
            | {"data_path": str(file), "pip_requirements": _requirements()}
        )


def _requirements() -> list[str]:
    names = [re.split(r"[^\w-]", line)[0] for line in requires("kerashyper") or () if "extra ==" not in line]
    pins = {name: version(name) for name in names} | {backend.NAME: backend.VERSION.partition("+")[0]}
    return [f"{name}=={number}" for name, number in pins.items()]


class Served:
    def __init__(self, agent: Agent | Bandit) -> None:
        self.agent = agent

    def predict(self, batch: object, params: Any = None) -> Any:
        if isinstance(self.agent, Bandit):
            return self.agent.predict(batch)
        space = self.agent.observation_space_
        masks = None
        if isinstance(batch, Mapping) and "observation" in batch and "observation" not in getattr(space, "spaces", ()):
            masks = batch.get("action_mask")
            batch = batch["observation"]
        if isinstance(batch, pd.DataFrame):
            batch = batch.to_dict("records") if isinstance(space, spaces.Dict) else batch.to_numpy()
        if isinstance(batch, list) and space.shape is not None:
            batch = np.asarray(batch)
        if isinstance(batch, np.ndarray) and batch.ndim == 2 and batch.shape[1] == np.prod(space.shape or 0):
            batch = batch.reshape(-1, *space.shape or ())  # A table has each observation as one flat row.
        actions = self.agent.predict(batch, action_masks=masks)
        if isinstance(actions, np.ndarray):
            return actions
        paths = [path for path, _ in self.agent.state_.actions.dimensions.leaves]
        return {name_of("action", path): reduce(getitem, path, actions) for path in paths}

    def get_raw_model(self) -> Agent | Bandit:
        return self.agent


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this by name, so saved models need it to stay in this module."""
    return Served(load(path))
