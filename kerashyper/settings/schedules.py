"""Settings that change as a run goes on."""

from dataclasses import dataclass

from kerashyper import checks


@dataclass(frozen=True)
class Schedule:
    """A `gamma`, `n_step`, `learning_rate` or `updates_per_step` that moves in a straight line, and then stays.

    ```python
    HyperFQI("CartPole-v1", n_step=Schedule(10, 3, steps=10_000))
    ```

    Args:
        start: The value at the agent's first step.
        end: The value from `steps` on. An `n_step` is rounded on the way.
        steps: Counted as `n_steps_` is, so a resumed run goes on where it was.
    """

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        ends = {name: checks.number(name, getattr(self, name)) for name in ("start", "end")}
        vars(self).update(ends, steps=checks.whole("steps", self.steps))


def value_at(setting: float | Schedule, step: int) -> float:
    if not isinstance(setting, Schedule):
        return setting
    return setting.end + (setting.start - setting.end) * max(1 - step / setting.steps, 0)
