"""Small envs and helpers for the tests."""

import os
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
from gymnasium import spaces

from kerashyper import HyperFQI
from kerashyper.agents import NeuralAgent
from kerashyper.runtime.archive import flatten

QUICK = {"learning_starts": 32, "batch_size": 8, "updates_per_step": 1, "updates_per_call": 2, "random_state": 0}
SEA = "kerashyper/DeepSea-v0"
TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))


def usual_env(kind):
    return "CartPole-v1" if issubclass(kind, NeuralAgent) else "FrozenLake-v1"


def fitted(env=None, steps=64, kind=HyperFQI, callbacks=(), **settings):
    quick = QUICK if issubclass(kind, NeuralAgent) else {"random_state": 0, "horizon": 10}
    agent = kind(usual_env(kind) if env is None else env, **quick | settings)
    return agent.fit(steps=steps, verbose=False, callbacks=callbacks)


def collector(env=None, steps=64, kind=HyperFQI, **settings):
    """An agent that is still warming up, so that nothing has to be compiled."""
    return fitted(env, steps, kind, **settings | ({"learning_starts": 10**6} if issubclass(kind, NeuralAgent) else {}))


def everything(agent):
    return flatten(agent.state_.arrays(with_replay=True))


def assert_same_state(first, second):
    first = everything(first)
    second = everything(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def stored(agent):
    """Every transition, oldest first, with returns and discounts as flat arrays."""
    replay = agent.state_.replay
    settings = agent.state_.settings.at(agent.n_steps_)
    batch = replay.transitions_at(replay.oldest_first(), settings.n_step, settings.gamma)
    return batch._replace(returns=batch.returns[:, 0], discounts=batch.discounts[:, 0])


def run_python(code, *args, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


class Sampled(gymnasium.Env):
    """Observes random members of any space, and insists on valid actions."""

    def __init__(self, observation_space=None, action_space=None, length=5):
        self.observation_space = spaces.Box(-1, 1, (3,)) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length = length
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.time += 1
        return self.observation_space.sample(), 1.0, self.time == self.length, False, {}


class Clock(gymnasium.Env):
    """Observes (episode, time), and pays the time. Even episodes terminate and odd ones are truncated."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=4, first_episode=0):
        self.length = length
        self.episode = first_episode - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode = self.episode + 1
        self.time = 0
        return np.array([self.episode, 0], np.float32), {}

    def step(self, action):
        self.time += 1
        ended = self.time == self.length
        odd = self.episode % 2 == 1
        return (np.array([self.episode, self.time], np.float32), float(self.time), ended and not odd, ended and odd, {})


class Altered(gymnasium.Wrapper):
    """Passes each step's results, as a list, and the step's number through `change`."""

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change
        self.count = 0

    def step(self, action):
        self.count += 1
        return self.change(list(self.env.step(action)), self.count)


class Cue(gymnasium.Env):
    """One-step episodes that pay 1 for naming the cue, which `show` turns into an observation."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation_space, show):
        self.observation_space = observation_space
        self.show = show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue, self.np_random), {}

    def step(self, action):
        return self.show(self.cue, self.np_random), float(action == self.cue), True, False, {}
