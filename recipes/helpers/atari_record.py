"""A small file for each finished game, so that a study can be spread over many days and machines."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import trim_mean
from sklearn.base import clone

from kerashyper.agents import Agent
from recipes.helpers import atari_published as published
from recipes.helpers.atari_report import PUBLISHED, human_normalised

STEPS_A_POINT = 25_000  # Of the training curve.
TUNED_ON = ("Alien", "Boxing", "Breakout", "Freeway", "KungFuMaster", "Pong", "Qbert", "Venture")
MRQ = pd.DataFrame.from_dict(published.MRQ_SCORES, orient="index", columns=list(published.MRQ_STEPS))
MRQ_COLUMN = "MR.Q's means on these games (published)"


def path_of(folder: Path, agent: str, game: str, seed: int, steps: int) -> Path:
    return folder / f"{game}-{agent}-{steps}-seed{seed}.json".replace(" ", "-")


def write(path: Path, keys: dict, agent: Agent, score: float) -> None:
    history = pd.DataFrame(agent.history_)
    curve = history["return"].groupby(-(-history.step // STEPS_A_POINT) * STEPS_A_POINT).mean()
    scores = {each["step"]: each["return"] for each in agent.evaluations_} | {agent.n_steps_: score}
    figures = {
        "steps": agent.n_steps_,
        "core_minutes": round(agent.metadata_["cpu_seconds"] / 60, 1),
        "scores": {step: round(value, 1) for step, value in scores.items()},
        "training": curve.round(1).to_dict(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(keys | figures) + "\n")


def pin_settings(folder: Path, label: str, agent: Agent) -> None:
    """Note an agent's settings in the folder, or refuse others than those that its games were played with."""
    settings = clone(agent).set_params(env="ALE/Pong-v5").fit(steps=0, verbose=False).settings_
    schedules = settings.pop("schedules", {})
    now = {name: str(value) for name, value in (settings | schedules).items()}
    path = folder / "settings" / f"{label}.json".replace(" ", "-")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(now, indent=0) + "\n")
    for name, then in json.loads(path.read_text()).items():
        if now.get(name, then) != then:
            raise ValueError(
                f"{folder} holds games of {label} with {name}={then}, not {now[name]}. Use another folder."
            )


def read(folder: Path, protocol: str) -> list[dict]:
    records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    if others := {record["protocol"] for record in records} - {protocol}:
        raise ValueError(f"{folder} holds results of the protocol {others.pop()!r}. Give each protocol its own folder.")
    return records


def _iqm(scores: pd.Series) -> float:
    """Of human-normalised scores, from raw ones whose index is the game."""
    return trim_mean(human_normalised(scores.to_frame()).to_numpy().ravel(), 0.25) if len(scores) else math.nan


def by_game(records: list[dict]) -> pd.DataFrame:
    """Each run's scores by step, beside what is published for its game at 2M steps."""
    own = pd.DataFrame(records)
    scores = pd.DataFrame(list(own.scores)).rename(columns=int).sort_index(axis="columns")
    others = {
        "MR.Q": MRQ[2_000_000],
        "the paper": PUBLISHED.HyperFQI,
        "its authors' curves": published.HARD_EXPLORATION,
    }
    beside = pd.DataFrame({f"{name} (published)": own.game.map(each) for name, each in others.items()})
    return pd.concat([own[["game", "agent", "seed", "core_minutes"]], scores, beside], axis="columns")


def summary(records: list[dict]) -> pd.DataFrame:
    """The IQM of the paper's games that have been run, for each agent at each step that was evaluated.

    A run's CPU time is shared out evenly over its steps.
    """
    rows = pd.DataFrame(
        {"agent": record["agent"], "step": int(step), "game": record["game"], "score": score}
        | {"hours": record["core_minutes"] / 60 * int(step) / record["steps"]}
        for record in records
        if record["game"] in published.SCORES
        for step, score in record["scores"].items()
    )
    if rows.empty:
        return rows
    table = []
    for (agent, step), own in rows.set_index("game").groupby(["agent", "step"]):
        table.append(
            {"agent": agent, "step": step, "games": own.index.nunique(), "core-hours a game": own.hours.mean()}
            | {"IQM": _iqm(own.score), "IQM, not tuned on": _iqm(own.score[~own.index.isin(TUNED_ON)])}
            | {MRQ_COLUMN: _iqm(MRQ.loc[own.index.unique(), step]) if step in MRQ else math.nan}
        )
    return pd.DataFrame(table)


def plot_cost(records: list[dict]) -> Figure:
    """The published methods stand as levels, since they were not timed here. Each is the IQM of its games' means."""
    figure = Figure((6, 3.4), layout="constrained")
    ax = figure.add_subplot()
    table = summary(records)
    own = table[table.agent == "HyperFQI"]
    games = sorted({each["game"] for each in records if each["agent"] == "HyperFQI"} & set(published.SCORES))
    own = own[own.games == len(games)]
    ax.plot(own["core-hours a game"], own.IQM, "o-", label="The defaults, with sticky actions")
    for step, hours, iqm in zip(own.step, own["core-hours a game"], own.IQM, strict=True):
        ax.annotate(f"{step / 1e6:g}M steps", (hours, iqm), (0, -14), textcoords="offset points", ha="center")
    paper = _iqm(PUBLISHED.HyperFQI[games])
    ax.axhline(paper, color="C1", linestyle="--", label="The paper's published means at 2M, no sticky actions")
    ax.axhline(_iqm(MRQ.loc[games, 2_000_000]), color="C2", linestyle=":", label="MR.Q's published means at 2M")
    title = "The paper's 26 games" if len(games) == len(published.SCORES) else f"{len(games)} of the paper's 26 games"
    ax.set(title=title, xlabel="core-hours a game", ylabel="human-normalised IQM")
    ax.margins(0.12)
    ax.set(xlim=0, ylim=0)
    ax.legend(loc="lower right")
    return figure


def plot(records: list[dict]) -> Figure:
    games, agents = (sorted({record[key] for record in records}) for key in ("game", "agent"))
    n_columns = min(len(games), 4)
    figure = Figure((3 * n_columns, 2.3 * math.ceil(len(games) / n_columns)), layout="constrained")
    axes = {game: figure.add_subplot(-(-len(games) // n_columns), n_columns, at) for at, game in enumerate(games, 1)}
    lines = {}
    for record in records:
        ax = axes[record["game"]]
        colour = f"C{agents.index(record['agent'])}"
        for name, style in (("training", "-"), ("scores", "o")):
            steps = np.array(list(record[name]), float) / 1e6
            (lines[f"{record['agent']}: {name}"],) = ax.plot(steps, list(record[name].values()), style, color=colour)
        ax.set(title=record["game"], xlabel="million steps")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return figure
