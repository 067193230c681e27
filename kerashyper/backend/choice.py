"""Choosing the Keras backend, which has to happen before Keras is imported."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

BACKENDS = ("jax", "tensorflow", "torch")


def share_gpu() -> None:
    """JAX and TensorFlow would each reserve most of a card at first use, and leave nothing for a sweep's workers."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def choose_backend() -> None:
    """Keep the user's backend if they have chosen one, and otherwise take the first installed."""
    if "keras" in sys.modules:
        return
    chosen = os.environ.get("KERAS_BACKEND")
    if chosen in BACKENDS and find_spec(chosen) is None:
        raise ImportError(
            f"KERAS_BACKEND is {chosen!r}, which is not installed. Run `pip install {chosen}`, or unset KERAS_BACKEND."
        )
    if chosen:
        return
    # Keras writes "tensorflow" to its file whatever is installed, so the file alone proves no choice.
    for name in (_configured_backend(), *BACKENDS):
        if name in BACKENDS and find_spec(name) is not None:
            os.environ["KERAS_BACKEND"] = name
            _keep_choice_on_first_import()
            return
    raise ImportError("kerashyper needs JAX, TensorFlow or torch. Run `pip install jax`.")


def _config_path() -> Path:
    return Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "keras.json"


def _configured_backend() -> str | None:
    try:
        return json.loads(_config_path().read_bytes()).get("backend")
    except (OSError, ValueError):
        return None


def _keep_choice_on_first_import() -> None:
    """Write Keras's file before Keras does, or the next process would read its default as a choice."""
    try:
        _config_path().parent.mkdir(parents=True, exist_ok=True)
        with _config_path().open("x") as file:
            json.dump({"backend": os.environ["KERAS_BACKEND"]}, file)
    except OSError:
        pass  # The file exists already, or the home folder is read-only and Keras will not write it either.
