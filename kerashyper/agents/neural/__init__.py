"""Agents that train a network on a replay."""
