"""Q-networks: a torso, a head, and for a hypermodel a second, frozen torso for the prior."""

from kerashyper.networks.actor_critic import ActorCritic
from kerashyper.networks.blueprint import Blueprint
from kerashyper.networks.nonlinear import NonlinearNetwork
from kerashyper.networks.q_network import QNetwork, hypermodel_network
from kerashyper.networks.stacks import Stack
from kerashyper.networks.user_torsos import SavedTorso

__all__ = ["ActorCritic", "Blueprint", "NonlinearNetwork", "QNetwork", "SavedTorso", "Stack", "hypermodel_network"]
