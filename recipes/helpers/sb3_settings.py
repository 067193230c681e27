"""Settings for Stable-Baselines3 on small tasks. Its own defaults are meant for a million steps."""

from typing import Any

SHORT_DQN = {
    "learning_rate": 2e-3,
    "batch_size": 128,
    "learning_starts": 500,
    "target_update_interval": 50,
    "exploration_fraction": 0.3,
}
SHORT_PPO = {"n_steps": 512, "batch_size": 128, "learning_rate": 1e-3}

# As published by RL Baselines3 Zoo, which tuned them for 50,000, 120,000 and 100,000 steps.
_ZOO_ENVS = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1")
_ZOO_VALUES: dict[str, tuple] = {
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
}
ZOO_DQN: dict[str, dict[str, Any]] = {
    env: {name: values[n] for name, values in _ZOO_VALUES.items()} | {"policy_kwargs": {"net_arch": [256, 256]}}
    for n, env in enumerate(_ZOO_ENVS)
}
