"""The replay buffer."""

from kerashyper.replay.batch import Batch
from kerashyper.replay.rows import Layout
from kerashyper.replay.steps import Links, Replay, Stretch

__all__ = ["Batch", "Layout", "Links", "Replay", "Stretch"]
