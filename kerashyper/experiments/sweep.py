"""Running a grid of trials through any executor."""

import itertools
import os
import signal
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import joblib
import pandas as pd

from kerashyper import backend, checks
from kerashyper.agents import Agent
from kerashyper.envs.source import EnvLike
from kerashyper.experiments.processes import LocalProcesses
from kerashyper.experiments.protocol import Protocol
from kerashyper.experiments.store import SweepStore
from kerashyper.experiments.trial import Placement, Problem, Trial, folder_name, run_trial
from kerashyper.runtime.interruptions import Interruption
from kerashyper.runtime.progress import progress_bar

MAX_TRIALS = 100_000


@dataclass
class Sweep:
    """Every agent on every env with every seed. Each trial is an MLflow run under the sweep's run.

    Running it again skips what is finished and resumes the rest. Agents, envs, seeds and steps may be added.

    Args:
        name: Identifies the sweep in its experiment.
        agents: Agents by name. Each trial gets a clone, with its own `env` and `random_state`.
        envs: Ids, or by name: ids, functions that make an env, or `Problem`s.
        seeds: The seeds, or how many.
        steps: Each trial's budget.
        protocol: How trials are evaluated and scored.
        tracking_uri: The MLflow store, as for `MLflowLogger`. On a cluster, use a server.
        experiment: The MLflow experiment. The default is `name`.
        folder: Where checkpoints go. On a cluster, every worker must see it.
        checkpoint_every: Steps between checkpoints.
        keep_checkpoints: Keep a finished trial's checkpoint, from which a larger budget would go on.
    """

    name: str
    agents: Mapping[str, Agent]
    envs: Mapping[str, EnvLike | Problem] | Iterable[str]
    _: KW_ONLY
    seeds: Iterable[int] | int = 5
    steps: int = 100_000
    protocol: Protocol = field(default_factory=Protocol)
    tracking_uri: str | os.PathLike[str] | None = None
    experiment: str | None = None
    folder: str | os.PathLike[str] = "runs"
    checkpoint_every: int = 50_000
    keep_checkpoints: bool = True

    def run(
        self, executor: Executor | None = None, *, workers: int | None = None, verbose: bool = True
    ) -> pd.DataFrame:
        """Run what is not finished, and return a row for each trial.

        A trial that raises or whose worker dies is reported in a warning, and the others go on.
        On Ctrl-C or SIGTERM, local trials save their checkpoints before the sweep ends.

        Args:
            executor: Any `concurrent.futures` executor, which is left open. The default is local processes.
            workers: How many local processes, of one thread each. The default is one for each core, or two on a GPU.

        Returns:
            The columns `agent`, `env`, `seed`, `protocol`, `state` (`"finished"`, `"failed"` or `"unfinished"`),
            `error`, `run_id`, `score`, `steps`, `training_episodes`, `updates`, `seconds`, and the protocol's own.
        """
        if executor is not None and workers is not None:
            raise ValueError("`workers` sizes the default executor. Give it or `executor`, not both.")
        workers = None if workers is None else checks.whole("workers", workers)
        trials = self._trials()
        store = SweepStore(self.name, self.experiment or self.name, self.tracking_uri)
        for trial in trials:
            store.check(trial)
        if owed := [trial for trial in trials if not store.is_finished(trial)]:
            store.client.update_run(store.run_id, "RUNNING")
            with (interruption := Interruption(at_once=True)).watching((signal.SIGTERM,)):
                try:
                    self._run(owed, store, executor, workers, verbose, interruption)
                except BaseException:
                    store.record_interruption(store.run_id)
                    raise
        return self._report(trials, store)

    def _trials(self) -> list[Trial]:
        if not isinstance(self.agents, Mapping) or not all(isinstance(each, Agent) for each in self.agents.values()):
            raise TypeError(f'`agents` must be like {{"name": HyperFQI()}}. Received: {self.agents!r:.200}')
        envs = [self.envs] if isinstance(self.envs, str) else self.envs
        named = envs if isinstance(envs, Mapping) else {env: env for env in envs}
        for name in (self.name, *self.agents, *named):
            if not isinstance(name, str) or not 0 < len(name) <= 100:
                raise ValueError(f"The sweep, its agents and its envs need names of 1 to 100 characters: {name!r:.200}")
        problems = {name: env if isinstance(env, Problem) else Problem(env) for name, env in named.items()}
        given = self.seeds if isinstance(self.seeds, Iterable) else range(checks.whole("seeds", self.seeds))
        seeds = dict.fromkeys(checks.whole("seed", seed, low=0) for seed in itertools.islice(given, MAX_TRIALS + 1))
        checks.whole("agents × envs × seeds", len(self.agents) * len(problems) * len(seeds), high=MAX_TRIALS)
        checks.whole("checkpoint_every", self.checkpoint_every)
        # Seeds change slowest, so that a sweep that is cut short still compares every agent.
        steps = {name: checks.whole("steps", problem.steps or self.steps) for name, problem in problems.items()}
        return [
            Trial(agent_name, env_name, seed, agent, problem, self.protocol, steps[env_name])
            for seed in seeds
            for env_name, problem in problems.items()
            for agent_name, agent in self.agents.items()
        ]

    def _run(
        self,
        trials: list[Trial],
        store: SweepStore,
        given: Executor | None,
        workers: int | None,
        verbose: bool,
        interruption: Interruption,
    ) -> None:
        executor = given or LocalProcesses(workers or usual_workers())
        folder = Path(self.folder).expanduser().resolve() / folder_name(self.name)
        is_alone = len(trials) == 1  # It then shows its own progress.
        running: dict[Future, tuple[Trial, Placement]] = {}
        try:
            for trial in trials:
                run_id = store.schedule(trial)
                # A trial that was deleted from the store gets a new run, and so must not find the old checkpoint.
                own = folder / f"{folder_name(trial.name)}-{run_id[:6]}"
                where = store.uri, self.experiment or self.name, run_id
                place = Placement(own, *where, self.checkpoint_every, verbose and is_alone, store.settings_like(trial))
                running[_submit(executor, trial, place)] = trial, place
            is_quiet = is_alone or not verbose
            for future in progress_bar(self.name, len(running), "trials", as_completed(running), disable=is_quiet):
                self._record(future, *running[future], store)
                del running[future]
        except BaseException:
            interruption.is_ending = True
            store.hurry()
            raise
        finally:
            for future in running:
                future.cancel()
            if given is None:
                executor.shutdown(cancel_futures=True)
            for future, (trial, place) in running.items():
                self._record(future, trial, place, store, is_stopping=True)

    def _record(
        self, future: Future, trial: Trial, place: Placement, store: SweepStore, is_stopping: bool = False
    ) -> None:
        has_ended = future.done() and not future.cancelled()
        # A scheduler's signal reaches the workers too.
        has_ended = has_ended and not (is_stopping and isinstance(future.exception(), BrokenExecutor))
        if has_ended and (error := future.exception()) is not None:
            store.record_failure(place.run_id, error)
        elif has_ended and (figures := future.result()) is not None:
            store.record(place.run_id, trial, figures)
            if not self.keep_checkpoints:
                (place.folder / "checkpoint.kh").unlink(missing_ok=True)
        else:
            store.record_interruption(place.run_id)

    def _report(self, trials: list[Trial], store: SweepStore) -> pd.DataFrame:
        everything = store.table()
        store.client.set_terminated(store.run_id, "FINISHED" if (everything.state == "finished").all() else "FAILED")
        keys = [(trial.agent_name, trial.env_name, trial.seed) for trial in trials]
        table = everything.set_index(["agent", "env", "seed"]).loc[keys].reset_index()
        if len(failed := table[table.state == "failed"]):
            lines = [f"{row.agent} / {row.env} / {row.seed}: {row.error}" for row in failed.head(20).itertuples()]
            heading = f"{len(failed)} of {len(table)} trials failed. Running the sweep again retries them."
            warnings.warn("\n".join([heading, *lines]), stacklevel=3)
        return table


def usual_workers() -> int:
    # Two keep a GPU busy while either steps its env, and each more takes its share of the card's memory.
    return min(joblib.cpu_count(), 2) if backend.on_gpu() else joblib.cpu_count()


def _submit(executor: Executor, trial: Trial, place: Placement) -> Future:
    """An executor that refuses a trial, as one that cannot be pickled, has failed that trial alone."""
    try:
        return executor.submit(run_trial, trial, place)
    except Exception as error:
        refused: Future = Future()
        refused.set_exception(error)
        return refused
