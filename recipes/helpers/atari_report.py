"""The report of an Atari study, beside the published figures."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from kerashyper.experiments import Comparison, read_curves
from recipes.helpers import atari_published as published

REFERENCES = pd.DataFrame.from_dict(published.RANDOM_AND_HUMAN, orient="index", columns=["random", "human"])
PUBLISHED = pd.DataFrame.from_dict(published.SCORES, orient="index", columns=list(published.BUDGETS))


def human_normalised(scores: pd.DataFrame) -> pd.DataFrame:
    """`scores` has a row for each game. A random policy gets 0 and a human 1."""
    references = REFERENCES.reindex(scores.index)
    return scores.sub(references.random, axis=0).div(references.human - references.random, axis=0)


def relative_improvement(scores: pd.Series, baselines: pd.DataFrame) -> pd.DataFrame:
    """(score - baseline) / (max(human, baseline) - random), as Wang et al. (2016) define it.

    The HyperFQI paper prints "human" for the last "random", which would divide by zero on most games.
    """
    references = REFERENCES.reindex(baselines.index)
    ranges = baselines.clip(lower=references.human, axis=0).sub(references.random, axis=0)
    return baselines.rsub(scores.reindex(baselines.index), axis=0) / ranges


def published_aggregates(games: list[str]) -> pd.DataFrame:
    normalised = human_normalised(PUBLISHED[PUBLISHED.index.isin(games)])
    is_whole = len(normalised) == len(PUBLISHED)
    columns = {"games": len(normalised), "mean": normalised.mean(), "median": normalised.median()}
    return pd.DataFrame(columns | {"IQM": published.IQM if is_whole else np.nan, "budget": published.BUDGETS})


def tables_of(trials: pd.DataFrame) -> dict[str, pd.DataFrame]:
    finished = trials[trials.state == "finished"]
    ours = finished.pivot_table("score", "env", "agent", sort=False)
    both = ours.join(PUBLISHED.add_suffix(" (published)"))
    first = ours.columns[0]
    costs = ["steps", "seconds", "trained_parameters", "parameters"]
    training = finished.reindex(columns=["env", "agent", "training_score"])
    tables = {
        "Mean score of whole games": REFERENCES.add_suffix(" (published)").join(both, how="right"),
        "Mean score of the last 20 training games": training.pivot_table("training_score", "env", "agent"),
        "Human-normalised score": human_normalised(both),
        f"Relative improvement of {first} on each": relative_improvement(ours[first], both.drop(columns=first)),
        "Mean cost of a trial; parameters include the frozen prior": finished.groupby("agent")[costs].mean().round(),
    }
    if ours.index.isin(PUBLISHED.index).any():
        heading = "Published, human-normalised, on those of these games that the paper has"
        tables[heading + " (no sticky actions, best in hindsight)"] = published_aggregates(list(ours.index))
    return tables


def write(trials: pd.DataFrame, tracking_uri: str, folder: Path) -> None:
    sections = [f"Protocol {', '.join(trials.protocol.unique())}"]
    sections += [
        f"{row.agent} / {row.env} / {row.seed}: {row.state}. {row.error}"
        for row in trials.itertuples()
        if row.state != "finished"
    ]
    if not (trials.state == "finished").any():
        sys.exit("\n".join([*sections, "No trial has finished."]))
    tables = tables_of(trials)
    known = trials[trials.env.isin(REFERENCES.index)]
    is_normalised = known.score.notna().any()
    comparison = Comparison(known, references=published.RANDOM_AND_HUMAN) if is_normalised else Comparison(trials)
    curves = read_curves(trials, tracking_uri, metric="evaluation_return")
    written = comparison.write(folder, curves, curve_label="mean score of whole games")
    curves.to_csv(folder / "curves.csv", index=False)
    if is_normalised:
        heading = f"Human-normalised over {len(comparison.envs)} games, with 95% intervals over seeds"
        tables[heading] = written["aggregates"].set_index(["agent", "statistic"])
    for heading, table in tables.items():
        sections.append(f"{heading}\n{table.to_string(float_format=_figure, na_rep='', index_names=False)}")
    report = "\n\n".join(sections) + "\n"
    (folder / "report.txt").write_text(report, encoding="utf-8")
    print(f"{report}\nThe report, each seed and the plots are in {folder}")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"
