"""Runs the Python in the README and the docs. With REDRAW=1 it runs at full size, and renews the pages' pictures."""

import os
import re
import shutil
import sys
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import pytest

import kerashyper
from docs.notebooks import notebook_of
from tests.examples import ROOT, code_of

PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if code_of(page)]
REDRAW = bool(os.environ.get("REDRAW"))

# What each page tells its reader, given the names that its code leaves behind.
CLAIMS = {
    "README": "kerashyper.load('pong.kh').n_steps_ == 100 and bandit.n_steps_ == 2 and set(offers) <= {*bandit.arms_}",
    "bandits": "all(len({*row}) == 2 for row in slates) and bandit.n_steps_ == 2 and encode(['a']).shape == (1, 256)",
    "experiments": "main().n_steps_ == 300",
    "saving": "[each['step'] for each in kerashyper.load('run.kh').evaluations_] == [500, 1000] and logger.run_id",
    "settings": "agent.settings_.n_step == 10 and not agent.settings_.cache_prior",
    "gpu": "agent.settings_.learning_starts == 125 * agent.settings_.emulators and agent.n_steps_ == 100",
    "index": "agent.score(episodes=1) > 0.98",
    "deep-sea": "scores['HyperFQI'] > 0.98 and visits['Epsilon-greedy'][-1, -1] == 0",
    "maze": "np.nanmean(maps[300]) > 0.6 and np.nanmean(maps[900]) < 0.25 and score >= 0.8",
    "control": "score > -250 and torques[mean.argmax()] < 0",
    "goals": "solved[0] > 0.9 and solved[1] < 0.2 and action == 6",
    "memory": "scores[0] < 0.7 and scores[1] == reward == last_reward == 1",
    "family": "optimist.settings_.patience == 0 and not believer.predict(np.zeros((1, 4))).any()",
    "environments": "imitator.score(episodes=3, seed=0) > 100",
    "log": "held_out.returns.mean() < estimate.low < truth < estimate.high and support[0] > 5 * support[1]",
    "method": "samples.std(axis=1).mean() < 0.15",
    "own-env": "len(path) - 1 == 28 and reward == 1",
    "error-bars": "(abs(mean - curve(grid)) < 2 * std).mean() > 0.9 and information[1] > 5 * information[0]",
    "atari": "(agent.n_steps_, agent.n_updates_) == (2050, 42)",
    "comparing": "tables['by_env'].set_index(['env', 'agent'])['mean']['DeepSea-12'].round().tolist() == [0, 1]",
    "bandit": "rows.chance[-1000:].mean() > everyone.mean(axis=0).max() + 0.08 and abs(gift.value - 0.25) < 0.06",
    "moderation": "accuracies[-1] > 0.95 and leaked[-1] < 30",
    "shipping": "all((each == agent.predict(observations)).all() for each in (from_keras, from_onnx, from_mlflow))",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_python_in_the_docs_runs_and_does_what_its_page_says(page, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    code = code_of(page)
    names = {"__name__": "__main__", "np": np, "kerashyper": kerashyper}
    smaller = code.replace("trials=30, seeds=3, steps=10_000", "trials=1, seeds=1, steps=300")
    exec(code if REDRAW else smaller.replace("seeds=3", "seeds=1"), names)
    if REDRAW:
        for picture in Path().rglob("*.png"):
            if re.search(rf"figures/{picture.name}", page.read_text(encoding="utf-8")):
                shutil.copy(picture, ROOT / "docs" / "figures")
    assert eval(CLAIMS[page.stem], names)


@pytest.mark.parametrize("page", sorted((ROOT / "docs" / "tutorials").glob("*.md")), ids=lambda page: page.stem)
def test_a_notebook_has_its_page_s_code_and_no_broken_link(page):
    nbformat.validate(notebook := nbformat.reads(notebook_of(page.read_text(encoding="utf-8")), 4))
    code = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert code.replace("2_000_000", "100") == code_of(page).strip()
    assert not any(re.search(r"\]\((?!http)", cell.source) for cell in notebook.cells if cell.cell_type == "markdown")
