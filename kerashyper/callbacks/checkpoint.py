"""Saving as training goes."""

import math
import warnings
from pathlib import Path

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.agents.hooks import Callback
from kerashyper.archive import FilePath


class Checkpoint(Callback):
    """Saves the whole agent, atomically, every so many steps and when training ends for any reason.

    A run resumes exactly from an episode's end, so a save waits for one, for at most half of `every`.
    If a save fails, as on a full disk, it warns, the last good file stays, and training goes on.

    Args:
        path: The file, which each save replaces.
        every: Steps between saves.
        replay: Include the replay.
    """

    def __init__(self, path: FilePath, every: int = 50_000, *, replay: bool = True) -> None:
        self.path, self.every, self.replay = Path(path).expanduser(), checks.whole("every", every), replay

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        if self.path.is_dir():
            raise IsADirectoryError(f"The checkpoint's path must name a file, but {self.path} is a folder.")
        self._saved_at = agent.n_steps_
        if not self.path.exists():
            # A path that cannot be written should fail now, not hours in.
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
        if not math.isfinite(getattr(agent, "loss_", 0)):
            return  # Weights that have diverged must not replace good ones.
        try:
            agent.save(self.path, replay=self.replay)
        except OSError as error:
            warnings.warn(f"No checkpoint was written at step {agent.n_steps_}: {error}", stacklevel=2)
