"""Grids of agents, envs and seeds: running them anywhere, and comparing the results."""

from kerashyper.experiments.comparison import Comparison
from kerashyper.experiments.protocol import Protocol
from kerashyper.experiments.statistics import interval, iqm, performance_profile, probability_of_improvement
from kerashyper.experiments.store import open_experiment, read_curves, read_trials
from kerashyper.experiments.sweep import Sweep
from kerashyper.experiments.trial import Problem
from kerashyper.experiments.tuning import Tuned, tune

__all__ = [
    "Comparison",
    "Problem",
    "Protocol",
    "Sweep",
    "Tuned",
    "interval",
    "iqm",
    "open_experiment",
    "performance_profile",
    "probability_of_improvement",
    "read_curves",
    "read_trials",
    "tune",
]
