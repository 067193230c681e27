"""Searching an estimator's settings with Optuna."""

import inspect
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from sklearn.base import BaseEstimator, clone

from kerashyper import checks
from kerashyper.agents import NeuralAgent
from kerashyper.agents.agent import DEFAULT_STEPS
from kerashyper.agents.neural.offline import DEFAULT_UPDATES
from kerashyper.bandits import Bandit, estimate_value
from kerashyper.experiments import processes
from kerashyper.experiments.store import SweepStore
from kerashyper.experiments.sweep import usual_workers
from kerashyper.experiments.trial import described, folder_name
from kerashyper.logs.log import as_log
from kerashyper.runtime.progress import progress_bar
from kerashyper.settings import Preset
from kerashyper.tables import as_frame

if TYPE_CHECKING:
    import optuna

N_STAGES = 4
EPISODES = 10
HELD_OUT = 0.3
FRESH_SEED = 1000


class Tuned(NamedTuple):
    """The result of `tune`.

    Attributes:
        estimator: One with the best settings, fitted with the first of the fresh seeds.
        params: Those settings.
        scores: Their score on each fresh seed, which had no part in choosing them.
        trials: A row for each trial, with its `state`, its `value` and its settings.
    """

    estimator: BaseEstimator
    params: dict[str, Any]
    scores: np.ndarray
    trials: pd.DataFrame


def default_space(trial: "optuna.trial.BaseTrial", estimator: BaseEstimator, is_log: bool) -> dict[str, Any]:
    def scale(name: str, low: float, high: float) -> float:
        return trial.suggest_float(name, low, high, log=True)

    if isinstance(estimator, Bandit):
        if "l2" in estimator.get_params():
            return {"l2": scale("l2", 0.1, 1e4)}
        return {"learning_rate": scale("learning_rate", 3e-4, 1e-2), "prior_scale": scale("prior_scale", 0.02, 0.5)}
    if not isinstance(estimator, NeuralAgent):
        raise ValueError(f"There is no default search space for a {type(estimator).__name__}. Give `space`.")
    params: dict[str, Any] = {
        "learning_rate": scale("learning_rate", 1e-4, 3e-3),
        "gamma": 1 - scale("1 - gamma", 0.003, 0.1),
    }
    params["n_step"] = trial.suggest_int("n_step", 1, 5)
    if is_log:
        preset = estimator.preset if isinstance(estimator.preset, Preset) else Preset(estimator.preset)
        params["preset"] = Preset(preset.name, **preset.changes | {"caution": scale("caution", 0.002, 0.2)})
    elif "prior_scale" in estimator.get_params():
        params["prior_scale"] = scale("prior_scale", 0.05, 4)
    return params


