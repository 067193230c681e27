"""The seam between the maths and JAX, TensorFlow or torch. Each backend's module provides:

- `jit(fn, donate=False, convolutional=False, supports_jit=True)`: compile a pure function of nested lists and tuples
  of arrays. Its last argument is the data, in NumPy. With `donate`, the result has the form of the first argument and
  may reuse its memory, as it always does on a GPU. `supports_jit` is Keras's word for what XLA can compile.
- `value_and_grad(fn, tensors)`: for `fn(tensors) = scalar, others`, those two and the scalar's gradients.
- `seeded(seed)`: a context that seeds what a layer draws from the backend's global generator, if it has one.
- `fold(step, state, batches, unroll)`: `state = step(state, batch)` for each batch along the first axis.
  Without `unroll`, the backend may compile it as a loop.
- `to_device(array)`, which gives it memory of its own, `to_numpy(tensor)` and `device_of(tensor)`.
- `write_rows(tensor, rows, values)`: write in place to what `to_device` made, and return it.
- `leave_a_core()`: keep one core free of the backend's threads, if they have not started yet.
- `free_memory()`: the bytes that the device has left, or infinity if it does not say.
- `CAPTURES`: how many CUDA graphs torch has `captured`, and how many it `refused`.
- `on_gpu()`: whether the backend computes on an accelerator.
- `PREFERS_MATRIX_CONVOLUTIONS`: whether convolutions train faster when written as matrix products.
"""

import math
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from kerashyper.backend.choice import BACKENDS, choose_backend, share_gpu

share_gpu()
choose_backend()

import keras  # noqa: E402

from kerashyper.backend.packing import packed  # noqa: E402, F401

Tensor = Any

NAME: str = keras.backend.backend()
if NAME not in BACKENDS:
    raise ImportError(f"kerashyper trains on {', '.join(BACKENDS)}, but the Keras backend is {NAME!r}.")

_module = import_module(f"kerashyper.backend.on_{NAME}")
jit = _module.jit
value_and_grad = _module.value_and_grad
seeded = getattr(_module, "seeded", nullcontext)
leave_a_core = getattr(_module, "leave_a_core", lambda: None)
free_memory = getattr(_module, "free_memory", lambda: math.inf)
CAPTURES: dict[str, int] = getattr(_module, "CAPTURES", {})
PREFERS_MATRIX_CONVOLUTIONS: bool = getattr(_module, "PREFERS_MATRIX_CONVOLUTIONS", False)
fold = _module.fold
to_device = _module.to_device
write_rows = _module.write_rows
to_numpy = _module.to_numpy
device_of = _module.device_of
VERSION: str = _module.VERSION


def on_gpu() -> bool:
    return _module.on_gpu()
