"""Opening a saved agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from sklearn.base import BaseEstimator

from kerashyper import baselines, checks, migrations
from kerashyper.agents import HyperFQI, TabularHyperFQI
from kerashyper.bandits import HyperBandit, LinearHyperBandit
from kerashyper.envs.arguments import arguments_from_json
from kerashyper.envs.connection import check_same_task
from kerashyper.envs.source import EnvLike, EnvSource
from kerashyper.networks import SavedTorso
from kerashyper.runtime.archive import FilePath, Json, Reader, reading
from kerashyper.settings.saving import from_json

AGENTS = {name: getattr(baselines, name) for name in baselines.__all__}
AGENTS |= {"HyperFQI": HyperFQI, "TabularHyperFQI": TabularHyperFQI}
BANDITS = {"HyperBandit": HyperBandit, "LinearHyperBandit": LinearHyperBandit}


def load(
    path: FilePath,
    *,
    env: EnvLike | None = None,
    custom_objects: dict[str, Any] | None = None,
    torso: Callable | None = None,
    transformer: BaseEstimator | Callable | None = None,
) -> Any:
    """Open an agent that `save` or `Checkpoint` wrote, on any backend. No pickle or code in the file is run.

    Args:
        path: The file.
        env: The env to go on with. It is needed only for `partial_fit`, `evaluate` and `make_env`, and only if
            the agent's own was not a registered id with plain arguments.
        custom_objects: The custom Keras classes and functions that the torso uses, and the class of a
            method of your own, by name.
        torso: The function that made the torso, for one that Keras cannot rebuild safely, as with `Lambda`.
        transformer: A bandit's fitted transformer, for one that holds your own functions or classes.

    Raises:
        ValueError: The file is cut short, altered, of a newer format, or not an agent.
    """
    source = None if env is None else EnvSource(env)
    with Path(path).expanduser().open("rb") as file, reading(file, str(path)) as reader:
        migrations.upgrade_manifest(reader)
        manifest = reader.manifest
        config = reader.manifest["fitted"]["torso"]
        kind = _class_of(manifest, custom_objects or {})
        params = from_json(manifest["params"])
        if config is not None:
            params["torso"] = torso or SavedTorso(config, custom_objects)
        elif torso is not None:
            raise ValueError("it was saved without a torso of its own, so `torso=` cannot be used")
        if kind in BANDITS.values():
            return _restored(kind(**params, transformer=transformer), torso, reader)
        if transformer is not None:
            raise ValueError("it is an agent, and only a bandit takes `transformer=`")
        saved_id = manifest["env"]["id"]
        env_kwargs = None
        # Any other id might be "module:Id", which imports the module.
        if restores_id := saved_id in gymnasium.registry and (env is None or env == saved_id):
            env = saved_id
            env_kwargs = arguments_from_json(manifest["env"]["kwargs"]) or None
            source = EnvSource(env, env_kwargs)
        agent = _restored(kind(env=env, env_kwargs=env_kwargs, **params), torso, reader, source)
    if env is not None and not restores_id:
        check_same_task(agent.state_.connection.env, agent.state_.task)
    return agent


def _restored(
    estimator: BaseEstimator, given_torso: Callable | None, reader: Reader, source: EnvSource | None = None
) -> BaseEstimator:
    try:
        estimator.read_state(reader, source)
    except (ValueError, TypeError, KeyError) as error:
        if given_torso is None or isinstance(error, checks.NoRoom):
            raise
        raise ValueError(f"`torso=` does not make the torso that it was saved with: {error}") from error
    return estimator


def _class_of(manifest: Json, custom_objects: dict[str, Any]) -> type:
    name = manifest["class"]
    if manifest.get("own_method"):
        if name not in custom_objects:
            raise ValueError(f"it holds a {name}, which is not ours. Pass custom_objects={{{name!r}: {name}}}")
        return custom_objects[name]
    if name not in AGENTS | BANDITS:
        raise ValueError(f"it holds a {name}, which this release does not have")
    return (AGENTS | BANDITS)[name]
