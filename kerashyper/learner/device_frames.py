"""A copy of the replay's pictures on the device, so that a batch crosses to it as row numbers."""

from contextlib import suppress

import numpy as np

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.replay import Replay

MOST_ROWS = 2**24  # Row numbers travel as float32.
CHUNK = 64
MOST_SHARE = 0.5  # Of the free memory. The rest is for the update, and for other workers.


class DeviceFrames:
    """The replay keeps its own copy, from which it is saved, and tells which rows it has written."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._tensor = None
        self._fits = True

    def updated(self) -> Tensor | None:
        """None if the device has no room for them. Batches then carry their own pictures."""
        replay = self._replay
        column = self._replay.rows["observation_0"]
        if self._fits and (self._tensor is None or self._tensor.shape[0] != len(column)):
            self._tensor = None  # So that the old copy is freed first.
            if len(column) <= MOST_ROWS and column.nbytes <= MOST_SHARE * backend.free_memory():
                with suppress(Exception):  # Each backend has its own error for a card that another process has filled.
                    self._tensor = backend.to_device(column)
            self._fits = self._tensor is not None
            replay.rows.written = [] if self._fits else None
        if not self._fits:
            return None
        written = replay.rows.written or []
        replay.rows.written = []
        for start in range(0, len(written), CHUNK):
            # Each size is compiled anew, so a short chunk repeats its rows.
            rows = np.resize(np.array(written[start : start + CHUNK], np.int32), CHUNK)
            self._tensor = backend.write_rows(self._tensor, rows, column[rows])
        return self._tensor
