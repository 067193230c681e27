"""Operations problems with dense, noisy rewards. None terminates: a time limit ends each episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Operation(gymnasium.Env):
    """The observation is `state`, which `advance` changes."""

    start: tuple[float, ...]
    length = 100

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = np.array(self.start, np.float32)
        self.time = 0
        return self.state, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        state, reward = self.advance(self.np_random, action)
        self.state = np.array(state, np.float32).ravel()
        self.time = self.time + 1
        return self.state, float(reward), False, self.time >= self.length, {}

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        raise NotImplementedError


class Stock(Operation):
    """Two products, ordered in packs of 3 that take two days to arrive. Storage, orders and lost sales all cost."""

    observation_space = spaces.Box(0, 60, (6,))  # For each: on the shelf, due tomorrow, and due the day after.
    action_space = spaces.MultiDiscrete([6, 6])
    start = (12, 6, 6, 8, 3, 3)

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        units = self.state.reshape(2, 3)
        orders = 3.0 * np.asarray(action)
        left = units[:, 0] - rng.poisson([7, 4])
        cost = 2 * left.clip(0).sum() + 25 * (-left).clip(0).sum() + 8 * orders.sum() + 10 * (orders > 0).sum()
        return np.column_stack([np.minimum(left.clip(0) + units[:, 1], 60), units[:, 2], orders]), -cost


class Queue(Operation):
    """Choose how many of four servers are on. Arrivals switch between a quiet and a busy rate."""

    observation_space = spaces.Box(0, 50, (3,))  # The queue, whether it is busy, and the servers that are on.
    action_space = spaces.Discrete(5)
    start = (0, 0, 1)

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        waiting, is_busy, servers = self.state
        waiting = waiting + rng.poisson(5 if is_busy else 1.5)
        served = min(waiting, rng.poisson(1.6 * action))
        reward = 3 * served - 2.5 * action - 0.4 * (waiting - served) - abs(action - servers)
        return [min(waiting - served, 50), is_busy != (rng.random() < 0.08), action], reward


class Pricing(Operation):
    """Set one of seven prices. Customers get used to low ones. Other sales add about 2,000 a day."""

    observation_space = spaces.Box(0, 30, (2,))  # The price that customers expect, and the size of the market.
    action_space = spaces.Discrete(7)
    start = (12, 20)

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        (expected, market) = self.state
        price = 6 + 3 * action
        sales = rng.poisson(2 * market / (1 + np.exp((price - 0.7 * expected - 3) / 2)))
        market = np.clip(market + 0.1 * (20 - market) + 2 * rng.standard_normal(), 5, 30)
        return [0.8 * expected + 0.2 * price, market], 2000 + (price - 5) * sales


class Maintenance(Operation):
    """Run, service or replace a machine whose wear raises its running cost and its chance of breaking."""

    observation_space = spaces.Box(0, 200, (2,))  # Wear and age.
    action_space = spaces.Discrete(3)
    start = (0, 0)

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        wear, age = self.state * [(1, 1), (0.4, 1), (0, 0)][action]
        cost = 20 + (0, 25, 120)[action] + 2 * wear + 3 * rng.standard_normal()
        if rng.random() < (wear / 40) ** 3:
            return [0, 0], -cost - 400
        return [wear + rng.exponential(1 + age / 15), age + 1], -cost


class Battery(Operation):
    """Buy or sell energy at a price that follows the hour of the day, with noise."""

    observation_space = spaces.Box(-200, 200, (4,))  # The charge, the price, and the hour as a sine and a cosine.
    action_space = spaces.Discrete(3)
    start = (0, 50, 0, 1)
    length = 96

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        charge, price, *_ = self.state
        bought = np.clip(action - 1, -charge, 6 - charge)
        angle = 2 * np.pi * (self.time + 1) / 24
        following = 50 + 20 * np.sin(angle) + 8 * rng.standard_normal()
        return [charge + bought, following, np.sin(angle), np.cos(angle)], -bought * price - 3 * abs(bought)


class Heating(Operation):
    """Heat a greenhouse through a slow radiator. The crop is worth 500 an hour at 21 degrees."""

    observation_space = spaces.Box(-50, 100, (3,))  # The temperatures inside, of the radiator, and outside.
    action_space = spaces.Discrete(4)
    start = (15, 15, 5)

    def advance(self, rng: np.random.Generator, action: Any) -> tuple[Any, float]:
        inside, radiator, outside = self.state
        flow = 0.2 * (radiator - inside)
        inside += 0.5 * flow + 0.1 * (outside - inside)
        outside += 0.05 * (8 - outside) + rng.standard_normal()
        reward = 500 - 2 * abs(inside - 21) - action + rng.standard_normal()
        return [inside, radiator - flow + 1.6 * action, outside], reward
