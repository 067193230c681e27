import numpy as np
import pandas as pd
import pytest

from kerashyper import LinearHyperBandit
from kerashyper.bandits import estimate_value
from kerashyper.bandits.off_policy import METHODS


def test_ips_and_self_normalized_by_hand():
    log = None, ["a", "b", "a", "a"], [1, 5, 0, 2], [0.5, 0.5, 0.25, 0.5]
    with pytest.warns(UserWarning, match="about 3 of the log's 4 rows"):
        ips, normalized = (estimate_value("a", *log, method=method) for method in ("ips", "self_normalized"))
    # The weights are 2, 0, 4 and 2.
    assert (ips.value, normalized.value, ips.effective_rows) == pytest.approx((6 / 4, 6 / 8, 64 / 24))


def lopsided_log(seed, n_rows=5000):
    """The gift sells to half of the visitors of one kind, who are also far more often shown it. Its value is 0.25."""
    rng = np.random.default_rng(seed)
    likes = rng.random(n_rows) < 0.5
    chance = np.where(likes, 0.9, 0.02)
    is_gift = rng.random(n_rows) < chance
    rewards = rng.random(n_rows) < np.where(is_gift, 0.5 * likes, 0.3)
    return (
        pd.DataFrame({"likes": likes}),
        np.where(is_gift, "gift", "other"),
        rewards,
        np.where(is_gift, chance, 1 - chance),
    )


@pytest.mark.parametrize("method", METHODS)
def test_nine_intervals_in_ten_hold_the_truth(method):
    estimates = [estimate_value("gift", *lopsided_log(seed), method=method) for seed in range(150)]
    assert 0.83 <= np.mean([low <= 0.25 <= high for _, low, high, _ in estimates]) <= 0.97
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(0.25, abs=0.005)


def test_every_form_of_a_policy_gives_the_same_estimate():
    contexts, *log = lopsided_log(0)
    bandit = LinearHyperBandit(["gift", "other"], random_state=0).fit(*lopsided_log(1)[:3])
    chosen = np.where(contexts.likes, "gift", "other")
    forms = [chosen, bandit, bandit.predict, pd.get_dummies(chosen).iloc[:, ::-1]]
    values = [estimate_value(form, contexts, *log).value for form in forms]
    assert values == pytest.approx([values[0]] * 4, abs=1e-4)
    assert values[0] == pytest.approx(0.4, abs=0.02)


def test_choices_that_the_log_never_made_widen_the_interval():
    likes = np.arange(1000) % 2
    log = likes[:, None], np.where(likes, "gift", "other"), likes, np.ones(1000)
    with pytest.warns(UserWarning, match="About 50% of the policy's choices"):
        estimate = estimate_value("gift", *log)
    assert estimate.low < 0.5 < 1 <= estimate.high


@pytest.mark.parametrize(
    ("policy", "propensities", "message"),
    [
        ("a", [0.5, 0], "row 1 is 0"),
        ("a", [50, 50], "at most 1"),
        ("a", [0.5], "2 rewards and 1 propensities"),
        ("A", [0.5, 0.5], "never chooses as the log did"),
        (pd.DataFrame({"a": [1, 0.5]}), [0.5, 0.5], "row 1 must"),
    ],
)
def test_a_faulty_log_or_policy_is_refused(policy, propensities, message):
    with pytest.raises(ValueError, match=message):
        estimate_value(policy, None, ["a", "b"], [1, 0], propensities)


def test_an_arm_with_no_click_in_300_rows_may_still_have_one_in_a_hundred():
    arms = np.arange(600) % 2
    clicks = np.arange(600) == 1
    estimate = estimate_value(0, None, arms, clicks, [0.5] * 600, method="ips")
    assert estimate[:3] == (0, 0, pytest.approx(np.log(20) / 300))
    with pytest.warns(UserWarning, match="Every reward in the log is 0"):
        assert estimate_value(0, None, arms, 0 * clicks, [0.5] * 600).high == pytest.approx(np.log(20) / 300)
