"""A picture of an agent's training. Matplotlib is imported only when it is drawn."""

import numpy as np
import pandas as pd

SMOOTHING_SHARE = 0.05  # Of the points, over which a line is averaged.


def plot_training(history: dict[str, list], evaluations: list[dict[str, float]]) -> np.ndarray:
    from matplotlib import pyplot

    episodes = pd.DataFrame(history, dtype=float).set_index("step")
    titles = {"return": "Training return", "greedy_return": "Greedy return", "spread": "Spread at an episode's start"}
    if episodes.success.notna().any():
        titles["success"] = "Success in training"
    _, panels = pyplot.subplots(1, len(titles), figsize=(4 * len(titles), 3), sharex=True, layout="constrained")
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        points = episodes[name].dropna()
        axes.plot(points, ".", color="C0", alpha=0.25, markersize=3)
        axes.plot(points.rolling(1 + int(SMOOTHING_SHARE * len(points)), min_periods=1).mean(), color="C0")
        axes.set(title=title, xlabel="step")
    if evaluations:
        panels[1].plot(pd.DataFrame(evaluations).set_index("step")["return"], "o-", color="C1", label="evaluations")
        panels[1].legend()
    return panels
