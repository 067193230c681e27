"""The algorithm, in `update`, and the state and the compiled step that train a network by it."""

from kerashyper.learner.learner import Learner
from kerashyper.learner.update import SameIndexUpdate, Scalars, Update

__all__ = ["Learner", "SameIndexUpdate", "Scalars", "Update"]
