"""Tables and figures that compare the agents of a sweep."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from kerashyper import checks
from kerashyper.experiments import latex, plots
from kerashyper.experiments.statistics import interval, iqm, probability_of_improvement
from kerashyper.tables import write_table

STATISTICS: dict[str, Callable] = {
    "mean": lambda tasks: np.mean([task.mean() for task in tasks]),
    "median": lambda tasks: np.median([task.mean() for task in tasks]),
    "IQM": iqm,
}


class Comparison:
    """Compares the agents in a table from `Sweep.run` or `read_trials`.

    Aggregates use normalised scores, on the envs where every agent has a finished trial. A trial with no score is
    counted and drawn, and is in no statistic.

    Args:
        trials: The table.
        metric: The column to compare.
        lower_is_better: As for `"training_episodes"`.
        references: For each env, the scores that count as 0 and 1. The default is its worst and its best trial.
    """

    def __init__(
        self,
        trials: pd.DataFrame,
        metric: str = "score",
        *,
        lower_is_better: bool = False,
        references: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if metric not in (numbers := list(trials.select_dtypes("number"))):
            raise ValueError(f"The trials have no figure {metric!r}. They have {numbers}.")
        self.trials = trials = trials.assign(**{metric: trials[metric].where(np.isfinite(trials[metric]))})
        self.metric = metric
        self.agents = list(trials.agent.unique())
        scored = trials.dropna(subset=metric)
        if scored.empty:
            raise ValueError("No trial has finished yet.")
        counts = pd.crosstab(scored.agent, scored.env)
        self.envs = [env for env in scored.env.unique() if counts[env].all()]
        self._scores: dict[str, list[np.ndarray]] = {agent: [] for agent in scored.agent.unique() if self.envs}
        for env in self.envs:
            own = scored[scored.env == env]
            extremes = own[metric].agg(["max", "min"] if lower_is_better else ["min", "max"])
            zero, one = references[env] if references else extremes
            for agent, tasks in self._scores.items():
                tasks.append((own[metric][own.agent == agent].to_numpy() - zero) / (one - zero or 1))

    def by_env(self) -> pd.DataFrame:
        """For each env and agent: how many trials have a score and how many do not, and their raw scores.

        `low` and `high` are Student's 95% interval for the mean, or NaN with one seed.
        """
        groups = self.trials.groupby(["env", "agent"], sort=False)[self.metric]
        table = groups.agg(["count", "mean", "median", "min", "max"]).rename(columns={"count": "finished"})
        table.insert(1, "not finished", groups.size() - table.finished)
        margins = stats.t.ppf(0.975, table.finished - 1) * groups.sem()
        return table.assign(low=table["mean"] - margins, high=table["mean"] + margins).reset_index()

    def aggregates(self) -> pd.DataFrame:
        """Each agent's mean and median over envs, and IQM over runs, with 95% stratified bootstrap intervals."""
        rows = [
            (agent, name, statistic(tasks), *interval(statistic, tasks))
            for agent, tasks in self._scores.items()
            for name, statistic in STATISTICS.items()
        ]
        return pd.DataFrame(rows, columns=["agent", "statistic", "estimate", "low", "high"])

    def improvements(self, baseline: str | None = None) -> pd.DataFrame:
        """The probability that each agent improves on `baseline`, which is the first agent by default."""
        if baseline is not None and baseline not in self._scores:
            raise ValueError(f"No finished agent is named {baseline!r}. There are {list(self._scores)}.")
        baseline = baseline or next(iter(self._scores), "")
        pairs = {agent: (tasks, self._scores[baseline]) for agent, tasks in self._scores.items() if agent != baseline}
        rows = [
            (agent, baseline, probability_of_improvement(*pair), *interval(probability_of_improvement, *pair))
            for agent, pair in pairs.items()
        ]
        return pd.DataFrame(rows, columns=["agent", "baseline", "estimate", "low", "high"])

    def write(
        self,
        folder: str | os.PathLike[str],
        curves: pd.DataFrame | None = None,
        *,
        curve_label: str | None = None,
        baseline: str | None = None,
        figure_format: str = "png",
    ) -> dict[str, pd.DataFrame]:
        """Write the tables as CSV, `by_env` as LaTeX too, and the figures. Return the tables.

        `curves` is from `read_curves`, and `figure_format` is `"png"`, `"pdf"` or `"svg"`.
        """
        checks.choice("figure_format", figure_format, ("png", "pdf", "svg"))
        aggregates = self.aggregates()
        improvements = self.improvements(baseline)
        tables = {"trials": self.trials, "by_env": self.by_env()}
        tables |= {"aggregates": aggregates, "improvements": improvements}
        figures = {"seeds": plots.seeds(self.trials, self.agents, self.metric)}
        if curves is not None and len(curves):
            figures["curves"] = plots.curves(curves, self.agents, curve_label or curves.attrs.get("metric", "return"))
        if len(aggregates):
            iqms = _estimates(aggregates[aggregates.statistic == "IQM"])
            figures["iqm"] = plots.bars(iqms, f"IQM of normalised {self.metric}")
            figures["profiles"] = plots.profiles(self._scores, f"normalised {self.metric}")
        if len(improvements):
            label = f"probability of improvement on {improvements.baseline[0]}"
            figures["improvements"] = plots.bars(_estimates(improvements), label, line=0.5)
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            write_table(folder / f"{name}.csv", table)
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.{figure_format}", dpi=90)
        (folder / "by_env.tex").write_text(latex.table_of(tables["by_env"]), encoding="utf-8")
        return tables


def _estimates(table: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    return {row.agent: (row.estimate, row.low, row.high) for row in table.itertuples()}
