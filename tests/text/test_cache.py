from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kerashyper.text import CachedEncoder, cache


class Lengths:
    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        self.seen += texts
        return [[len(text)] for text in texts]


def test_each_text_is_encoded_once_even_between_encoders_that_share_a_folder():
    encode = Lengths()
    texts = ["'); DROP TABLE features; --", "", "\ud83d", ""]
    encoder = CachedEncoder(encode, "folder", "lengths")
    encoder(texts)[:] = -1
    for each in (encoder, CachedEncoder(encode, "folder", "lengths")):
        assert each(pd.Series([*texts, "ab"], dtype=object)).tolist() == [[27], [0], [1], [0], [2]]
    assert sorted(encode.seen) == sorted({*texts, "ab"})


def test_memory_keeps_the_latest_texts(monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 8)
    encoder = CachedEncoder(encode := Lengths())
    for text in "abacab":
        encoder([text])
    assert encode.seen == list("abcb")


@pytest.mark.parametrize(
    ("encode", "texts", "message"),
    [
        (Lengths(), "one text", "must be a list"),
        (Lengths(), pd.DataFrame({"text": ["a"]}), "must be a list"),
        (Lengths(), ["a", np.nan], "Text 1 is nan"),
        (lambda texts: np.ones((1, 3)), ["a", "b"], "one row a text"),
        (lambda texts: [[np.nan]], ["a"], "not finite"),
    ],
)
def test_errors(encode, texts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CachedEncoder(encode)(texts)


def test_a_folder_needs_a_name_and_a_damaged_one_is_named():
    with pytest.raises(ValueError, match="needs a `name`"):
        CachedEncoder(Lengths(), "folder")
    CachedEncoder(Lengths(), "folder", "lengths")(["a"])
    next(Path("folder").iterdir()).write_text("not a database" * 99)
    with pytest.raises(OSError, match="safe to delete"):
        CachedEncoder(Lengths(), "folder", "lengths")(["a"])
