"""Transitions from the user's own loop or log."""

from typing import Any

import numpy as np

from kerashyper.agents.trainer import Seen, Trainer
from kerashyper.envs.drivers import Outcome


class Feed:
    """Joins transitions into episodes, for each stream, where one begins exactly as the last one ended."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._last: dict[Any, Seen] = {}

    def add(self, start: Outcome, action: Any, outcome: Outcome) -> None:
        trainer, lane = self._trainer, start.lane
        before, after = trainer.check(start), trainer.check(outcome)
        number = trainer.policy.actions.encode(action)
        assert before is not None
        if before.allowed is not None and not before.allowed[number]:
            raise ValueError(f"The action {action!r} is forbidden by `action_mask`.")
        last = self._last.pop(lane, None)
        if lane not in trainer.lanes or last is None or not all(map(np.array_equal, last.encoded, before.encoded)):
            trainer.begin([start], [before])
        trainer.record([outcome], [after], {lane: number})
        if after is not None and lane in trainer.lanes:
            # The user may reuse their arrays.
            self._last[lane] = after._replace(encoded=[part.copy() for part in after.encoded])
