"""What a network is given beside an observation: how far it is from its goal, and a memory of the episode."""

from kerashyper.features.features import Features, Past
from kerashyper.features.goals import Goals
from kerashyper.features.memory import LongMemory

__all__ = ["Features", "Goals", "LongMemory", "Past"]
