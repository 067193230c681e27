"""Deep exploration: a tabular hypermodel over cells of the observations, and value iteration on its spread."""

from kerashyper.exploration.explorer import Course, Explorer

__all__ = ["Course", "Explorer"]
