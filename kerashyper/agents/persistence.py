"""What an agent's file says. `archive` is the container."""

from typing import IO, Any

import numpy as np

from kerashyper.agents.base import Estimator
from kerashyper.agents.connection import Connection
from kerashyper.agents.fitted import Fitted, saved_task
from kerashyper.archive import Reader, write_archive
from kerashyper.envs.source import EnvSource


def write_agent(file: IO[bytes], agent: Estimator, state: Fitted, with_replay: bool) -> None:
    in_use = agent._params_in_use
    params = {name: value.item() if isinstance(value, np.generic) else value for name, value in in_use.items()}
    if not isinstance(params["random_state"], int | None):
        params["random_state"] = state.seed
    kind = next(cls for cls in type(agent).__mro__ if cls.__module__.startswith("kerashyper."))
    # A subclass that learns as its parent does is saved as its parent, so that it opens without its code.
    hooks = ("make_network", "make_update")
    is_own_method = params.keys() != kind().get_params().keys() or any(
        getattr(type(agent), hook, None) is not getattr(kind, hook, None) for hook in hooks
    )
    content = {
        "class": (type(agent) if is_own_method else kind).__name__,
        "own_method": is_own_method,
        "params": {name: value for name, value in params.items() if name not in ("env", "env_kwargs", "torso")},
        "env": agent._connection.describe(),
        "fitted": state.describe(with_replay),
    }
    write_archive(file, content, state.arrays(with_replay))


def restore_agent(agent: Estimator, reader: Reader, source: EnvSource | None, torso: Any) -> None:
    saved = reader.manifest["fitted"]
    state = agent._saved_state(saved_task(saved), saved, torso)
    state.restore(reader)
    agent._adopt(state, Connection(source, reader.manifest["env"]["generator"]))
