"""How a trial is watched and scored."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kerashyper import checks
from kerashyper.agents import Agent
from kerashyper.callbacks import Callback, Evaluation
from kerashyper.loading import load

FINAL_SEED = 10_000


@dataclass(frozen=True)
class Protocol:
    """By default, the score is the final greedy policy's mean return. Subclass this for any other.

    Args:
        name: Logged with every trial, and shown in every report.
        episodes: Episodes for the final score.
        explore: Evaluate with sampled indices. An agent with no index is evaluated greedily all the same.
        evaluate_every: Steps between the evaluations that make the curve. `None` makes none.
        curve_episodes: Episodes in each of those.
        keep_best: Score the policy that did best in those evaluations, instead of the final one.
    """

    name: str = "final policy"
    episodes: int = 20
    explore: bool = False
    evaluate_every: int | None = None
    curve_episodes: int = 10
    keep_best: bool = False

    def __post_init__(self) -> None:
        checks.whole("episodes", self.episodes)
        checks.whole("curve_episodes", self.curve_episodes)
        if self.evaluate_every is not None or self.keep_best:
            checks.whole("evaluate_every", self.evaluate_every)

    def explores(self, agent: Agent) -> bool:
        return self.explore and "epsilon" not in agent.get_params(deep=False)

    def begin(self, agent: Agent) -> Agent:
        """The agent that a trial with no checkpoint starts from, given the trial's unfitted one."""
        return agent.fit(steps=0, verbose=False)

    def callbacks(self, agent: Agent, folder: Path) -> list[Callback]:
        """What watches training. `folder` is the trial's own, and state that must survive goes in `metadata_`."""
        if self.evaluate_every is None:
            return []
        best_path = folder / "best.kh" if self.keep_best else None
        every = self.evaluate_every
        explore = self.explores(agent)
        return [Evaluation(every=every, episodes=self.curve_episodes, explore=explore, best_path=best_path)]

    def scored_agent(self, agent: Agent, folder: Path) -> Agent:
        if not (self.keep_best and agent.evaluations_):
            return agent
        return load_like(agent, folder / "best.kh")

    def finish(self, agent: Agent, folder: Path) -> dict[str, float]:
        """The trial's final figures, with a `"score"` among them. Files left in `folder / "artifacts"` are logged."""
        with closing(agent.make_env()) as env:
            scored = self.scored_agent(agent, folder)
            return {"score": scored.score(env, episodes=self.episodes, explore=self.explores(agent), seed=FINAL_SEED)}


def load_like(agent: Agent, path: Path) -> Agent:
    """Open a file that an agent like this one saved, with the code that no file holds."""
    own_class = {type(agent).__name__: type(agent)}
    torso = getattr(agent, "torso", None)
    return load(path, env=agent.env, custom_objects=own_class, torso=torso)
