"""The running statistics of Gymnasium's `NormalizeObservation` and `NormalizeReward`, which are part of the task."""

import itertools
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from kerashyper.envs.copying import plain_values
from kerashyper.envs.members import Env, all_layers, layers_of, member_of
from kerashyper.runtime.archive import Json

KINDS = ("obs_rms", "return_rms")
Statistics = dict[str, list[Json]]


def _holders(env: Env, kind: str) -> list:
    return [layer for layer in all_layers(env) if kind in vars(layer)]


def _is_unused(running: RunningMeanStd) -> bool:
    return running.count < 1


def statistics_of(env: Env) -> Statistics:
    found = {kind: [getattr(layer, kind) for layer in _holders(env, kind)] for kind in KINDS}
    return {kind: list(map(_described, each)) for kind, each in found.items() if each}


def _described(running: RunningMeanStd) -> Json:
    return {"mean": running.mean, "var": running.var, "count": running.count, "dtype": str(running.mean.dtype)}


def restore(env: Env, statistics: Statistics) -> None:
    """Give these to the wrappers that have seen nothing yet."""
    for kind in KINDS:
        for layer, saved in zip(_holders(env, kind), itertools.cycle(statistics.get(kind, ()))):
            if _is_unused(running := getattr(layer, kind)) and np.shape(saved["mean"]) == running.mean.shape:
                running.mean, running.var = (np.array(saved[name], saved["dtype"]) for name in ("mean", "var"))
                running.count = saved["count"]


@contextmanager
def unchanged(env: Env) -> Iterator[None]:
    """Forget what the statistics take in within the block."""
    runnings = [getattr(layer, kind) for kind in KINDS for layer in _holders(env, kind)]
    before = [(running, dict(vars(running))) for running in runnings]
    yield
    for running, values in before:
        vars(running).update(values)


def prepare_to_evaluate(env: Env, statistics: Statistics) -> None:
    """Observations as in training, and true rewards."""
    restore(env, statistics)
    for layer in _holders(env, "obs_rms"):
        layer.update_running_mean = _is_unused(layer.obs_rms)
    for layer in _holders(env, "return_rms"):
        layer.update_running_mean = False
        layer.epsilon = 0.0
        layer.return_rms.var = np.ones_like(layer.return_rms.var)


def warn_of_other_statistics(env: Env, training_env: Env | None, statistics: Statistics) -> None:
    """For what `prepare_to_evaluate` was not given, or could not reach."""
    names = [type(layer).__name__ for layer in _holders(env, "obs_rms") if _is_unused(layer.obs_rms)]
    names = (
        [] if any(each["count"] < 1 for each in statistics.get("obs_rms", ())) else names
    )  # Nothing has been trained.
    names += [type(layer).__name__ for layer in _holders(env, "return_rms") if layer.update_running_mean]
    if isinstance(env.unwrapped, AsyncVectorEnv):
        names += [type(layer).__name__ for kind in KINDS for layer in _holders(member_of(env), kind)]
    if training_env is not None:
        for own, trained in zip(layers_of(member_of(env)), layers_of(member_of(training_env)), strict=False):
            names += [type(own).__name__] if _has_learnt(trained, own) else []
    if names:
        warnings.warn(
            f"{names[0]} keeps statistics, and those in this env are not the ones of training, so scores may be "
            "wrong. The agent scales observations and rewards itself, and needs no such wrapper.",
            stacklevel=5,
        )


def _has_learnt(trained: object, new: object) -> bool:
    """Whether a transformation of the user's own holds other values after training than a new one does."""
    kind = type(trained)
    if kind is not type(new) or kind.__module__.startswith("gymnasium.") or any(name in vars(new) for name in KINDS):
        return False
    if not isinstance(trained, gymnasium.ObservationWrapper | gymnasium.RewardWrapper):
        return False
    return pickle.dumps(plain_values(trained)) != pickle.dumps(plain_values(new))
