"""Arrays, DataFrames, and arms that have features."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kerashyper
from kerashyper import LinearHyperBandit
from tests.bandits.support import both, logged, snapshot, visitors


@both
def test_frames_in_any_column_order_teach_the_same_as_clean_arrays(kind):
    frame, arms, rewards = visitors()
    frame = frame.astype({"town": "category"})
    clean = pd.get_dummies(frame).to_numpy(float)
    from_arrays = kind(list("abc"), random_state=0).fit(clean, arms, rewards.to_numpy())
    from_frames = kind(list("abc"), random_state=0).fit(frame[:9], arms[:9], rewards[:9])
    reordered = frame[["new", "town", "age"]].astype({"town": str, "age": "Int64"})
    from_frames.partial_fit(reordered[9:], pd.Series(arms)[9:], rewards[9:])
    np.testing.assert_allclose(from_frames.q_values(reordered.to_dict("records")), from_arrays.q_values(clean))


@both
def test_categories_may_first_appear_at_any_time(kind):
    frame, arms, rewards = visitors(300)
    order = np.argsort(frame["town"].to_numpy() == "c", kind="stable")
    frame = frame.iloc[order]
    arms = arms[order]
    rewards = rewards.iloc[order]
    whole, in_parts = (kind(list("abc"), random_state=0) for _ in range(2))
    whole.fit(frame, arms, rewards)
    in_parts.act(frame[::-1])
    for rows in (slice(1), slice(1, 150), slice(150, None)):
        in_parts.partial_fit(frame.iloc[rows], arms[rows], rewards.iloc[rows])
    assert in_parts.predict(frame).tolist() == frame["town"].tolist()
    np.testing.assert_allclose(in_parts.q_values(frame), whole.q_values(frame), atol=1e-9)
    np.testing.assert_array_equal(whole.q_values(frame.assign(town="unseen")), whole.q_values(frame.assign(town=None)))


def test_codes_are_the_same_categories_as_integers_floats_or_text():
    bandit = LinearHyperBandit(1).fit(pd.DataFrame({"code": pd.Categorical([1, 2])}), [0, 0], [0, 3])
    for codes in ([1, 2], [1.0, 2.0], ["1", "2"]):
        # Centred, the features are ±(1/2, -1/2) and the rewards ∓3/2, so with λ = 1 half the gap is learnt.
        np.testing.assert_allclose(bandit.q_values(pd.DataFrame({"code": codes}))[0], [[0.75], [2.25]])


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, sparse.csr_array, pd.DataFrame, np.asfortranarray, lambda x: x.astype(object)]
)
def test_other_containers(convert):
    x, arms, rewards = logged()
    expected = LinearHyperBandit(3, random_state=0).fit(x, arms, rewards).q_values(x)
    bandit = LinearHyperBandit(3, random_state=0).fit(convert(x), list(arms), rewards[:, None])
    np.testing.assert_allclose(bandit.q_values(convert(x)), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="age"), r"lacks the columns \['age'\]"),
        (lambda frame: frame.assign(clicked=1), r"has new columns \['clicked'\]"),
        (lambda frame: frame[["age", "age", "town", "new"]], "'age' twice"),
        (lambda frame: frame.assign(age="old"), "Column 'age' of `contexts` has 'old' in row 0"),
        (lambda frame: frame.assign(age=pd.array([1, None, 3], "Int64")), "Column 'age' .* row 1"),
        (lambda frame: frame.assign(age=1e300), "Column 'age' .* at most 1e"),
        (lambda frame: np.ones((3, 2)), r"must have shape \(3,\)"),
        (lambda frame: [1, 2, 3], "Put a single row in a list"),
        (lambda frame: ["a post"], "Encode texts first"),
        (lambda frame: [[1, 2, 3], [1]], "same length"),
    ],
)
def test_errors_name_the_column(change, message):
    frame, arms, rewards = visitors(3)
    with pytest.raises(ValueError, match=message):
        LinearHyperBandit(list("abc")).fit(frame, arms, rewards).act(change(frame))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.to_datetime(["2024-01-01"] * 3), "dates or times"),
        (["1.5", "2", "n/a"], "numbers as text"),
        ([None] * 3, "is empty"),
        ([[1], [2], [3]], "all numbers or all categories"),
        (pd.Categorical(["0"] * 3, map(str, range(1001))), "the limit is 1,000"),
    ],
)
def test_a_first_call_that_is_refused_fixes_nothing(column, message):
    bandit = LinearHyperBandit(2)
    with pytest.raises(ValueError, match=f"Column 'x'.*{message}"):
        bandit.act(pd.DataFrame({"x": column}))
    assert len(bandit.act([[1, 2]])) == 1


def test_limits_are_refused_before_anything_is_learnt():
    bandit = LinearHyperBandit(2).fit([{"id": "first"}], [0], [1])
    before = snapshot(bandit)
    with pytest.raises(ValueError, match=r"Column 'id'.*1,001 categories"):
        bandit.partial_fit([{"id": f"user {n // 2}"} for n in range(2000)], [0] * 2000, [1] * 2000)
    assert snapshot(bandit) == before
    with pytest.raises(ValueError, match=r"900,000 features needs .* GB"):
        LinearHyperBandit(2).act(np.zeros((1, 900_000)))
    with pytest.raises(ValueError, match="first came as an array"):
        LinearHyperBandit(2).fit([[1]], [0], [1]).act(pd.DataFrame({"x": [1]}))


@both
def test_arms_with_features_are_chosen_by_context_and_may_be_new(kind):
    rng = np.random.default_rng(0)
    tastes = rng.normal(size=(700, 2))
    offers = rng.normal(size=(700, 6, 2))
    values = np.einsum("ni,nai->na", tastes, offers)
    bandit = kind(random_state=0)
    for rows in np.arange(600).reshape(-1, 40):
        arms = bandit.act(tastes[rows], arm_features=offers[rows])
        bandit.partial_fit(tastes[rows], arms, values[rows, arms], arm_features=offers[rows])
    best = bandit.predict(tastes[600:], arm_features=offers[600:, :4])
    assert values[np.arange(600, 700), best].mean() > 0.85 * values[600:, :4].max(axis=1).mean()


def test_a_catalogue_names_its_arms_and_grows_with_the_contexts():
    frame, _, _ = visitors(90)
    catalogue = pd.DataFrame({"sold_in": list("abc"), "price": [1, 5, 2]}, ["apple", "bread", "corn"])
    bandit = LinearHyperBandit(random_state=0)
    for rows, size in ((frame[frame["town"] != "c"], 2), (frame, 3)):
        arms = np.resize(catalogue.index[:size], len(rows))
        rewards = catalogue["sold_in"][arms].to_numpy() == rows["town"].to_numpy()
        bandit.partial_fit(rows, arms, rewards, arm_features=catalogue[:size])
    bandit.save("bandit.kh")
    renamed = catalogue.set_index(catalogue["sold_in"])[::-1]
    assert kerashyper.load("bandit.kh").predict(frame, arm_features=renamed).tolist() == frame["town"].tolist()
    assert bandit.act(frame[:1], arm_features=catalogue, available=["corn"]).tolist() == ["corn"]
    for wrong in (lambda: bandit.act(frame), lambda: LinearHyperBandit(3).act(frame, arm_features=catalogue)):
        with pytest.raises(ValueError, match="either `arms`"):
            wrong()
    with pytest.raises(ValueError, match="90 contexts, but `arm_features` has 2 sets"):
        bandit.act(frame, arm_features=np.ones((2, 3, 2)))
