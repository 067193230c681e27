"""The figures of a comparison. Every name is drawn as plain text."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kerashyper.experiments.statistics import interval, performance_profile

POINTS_A_CURVE = 60
COLOURS = color_sequences["tab10"] + color_sequences["Set2"] + color_sequences["Dark2"]


def _plain(text: object) -> str:
    return str(text).replace("$", r"\$")


def _colour(agents: list[str], agent: str) -> Any:
    return COLOURS[agents.index(agent) % len(COLOURS)]


def _legend(figure: Figure, agents: list[str]) -> None:
    lines = [Line2D([], [], color=_colour(agents, agent)) for agent in agents]
    figure.legend(lines, list(map(_plain, agents)), loc="outside right upper", frameon=False)


def _panels(envs: list[str], title: str, height: float = 3.2) -> tuple[Figure, dict[str, Axes]]:
    columns = min(len(envs), 4)
    rows = math.ceil(len(envs) / columns)
    figure = Figure(figsize=(4 * columns + 2.5, height * rows + 0.4), layout="constrained")
    figure.suptitle(_plain(title), x=0.01, ha="left", fontsize="medium")
    return figure, {env: figure.add_subplot(rows, columns, n + 1, title=_plain(env)) for n, env in enumerate(envs)}


def curves(points: pd.DataFrame, agents: list[str], metric: str) -> Figure:
    """`points` is from `read_curves`. A seed that stopped early keeps its last value."""
    figure, panels = _panels(list(points.env.unique()), "Each seed, and their mean with a 95% interval")
    for (env, agent), own in points.groupby(["env", "agent"], sort=False):
        width = max(own.step.max() / POINTS_A_CURVE, 1)
        bins = own.assign(bin=np.ceil(own.step / width))
        grid = bins.pivot_table("value", "bin", "seed").ffill().dropna()
        steps = bins.groupby("bin").step.max()[grid.index]
        seeds = grid.to_numpy().T
        band = interval(lambda picked, seeds=seeds: seeds[picked[0].astype(int)].mean(axis=0), [np.arange(len(seeds))])
        axes = panels[env]
        colour = _colour(agents, agent)
        axes.plot(steps, seeds.T, color=colour, linewidth=0.5, alpha=0.4)
        axes.plot(steps, seeds.mean(axis=0), color=colour, marker="." if len(steps) < 10 else None)
        axes.fill_between(steps, *band, color=colour, alpha=0.15, linewidth=0)
        axes.set(xlabel="step", ylabel=_plain(metric))
    _legend(figure, agents)
    return figure


def seeds(trials: pd.DataFrame, agents: list[str], metric: str) -> Figure:
    title = "Each seed. A cross in the margin is a trial that failed or is unfinished"
    figure, panels = _panels(list(trials.env.unique()), title, 1.2 + 0.3 * len(agents))
    for (env, agent), own in trials.groupby(["env", "agent"], sort=False):
        axes = panels[env]
        scored = own[metric].notna().to_numpy()
        heights = agents.index(agent) + np.linspace(-0.3, 0.3, len(own) + 2)[1:-1]
        axes.scatter(own[metric][scored], heights[scored], 16, color=_colour(agents, agent))
        margin: dict = {"transform": axes.get_yaxis_transform(), "clip_on": False, "in_layout": False}
        axes.plot([1.03] * (~scored).sum(), heights[~scored], "x", color="red", **margin)
        axes.set_yticks(range(len(agents)), [_plain(textwrap.shorten(name, 40, placeholder="…")) for name in agents])
        axes.set(xlabel=_plain(metric), ylim=(len(agents) - 0.5, -0.5))
    return figure


def bars(estimates: Mapping[str, tuple[float, float, float]], label: str, line: float | None = None) -> Figure:
    """An estimate and its interval for each name."""
    figure = Figure(figsize=(7, 1.2 + 0.4 * len(estimates)), layout="constrained")
    axes = figure.subplots()
    for row, (estimate, low, high) in enumerate(estimates.values()):
        axes.barh(row, high - low, 0.5, low, color=COLOURS[row % len(COLOURS)], alpha=0.6)
        axes.plot(estimate, row, "k|", markersize=18)
    if line is not None:
        axes.axvline(line, color="grey", linestyle=":")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(estimates)), map(_plain, estimates))
    axes.set(xlabel=_plain(label), ylim=(len(estimates) - 0.5, -0.5))
    return figure


def profiles(scores: Mapping[str, list[np.ndarray]], label: str) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    agents = list(scores)
    everything = np.concatenate([task for tasks in scores.values() for task in tasks])
    margin = 0.02 * (np.ptp(everything) or 1)
    axes = figure.subplots()
    thresholds = np.linspace(everything.min() - margin, everything.max() + margin, 200)
    for agent, tasks in scores.items():
        band = interval(lambda drawn: performance_profile(drawn, thresholds), tasks, resamples=500)
        axes.plot(thresholds, performance_profile(tasks, thresholds), color=_colour(agents, agent))
        axes.fill_between(thresholds, *band, color=_colour(agents, agent), alpha=0.15, linewidth=0)
    axes.set(xlabel=_plain(label), ylabel="share of runs above it")
    _legend(figure, agents)
    return figure
