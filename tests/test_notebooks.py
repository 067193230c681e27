"""In a real Jupyter kernel."""

import re
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat import v4

from docs.notebooks import notebook_of
from tests.examples import ROOT

pytestmark = pytest.mark.full


def outputs_of(notebook):
    """For each cell of code, all that it showed, by MIME type."""
    NotebookClient(notebook, timeout=900, kernel_name="python3").execute()
    cells = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    return [{kind: data for each in outputs for kind, data in each.get("data", {}).items()} for outputs in cells]


def run(*cells):
    return outputs_of(v4.new_notebook(cells=[v4.new_code_cell(textwrap.dedent(cell)) for cell in cells]))


@pytest.mark.parametrize("page", sorted((ROOT / "docs" / "tutorials").glob("*.md")), ids=lambda page: page.stem)
def test_a_tutorial_s_notebook_runs_and_does_what_its_page_says(page):
    from tests.test_docs import CLAIMS

    text = page.read_text(encoding="utf-8").replace("2_000_000", "100").replace("seeds=3", "seeds=1")
    notebook = nbformat.reads(notebook_of(text), 4)
    notebook.cells.append(v4.new_code_cell(f"import numpy as np\nbool({CLAIMS[page.stem]})"))
    assert outputs_of(notebook)[-1]["text/plain"] == "True"


def test_sweeps_and_tune_take_what_was_defined_in_a_cell():
    definitions = """
        import gymnasium
        from kerashyper import TabularHyperFQI
        from kerashyper.experiments import Sweep, tune

        PRIZE = 7.0

        class Lever(gymnasium.Env):
            observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

            def reset(self, *, seed=None, options=None):
                return 0, {}

            def step(self, action):
                return 0, PRIZE * action, True, False, {}

        class Mine(TabularHyperFQI):
            pass

        gymnasium.register("Lever-v0", Lever)
        gymnasium.register("ByName-v0", "__main__:Lever")
        agent = Mine(horizon=1, prior_scale=10)
    """
    sweep = """
        envs = {"class": Lever, "id": "Lever-v0", "name": "ByName-v0", "function": lambda: gymnasium.make("Lever-v0")}
        Sweep("cells", {"mine": agent}, envs, seeds=1, steps=50).run(workers=1).score.tolist()
    """
    search = """
        space = lambda trial: {"prior_scale": trial.suggest_float("prior_scale", 5, 20)}
        best = tune(agent, "Lever-v0", trials=2, seeds=1, steps=50, space=space, workers=1)
        type(best.estimator) is Mine, best.scores.tolist()
    """
    shown = [each.get("text/plain") for each in run(definitions, sweep, search)]
    assert shown == [None, "[7.0, 7.0, 7.0, 7.0]", "(True, [7.0])"]


def test_interrupting_the_kernel_keeps_the_agent_which_then_shows_and_plots_itself():
    training = """
        import os, signal
        from kerashyper import HyperFQI
        from kerashyper.callbacks import Callback

        class Button(Callback):
            def on_step(self, agent):
                if agent.n_steps_ == 400:
                    os.kill(os.getpid(), signal.SIGINT)  # As Jupyter interrupts a kernel.

        agent = HyperFQI("CartPole-v1", gamma=0.9).fit(steps=10**6, callbacks=[Button()])
        agent.interrupted_, agent.n_steps_
    """
    interrupted, shown, plotted = run(training, "agent", "agent.plot();")
    assert interrupted["text/plain"] == "(True, 400)"
    assert re.search(r"sk-estimator fitted.*HyperFQI.*gamma.*0\.9", shown["text/html"], re.DOTALL)
    assert "image/png" in plotted
