import os
import re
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
# Whole tutorials and recipes, peers, real servers, killed processes, and checks that repeat for each of many kinds.
FULL = re.compile(
    "|".join(
        [
            r"test_docs.*\[(comparing|maze|atari|control|deep-sea|environments|bandit|log|moderation|goals|memory)\]",
            r"test_docs.*\[experiments\]",
            r"recipes/(test_benchmarks|test_atari.*(a_study|a_race_ends|every_game))",
            r"recipes/test_recipes.*(study_grows|tabular_recipe|speed_reports|two_workers)",
            r"real_server|dask_cluster|sigterm_stops_a_sweep|fifty_kills|pruned_in_worker|worker_that_dies",
            r"test_every_setting_changes|scikit_learn_s_own_checks|test_any_sequence_of_calls",
            r"test_every_agent_learns_what_it_would_on_a_cpu|test_exports_give_the_agents_actions",
            r"test_the_family_solves|test_the_papers_variants|shallow_sea|test_the_explore_preset_solves",
            r"disguised_treasure\[(picture|joystick)|test_the_pong_line|distilgpt2",
            r"experiments/test_tuning|a_damaged_file|batch_statistics_move|nothing_between_steps.*DQN|ctrl_c_saves",
            r"sigterm_leaves|frames_on_the_device|keep_no_memory|in_any_units|dense_noisy_costs|is_tuned_on_a_log",
            r"baselines_learn_from_a_log|training_in_pieces|never_varies.*\(6, 6|values_of_the_ensembles",
            r"backends_agree_after_ten|process_on_another_backend|optimism_does_not_run_away|four_processes_can_create",
            r"where_kerashyper_is_not_installed|deep_sea_resumes_into|an_async_atari_env",
            r"twelve_bits|pong_needs_no|handed_its_memory.*(picture|1)\]|the_policy_starts.*Bootstrapped",
            r"test_learns_from_pixels|each_dimension_is_learnt|exports_its_averaged_weights",
        ]
    )
)


def pytest_itemcollected(item):
    if FULL.search(item.nodeid):
        item.add_marker(pytest.mark.full)
    if item.nodeid.removeprefix("tests/").startswith(SLOW):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
