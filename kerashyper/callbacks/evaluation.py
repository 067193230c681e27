"""Evaluating as training goes."""

import math
from typing import Any

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.agents.hooks import Callback
from kerashyper.archive import FilePath


class Evaluation(Callback):
    """Scores the agent every so many steps, and appends the result to `agent.evaluations_`.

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
        env: Any = None,
        *,
        every: int = 10_000,
        episodes: int = 10,
        explore: bool = False,
        best_path: FilePath | None = None,
        stop_at: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.env, self.explore, self.best_path, self.seed = env, explore, best_path, seed
        self.every, self.episodes = checks.whole("every", every), checks.whole("episodes", episodes)
        self.stop_at = None if stop_at is None else checks.number("stop_at", stop_at, low=-math.inf)

    def on_fit_begin(self, agent: Agent, steps: int) -> None:
        self._round = agent.n_steps_ // self.every
        # An env that cannot be made should fail before training does any work.
        with agent.state_.connection.another(self.env, agent.state_.task):
            pass

    def on_step(self, agent: Agent) -> None:
        if agent.n_steps_ // self.every == self._round:
            return
        self._round = agent.n_steps_ // self.every
        score = agent.score(self.env, episodes=self.episodes, explore=self.explore, seed=self.seed)
        is_best = all(score > earlier["return"] for earlier in agent.evaluations_)
        agent.evaluations_.append({"step": agent.n_steps_, "episodes": agent.n_episodes_, "return": score})
        if is_best and self.best_path is not None:
            agent.save(self.best_path, replay=False)
        if self.stop_at is not None and (score >= self.stop_at or math.isclose(score, self.stop_at)):
            agent.stop()
