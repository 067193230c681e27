"""Agents' files of older format versions."""

import numpy as np

from kerashyper.learner import Learner
from kerashyper.migrations import before_3
from kerashyper.replay import Replay
from kerashyper.runtime.archive import Reader
from kerashyper.settings.presets import EXPLORE_PATIENCE, PATIENCE

_REMOVED_SETTINGS = (
    *("bonus", "bonus_threshold", "boldness", "cap_values", "centre_rewards", "end_reward_share"),
    *("optimistic_target", "planning", "relative_noise", "reset_period", "table_boost", "warm_up_repeat"),
)
_NEWER_COLUMNS = ("greedy_return", "predicted_value", "realised_value", "spread", "success")
_NEWER_COUNTERS = {
    "n_logged": 0,
    "n_forgotten": 0,
    "return_spread": 1.0,
    "randomness": 1.0,
    "typical_spread": 0.0,
    "log_digest": "",
    "next_greedy_at": 0,
    "value_error": 0.0,
}


def upgrade_agent_manifest(reader: Reader) -> None:
    """A setting that is newer than the file is left out, and so gets its default."""
    if set(_NEWER_COLUMNS) - set(reader.names("history")):
        history = reader.read_group("history")
        reader.migrated["history"] = dict.fromkeys(_NEWER_COLUMNS, np.full(len(history["step"]), np.nan)) | history
    settings = reader.manifest["fitted"]["settings"]
    params = reader.manifest["params"]
    if "preset" not in params:
        return
    if params.get("memory"):
        settings.setdefault("memory", params["memory"])
    preset = params["preset"]["kerashyper.Preset"] if isinstance(params["preset"], dict) else {"name": params["preset"]}
    for name in _REMOVED_SETTINGS:
        params.pop(name, None)
        preset.pop(name, None)
    if "optimistic_target" in settings and "patience" not in settings:
        _add_explorer(reader, preset["name"])


def _add_explorer(reader: Reader, preset: str) -> None:
    """It replaces HyperFQI's planner or optimistic target, except in the paper's preset and after a log."""
    saved = reader.manifest["fitted"]
    settings = saved["settings"]
    explores = "index" in reader.manifest["params"] and preset != "paper" and not saved["counters"].get("n_logged")
    if explores:
        settings["target_index"] = "mean"
    settings["patience"] = explores * (EXPLORE_PATIENCE if preset == "explore" else PATIENCE)
    if settings.get("fourier_features") and "frozen/torso/waves/kernel" not in reader.names("learner"):
        settings["fourier_features"] = 0  # Only the narrowest vectors had any.


def upgrade_agent(reader: Reader, learner: Learner, replay: Replay) -> None:
    if (version := reader.manifest["version"]) < 3:
        before_3.upgrade_agent(reader, learner, replay)
    if version < 9:
        _upgrade_version_8(reader)
    saved = reader.manifest["fitted"]
    saved.setdefault("demonstrations", None)
    # A log is taken to have come before any step in an env.
    counters = saved["counters"]
    counters.setdefault("logged_until", counters["n_forgotten"] + counters["n_logged"])


def _upgrade_version_8(reader: Reader) -> None:
    """The planner's tables are left unread. The explorer makes its own from the replay, at the next update."""
    saved = reader.manifest["fitted"]
    settings = saved["settings"]
    # As if an episode had terminated, so that a centre of 0 stays there.
    scale = {"unit": saved["reward_scale"]["unit"], "has_rewards": True, "has_terminated": True}
    saved["normalizer"] = saved["value_scale"] if settings.get("centre_rewards") else scale
    if settings["reward_scale"] != "auto":
        saved["normalizer"]["unit"] = settings["reward_scale"]
    saved["counters"] = _NEWER_COUNTERS | saved["counters"] | {"next_review_at": 0}
    saved["explorer"] = None
    if settings.get("fourier_features"):
        # The waves read the squashed features alone.
        arrays = reader.read_group("learner")
        name = "frozen/torso/waves/kernel"
        reader.migrated["learner"] = arrays | {name: np.vstack([arrays[name], 0 * arrays[name]])}
