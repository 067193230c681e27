"""Tasks for `recipes.logs`, each with a good and a middling rule, and logs of those rules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

QUALITIES = {"random": 1.0, "middling": 0.3, "good": 0.02}  # The chance of a random action.


class Stock(gymnasium.Env):
    """Two products, ordered in packs of 3 that take two days to arrive. Storage, orders and lost sales all cost."""

    observation_space = spaces.Box(0, 60, (6,))  # For each: on the shelf, due tomorrow, and due the day after.
    action_space = spaces.MultiDiscrete([6, 6])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.units, self.day = np.array([[12.0, 6, 6], [8, 3, 3]]), 0
        return self.units.ravel().astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        orders, left = 3.0 * np.asarray(action), self.units[:, 0] - self.np_random.poisson([7, 4])
        cost = 2 * left.clip(0).sum() + 25 * (-left).clip(0).sum() + 8 * orders.sum() + 10 * (orders > 0).sum()
        shelf = np.minimum(left.clip(0) + self.units[:, 1], 60)
        self.units, self.day = np.column_stack([shelf, self.units[:, 2], orders]), self.day + 1
        return self.units.ravel().astype(np.float32), -float(cost), False, self.day >= 100, {}


class Queue(gymnasium.Env):
    """Choose how many of four servers are on. Arrivals switch between a quiet and a busy rate."""

    observation_space = spaces.Box(0, 50, (3,))  # The queue, whether it is busy, and the servers that are on.
    action_space = spaces.Discrete(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = np.array([0, 0, 1], np.float32), 0
        return self.state, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        rng, (waiting, is_busy, servers) = self.np_random, self.state
        served = min(waiting := waiting + rng.poisson(5 if is_busy else 1.5), rng.poisson(1.6 * action))
        reward = 3 * served - 2.5 * action - 0.4 * (waiting - served) - abs(action - servers)
        self.state = np.array([min(waiting - served, 50), is_busy != (rng.random() < 0.08), action], np.float32)
        self.time += 1
        return self.state, float(reward), False, self.time >= 100, {}


def _order_up_to(levels: list[int]) -> Callable:
    return lambda x: ((levels - np.reshape(x, (2, 3)).sum(axis=1)) / 3).round().clip(0, 5).astype(int)


def _swing_up(gain: float) -> Callable:
    def rule(x: np.ndarray) -> np.ndarray:
        angle, energy = np.arctan2(x[1], x[0]), x[2] ** 2 / 2 + 15 * (x[0] - 1)
        torque = -10 * angle - 2 * x[2] if x[0] > 0.85 else -np.sign(x[2] + 1e-9) * energy
        return np.clip([torque], -2 * gain, 2 * gain).astype(np.float32)

    return rule


class LoggedTask(NamedTuple):
    make: Callable[[], gymnasium.Env]
    good: Callable
    middling: Callable

    def logger(self, quality: str, seed: int) -> Callable:
        rule, rng, space = getattr(self, quality, None), np.random.default_rng([seed, 3]), self.make().action_space
        space.seed(seed)
        return lambda x: space.sample() if rule is None or rng.random() < QUALITIES[quality] else rule(x)

    def log(self, quality: str, seed: int, n_rows: int) -> dict[str, Any]:
        env, policy, rows = self.make(), self.logger(quality, seed), []
        observation, _ = env.reset(seed=seed)
        for _ in range(n_rows):
            after, reward, terminated, truncated, _ = env.step(action := policy(observation))
            rows.append((observation, action, reward, after, terminated, truncated))
            observation = env.reset()[0] if terminated or truncated else after
        names = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


TASKS = {
    "Stock": LoggedTask(Stock, _order_up_to([30, 19]), _order_up_to([40, 12])),
    "CartPole": LoggedTask(
        lambda: gymnasium.make("CartPole-v1"),
        lambda x: int(np.dot(x, [0.05, 0.15, 1.5, 0.5]) > 0),
        lambda x: int(x[2] + 0.02 * x[3] > 0),
    ),
    "Pendulum": LoggedTask(lambda: gymnasium.make("Pendulum-v1"), _swing_up(1), _swing_up(0.4)),
    # The defaults were chosen without these.
    "Queue": LoggedTask(Queue, lambda x: int(min(1 + 2 * x[1] + x[0] // 3, 4)), lambda x: 4 if x[0] > 12 else 1),
    "Acrobot": LoggedTask(
        lambda: gymnasium.make("Acrobot-v1"), lambda x: 2 * int(x[5] > 0), lambda x: 2 * int(x[4] < -0.5)
    ),
}
