from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mabwiser.mab import MAB, LearningPolicy
from mlflow import MlflowClient
from sklearn.feature_extraction.text import HashingVectorizer

from kerashyper.tables import write_table
from recipes import bandits, moderation
from recipes.helpers import bandit_peers, tables
from recipes.helpers.moderation_policies import rewards_of
from tests.bandits.support import logged

POSTS = 'text,label\nNA,ok\n"café, ""quoted""\nand a second line",spam\n007,ok\n'
PLANTS = "height,soil,kind\n1.5,clay,fern\n2,sand,moss\n1e3,clay,fern\n"


def hashed(texts):
    return HashingVectorizer(n_features=64).transform(texts)


def read_posts(content, *options, encoding="utf-8"):
    Path("posts.csv").write_bytes(content.encode(encoding))
    return moderation.load_posts(moderation.parse(["posts.csv", "--harmful", "spam", *options]))


def read_plants(content, *options):
    Path("plants.csv").write_text(content)
    features, classes = bandits.load_table(bandits.parse(["plants.csv", *options]))
    return bandits.as_arrays(features)[0].tolist(), classes.tolist()


@pytest.mark.parametrize(
    ("content", "options", "encoding"),
    [
        (POSTS, [], "utf-8"),
        (POSTS.replace("\n", "\r\n"), [], "utf-8-sig"),
        (POSTS, ["--encoding", "cp1252"], "cp1252"),
        (
            POSTS.replace(",ok", "\tok").replace(",spam", "\tspam").replace(",label", "\tlabel"),
            ["--sep", "tab", "--encoding", "utf-16"],
            "utf-16",
        ),
        (POSTS.replace("text,label", "\nText , LABEL").replace("NA,ok", " NA , OK \n,\n"), [], "utf-8"),
        (POSTS.replace("ok\n", "ok,\n").replace("label", "label,"), [], "utf-8"),
        ("Export of May\n" + POSTS, ["--skip-rows", "1"], "utf-8"),
        (POSTS.removeprefix("text,label\n"), ["--no-header", "--text", "0", "--label", "1"], "utf-8"),
    ],
)
def test_posts_as_people_save_them(content, options, encoding):
    posts = read_posts(content, *options, encoding=encoding)
    assert posts["text"].tolist() == ["NA", 'café, "quoted"\nand a second line', "007"]
    assert posts["is_harmful"].tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POSTS.replace("text", "body"), "no column 'text'"),
        ("text;label\na;ok\nb;spam\n", "separator"),
        ("text;label\na;ok\nb, c;spam\n", "--sep"),
        ("Export of May\n" + POSTS, "--skip-rows"),
        (POSTS.replace("007", " "), "'text' has 1 empty cells, the first in row 4"),
        (POSTS + "cut short\n", "'label' has 1 empty cells"),
        (POSTS + "x,spam\ny,unsure\n", "a third: 'unsure', in row 6"),
        (POSTS.replace("spam", "ok"), "only 'ok'"),
        (POSTS.replace("spam", "junk"), "--harmful must be one of"),
        (POSTS + POSTS, "Row 5 .* repeats the header"),
        ("", "cannot be read"),
        (",\n,\n", "too few rows"),
    ],
)
def test_faults_in_posts_are_named(content, message):
    with pytest.raises(tables.TableError, match=message):
        read_posts(content)


def test_another_encoding_is_named():
    with pytest.raises(tables.TableError, match="--encoding"):
        read_posts(POSTS, encoding="cp1252")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (PLANTS, []),
        (PLANTS.replace("fern", "fe\u0301rn", 1).replace("fern", "f\xe9rn"), []),
        (PLANTS.replace(",", ";").replace(".", ","), ["--sep", ";", "--decimal", ","]),
        (PLANTS.replace(",", "  ").partition("\n")[2], ["--sep", "space", "--no-header"]),
        (
            ",kind,id,height,soil\n0,fern,7,1.5,1\n1,moss,8,2,2\n2,fern,9,1000,1\n",
            ["--label", "kind", "--drop", "id", "--categorical", "soil"],
        ),
    ],
)
def test_labelled_tables_as_people_save_them(content, options):
    assert read_plants(content, *options) == ([[1.5, 1, 0], [2, 0, 1], [1000, 1, 0]], [0, 1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLANTS.replace("1.5", "n/a"), "'height' holds numbers as text.* 'n/a' in row 2"),
        (PLANTS.replace("1.5", '"1,5"'), "--decimal"),
        (PLANTS.replace("moss", "Fern"), "more than one way"),
        (PLANTS.replace("moss", "fern."), "more than one way"),
        (PLANTS.replace("moss", "ｆｅｒｎ"), "more than one way"),
        ("1,2,a\n3,4,b\n5,6,a\n", "--no-header"),
    ],
)
def test_faults_in_labelled_tables_are_named(content, message):
    with pytest.raises(tables.TableError, match=message):
        read_plants(content)


