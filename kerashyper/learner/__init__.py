"""The online, target and averaged weights, the optimizer's state, and the one compiled update."""

from kerashyper.learner.learner import Learner

__all__ = ["Learner"]
