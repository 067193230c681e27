"""Q-networks: a torso, a head, and for a hypermodel a second, frozen torso for the prior."""

from kerashyper.networks.q_network import QNetwork, hypermodel_network, point_network
from kerashyper.networks.user_torsos import SavedTorso

__all__ = ["QNetwork", "SavedTorso", "hypermodel_network", "point_network"]
