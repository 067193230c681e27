"""Several copies of an Atari game, emulated on other threads while the agent learns."""

from typing import Any

import joblib
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from kerashyper.envs.atari import FRAME_STACK, GAME_OPTIONS
from kerashyper.envs.drivers import Outcomes, VectorDriver
from kerashyper.envs.members import Env
from kerashyper.spaces.actions import Actions

NO_LIMIT = 2**31 - 1


def emulator_options(env: Env) -> dict[str, Any] | None:
    """The arguments with which ALE's vector env gives the frames of `env`, made from an id, if there are such."""
    spec = env.unwrapped.spec
    if spec is None or spec.entry_point != "ale_py.env:AtariEnv" or env.spec is None or env.spec.max_episode_steps:
        return None
    options = {name: value for name, value in spec.kwargs.items() if value is not None and name != "frameskip"}
    if options.pop("obs_type", "rgb") == "ram" or not set(options) <= set(GAME_OPTIONS):
        return None
    # To a single env, 0 frames or none is no limit. To the vector env, 0 ends every step.
    limit = options.get("max_num_frames_per_episode") or NO_LIMIT
    return {"repeat_action_probability": 0.25} | options | {"max_num_frames_per_episode": limit}


class Games(AtariVectorEnv):
    """`send` starts a step, and `step` waits for it. A game's first frame fills its stack, as in a single env."""

    _is_running = False

    def send(self, actions: np.ndarray) -> None:
        super().send(actions)
        self._is_running = True

    def reset(self, **options: Any) -> tuple:
        if self._is_running:
            self.step(None)
        self._ages = np.zeros(self.num_envs, int)
        observations, info = super().reset(**options)
        return self._filled(observations), info

    def step(self, _: object) -> tuple:
        self._is_running = False
        observations, rewards, terminated, truncated, info = self.recv()
        self._ages += 1
        observations = self._filled(observations)
        self._ages[terminated | truncated] = -1  # The next step is the reset.
        return observations, rewards, terminated, truncated, info

    def _filled(self, stacks: np.ndarray) -> np.ndarray:
        for lane in np.flatnonzero(self._ages < FRAME_STACK - 1):
            first = FRAME_STACK - 1 - self._ages[lane]
            stacks[lane, :first] = stacks[lane, first]
        return stacks


class Emulators:
    """A driver with two groups of games that take turns: one is emulated while the agent handles the other.

    `step` takes the actions of the `waiting` lanes, and returns the outcomes of the other group's last actions.
    """

    # The user asked for one env, so callbacks and `steps` still see every single step.
    steps_at_once = 1

    def __init__(self, options: dict[str, Any], count: int, seed: int) -> None:
        self._size = count // 2
        threads = max(joblib.cpu_count() - 1, 1)
        options = options | {"num_envs": self._size, "num_threads": min(threads, self._size), "reward_clipping": False}
        self._games = [Games(**options) for _ in range(2)]
        self._drivers = [VectorDriver(games, seed + turn * self._size) for turn, games in enumerate(self._games)]
        self._turn = 0
        self._other_is_running = False
        self.n_lanes = 2 * self._size

    @property
    def waiting(self) -> np.ndarray:
        return np.arange(self._turn * self._size, (self._turn + 1) * self._size)

    def starts(self) -> Outcomes | None:
        return self._numbered(self._drivers[self._turn].starts())

    def step(self, codes: np.ndarray, actions: Actions) -> Outcomes | None:
        self._games[self._turn].send(actions.decode_batch(codes))
        self._turn = 1 - self._turn
        was_running = self._other_is_running
        self._other_is_running = True
        return self._numbered(self._drivers[self._turn].step(codes, actions)) if was_running else None

    def _numbered(self, outcomes: Outcomes | None) -> Outcomes | None:
        return outcomes and outcomes._replace(lanes=self.waiting[outcomes.lanes])

    def abandon(self) -> None:
        for driver in self._drivers:
            driver.abandon()
        self._other_is_running = False

    def generator_state(self) -> None:
        return None
