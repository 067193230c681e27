from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from mlflow import MlflowClient

from kerashyper import HyperFQI, LinearHyperBandit
from kerashyper.experiments import tune
from tests.agents.test_logs import shop

STORE = "sqlite:///mlflow.db"


def here(*args, **options):
    with ThreadPoolExecutor(1) as executor:
        return tune(*args, executor=executor, workers=1, tracking_uri=STORE, verbose=False, **options)


def nearness(bandit):
    return bandit.random_state / 1000 - abs(np.log10((bandit.l2 or 1) / 100))


def test_it_finds_the_best_resumes_and_scores_on_fresh_seeds():
    first = here(LinearHyperBandit(2), objective=nearness, trials=4, seeds=2)
    tuned = here(LinearHyperBandit(2), objective=nearness, trials=25, seeds=2)
    assert (len(tuned.trials), tuned.trials.value[:4].tolist()) == (25, first.trials.value.tolist())
    assert tuned.trials.value[0] == pytest.approx(-2, abs=0.01)
    assert 60 < tuned.params["l2"] == tuned.estimator.l2 < 160
    assert tuned.scores == pytest.approx([tuned.trials.value.max() + 1] * 2, abs=0.01)
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("tuning").experiment_id])
    (parent,) = [run for run in runs if "fresh_score" in run.data.metrics]
    assert sum(run.data.tags.get("mlflow.parentRunId") == parent.info.run_id for run in runs) == 25
    with pytest.raises(ValueError, match="another seeds"):
        here(LinearHyperBandit(2), objective=nearness, seeds=3)


def test_a_bandit_is_tuned_on_a_log():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1))
    arms = rng.integers(2, size=600)
    log = x, arms, (x[:, 0] > 0.5) == arms, np.full(600, 0.5)
    tuned = here(LinearHyperBandit(2, l2=1e9), log, trials=4, seeds=1)
    assert tuned.scores[0] > 0.85 > tuned.trials.value[0]
    assert tuned.estimator.n_steps_ == 600


def noise_scales(trial):
    return {"noise_scale": trial.suggest_float("noise_scale", 0.1, 30, log=True)}


@pytest.mark.slow
def test_poor_trials_on_an_env_are_pruned_in_worker_processes():
    from kerashyper import TabularHyperFQI

    agent = TabularHyperFQI("kerashyper/DeepSea-v0", env_kwargs={"size": 6})
    tuned = tune(agent, space=noise_scales, trials=14, seeds=1, steps=600, workers=1, tracking_uri=STORE)
    assert "pruned" in set(tuned.trials.state)
    assert tuned.estimator.score(episodes=1) > 0.9


@pytest.mark.slow
def test_an_agent_is_tuned_on_a_log():
    tuned = here(HyperFQI(), shop(100), trials=2, seeds=1, steps=640)
    assert tuned.scores[0] == pytest.approx(9, abs=0.5)
    assert len(tuned.estimator.state_.replay) == 300


def test_envs_from_one_factory_and_two_lambdas_are_other_searches():
    def maker(name):
        return lambda: gymnasium.make(name)

    pairs = [
        (maker("FrozenLake-v1"), maker("CartPole-v1")),
        (lambda: gymnasium.make("FrozenLake-v1"), lambda: gymnasium.make("CartPole-v1")),
    ]
    for number, (first, second) in enumerate(pairs):
        options = {"trials": 1, "steps": 8, "seeds": 1, "workers": 1, "name": str(number), "verbose": False}
        with ThreadPoolExecutor(1) as pool:
            for _ in range(2):
                assert len(tune(HyperFQI(first), executor=pool, **options).trials) == 1
            with pytest.raises(ValueError, match="another task"):
                tune(HyperFQI(second), executor=pool, **options)
