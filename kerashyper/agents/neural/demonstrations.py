"""Demonstrations beside an env: a margin loss on their actions that fades, as in DQfD (Hester and others, 2018)."""

import math
from dataclasses import dataclass

import keras
import numpy as np

from kerashyper.exploration.backups import UNBOUNDED
from kerashyper.replay import Batch, Layout, Replay
from kerashyper.runtime.archive import Json, Reader
from kerashyper.settings import Settings

FIRST_UPDATES = 8000  # On the demonstrations alone, before any step.
FIRST_WEIGHT = 20.0  # The margin's, in those. Fitting their values would otherwise blur the imitation.
WEIGHT = 2.0  # Any more, and a poor demonstration holds the agent back.
BATCH_SHARE = 0.25
FADE_A_STEP = 30
QUICKEST_FADE = 10_000  # In steps of the env.
SLOWEST_FADE = 200_000


@dataclass
class Demonstrations:
    """They have a replay of their own, so they neither age nor, if they have no rewards, pass for experience."""

    replay: Replay
    has_rewards: bool
    given_at: int  # The agent's step count then.

    def strength(self, n_steps: int) -> float:
        """From 1 to 0, after which the agent is free to do better."""
        duration = min(max(FADE_A_STEP * len(self.replay), QUICKEST_FADE), SLOWEST_FADE)
        return max(1 - (n_steps - self.given_at) / duration, 0.0)

    def added_to(
        self, own: Batch | None, shape: tuple[int, int], settings: Settings, n_steps: int, rng: np.random.Generator
    ) -> Batch:
        """`own` with demonstrations in its last rows; or without it, batches of nothing else."""
        n_shown = shape[1] if own is None else math.ceil(BATCH_SHARE * shape[1])
        slots = self.replay.draw(rng, (shape[0], n_shown))
        shown = self.replay.transitions_at(slots, settings.n_step, settings.gamma)
        if own is None:
            return _weighted(shown, FIRST_WEIGHT, self.has_rewards)
        shown = _weighted(shown, WEIGHT * self.strength(n_steps), self.has_rewards)
        own = _weighted(own.without_priors(), 0.0, True)
        shown = shown._replace(is_best=np.zeros_like(shown.imitation), bounds=np.full((*slots.shape, 2), UNBOUNDED))
        for wholes, parts in zip(own, shown, strict=True):
            if wholes is not None:
                for whole, part in zip(keras.tree.flatten(wholes), keras.tree.flatten(parts), strict=True):
                    whole[:, -n_shown:] = part
        return own

    def describe(self) -> Json:
        return {"replay": self.replay.sizes(), "has_rewards": self.has_rewards, "given_at": self.given_at}

    @classmethod
    def restored(cls, described: Json, layout: Layout, reader: Reader) -> "Demonstrations":
        replay = empty_replay(layout, described["replay"]["steps"])
        replay.restore(described["replay"], reader, "demonstrations")
        return cls(replay, described["has_rewards"], described["given_at"])


def empty_replay(layout: Layout, n_steps: int) -> Replay:
    return Replay(layout._replace(with_priors=False), n_steps)


def _weighted(batch: Batch, imitation: float, has_rewards: bool) -> Batch:
    ones = np.ones(batch.returns.shape[:2], np.float32)
    return batch._replace(imitation=imitation * ones, value_weights=has_rewards * ones)
