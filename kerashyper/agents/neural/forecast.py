"""The value that an episode was expected to have, beside what it came to."""

from dataclasses import dataclass


@dataclass(slots=True)
class Forecast:
    predicted_value: float
    spread: float
    realised_value: float = 0.0
    discount: float = 1.0

    def add(self, reward: float, gamma: float) -> None:
        """`gamma` is 0 for a terminal step."""
        self.realised_value += self.discount * reward
        self.discount *= gamma

    def figures(self, value_left: float) -> dict[str, float]:
        """`value_left` stands for the rewards that a time limit has cut off."""
        realised = self.realised_value + self.discount * value_left
        return {"predicted_value": self.predicted_value, "realised_value": realised, "spread": self.spread}
