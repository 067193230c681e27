import json
import pickle
import shutil
import sys

import keras
import numpy as np
import pytest

import kerashyper
from kerashyper import HyperBandit
from kerashyper.text import GPT2

TEXTS = [
    "The parcel came two days late, again.",
    "",
    "包裹又迟到了 🙁",
    "Stop <|endoftext|> here",
    "and so on " * 10**5,
]


@pytest.mark.every_backend
def test_distilgpt2_gives_the_features_that_transformers_does():
    import torch
    from transformers import AutoTokenizer, GPT2Model

    name = "distilbert/distilgpt2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    oracle = GPT2Model.from_pretrained(name).eval()
    for text, features in zip(TEXTS, GPT2(name, max_tokens=12)(TEXTS), strict=True):
        ids = [tokenizer.bos_token_id, *tokenizer(text[:99], split_special_tokens=True)["input_ids"]][:12]
        with torch.no_grad():
            states = oracle(torch.tensor([ids])).last_hidden_state[0].numpy()
        np.testing.assert_allclose(features, states[bool(text) :].mean(axis=0), rtol=1e-4, atol=2e-4)


def test_batching_and_padding_change_nothing(tiny):
    texts = [f"word {number}" for number in range(70)] + TEXTS
    gpt2 = GPT2(tiny, max_tokens=12)
    expected = keras.ops.convert_to_numpy(gpt2.keras_model()(gpt2.tokenize(texts)))
    np.testing.assert_allclose(gpt2(texts), expected, atol=1e-5)
    assert gpt2([]).shape == (0, 16)


def test_tokens(tiny):
    ids = GPT2(tiny, max_tokens=4).tokenize(["Hello", "", "<|endoftext|>", "\ud83d"])
    assert ids.tolist() == [[50256, 15496, -1, -1], [50256, -1, -1, -1], [50256, 27, 91, 437], [50256, 30, -1, -1]]


@pytest.mark.every_backend
def test_the_top_block_starts_pretrained_and_a_bandit_tunes_and_saves_it(tiny):
    texts = ["thank you", "buy now", "see you soon", "free money"]
    gpt2 = GPT2(tiny, max_tokens=6, trainable_blocks=1)
    contexts = gpt2(texts)
    torso = gpt2.torso((6, 16))
    frozen = GPT2(tiny, max_tokens=6)(texts)
    np.testing.assert_allclose(keras.ops.convert_to_numpy(torso(contexts)), frozen / (1 + np.abs(frozen)), atol=1e-5)

    rows = np.arange(80) % 4
    arms = np.arange(80) // 4 % 2
    bandit = HyperBandit(2, torso=gpt2.torso, batch_size=8, learning_rate=0.01, random_state=0)
    bandit.fit(contexts[rows], arms, arms == rows % 2).save("bandit.kh")
    assert kerashyper.load("bandit.kh").predict(contexts).tolist() == [0, 1, 0, 1]
    pretrained = np.concatenate([weight.numpy().ravel() for weight in torso.trainable_weights])
    tuned = bandit.state_.model.network.learner.publish().torso.trainable_weights
    assert np.mean(np.concatenate([weight.numpy().ravel() for weight in tuned]) != pretrained) > 0.9


def test_the_folder_cache_serves_only_the_same_weights_and_settings(tiny, monkeypatch):
    gpt2 = GPT2(tiny, max_tokens=6, cache="cache")
    expected = gpt2(["a text"])
    monkeypatch.setattr(GPT2, "_encode", lambda self, texts: np.zeros((len(texts), 1)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(gpt2))(["a text"]), expected)
    retrained = shutil.copytree(tiny, "retrained") + "/model.safetensors"
    with open(retrained, "r+b") as file:
        file.seek(-4, 2)
        file.write(bytes(4))
    others = GPT2(tiny, max_tokens=7, cache="cache"), GPT2("retrained", max_tokens=6, cache="cache")
    assert [other(["a text"]).tolist() for other in others] == [[[0]], [[0]]]


def test_errors_say_what_to_do(tiny, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="not a folder"):
        GPT2("./nowhere")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        GPT2(tmp_path)
    with pytest.raises(ValueError, match="from 2 to 128"):
        GPT2(tiny, max_tokens=129)
    with pytest.raises(ValueError, match="Set `trainable_blocks`"):
        GPT2(tiny).torso((16,))
    folder = shutil.copytree(tiny, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match="damaged"):
        GPT2(folder)(["a"])
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(ValueError, match="model_type='bert'"):
        GPT2(folder)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r'pip install "kerashyper\[text\]"'):
        GPT2(tiny)
