"""Stable-Baselines3 as a peer. Its own defaults are meant for a million steps, so short runs have other settings."""

import sys
import time
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

NAMES = ("SB3-DQN", "SB3-PPO", "SB3-SAC")
ATARI_STEPS = 10_000_000  # The zoo's schedules are shares of this, however early a run is cut.
LAST_GAMES = 20

_SHORT = {
    "SB3-DQN": {
        "learning_rate": 2e-3,
        "batch_size": 128,
        "learning_starts": 500,
        "target_update_interval": 50,
        "exploration_fraction": 0.3,
    },
    "SB3-PPO": {"n_steps": 512, "batch_size": 128, "learning_rate": 1e-3},
    "SB3-SAC": {},
}
_HER: dict[str, Any] = {"gamma": 0.95, "learning_rate": 1e-3, "learning_starts": 1000}
# SAC's are the zoo's for FetchReach. The zoo has no DQN with hindsight replay.
_WITH_GOALS = {
    "SB3-SAC": _HER | {"policy_kwargs": {"net_arch": [64, 64]}},
    "SB3-DQN": {
        **_HER,
        "batch_size": 128,
        "train_freq": 1,
        "target_update_interval": 200,
        "exploration_fraction": 1e-9,
        "exploration_final_eps": 0.1,
        "policy_kwargs": {"net_arch": [256]},
    },
}

# As published by RL Baselines3 Zoo, which tuned DQN's for 50,000, 120,000 and 100,000 steps.
_DQN_ENVS = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1")
_DQN_VALUES: dict[str, tuple] = {
    "learning_rate": (2.3e-3, 4e-3, 6.3e-4),
    "batch_size": (64, 128, 128),
    "buffer_size": (100_000, 10_000, 50_000),
    "learning_starts": (1000, 1000, 0),
    "gamma": (0.99, 0.98, 0.99),
    "target_update_interval": (10, 600, 250),
    "train_freq": (256, 16, 4),
    "gradient_steps": (128, 8, -1),
    "exploration_fraction": (0.16, 0.2, 0.12),
    "exploration_final_eps": (0.04, 0.07, 0.1),
    "policy_kwargs": ({"net_arch": [256, 256]},) * 3,
}
_ZOO: dict[str, dict[str, dict[str, Any]]] = {
    "SB3-DQN": {env: {name: values[n] for name, values in _DQN_VALUES.items()} for n, env in enumerate(_DQN_ENVS)},
    "SB3-PPO": {},
    "SB3-SAC": {
        "Pendulum-v1": {"learning_rate": 1e-3},
        "MountainCarContinuous-v0": {
            "buffer_size": 50_000,
            "batch_size": 512,
            "ent_coef": 0.1,
            "train_freq": 32,
            "gradient_steps": 32,
            "gamma": 0.9999,
            "tau": 0.01,
            "learning_starts": 0,
            "use_sde": True,
            "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
        },
        "LunarLanderContinuous-v3": {
            "learning_rate": 7.3e-4,
            "tau": 0.01,
            "learning_starts": 10_000,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
    },
}


def import_sb3() -> ModuleType:
    try:
        import stable_baselines3
    except ImportError:
        sys.exit('This comparison needs Stable-Baselines3. Run `pip install ".[benchmarks]"`.')
    return stable_baselines3


def _has_goals(env: gymnasium.Env) -> bool:
    return isinstance(env.observation_space, spaces.Dict) and "desired_goal" in env.observation_space.spaces


def can_play(name: str, env: gymnasium.Env) -> bool:
    if isinstance(env.action_space, spaces.MultiDiscrete) and env.action_space.nvec.prod() > 1024:
        return False
    is_continuous = isinstance(env.action_space, spaces.Box)
    return is_continuous == (name == "SB3-SAC") and (name in _WITH_GOALS or not _has_goals(env))


def adapted(env: gymnasium.Env) -> gymnasium.Env:
    """With one Box to observe, unless there are goals, and one Discrete in place of several."""
    if isinstance(space := env.action_space, spaces.MultiDiscrete):
        joint = spaces.Discrete(int(space.nvec.prod()))
        env = wrappers.TransformAction(env, lambda action: np.unravel_index(action, space.nvec), joint)
    return env if _has_goals(env) else wrappers.FlattenObservation(env)


def make_model(name: str, env: gymnasium.Env, seed: int) -> Any:
    """With hindsight replay where there are goals."""
    sb3 = import_sb3()
    kind = getattr(sb3, name.removeprefix("SB3-"))
    if _has_goals(env):
        return kind("MultiInputPolicy", env, seed=seed, replay_buffer_class=sb3.HerReplayBuffer, **_WITH_GOALS[name])
    options = _ZOO[name].get(env.spec.id if env.spec else "", _SHORT[name])
    return kind("MlpPolicy", adapted(env), seed=seed, device="cpu", **options)


def play_atari(name: str, game: str, seed: int, sticky: float, steps: int, minutes: float) -> dict[str, float]:
    """Train DQN or PPO with the zoo's settings, for so many steps or core-minutes. The score is of its last games."""
    sb3 = import_sb3()
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    began = time.process_time()
    options = {"frameskip": 1, "repeat_action_probability": sticky}
    env = VecFrameStack(make_atari_env(f"ALE/{game}-v5", 1 if name == "SB3-DQN" else 8, seed, env_kwargs=options), 4)
    if name == "SB3-DQN":
        schedule = {"learning_starts": 100_000, "target_update_interval": 1000, "exploration_final_eps": 0.01}
        model = sb3.DQN("CnnPolicy", env, buffer_size=100_000, **schedule, seed=seed)
    else:
        falling = {"learning_rate": lambda left: 2.5e-4 * left, "clip_range": lambda left: 0.1 * left}
        model = sb3.PPO("CnnPolicy", env, n_steps=128, batch_size=256, n_epochs=4, ent_coef=0.01, **falling, seed=seed)
    scores: list[float] = []

    def goes_on(scope: dict, _: dict) -> bool:
        scores.extend(info["episode"]["r"] for info in scope["infos"] if "episode" in info)
        return time.process_time() - began < 60 * minutes and model.num_timesteps < steps

    model.learn(ATARI_STEPS, callback=goes_on)
    return {
        "steps": model.num_timesteps,
        "core_minutes": round((time.process_time() - began) / 60, 1),
        "games": len(scores),
        "training_score": float(np.mean(scores[-LAST_GAMES:] or np.nan)),
    }
