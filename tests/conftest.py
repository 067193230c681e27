import os
import signal
from pathlib import Path

# Set before anything imports MLflow or JAX, and inherited by the tests' child processes.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", TF_CPP_MIN_LOG_LEVEL="2")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
# Many tests compile the same update.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import pytest
from hypothesis import settings

import kerashyper  # noqa: F401  It chooses the backend, so it comes before any test imports Keras.

# A shell starts a background job with Ctrl-C ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


SLOW = (
    "callbacks/test_mlflow",
    "agents/test_torsos",
    "experiments/",
    "export/",
    "recipes/",
    "text/",
    "test_docs",
    "test_processes",
)


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(SLOW):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
