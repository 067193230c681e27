"""The online, target and averaged weights, the optimizer's state, and the one compiled update."""

from kerashyper.learner.learner import Learner
from kerashyper.learner.minibatch import Terms
from kerashyper.learner.same_index import SameIndexUpdate
from kerashyper.learner.update import Update

__all__ = ["Learner", "SameIndexUpdate", "Terms", "Update"]
