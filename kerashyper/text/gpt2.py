"""GPT-2 as an encoder and as a torso."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper import backend, checks
from kerashyper.backend import Tensor
from kerashyper.runtime.archive import FilePath
from kerashyper.text.cache import CachedEncoder, checked_texts
from kerashyper.text.checkpoint import Checkpoint
from kerashyper.text.layers import PADDING, GPT2Block, GPT2Embedding, GPT2Pooling, Pretrained

LONGEST_TOKEN = 128  # In characters. It bounds how much of a long text has to be tokenized.
TOKENS_A_BATCH = 512


class GPT2:
    """Turns texts into a bandit's contexts: `gpt2(texts)`. Each text is encoded once and cached.

    Frozen, as by default, a text's context is the mean of its tokens' last hidden states, of shape (width,).
    With `trainable_blocks`, it is the hidden states below those blocks, of shape (max_tokens, width), and
    `HyperBandit(torso=gpt2.torso)` trains the rest.

    Args:
        name: A model on the Hugging Face hub, or a folder with `config.json`, `tokenizer.json` and
            `model.safetensors`.
        max_tokens: Longer texts are cut to this many tokens, counting the start token that each text is given.
        trainable_blocks: How many of the top blocks are left for `torso`.
        cache: A folder that keeps the features between processes.
    """

    def __init__(
        self,
        name: FilePath = "openai-community/gpt2",
        *,
        max_tokens: int = 128,
        trainable_blocks: int = 0,
        cache: FilePath | None = None,
    ) -> None:
        self._arguments: dict[str, Any] = {"name": name, "cache": cache}
        self._arguments |= {"max_tokens": max_tokens, "trainable_blocks": trainable_blocks}
        self._checkpoint = checkpoint = Checkpoint(name)
        self._max_tokens = checks.whole("max_tokens", max_tokens, 2, checkpoint.sizes["positions"])
        self._n_trainable = checks.whole("trainable_blocks", trainable_blocks, 0, checkpoint.n_blocks)
        # Each layer's class, and the prefix of its weights in the checkpoint.
        blocks = [(GPT2Block, f"h.{number}.") for number in range(checkpoint.n_blocks)]
        plan = [(GPT2Embedding, ""), *blocks, (GPT2Pooling, "")]
        cut = len(plan) - self._n_trainable - 1 if self._n_trainable else len(plan)
        self._frozen_plan = plan[:cut]
        self._trainable_plan = plan[cut:]
        identity = None if cache is None else f"GPT2 {checkpoint.fingerprint()} {self._max_tokens} {cut}"
        self._cached = CachedEncoder(self._encode, cache, identity)

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        return self._cached(texts)

    def tokenize(self, texts: Iterable[str]) -> np.ndarray:
        """Token ids of shape (n, max_tokens): the start token, the text, and then -1."""
        texts = checked_texts(texts)
        ids = np.full((len(texts), self._max_tokens), PADDING, np.int32)
        ids[:, 0] = self._checkpoint.start_token
        for row, text in zip(ids, texts, strict=True):
            # Half an emoji, as left by cutting a UTF-16 string, is not valid in UTF-8.
            start = text[: self._max_tokens * LONGEST_TOKEN].encode(errors="replace").decode()
            tokens = self._checkpoint.encode(start).ids[: self._max_tokens - 1]
            row[1 : 1 + len(tokens)] = tokens
        return ids

    def torso(self, input_shape: tuple[int, ...]) -> keras.Model:
        """A new copy of the trainable blocks, from this encoder's contexts to features. Pass it as `torso=`."""
        if not self._n_trainable:
            raise ValueError("This GPT2 is frozen, so its contexts need no torso. Set `trainable_blocks` to tune it.")
        if tuple(input_shape) != (shape := (self._max_tokens, self._checkpoint.sizes["width"])):
            raise ValueError(f"This torso takes its GPT2's contexts, of shape {shape}. Received shape {input_shape}")
        # A few of GPT-2's features are hundreds of times the size of the rest, and would drown them.
        squash = keras.layers.Activation("softsign", dtype="float32")
        return keras.Sequential([keras.Input(shape), *(self._layer(*step) for step in self._trainable_plan), squash])

    def keras_model(self) -> keras.Model:
        """A new copy of the whole network, from `tokenize`'s ids to features, for use in any Keras model."""
        frozen = [self._layer(*step, trainable=False) for step in self._frozen_plan]
        trainable = [self._layer(*step) for step in self._trainable_plan]
        return keras.Sequential([keras.Input((self._max_tokens,), dtype="int32"), *frozen, *trainable])

    def _layer(self, kind: type[Pretrained], prefix: str, trainable: bool = True) -> Pretrained:
        layer = kind(self._checkpoint.sizes, trainable=trainable)
        for name, variable in layer.parts.items():
            variable.assign(self._checkpoint.read(prefix + name))
        return layer

    @cached_property
    def _frozen_steps(self) -> list[Callable]:
        """Each frozen layer as a function. The blocks share one compiled function, so a new shape is cheap."""
        compiled: dict[type, tuple[Callable, list[str]]] = {}
        steps: list[Callable] = []
        for kind, prefix in self._frozen_plan:
            if kind in compiled:
                function, names = compiled[kind]
                weights = [ops.convert_to_tensor(self._checkpoint.read(prefix + name)) for name in names]
            else:
                layer = self._layer(kind, prefix, trainable=False)
                function, names = compiled[kind] = backend.jit(partial(_apply, layer)), list(layer.parts)
                weights = [ops.convert_to_tensor(variable) for variable in layer.parts.values()]
            steps.append(partial(function, weights))
        return steps

    def _encode(self, texts: list[str]) -> np.ndarray:
        ids = self.tokenize(texts)
        width = self._checkpoint.sizes["width"]
        features = np.zeros((*(ids.shape if self._n_trainable else ids.shape[:1]), width), np.float32)
        lengths = np.array([min(_round_up(int(n)), self._max_tokens) for n in (ids != PADDING).sum(axis=1)])
        for length in np.unique(lengths):
            waiting = np.flatnonzero(lengths == length)
            most = max(TOKENS_A_BATCH // length, 1)
            while len(waiting):
                # Each length has two batch sizes, since each shape is compiled anew.
                size = most if 5 * len(waiting) > most else 1
                rows = waiting[:size]
                waiting = waiting[size:]
                x = ids[np.resize(rows, size), :length]
                for step in self._frozen_steps:
                    x = step(x)
                result = backend.to_numpy(x)[: len(rows)]
                features[rows, : result.shape[1]] = result
        return features

    def __reduce__(self) -> tuple:
        return partial(GPT2, **self._arguments), ()

    def __repr__(self) -> str:
        return f"GPT2({', '.join(f'{name}={value!r}' for name, value in self._arguments.items())})"


def _apply(layer: Pretrained, weights: list, x: Tensor) -> Tensor:
    with keras.StatelessScope(list(zip(layer.parts.values(), weights, strict=True))):
        return layer.call(x)


def _round_up(length: int) -> int:
    """The next of 8, 12, 16, 24, 32, 48 and so on."""
    power = 1 << max(length - 1, 7).bit_length()
    return 3 * power // 4 if 8 < length <= 3 * power // 4 else power