def test_exported_texts_are_not_formulas():
    texts = ["=1+1", " @cmd", "-2", "a;+b", "a\r=b", "plain - text"]
    write_table(Path("out.csv"), pd.DataFrame({"text": texts, "value": -0.5}))
    table = pd.read_csv("out.csv")
    assert table["text"].tolist() == ["'=1+1", "' @cmd", "'-2", "a;'+b", "a\n'=b", "plain - text"]
    assert set(table["value"]) == {-0.5}


def test_our_linucb_is_mabwisers():
    x, arms, rewards = logged()
    ours = bandit_peers.LinearPolicy(3, 3, seed=0, ucb_width=0.5)
    theirs = MAB([0, 1, 2], LearningPolicy.LinUCB(0.5))
    ours.partial_fit(x, arms, rewards)
    theirs.fit(arms, rewards, x)
    np.testing.assert_allclose(ours.scores(x[0]), list(theirs.predict_expectations(x[:1]).values()))


def test_bandits_plots_and_tracks_each_policy():
    bandits.main(["--bundled", "wine", "--rounds", "120", "--tracking-uri", "store.db"])
    regrets = pd.read_csv("runs/bandits/wine.csv").set_index("policy")["regret"]
    assert regrets.index.tolist() == list(bandits.POLICIES)
    assert regrets.max() < 55  # A random policy's is 80.
    client = MlflowClient(f"sqlite:///{Path.cwd()}/store.db")
    runs = {
        run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("bandits").experiment_id])
    }
    assert runs["wine / LinUCB / 0"].data.metrics["regret"] == regrets["LinUCB"]
    assert {each.path for each in client.list_artifacts(runs["wine / summary"].info.run_id)} == {"wine.csv", "wine.png"}


def test_synthetic_regret_is_near_that_of_exact_sampling(monkeypatch):
    monkeypatch.setattr(bandits.Study, "add_curves", lambda *arguments: None)
    bandits.main(["--synthetic", "--rounds", "150", "--index-dims", "32", "--seeds", "0", "1", "2"])
    regrets = pd.read_csv("runs/bandits/synthetic.csv").groupby("policy")["regret"].mean()
    assert regrets["M=32"] == pytest.approx(regrets["exact-TS"], rel=0.2)
    assert regrets.max() < 200  # A random policy's is about 320.


def test_moderation_spends_labels_only_on_published_posts(monkeypatch):
    monkeypatch.setattr(moderation.Study, "add_curves", lambda *arguments: None)
    is_spam = np.arange(400) % 4 > 0
    texts = [f"={'win money' if spam else 'nice photo'} {number}" for number, spam in enumerate(is_spam)]
    pd.DataFrame({"text": texts, "label": is_spam}).to_csv("a$b$.csv")
    moderation.main(
        ["a$b$.csv", "--harmful", "true", "--seeds", "0", "--batch", "60", "--function", f"{__name__}:hashed"]
    )
    final = pd.read_csv("runs/moderation/a$b$-linear-160.csv").set_index("policy")
    assert final["labels"]["everything"] == final["labels"]["TF-IDF"] == 300 > 2 * final["labels"]["LinearHyperBandit"]
    assert final["balanced"][["LinearHyperBandit", "everything", "TF-IDF"]].min() > 0.95
    assert final["reward"]["LinearHyperBandit"] > final["reward"]["random"] > final["reward"]["everything"]
    assert pd.read_csv("runs/moderation/a$b$-linear-160-decisions.csv")["text"].str.startswith("'=").all()


def test_the_moderation_arithmetic():
    published, is_harmful = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    assert rewards_of(published, is_harmful).tolist() == [0.5, 0.5, 1, -0.5]
    assert moderation.balanced_accuracy(np.array([1, 1, 0, 0], bool), np.array([1, 1, 1, 0], bool)) == pytest.approx(
        5 / 6
    )
    curve = pd.DataFrame({"labels": [10, 20, 30, 40], "balanced": [0.9, 0.6, 0.8, 0.9]})
    assert [moderation.labels_to_stay_above(curve, level) for level in (0.7, 0.95)] == [30, None]
    posts = pd.DataFrame({"group": np.arange(80) // 4, "is_harmful": np.arange(80) % 2 == 0})
    stream, held_out = moderation.split(posts, seed=0)
    assert (len(stream), len(held_out), set(stream // 4) & set(held_out // 4)) == (60, 20, set())
