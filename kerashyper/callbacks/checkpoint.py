"""Saving as training goes."""

import math
import warnings
from contextlib import suppress
from pathlib import Path

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.agents.hooks import Callback
from kerashyper.callbacks.side_tasks import warning_on_failure
from kerashyper.runtime import archive
from kerashyper.runtime.archive import FilePath


class Checkpoint(Callback):
    """Saves the whole agent, atomically, every so many steps and when training ends for any reason.

    A run resumes exactly from an episode's end, so a save waits for one, for at most half of `every`.
    If a save fails, as on a full disk, it warns, the last good file stays, and training goes on.

    Args:
        path: The file, which each save replaces.
        every: Steps between saves.
        replay: Include the replay.
        resume: If the file exists, `fit` goes on from it, until the run has `steps` steps in all.
        overwrite: Replace even a run that has more steps than this one. Otherwise `run.kh` is left alone, and saves
            go to `run.new.kh`, until this run has caught up.
    """

    def __init__(
        self, path: FilePath, every: int = 50_000, *, replay: bool = True, resume: bool = False, overwrite: bool = False
    ) -> None:
        self.path = Path(path).expanduser()
        self.every = checks.whole("every", every)
        self.replay = replay
        self.resume = checks.flag("resume", resume)
        self.overwrite = checks.flag("overwrite", overwrite)

    def saved_run(self) -> Path | None:
        return self.path if self.resume and self.path.is_file() else None

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        archive.check_writable(self.path)
        self._saved_at = agent.n_steps_
        self._steps_there = 0 if self.overwrite else _steps_in(self.path)
        self._beside = self.path.with_name(f"{self.path.stem}.new{self.path.suffix}")
        self._is_beside = False
        if self._steps_there > agent.n_steps_:
            warnings.warn(
                f"{self.path} holds a run of {self._steps_there:,} steps, so saves go to {self._beside.name} until "
                "this one is as long. Give the Checkpoint `resume=True` to go on with that run, or `overwrite=True`.",
                stacklevel=2,
            )
        elif not self.path.exists():
            agent.save(self.path, replay=self.replay)

    def on_step(self, agent: Agent) -> None:
        step = agent.n_steps_
        overdue = step - (self._saved_at // self.every + 1) * self.every
        if overdue >= 0 and (agent.history_["step"][-1:] == [step] or overdue >= self.every // 2):
            self._save(agent)

    def on_fit_end(self, agent: Agent, error: BaseException | None) -> None:
        self._save(agent)

    def _save(self, agent: Agent) -> None:
        self._saved_at = agent.n_steps_
        is_behind = agent.n_steps_ < self._steps_there
        if not math.isfinite(getattr(agent, "loss_", 0)):
            return  # Weights that have diverged must not replace good ones.
        with warning_on_failure(f"No checkpoint was written at step {agent.n_steps_}"):
            agent.save(self._beside if is_behind else self.path, replay=self.replay)
            if self._is_beside and not is_behind:
                self._beside.unlink(missing_ok=True)
            self._is_beside = is_behind


def _steps_in(path: Path) -> int:
    """0 where there is no run to lose."""
    with suppress(OSError, ValueError), path.open("rb") as file, archive.reading(file, str(path)) as reader:
        counters = reader.manifest["fitted"]["counters"]
        return counters.get("trainer", counters)["n_steps"]  # Versions 1 and 2 group them.
    return 0
