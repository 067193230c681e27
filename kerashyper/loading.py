"""Opening a saved agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from kerashyper.agents import Agent, HyperFQI
from kerashyper.agents.connection import check_same_task
from kerashyper.agents.persistence import restore_agent
from kerashyper.archive import FilePath, reading
from kerashyper.baselines import DoubleDQN
from kerashyper.envs.source import EnvSource
from kerashyper.networks import SavedTorso

AGENTS = {agent.__name__: agent for agent in (HyperFQI, DoubleDQN)}


def load(
    path: FilePath, *, env: Any = None, custom_objects: dict[str, Any] | None = None, torso: Callable | None = None
) -> Agent:
    """Open an agent that `save` or `Checkpoint` wrote, on any backend. No pickle or code in the file is run.

    Args:
        path: The file.
        env: The env to go on with. It is needed only for `partial_fit`, `evaluate` and `make_env`, and only if
            the agent's own was not a registered id with JSON arguments.
        custom_objects: The custom Keras classes and functions that the torso uses, by name.
        torso: The function that made the torso, for one that Keras cannot rebuild safely, as with `Lambda`.

    Raises:
        ValueError: The file is cut short, altered, of a newer format, or not an agent.
    """
    with Path(path).expanduser().open("rb") as file, reading(file, str(path)) as reader:
        manifest, env_kwargs = reader.manifest, None
        if manifest["class"] not in AGENTS:
            raise ValueError(f"it holds a {manifest['class']}, which this release does not have")
        saved_id = manifest["env"]["id"]
        # Any other id might be "module:Id", which imports the module.
        restores_id = saved_id in gymnasium.registry and (env is None or env == saved_id)
        if restores_id:
            env, env_kwargs = saved_id, manifest["env"]["kwargs"] or None
        if torso is None and manifest["fitted"]["torso"] is not None:
            torso = SavedTorso(manifest["fitted"]["torso"], custom_objects)
        agent = AGENTS[manifest["class"]](env=env, env_kwargs=env_kwargs, torso=torso, **manifest["params"])
        restore_agent(agent, reader, None if env is None else EnvSource(env, env_kwargs), torso)
    if env is not None and not restores_id:
        check_same_task(agent._connection.env, agent._fitted.task)
    return agent
