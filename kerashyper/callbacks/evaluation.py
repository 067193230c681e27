"""Evaluating as training goes."""

import math

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.agents.hooks import Callback
from kerashyper.callbacks.side_tasks import warning_on_failure
from kerashyper.envs.source import EnvLike
from kerashyper.runtime import archive
from kerashyper.runtime.archive import FilePath


class Evaluation(Callback):
    """Scores the agent every so many steps, and appends the result to `agent.evaluations_`.

    If an evaluation or a save fails, it warns, and training goes on.

    Args:
        env: As for `agent.evaluate`.
        every: Steps between evaluations.
        episodes: Episodes in each.
        explore: Act on sampled value functions instead of on the mean.
        best_path: Keep the best agent so far here, without its replay. A resumed run remembers its best.
        stop_at: End training once the mean return reaches this, to within rounding.
        seed: Play the same episodes each time.
    """

    def __init__(
        self,
        env: EnvLike | None = None,
        *,
        every: int = 10_000,
        episodes: int = 10,
        explore: bool = False,
        best_path: FilePath | None = None,
        stop_at: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.env = env
        self.explore = explore
        self.best_path = best_path
        self.seed = seed
        self.every = checks.whole("every", every)
        self.episodes = checks.whole("episodes", episodes)
        self.stop_at = None if stop_at is None else checks.number("stop_at", stop_at, low=-math.inf)

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self._round = agent.n_steps_ // self.every
        self._unsaved_steps: set[float] = set()
        # An env that cannot be made, or a wrong path, should fail before training does any work.
        with agent.state_.connection.another(self.env, agent.state_.task):
            pass
        if self.best_path is not None:
            archive.check_writable(self.best_path)

    def on_step(self, agent: Agent) -> None:
        if agent.n_steps_ // self.every != self._round:
            self._round = agent.n_steps_ // self.every
            with warning_on_failure(f"The evaluation at step {agent.n_steps_} failed"):
                self._evaluate(agent)

    def _evaluate(self, agent: Agent) -> None:
        step = agent.n_steps_
        score = agent.score(self.env, episodes=self.episodes, explore=self.explore, seed=self.seed)
        is_best = all(score > each["return"] for each in agent.evaluations_ if each["step"] not in self._unsaved_steps)
        agent.evaluations_.append({"step": step, "episodes": agent.n_episodes_, "return": score})
        if is_best and self.best_path is not None:
            self._unsaved_steps.add(step)
            with warning_on_failure(f"The best agent was not saved at step {step}"):
                agent.save(self.best_path, replay=False)
                self._unsaved_steps.remove(step)
        if self.stop_at is not None and (score >= self.stop_at or math.isclose(score, self.stop_at)):
            agent.stop()
