"""Agents that keep counts for each state and action, and plan on them."""
