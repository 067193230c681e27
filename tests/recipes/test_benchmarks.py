"""The recipes that set bandits, error bars and logs beside their peers, at a small size."""

import math

import numpy as np
import pandas as pd
import pytest

from kerashyper.nn import supervised
from recipes import campaigns, error_bars, intervals, joint_loss, logs, real_logs


def test_rows_to_learn_by_hand():
    # A window of 1,000 rows is 70% right once 150 of its rows are wrong, since each of those is as far below random.
    means = np.tile([0.0, 1.0], (3000, 1))
    earned = np.arange(3000) >= 1000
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


def test_joint_loss_trains_its_peers_as_the_classifier_is_trained():
    peers = joint_loss.WIDTH, joint_loss.BATCH_SIZE, joint_loss.LEARNING_RATE, joint_loss.OUR_DECAY
    assert peers == (supervised.WIDTH, supervised.BATCH_SIZE, supervised.LEARNING_RATE, supervised.DECAY)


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


def test_the_cost_of_an_engine_rule_by_hand():
    # With one state gained a month, replacing at state 3 costs 1 + 2 and a new engine, every 3 months.
    cost = real_logs.monthly_cost(np.arange(real_logs.N_STATES) >= 3, np.array([0, 1.0]), 1.0)
    assert cost == pytest.approx((3 + real_logs.REPLACEMENT_COST) / 3, rel=0.01)
    assert real_logs.best_rule(np.array([0, 1.0]), 1.0).argmax() in (4, 5)  # The root of twice the engine's cost.


@pytest.mark.slow
def test_real_logs_on_files_of_the_published_form():
    rng = np.random.default_rng(0)
    rates = np.array([0.1, 0.5])
    for name, chances in (("random", np.array([0.5, 0.5])), ("bts", np.array([0.2, 0.8]))):
        items = rng.choice(2, 3000, p=chances)
        log = {"timestamp": "2019-11-24 00:03:13+00:00", "item_id": items, "position": 1, "user_feature_0": "a"}
        log |= {"click": 1 * (rng.random(3000) < rates[items]), "propensity_score": chances[items]}
        pd.DataFrame(log).to_csv(f"{name}_men.csv.gz")
    periods = np.arange(60)
    engines = {"Bus_ID": 1, "period": periods, "state": periods % 20, "decision": 1 * (periods % 20 == 19)}
    pd.DataFrame(engines).to_csv("buses.csv")
    real_logs.main(["--obd", ".", "--buses", "buses.csv", "--seeds", "0", "--updates", "0"])
    estimates, fifths = (pd.read_csv(f"runs/real_logs/{name}.csv") for name in ("estimates", "calibration"))
    np.testing.assert_allclose(estimates.value, [0.3, 0.3, 0.42, 0.42], atol=0.03)
    np.testing.assert_allclose(fifths.predicted, fifths.clicks, atol=45)
    costs = pd.read_csv("runs/real_logs/buses.csv").query("wear == 8").set_index("rule").cost
    assert costs["value iteration"] < costs["the log's"] < costs["never"]