@dataclass(frozen=True)
class Search:
    """All that a worker needs."""

    estimator: BaseEstimator
    task: Any
    space: Callable | None
    objective: Callable | None
    steps: int
    seeds: int
    journal: Path

    def study(self, seed: int = 0) -> "optuna.Study":
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        lock = JournalFileOpenLock(str(self.journal))  # The default is a symbolic link, which Windows refuses.
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(self.journal), lock)),
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.MedianPruner(n_warmup_steps=1),
            study_name="search",
            direction="maximize",
            load_if_exists=True,
        )

    def params(self, trial: "optuna.trial.BaseTrial") -> dict[str, Any]:
        if trial.number == 0:
            return {}  # The estimator as it was given, for the others to beat.
        is_log = as_log(self.task) is not None
        return self.space(trial) if self.space else default_space(trial, self.estimator, is_log)

    def stages(self, estimator: BaseEstimator) -> Iterator[float]:
        """Train it, and yield its score after each stage."""
        if self.objective:
            yield float(self.objective(estimator))
        elif isinstance(estimator, Bandit):
            cut = round(len(self.task[1]) * (1 - HELD_OUT))
            estimator.fit(*(column[:cut] for column in self.task[:3]))
            yield estimate_value(estimator.predict, *(column[cut:] for column in self.task)).value
        else:
            log = as_log(self.task)
            training, held_out = log.split(HELD_OUT) if log else (self.task, None)
            options = {} if log else {"episodes": EPISODES, "seed": estimator.random_state}
            estimator.fit(training, steps=0, verbose=False)
            for goal in np.linspace(0, self.steps, N_STAGES + 1)[1:]:
                estimator.partial_fit(training, steps=round(goal) - estimator.n_steps_, verbose=False)
                if estimator.interrupted_ or processes.stop_is_requested():
                    raise KeyboardInterrupt
                yield estimator.score(held_out, **options)

    def made(self, params: dict[str, Any], seed: int) -> BaseEstimator:
        return clone(self.estimator).set_params(**params, random_state=seed)

    def run_trial(self, seed: int) -> int:
        """Its seeds train side by side, so that a poor trial can be pruned after any stage."""
        import optuna

        def objective(trial: optuna.Trial) -> float:
            params = self.params(trial)
            for stage, scores in enumerate(
                zip(*(self.stages(self.made(params, own)) for own in range(self.seeds)), strict=True)
            ):
                score = float(np.mean(scores))
                trial.report(score, stage)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return score

        numbers: list[int] = []
        callbacks = [lambda _, trial: numbers.append(trial.number)]
        self.study(seed).optimize(objective, n_trials=1, catch=FloatingPointError, callbacks=callbacks)
        return numbers[0]

    def confirm(self, params: dict[str, Any], seed: int) -> tuple[float, BaseEstimator | None]:
        """The score, and for the first seed the estimator, which has then learnt from all of a log."""
        estimator = self.made(params, seed)
        *_, score = self.stages(estimator)
        if seed != FRESH_SEED:
            return score, None
        if isinstance(estimator, Bandit) and not self.objective:
            estimator.fit(*self.task[:3])
        elif as_log(self.task) and not self.objective:
            estimator.fit(self.task, steps=self.steps, verbose=False)
        return score, estimator


def tune(
    estimator: BaseEstimator,
    task: Any = None,
    *,
    trials: int = 30,
    seeds: int = 3,
    steps: int | None = None,
    space: Callable | None = None,
    objective: Callable | None = None,
    name: str = "tuning",
    tracking_uri: str | os.PathLike[str] | None = None,
    folder: str | os.PathLike[str] = "runs",
    executor: Executor | None = None,
    workers: int | None = None,
    verbose: bool = True,
) -> Tuned:
    """Search for the best settings, and return an estimator that has them. It needs the `tune` extra.

    The first trial is the estimator as it is given. Calling again with the same `name` goes on with the search.

    Args:
        estimator: An agent or a bandit.
        task: For an agent, an env's id or function, or a log; the default is its `env`. For a bandit, a log as the
            tuple (contexts, arms, rewards, propensities). A log is scored on a part that is held out.
        trials: How many settings to try in all.
        seeds: How many seeds each is trained with, and how many fresh ones score the best.
        steps: An agent's budget, as for `fit`.
        space: A function from an `optuna.Trial` to a dict of parameters. The default varies a few that matter most.
        objective: In place of `task`, a function that trains the estimator that it is given and returns its score.
        name: Names the search, its MLflow experiment, and the run that has a child for each trial.
        tracking_uri: The MLflow store, as for `MLflowLogger`.
        folder: Where the search is kept. On a cluster, every worker must see it.
        executor: Any `concurrent.futures` executor. The default is local processes, as for a `Sweep`.
        workers: How many trials run at once. The default is one for each core.
    """
    try:
        from optuna.trial import TrialState
    except ImportError as error:
        raise ImportError('Tuning needs Optuna. Install it with: pip install "kerashyper[tune]"') from error
    trials = checks.whole("trials", trials)
    workers = checks.whole("workers", workers or usual_workers())
    task = _checked_task(estimator, task, objective)
    steps = checks.whole("steps", (DEFAULT_UPDATES if as_log(task) else DEFAULT_STEPS) if steps is None else steps)
    own = Path(folder).expanduser().resolve() / folder_name(name)
    own.mkdir(parents=True, exist_ok=True)
    search = Search(estimator, task, space, objective, steps, checks.whole("seeds", seeds), own / "study.journal")
    store = SweepStore(name, name, tracking_uri)
    pool = executor or processes.LocalProcesses(workers)
    try:
        with FileLock(own / "lock", timeout=0):
            study = search.study()
            _check_same_search(study, search, name)
            for trial in study.get_trials(states=[TrialState.RUNNING]):
                study.tell(trial.number, state=TrialState.FAIL)
            owed = trials - len(study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))
            numbers = _run_trials(search, pool, workers, range(len(study.trials), len(study.trials) + owed))
            for number in progress_bar(name, max(owed, 0), "trials", numbers, disable=not verbose):
                store.record_search_trial(study.trials[number])
            params = search.params(study.best_trial)
            fresh = [pool.submit(search.confirm, params, FRESH_SEED + seed) for seed in range(search.seeds)]
            scores, estimators = zip(*(future.result() for future in fresh), strict=True)
    except Timeout:
        raise RuntimeError(f"Another process is running this search, in {own}.") from None
    except BaseException:
        store.record_interruption(store.run_id)
        raise
    finally:
        if executor is None:
            pool.shutdown(cancel_futures=True)
    store.record_search(params, float(np.mean(scores)))
    rows = [{"state": each.state.name.lower(), "value": each.value} | each.params for each in study.trials]
    return Tuned(estimators[0], params, np.array(scores), pd.DataFrame(rows))


