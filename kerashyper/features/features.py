"""From encoded observations to all that the network takes."""

from typing import NamedTuple

import numpy as np

from kerashyper.envs.memory import MOST_STACKED
from kerashyper.envs.source import Task
from kerashyper.features.goals import Goals
from kerashyper.features.memory import LongMemory
from kerashyper.settings import Settings
from kerashyper.spaces.actions import DEFAULT_BINS, action_codec
from kerashyper.spaces.observations import Encoded, ObservationCodec, Part


class Past(NamedTuple):
    """The step before each of some observations."""

    vectors: np.ndarray  # With their features.
    actions: np.ndarray  # Codes.
    rewards: np.ndarray


class Features:
    """A task's codecs, and what is appended to an observation's vector: the `goals`' gaps, then the `memory`'s state.

    `parts` describes the result.
    """

    def __init__(self, task: Task, settings: Settings | None = None) -> None:
        self.task = task
        length = settings.memory if settings and settings.memory > MOST_STACKED else 0
        self.observations = codec = ObservationCodec(
            task.observation_space, halves=bool(settings and settings.halve_pictures), as_vector=bool(length)
        )
        self.actions = action_codec(task.action_space, settings.bins if settings else DEFAULT_BINS)
        self.goals = Goals(codec) if settings and settings.hindsight and Goals.are_in(codec) else None
        self.plain_width = codec.parts[-1].shape[0] if codec.parts[-1].kind == "vector" else 0
        is_kept = np.ones(self.plain_width + 1, bool)
        if self.goals:
            # What depends on the desired goal would be wrong once that is replaced.
            is_kept[self.goals.desired] = is_kept[-1] = False
        self.memory = LongMemory(length, codec.parts, self.actions, is_kept) if length else None
        self.n_added = sum(each.width for each in (self.goals, self.memory) if each)
        vector = Part("vector", (self.plain_width + self.n_added,), "float32")
        self.parts = [*codec.parts[: len(codec.images)], vector] if self.n_added else codec.parts

    def added_to(self, encoded: Encoded, past: Past | None = None) -> Encoded:
        """Without a `past`, each observation is its episode's first."""
        if not self.n_added:
            return encoded
        count = len(encoded[0])
        n_pictures = len(self.observations.images)
        pieces = encoded[n_pictures:] + (self.goals.gaps(encoded[-1]) if self.goals else [])
        if memory := self.memory:
            if past is None:
                state, action, reward = (
                    np.zeros((count, width), np.float32) for width in (memory.width, memory.action_table.shape[1], 1)
                )
            else:
                state = past.vectors[:, -memory.width :]
                action = memory.action_signals(past.actions)
                reward = past.rewards.astype(np.float32)[:, None]
            pieces.append(memory.advanced(state, [part.reshape(count, -1) for part in encoded], action, reward))
        return [*encoded[:n_pictures], np.concatenate(pieces, axis=1)]

    def without(self, encoded: Encoded) -> Encoded:
        """What `added_to` was given."""
        if not self.n_added:
            return encoded
        return [*encoded[:-1], encoded[-1][:, : self.plain_width]] if self.plain_width else encoded[:-1]

    @property
    def uncounted(self) -> np.ndarray:
        """The numbers of the vector that say nothing of where the agent is: its goal, and its memory."""
        numbers = np.arange(self.plain_width + self.n_added)
        return np.append(numbers[self.goals.desired if self.goals else slice(0)], numbers[self.plain_width :])

    def scaled_like(self) -> np.ndarray:
        """For each number of the vector, the one whose scale it takes."""
        like = np.arange(self.plain_width + self.n_added)
        if self.goals:
            like[self.goals.desired] = like[self.goals.achieved]
        if self.memory:
            like[-self.memory.width :] = like[-self.memory.width] + self.memory.scaled_like()
        return like
