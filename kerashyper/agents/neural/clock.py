"""The settings as they stand at a run's present step."""

from dataclasses import dataclass

from kerashyper.agents.history import History
from kerashyper.settings import Settings


@dataclass
class Clock:
    """The parts of a run share one, so that a change of settings reaches them all."""

    settings: Settings
    history: History

    def now(self) -> Settings:
        return self.settings.at(self.history.n_steps)

    def value_of(self, name: str) -> float:
        return self.settings.value_at(name, self.history.n_steps)

    @property
    def gamma(self) -> float:
        return self.settings.value_at("gamma", self.history.n_steps)

    @property
    def stride(self) -> int:
        return 1 if isinstance(stride := self.settings.stride, str) else stride

    @property
    def updates_per_call(self) -> int:
        """The target network is synchronized only between calls."""
        return min(self.settings.updates_per_call, self.settings.target_period)
