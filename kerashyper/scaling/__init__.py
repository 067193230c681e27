"""Bringing observations, contexts, rewards and values to the sizes that the settings assume."""
