"""The recipes that set bandits, error bars and logs beside their peers, at a small size."""

import math

import numpy as np
import pandas as pd
import pytest

from recipes import campaigns, error_bars, intervals, joint_loss, logs


def test_rows_to_learn_by_hand():
    # A window of 1,000 rows is 70% right once 150 of its rows are wrong, since each of those is as far below random.
    means, earned = np.tile([0.0, 1.0], (3000, 1)), np.arange(3000) >= 1000
    assert campaigns.rows_to_learn(means, earned) == 1850


def test_campaigns_runs_every_part():
    policies = ["--policies", "LinearHyperBandit", "VW-fast", "no-context"]
    campaigns.main(["--only", "regret", "--campaigns", "noise", "--seeds", "0", "--fraction", "0.25", *policies])
    regret = pd.read_csv("runs/campaigns/regret.csv").regret
    assert len(regret) == 3
    assert regret.max() < 0.6 * 10_000 * 0.025  # Random choice loses 0.025 a row.
    campaigns.main(["--only", "logs", "size", "--fraction", "0.01", "--policies", "LinearHyperBandit"])
    assert pd.read_csv("runs/campaigns/logs.csv").held.mean() > 0.6
    assert pd.read_csv("runs/campaigns/size.csv").arms.tolist() == [5, 10_000]


def test_error_bars_on_a_curve_and_a_table():
    error_bars.main(["--tasks", "sine", "iris", "--seeds", "0"])
    results = pd.read_csv("runs/error_bars.csv").set_index(["task", "model"])
    assert results.width["sine", "gaussian_process"] == 1
    assert results.beyond["sine", "ours"] > results.beyond["sine", "learnt_features"]


def test_joint_loss_rewards_models_that_are_wrong_together():
    # Two sure models disagree on every row. One label costs log 2, and so do ten.
    logits = np.array([[[50.0, 0]] * 4, [[0, 50.0]] * 4])
    assert list(joint_loss.log_losses(logits, np.zeros(4, int), 0).values()) == pytest.approx([math.log(2)] * 3)
    joint_loss.main(["--tables", "wine", "--seeds", "0", "--steps", "100"])
    assert pd.read_csv("runs/joint_loss.csv").marginal.max() < math.log(3)


def test_intervals_narrow_as_the_log_grows():
    intervals.main(["--families", "tidy", "--seeds", "0"])
    few, many = pd.read_csv("runs/intervals/results.csv").sort_values("rows").itertuples()
    assert many.return_width < few.return_width / 1.5
    assert abs(many.return_error) < 0.1 > abs(many.value_error)


def test_logs_runs_every_part():
    sizes = ["--rows", "2000", "--updates", "1600", "--episodes", "3", "--logs", "1", "--seeds", "0"]
    logs.main(["--tasks", "Queue", "--qualities", "random", *sizes])
    returns = pd.read_csv("runs/logs/policies.csv").set_index("agent")["return"]
    assert returns["HyperFQI"] > returns["logger"]
    assert [len(pd.read_csv(f"runs/logs/{part}.csv")) for part in ("values", "online", "loading")] == [1, 1, 1]
