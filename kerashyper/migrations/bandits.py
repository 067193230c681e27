"""Bandits' files of older format versions."""

from kerashyper.learner import Learner
from kerashyper.migrations import before_3
from kerashyper.replay import Replay
from kerashyper.runtime.archive import Reader


def upgrade_bandit_manifest(reader: Reader) -> None:
    saved = reader.manifest["fitted"]
    saved.setdefault("trial", None)
    if "n_zeros" not in reader.names("model"):
        reader.absent |= {"model/n_zeros", "model/shifts"}  # At 0, they leave the predictions as they were.
    if reader.manifest["version"] >= 6:
        return
    reader.absent |= {"model/penalties", "watch/totals", "watch/windows"}  # The penalties were `l2`.
    saved |= {"n_remembered": saved["n_steps"], "is_binary": not saved["n_steps"], "changes": []}
    saved |= {"every_arm": reader.manifest["params"]["arms"], "has_transformer": False}
    saved["inputs"]["is_sparse"] = False
    if "rewards" in (model := saved["model"]):
        model["linear"] = None
        model["counters"]["n_remembered"] = model["rewards"]["count"]


def upgrade_bandit(reader: Reader, learner: Learner, replay: Replay) -> None:
    if reader.manifest["version"] < 3:
        before_3.upgrade_bandit(reader, learner, replay)
