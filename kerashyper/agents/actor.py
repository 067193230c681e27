"""An agent's policy with the state of one episode."""

from typing import Any

import numpy as np

from kerashyper.agents.run import Run
from kerashyper.envs.drivers import single_outcome
from kerashyper.envs.memory import Window
from kerashyper.features import Past


class Actor:
    """Plays one episode at a time from plain observations, and keeps what the agent's `memory` needs.

    `agent.actor()` makes one. Any number of them can share an agent, on any threads.

    Attributes:
        state: All that it remembers, or None before an episode. It can be pickled, and set on another actor.
    """

    def __init__(self, run: Run, n_stacked: int, explore: bool) -> None:
        self._run = run
        self._n_stacked = n_stacked
        self._explore = explore
        self.state: dict[str, Any] | None = None

    def reset(self) -> None:
        """Begin a new episode."""
        self.state = None

    def act(self, observation: object, reward: float | None = None, *, action_mask: object = None) -> Any:
        """Return the action for the episode's next observation. Input that is refused leaves the state as it was.

        Args:
            reward: What the last action was paid. A memory of 16 or more needs it after the first step.
            action_mask: 1 for each action that is allowed.
        """
        run = self._run
        state = self.state or {}
        frames = None
        if self._n_stacked > 1:
            window = Window(run.task.observation_space, self._n_stacked)
            window.frames.extend(state.get("frames", ()))
            observation = window.pushed(observation)
            frames = window.frames
        outcome = single_outcome(observation, {"action_mask": action_mask}, 0.0 if reward is None else reward)
        seen = run.check(outcome)
        assert seen is not None
        past = None
        if state and run.features.memory:
            if reward is None:
                raise ValueError(
                    "This agent remembers rewards, so `act` needs the last action's `reward`. "
                    "If this is a new episode, call `reset` first."
                )
            past = Past(state["encoded"][-1], state["action"], outcome.rewards)
        seen.encoded = run.features.added_to(seen.encoded, past)
        with run.locks.acting:
            if self._explore:
                indices = state["indices"] if state else run.policy.draw_index(run.rngs["acting"])
                run.policy.look(seen)
                code = run.policy.explore_once(seen, indices, True, run.rngs["acting"])
            else:
                indices = None
                code = run.policy.greedy(seen)[0]
        self.state = {"encoded": seen.encoded, "action": np.array([code]), "indices": indices, "frames": frames}
        return run.actions.decode(code)

    def q_values(self) -> tuple[np.ndarray, np.ndarray]:
        """As the agent's, for the last observation that `act` was given."""
        if self.state is None:
            raise ValueError("There is no observation yet. Call `act` first.")
        with self._run.locks.acting:
            means, spreads = self._run.policy.moments(self.state["encoded"])
        return means[0], spreads[0]
