from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kerashyper.experiments import Comparison, interval, iqm, performance_profile, probability_of_improvement


def test_statistics_by_hand():
    assert iqm([[0, 1, 2, 100], [3, 4, 5, -50]]) == 2.5
    assert performance_profile([[0, 1, 2, 3], [2]], [-1, 1, 2]).tolist() == [1, 0.75, 0.125]
    assert probability_of_improvement([[1, 2], [0]], [[1, 3], [-1, -2]]) == (1.5 / 4 + 1) / 2


def test_probability_of_improvement_is_mann_whitneys_statistic():
    x, y = np.random.default_rng(0).integers(5, size=(2, 9))
    assert probability_of_improvement([x], [y]) == pytest.approx(stats.mannwhitneyu(x, y).statistic / 81)


def test_the_interval_is_scipys_stratified_bootstrap():
    rng = np.random.default_rng(0)
    tasks = [rng.normal(0, 1, 8), rng.normal(1, 2, 5), rng.normal(0, 1, 6)]
    oracle = stats.bootstrap(tasks, lambda *drawn: iqm(drawn), method="percentile", n_resamples=3000, rng=rng)
    np.testing.assert_allclose(interval(iqm, tasks), oracle.confidence_interval, atol=0.06)
    # Tasks are never redrawn, so differences between them add no width.
    assert interval(iqm, [[0, 0], [10, 10]]).tolist() == [5, 5]


@pytest.mark.parametrize("scores", [[], [[]], [1, 2], [[np.nan]]])
def test_bad_scores(scores):
    with pytest.raises(ValueError, match="for each task"):
        iqm(scores)


def trials(names=("a", "b")):
    a, b = names
    rows = [
        (a, "x", 10),
        (a, "x", 20),
        (b, "x", 30),
        (b, "x", np.nan),
        (a, "y", 0),
        (b, "y", 1),
        (a, "z", 5),
        (b, "z", np.nan),
    ]
    return pd.DataFrame(rows, columns=["agent", "env", "score"]).assign(seed=range(8))


def test_a_comparison_pools_the_envs_that_all_agents_finished_and_counts_the_rest():
    comparison = Comparison(trials())
    assert comparison.envs == ["x", "y"]
    assert comparison.by_env()["not finished"].tolist() == [0, 1, 0, 0, 0, 1]
    assert comparison.aggregates().query("statistic == 'mean'").estimate.tolist() == [0.125, 1]
    assert Comparison(trials(), lower_is_better=True).improvements().estimate.tolist() == [0]
    assert Comparison(trials(), references={"x": (0, 10), "y": (0, 2)}).aggregates().estimate[0] == 0.75


def test_names_stay_text_in_tables_and_figures(tmp_path):
    Comparison(trials(["=1+1", r"_cost $\nonsense$"])).write(tmp_path)
    assert pd.read_csv(tmp_path / "by_env.csv").agent[:2].tolist() == ["'=1+1", r"_cost $\nonsense$"]
    assert (tmp_path / "profiles.png").exists()


def test_each_env_has_an_interval_and_a_latex_table_keeps_names_as_text():
    rows = [("a_1", r"50% \input{x}", score) for score in (1.0, 2.0, 3.0)] + [("b", "[other]", 1234.5)]
    trials = pd.DataFrame(rows, columns=["agent", "env", "score"]).assign(seed=range(4))
    by_env = Comparison(trials).write("report", figure_format="pdf")["by_env"]
    # Student's t for two degrees of freedom is 4.303, and the standard error is 1 / √3.
    np.testing.assert_allclose(by_env[["low", "high"]], [[-0.484, 4.484], [np.nan, np.nan]], atol=1e-3)
    assert Path("report/seeds.pdf").read_bytes().startswith(b"%PDF")
    assert Path("report/by_env.tex").read_text().splitlines()[2:6] == [
        r" & a\_1 & b \\",
        r"\midrule",
        r"50\% \textbackslash{}input\{x\} & $2.0 \pm 2.5$ & -- \\",
        r"{[}other] & -- & $1234$ \\",
    ]
