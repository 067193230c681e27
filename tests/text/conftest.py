import json
import shutil

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from kerashyper.text.layers import GPT2Block, GPT2Embedding, GPT2Pooling


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with GPT-2's tokenizer and two narrow blocks of random weights."""
    folder = tmp_path_factory.mktemp("tiny")
    rng = np.random.default_rng(0)
    shutil.copy(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"), folder)
    config = {"n_layer": 2, "n_embd": 16, "n_head": 2, "n_positions": 128, "vocab_size": 50257}
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": 50256, "layer_norm_epsilon": 1e-5}))
    sizes = {"vocabulary": 50257, "positions": 128, "width": 16, "inner": 64}
    layers = [(GPT2Embedding, ""), (GPT2Block, "h.0."), (GPT2Block, "h.1."), (GPT2Pooling, "")]
    weights = {
        prefix + name: np.float32(rng.normal(name.startswith("ln") and name.endswith("weight"), 0.2, shape))
        for kind, prefix in layers
        for name, shape in kind.shapes(sizes).items()
    }
    save_file(weights, folder / "model.safetensors")
    return folder
