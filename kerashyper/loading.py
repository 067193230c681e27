"""Opening a saved agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from kerashyper import baselines
from kerashyper.agents import Agent, HyperFQI, TabularHyperFQI
from kerashyper.agents.connection import check_same_task
from kerashyper.agents.persistence import restore_agent
from kerashyper.archive import FilePath, reading
from kerashyper.bandits import BANDITS, restore_bandit
from kerashyper.envs.source import EnvSource
from kerashyper.networks import SavedTorso

AGENTS = {name: getattr(baselines, name) for name in baselines.__all__}
AGENTS |= {"HyperFQI": HyperFQI, "TabularHyperFQI": TabularHyperFQI}


def load(
    path: FilePath, *, env: Any = None, custom_objects: dict[str, Any] | None = None, torso: Callable | None = None
) -> Any:
    """Open an agent that `save` or `Checkpoint` wrote, on any backend. No pickle or code in the file is run.

    Args:
        path: The file.
        env: The env to go on with. It is needed only for `partial_fit`, `evaluate` and `make_env`, and only if
            the agent's own was not a registered id with JSON arguments.
        custom_objects: The custom Keras classes and functions that the torso uses, and the class of a
            method of your own, by name.
        torso: The function that made the torso, for one that Keras cannot rebuild safely, as with `Lambda`.

    Raises:
        ValueError: The file is cut short, altered, of a newer format, or not an agent.
    """
    with Path(path).expanduser().open("rb") as file, reading(file, str(path)) as reader:
        manifest, env_kwargs = reader.manifest, None
        if manifest["class"] in BANDITS:
            return restore_bandit(reader, custom_objects, torso)
        kind = _class_of(manifest, custom_objects or {})
        saved_id = manifest["env"]["id"]
        # Any other id might be "module:Id", which imports the module.
        restores_id = saved_id in gymnasium.registry and (env is None or env == saved_id)
        if restores_id:
            env, env_kwargs = saved_id, manifest["env"]["kwargs"] or None
        if torso is None and manifest["fitted"]["torso"] is not None:
            torso = SavedTorso(manifest["fitted"]["torso"], custom_objects)
        params = manifest["params"] | ({} if torso is None else {"torso": torso})
        agent = kind(env=env, env_kwargs=env_kwargs, **params)
        restore_agent(agent, reader, None if env is None else EnvSource(env, env_kwargs), torso)
    if env is not None and not restores_id:
        check_same_task(agent._connection.env, agent._fitted.task)
    return agent


def _class_of(manifest: dict[str, Any], custom_objects: dict[str, Any]) -> type[Agent]:
    name = manifest["class"]
    if manifest.get("own_method"):
        if name not in custom_objects:
            raise ValueError(f"it holds a {name}, which is not ours. Pass custom_objects={{{name!r}: {name}}}")
        return custom_objects[name]
    if name not in AGENTS:
        raise ValueError(f"it holds a {name}, which this release does not have")
    return AGENTS[name]
