"""Deep exploration: a tabular hypermodel over cells of the observation space, and planning on its spread."""

from kerashyper.exploration.planner import Planner

__all__ = ["Planner"]
