"""Tables as they come from other libraries and from files, and transformers in front of a bandit."""

import io

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)

import kerashyper
from kerashyper import LinearHyperBandit
from tests.bandits.support import both, visitors


@pytest.mark.parametrize("make", [polars.DataFrame, pyarrow.table, dict])
def test_columns_go_by_name(make):
    bandit = LinearHyperBandit(2).fit(
        make({"x": [1.0, 0.0] * 10, "y": [0.0, 1.0] * 10}), [0, 0, 1, 1] * 5, [1, 0, 0, 1] * 5
    )
    assert bandit.predict(make({"y": [0.0, 1.0], "x": [1.0, 0.0]})).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["10,5", "3,25"], "numbers as text.*decimal"),
        (["$33.77", "$1,200.00"], "numbers as text.*currency"),
        (["2024-03-01", "2024-03-02"], "dates.*weekday"),
        (["3/1/2024", "12/31/2024"], "dates"),
        (pd.to_datetime(["2024-03-01", "2024-03-02"]), "dates"),
        ([f"user{10_000 + n}" for n in range(10)], "like an id. Drop it"),
        ([1, 2, "yes"], "'yes'.*to_numeric"),
    ],
)
def test_text_that_is_no_category_is_refused_at_once(cells, cause):
    with pytest.raises(ValueError, match=f"Column 'x'.*{cause}"):
        LinearHyperBandit(2).act(pd.DataFrame({"x": cells}))


def test_a_wrong_separator_and_ids_that_come_one_by_one_are_named():
    with pytest.raises(ValueError, match=r"'age;town'.*separator"):
        LinearHyperBandit(2).act(pd.read_csv(io.StringIO("age;town\n30;Rome\n")))
    bandit = LinearHyperBandit(2)
    for number in range(99):
        bandit.partial_fit([{"user": f"u{number}"}], [0], [1])
    with pytest.raises(ValueError, match=r"'user'.*like an id.*fill it with None"):
        bandit.partial_fit([{"user": "u99"}], [0], [1])
    assert bandit.partial_fit([{"user": None}], [0], [1]).n_steps_ == 100


def trained_on(first, second):
    return LinearHyperBandit(2).fit(pd.DataFrame({"x": [first, second] * 10}), [0, 0, 1, 1] * 5, [1, 0, 0, 1] * 5)


def test_case_and_spaces_do_not_make_a_new_category():
    assert trained_on("laptop", "phone").predict(pd.DataFrame({"x": ["Phone", "phone ", "LAPTOP"]})).tolist() == [
        1,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("trained", "served", "both_spellings"), [("phone", 1, "1.*'(phone|no)'"), ("yes", True, "True.*'yes'")]
)
def test_another_coding_of_a_category_is_refused(trained, served, both_spellings):
    with pytest.raises(ValueError, match=f"Column 'x'.*{both_spellings}"):
        trained_on("no", trained).act(pd.DataFrame({"x": [served]}))


@both
def test_a_transformer_is_fitted_once_and_saved(kind):
    frame, arms, rewards = visitors(200)
    given = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["age"]))
    bandit = kind(list("abc"), transformer=given, random_state=0).fit(frame, arms, rewards)
    assert not hasattr(given, "transformers_")
    bandit.save("bandit.kh")
    loaded = kerashyper.load("bandit.kh")
    assert loaded.predict(frame).tolist() == frame.town.tolist()
    assert loaded.act(frame[:1]) == bandit.act(frame[:1])
    with pytest.raises(ValueError, match="too few rows"):
        kind(3, transformer=given).act(frame[:1])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "transformer",
    [
        SimpleImputer(),
        KBinsDiscretizer(),
        SplineTransformer(),
        make_column_transformer((StandardScaler(), make_column_selector(dtype_include=np.number))),
    ],
)
def test_scikit_learn_s_transformers_load_as_they_were_saved(transformer):
    table = pd.DataFrame({"x": np.linspace(0, 1, 40)})
    bandit = LinearHyperBandit(2, transformer=transformer).fit(table, [0, 1] * 20, table.x)
    bandit.save("bandit.kh")
    np.testing.assert_allclose(kerashyper.load("bandit.kh").q_values(table), bandit.q_values(table))


def test_texts_go_through_a_hashing_transformer():
    bandit = LinearHyperBandit(["keep", "drop"], transformer=HashingVectorizer(n_features=1 << 18))
    bandit.fit(["win money", "see you soon"] * 40, ["keep", "keep", "drop", "drop"] * 20, [0, 1, 1, 0] * 20)
    assert bandit.predict(["money", "soon"]).tolist() == ["drop", "keep"]


def doubled(x):
    return 2 * np.asarray(x)


def test_a_transformer_that_holds_code_is_never_run_from_a_file():
    transformer = FunctionTransformer(doubled)
    bandit = LinearHyperBandit(2, transformer=transformer).fit([[1], [2]], [0, 0], [1, 2])
    bandit.save("bandit.kh")
    with pytest.raises(ValueError, match=r"doubled.*`transformer=`"):
        kerashyper.load("bandit.kh")
    np.testing.assert_equal(
        kerashyper.load("bandit.kh", transformer=transformer).q_values([[3]]), bandit.q_values([[3]])
    )
