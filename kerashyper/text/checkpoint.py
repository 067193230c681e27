"""A GPT-2's files, in a folder or on the Hugging Face hub. Only JSON and safetensors are read, so no code runs."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kerashyper import checks
from kerashyper.runtime.archive import FilePath

if TYPE_CHECKING:
    from tokenizers import Tokenizer

FILES = ("config.json", "tokenizer.json", "model.safetensors")
# The settings of a Hugging Face config that change the forward pass, with the only values that the layers implement.
SUPPORTED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


class Checkpoint:
    def __init__(self, name: FilePath) -> None:
        self._safetensors = checks.extra("safetensors", "text")
        tokenizers = checks.extra("tokenizers", "text")
        config_path = _find(name, FILES[0])
        config = json.loads(config_path.read_bytes())
        for key, value in SUPPORTED.items():
            if config.get(key, value) != value:
                raise ValueError(
                    f"{name} has {key}={config[key]!r}, and GPT2 supports only {value!r}. "
                    "Any other model can be used as a function from texts to vectors."
                )
        self._paths = [config_path, *(_find(name, file) for file in FILES[1:])]
        self.n_blocks = config["n_layer"]
        self.start_token = config["bos_token_id"]
        self.sizes = {
            "vocabulary": config["vocab_size"],
            "positions": config["n_positions"],
            "width": config["n_embd"],
            "inner": config.get("n_inner") or 4 * config["n_embd"],
            "heads": config["n_head"],
            "epsilon": config["layer_norm_epsilon"],
        }
        self.encode = _plain_text_encoder(tokenizers.Tokenizer.from_file(str(self._paths[1])))

    def read(self, name: str) -> np.ndarray:
        try:
            with self._safetensors.safe_open(self._paths[2], "np") as file:
                # A model that was saved with its language head has this prefix.
                prefix = "" if name in set(file.keys()) else "transformer."
                return np.asarray(file.get_tensor(prefix + name), np.float32)
        except self._safetensors.SafetensorError as error:
            raise ValueError(f"{self._paths[2]} is damaged, or is not a GPT-2's weights ({error}).") from error

    def fingerprint(self) -> str:
        digests = []
        for path in self._paths:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return " ".join(digests)


def _find(name: FilePath, file: str) -> Path:
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / file).is_file():
            raise FileNotFoundError(f"{folder} has no {file}. A GPT-2's folder holds {', '.join(FILES)}.")
        return folder / file
    if not isinstance(name, str) or name.startswith(("/", ".", "~")) or folder.is_absolute():
        raise FileNotFoundError(f"{name} is not a folder.")
    return Path(checks.extra("huggingface_hub", "text").hf_hub_download(name, file))


def _plain_text_encoder(tokenizer: "Tokenizer") -> Callable:
    """A text that spells out a special token, such as <|endoftext|>, is still only text."""
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later.
        options = {"encode_special_tokens": True, "padding": None, "truncation": None}
        return partial(tokenizer.compile().encode, add_special_tokens=False, **options)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return partial(tokenizer.encode, add_special_tokens=False)
