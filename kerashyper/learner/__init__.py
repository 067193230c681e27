"""The algorithm, in `update`, and the state and the compiled step that train a network by it."""

from kerashyper.learner.actor_critic import ActorCriticUpdate
from kerashyper.learner.learner import Learner
from kerashyper.learner.update import SameIndexUpdate, Scalars, Update

__all__ = ["ActorCriticUpdate", "Learner", "SameIndexUpdate", "Scalars", "Update"]
