"""The user's own Keras model as a torso."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import keras
import numpy as np
from keras import ops

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.networks.symbolic import apply
from kerashyper.networks.torsos import IS_TRAINING, Torso, Untracked, channels_last, training
from kerashyper.runtime.archive import Json
from kerashyper.spaces.observations import Part, Shape


class UserTorso(Torso):
    """Feeds a model float32 inputs: states as one-hot, and images with uint8 in [0, 1].

    Images are channels-last, unless `channels_first` is asked for and the model's layers agree.
    """

    def __init__(
        self, make: Callable, parts: list[Part], rng: np.random.Generator, channels_first: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.parts = Untracked(parts)
        self.channels_first = False
        with _python_random_from(rng):
            if channels_first and any(part.kind == "image" for part in parts):
                with suppress(ValueError):  # Layers that insist on channels-last may not fit these shapes.
                    model, output = _built(make, parts, channels_first=True)
                    formats = {
                        layer.data_format
                        for layer in _layers(model)
                        if hasattr(layer, "data_format") and not isinstance(layer, keras.layers.Flatten)
                    }
                    self.channels_first = formats != {"channels_last"}
            if not self.channels_first:
                model, output = _built(make, parts, channels_first=False)
        if len(getattr(output, "shape", ())) != 2:
            raise ValueError(
                f"The torso must return one tensor of shape (batch, features), but it returned {output}. "
                "End it with Flatten or a pooling layer."
            )
        self.model = model
        self.width = output.shape[1]
        self.supports_jit = all(layer.supports_jit for layer in _layers(model))
        self.computes_in_float16 = any(layer.compute_dtype == "float16" for layer in _layers(model))
        if any(weight.dtype == "float16" for weight in model.trainable_weights):
            raise ValueError('Weights in float16 are too coarse to train. Give the torso the policy "mixed_float16".')
        weights = {id(weight) for weight in model.weights}
        self._seeds = Untracked([each for each in model.variables if id(each) not in weights])
        self._changed = Untracked[list | None](None)
        self.built = True

    @property
    def statistics(self) -> list[keras.Variable]:
        if self._changed.value is None:
            candidates = [each for each in self.non_trainable_weights if "float" in each.dtype]
            # Only a pass tells a layer's running statistics from the weights that the user has frozen.
            with keras.StatelessScope() as scope, training(True), backend.seeded(0):
                if candidates:
                    self.features([ops.zeros((2, *part.shape), part.dtype) for part in self.parts.value])
            self._changed.value = [each for each in candidates if scope.get_current_value(each) is not None]
        return self._changed.value

    @property
    def seeds(self) -> list[keras.Variable]:
        return self._seeds.value

    def features(self, encoded: list[Tensor]) -> Tensor:
        inputs = []
        for part, x in zip(self.parts.value, encoded, strict=True):
            # torch's own one_hot reads its input's values, which a recording cannot do.
            is_state = part.kind == "state"
            x = ops.equal(x[:, None], ops.arange(part.n_states, dtype="int32")) if is_state else channels_last(x, part)
            x = ops.transpose(x, (0, 3, 1, 2)) if self.channels_first and part.kind == "image" else x
            inputs.append(ops.cast(x, "float32") / 255 if part.dtype == "uint8" else ops.cast(x, "float32"))
        return apply(self.model, _one_or_all(inputs), training=self.trainable and IS_TRAINING.get())

    def differ_from(self, other: Torso, rng: np.random.Generator) -> None:
        """Redraw the weights that seeded initializers made equal to `other`'s. Frozen ones may stay equal."""
        pairs = list(zip(self.trainable_weights, other.trainable_weights, strict=True))
        if self.model is other.model or any(own is theirs for own, theirs in pairs):
            raise ValueError("`torso(input_shape)` must build new layers at each call: the prior needs its own.")
        for own, theirs in pairs:
            values = own.numpy()
            if np.array_equal(values, theirs.numpy()):
                own.assign(rng.permutation(values.ravel()).reshape(values.shape))


class SavedTorso:
    """The `torso` of a loaded agent: builds the model from its Keras config, in safe mode."""

    def __init__(self, config: dict[str, Any], custom_objects: dict[str, Any] | None) -> None:
        self.config = config
        self.custom_objects = custom_objects

    def __call__(self, input_shape: Shape | list[Shape]) -> keras.layers.Layer:
        try:
            return keras.saving.deserialize_keras_object(self.config, self.custom_objects, safe_mode=True)
        except (TypeError, ValueError) as error:
            raise ValueError(
                "The saved torso cannot be rebuilt without running code. Pass its classes as `custom_objects=`, "
                f"or the function that makes it as `torso=`. Keras says: {str(error)[:300]}"
            ) from error

    def __repr__(self) -> str:
        return f"SavedTorso({self.config.get('class_name')})"


def checked_torso(name: str, torso: object) -> Callable | None:
    if torso is not None and (not callable(torso) or isinstance(torso, keras.layers.Layer)):
        raise TypeError(
            f"`{name}` must be a function from an input shape to a new Keras model, since the prior needs a "
            f"second one. Received: {torso!r}"
        )
    return torso


def torso_config(torso: Torso) -> Json | None:
    """What `SavedTorso` is made from, or None for a built-in torso."""
    if (model := getattr(torso, "model", None)) is None:
        return None
    try:
        return keras.saving.serialize_keras_object(model)
    except (NotImplementedError, TypeError, ValueError) as error:
        warnings.warn(f"The torso has no Keras config, so `load` will need `torso=`: {error}", stacklevel=2)
        return {"class_name": type(model).__name__}


def _built(make: Callable, parts: list[Part], channels_first: bool) -> tuple[keras.Layer, Any]:
    """The user's model, and its symbolic output."""
    shapes = [_input_shape(part, channels_first) for part in parts]
    model = make(_one_or_all(shapes))
    if not isinstance(model, keras.layers.Layer):
        raise TypeError(f"`torso(input_shape)` must return a Keras model. It returned {model!r:.200}.")
    return model, model(_one_or_all([keras.Input(shape) for shape in shapes]))


def _layers(model: keras.Layer) -> list[keras.Layer]:
    # Keras has no public way to list the layers within one that is not a model.
    return model._flatten_layers()  # noqa: SLF001


def _input_shape(part: Part, channels_first: bool) -> tuple[int, ...]:
    shape = (part.n_states,) if part.kind == "state" else part.image_shape
    return (shape[2], *shape[:2]) if channels_first and part.kind == "image" else shape


def _one_or_all(items: list) -> Any:
    return items[0] if len(items) == 1 else items


@contextmanager
def _python_random_from(rng: np.random.Generator) -> Iterator[None]:
    """Unseeded Keras initializers draw their seeds from Python's global generator."""
    state = random.getstate()
    random.seed(int(rng.integers(2**63)))
    try:
        yield
    finally:
        random.setstate(state)