def _checked_task(estimator: BaseEstimator, task: Any, objective: Callable | None) -> Any:
    if objective is not None:
        if task is not None:
            raise ValueError("Give `task` or `objective`, not both.")
        return None
    if isinstance(estimator, Bandit):
        if not isinstance(task, tuple) or len(task) != 4:
            raise TypeError("A bandit's `task` is (contexts, arms, rewards, propensities). Or give `objective`.")
        return (np.zeros((len(task[1]), 0)) if task[0] is None else as_frame(task[0]), *map(np.asarray, task[1:]))
    if log := as_log(task := estimator.env if task is None else task):
        return log
    if not isinstance(task, str) and not callable(task):
        raise TypeError(f"Each trial makes its own env, so give an id or a function. Received: {task!r:.200}")
    return task


def _check_same_search(study: "optuna.Study", search: Search, name: str) -> None:
    is_env = isinstance(search.task, str) or callable(search.task)
    parts = {"estimator": [type(search.estimator), search.estimator.get_params(deep=False)]}
    parts |= {part: getattr(search, part) for part in ("space", "objective", "steps", "seeds")}
    now = {part: described(value) for part, value in parts.items()}
    now["task"] = described(search.task) if is_env else joblib.hash(getattr(search.task, "transitions", search.task))
    now["task or objective"] = described([_bound_values(each) for each in (search.task, search.objective)])
    then = study.user_attrs.get("definition", now) if any(each.value is not None for each in study.trials) else now
    if changed := [part for part in now if now[part] != then.get(part, now[part])]:
        raise ValueError(f"The search {name!r} has been run with another {changed[0]}. Give this one a new `name`.")
    study.set_user_attr("definition", now)


def _bound_values(function: Any, depth: int = 3) -> Any:
    """What tells apart two functions of one name, as from a factory or two lambdas: the plain values that they use."""
    if isinstance(function, partial):
        return _bound_values(function.func, depth)
    if not inspect.isfunction(function) or not depth:
        return None
    bound = inspect.getclosurevars(function)
    code = function.__code__
    values = [*code.co_consts, *(function.__defaults__ or ()), *bound.nonlocals.values(), *bound.globals.values()]
    plain = [each for each in values if isinstance(each, str | Real | tuple | type) and each is not function.__doc__]
    # A dict among the globals is more often a cache than an env's options.
    options = [repr(each) for each in bound.nonlocals.values() if isinstance(each, dict | np.ndarray)]
    return [code.co_names, plain, options, [_bound_values(each, depth - 1) for each in bound.nonlocals.values()]]


def _run_trials(search: Search, pool: Executor, workers: int, seeds: range) -> Iterator[int]:
    """Only a few are under way at once, so that each is chosen in the light of the earlier ones."""
    running: set[Future] = set()
    waiting = list(seeds)[::-1]
    while waiting or running:
        while waiting and len(running) < workers:
            running.add(pool.submit(search.run_trial, waiting.pop()))
        done, running = wait(running, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in done)
