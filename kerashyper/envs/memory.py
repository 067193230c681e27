"""Showing an agent its last few observations, for tasks where one does not tell the state."""

from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation

from kerashyper.envs.atari import is_atari
from kerashyper.envs.source import Env

MOST_MEMORY = 15  # A stack of more vectors could be taken for a picture.


class Memory(FrameStackObservation):
    """Its own class, so that an env from `make_env` is not stacked a second time."""


def remembering(env: Env, memory: int) -> Env:
    if memory == 1 or isinstance(env, Memory):
        return env
    if isinstance(env, VectorEnv):
        raise ValueError("`memory` is for a single env. Wrap each env of a vector in FrameStackObservation instead.")
    if is_atari(env):
        raise ValueError("An Atari game shows its last 4 frames already. Leave out `memory`.")
    if isinstance(env.observation_space, spaces.Dict) and "action_mask" in env.observation_space.spaces:
        raise ValueError('With `memory`, give the mask as info["action_mask"], and not in the observation.')
    return Memory(env, memory)
