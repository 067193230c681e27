"""Tasks for `recipes.logs`, each with a good and a middling rule, and logs of those rules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from recipes.tasks.operations import Queue, Stock

QUALITIES = {"random": 1.0, "middling": 0.3, "good": 0.02}  # The chance of a random action.


def _order_up_to(levels: list[int]) -> Callable:
    return lambda x: ((levels - np.reshape(x, (2, 3)).sum(axis=1)) / 3).round().clip(0, 5).astype(int)


def _swing_up(gain: float) -> Callable:
    def rule(x: np.ndarray) -> np.ndarray:
        angle = np.arctan2(x[1], x[0])
        energy = x[2] ** 2 / 2 + 15 * (x[0] - 1)
        torque = -10 * angle - 2 * x[2] if x[0] > 0.85 else -np.sign(x[2] + 1e-9) * energy
        return np.clip([torque], -2 * gain, 2 * gain).astype(np.float32)

    return rule


class LoggedTask(NamedTuple):
    make: Callable[[], gymnasium.Env]
    good: Callable
    middling: Callable

    def logger(self, quality: str, seed: int) -> Callable:
        rule = getattr(self, quality, None)
        rng = np.random.default_rng([seed, 3])
        space = self.make().action_space
        space.seed(seed)
        return lambda x: space.sample() if rule is None or rng.random() < QUALITIES[quality] else rule(x)

    def log(self, quality: str, seed: int, n_rows: int) -> dict[str, Any]:
        env = self.make()
        policy = self.logger(quality, seed)
        rows = []
        observation, _ = env.reset(seed=seed)
        for _ in range(n_rows):
            action = policy(observation)
            after, reward, terminated, truncated, _ = env.step(action)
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
