"""GPT-2's layers. Between them, padding is a state of all zeros, so no mask has to travel with the states."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper.backend import Tensor
from kerashyper.networks.torsos import zeros
from kerashyper.runtime.archive import Json

PADDING = -1
Shapes = dict[str, tuple[int, ...]]


class Pretrained(keras.layers.Layer):
    """A layer whose weights are named as in a checkpoint, and are zero until they are assigned."""

    def __init__(self, sizes: Json, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.sizes = dict(sizes)
        self.parts = {
            name: self.add_weight(shape, zeros, name=name.replace(".", "_"))
            for name, shape in self.shapes(self.sizes).items()
        }
        self.built = True

    @staticmethod
    def shapes(sizes: Json) -> Shapes:
        raise NotImplementedError

    def _normalize(self, x: Tensor, name: str) -> Tensor:
        x = x - ops.mean(x, axis=-1, keepdims=True)
        x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + self.sizes["epsilon"])
        return x * self.parts[f"{name}.weight"] + self.parts[f"{name}.bias"]

    def get_config(self) -> Json:
        return {**super().get_config(), "sizes": dict(self.sizes)}


@keras.saving.register_keras_serializable(package="kerashyper")
class GPT2Embedding(Pretrained):
    """Token ids, (batch, tokens), to states, (batch, tokens, width)."""

    @staticmethod
    def shapes(sizes: Json) -> Shapes:
        return {"wte.weight": (sizes["vocabulary"], sizes["width"]), "wpe.weight": (sizes["positions"], sizes["width"])}

    def call(self, ids: Tensor) -> Tensor:
        tokens = ops.take(self.parts["wte.weight"], ops.maximum(ops.cast(ids, "int32"), 0), axis=0)
        states = tokens + self.parts["wpe.weight"][: ids.shape[1]]
        return states * ops.cast(ids != PADDING, states.dtype)[..., None]


@keras.saving.register_keras_serializable(package="kerashyper")
class GPT2Block(Pretrained):
    """Causal attention, then a two-layer network, each added to the states."""

    @staticmethod
    def shapes(sizes: Json) -> Shapes:
        width = sizes["width"]
        inner = sizes["inner"]
        weights = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, inner),
            "mlp.c_proj": (inner, width),
        }
        biases = {f"{name}.bias": shape[-1:] for name, shape in weights.items()}
        return {f"{name}.weight": shape for name, shape in weights.items()} | biases

    def call(self, states: Tensor) -> Tensor:
        _, length, width = states.shape
        heads = self.sizes["heads"]
        x = ops.reshape(states, (-1, width))
        mixed = self._dense(self._normalize(x, "ln_1"), "attn.c_attn")
        mixed = ops.transpose(ops.reshape(mixed, (-1, length, 3, heads, width // heads)), (2, 0, 3, 1, 4))
        scores = ops.matmul(mixed[0], ops.swapaxes(mixed[1], -1, -2)) / math.sqrt(width // heads)
        # Padding is on the right, so hiding the future hides it too.
        future = ops.convert_to_tensor(np.triu(np.full((length, length), -1e30, np.float32), 1))
        attended = ops.swapaxes(ops.matmul(ops.softmax(scores + future), mixed[2]), 1, 2)
        x = x + self._dense(ops.reshape(attended, (-1, width)), "attn.c_proj")
        inner = ops.gelu(self._dense(self._normalize(x, "ln_2"), "mlp.c_fc"), approximate=True)
        return ops.reshape(x + self._dense(inner, "mlp.c_proj"), (-1, length, width)) * _is_token(states)

    def _dense(self, x: Tensor, name: str) -> Tensor:
        return ops.matmul(x, self.parts[f"{name}.weight"]) + self.parts[f"{name}.bias"]

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape


@keras.saving.register_keras_serializable(package="kerashyper")
class GPT2Pooling(Pretrained):
    """The last normalization, then the mean over a text's own tokens: (batch, tokens, width) to (batch, width)."""

    @staticmethod
    def shapes(sizes: Json) -> Shapes:
        return {"ln_f.weight": (sizes["width"],), "ln_f.bias": (sizes["width"],)}

    def call(self, states: Tensor) -> Tensor:
        # The start token is the same in every text, and counts only where there is no other.
        counted = _is_token(states)
        counted = ops.concatenate([1 - counted[:, 1:2], counted[:, 1:]], axis=1)
        return ops.sum(self._normalize(states, "ln_f") * counted, axis=1) / ops.sum(counted, axis=1)

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape[0], shape[2]


def _is_token(states: Tensor) -> Tensor:
    return ops.cast(ops.any(states != 0, axis=-1, keepdims=True), states.dtype)
