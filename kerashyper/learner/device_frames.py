"""A copy of the replay's pictures on the device, so that a batch crosses to it as row numbers."""

import numpy as np

from kerashyper import backend
from kerashyper.backend import Tensor
from kerashyper.replay import Replay

MOST_ROWS = 2**24  # Row numbers travel as float32.
CHUNK = 256


class DeviceFrames:
    """The replay keeps its own copy, from which it is saved, and tells which rows it has written."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._tensor = replay, None

    def updated(self) -> Tensor:
        replay, column = self._replay, self._replay.rows["observation_0"]
        if self._tensor is None or self._tensor.shape[0] != len(column):
            if len(column) > MOST_ROWS:
                raise ValueError(f"`replay_on_device` holds at most {MOST_ROWS:,} frames. Lower `buffer_size`.")
            self._tensor = None  # So that the old copy is freed first.
            self._tensor, replay.written = backend.to_device(column), []
        written, replay.written = replay.written or [], []
        for start in range(0, len(written), CHUNK):
            # Each size is compiled anew, so a short chunk repeats its rows.
            rows = np.resize(np.array(written[start : start + CHUNK], np.int32), CHUNK)
            self._tensor = backend.write_rows(self._tensor, rows, column[rows])
        return self._tensor
