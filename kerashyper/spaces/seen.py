"""A batch of observations on its way from the envs to the replay."""

from dataclasses import dataclass

import numpy as np

from kerashyper.spaces.observations import Encoded


@dataclass(slots=True)
class Seen:
    """Observations that have passed their checks, with the network's outputs once it has been run.

    For `take` and `put`, rows are distinct and in order. If they are all the rows, nothing is copied.
    """

    encoded: Encoded
    allowed: np.ndarray | None = None
    prior: np.ndarray | None = None
    coefficients: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.encoded[0])

    def mask_at(self, row: int) -> np.ndarray | None:
        return None if self.allowed is None else self.allowed[row]

    def take(self, rows: np.ndarray) -> "Seen":
        if len(rows) == len(self.encoded[0]):
            return Seen(self.encoded, self.allowed, self.prior, self.coefficients)
        return self.pick(rows)

    def pick(self, rows: np.ndarray) -> "Seen":
        """A copy of any rows, in any order."""
        optional = self.allowed, self.prior, self.coefficients
        picked = [None if each is None else each.take(rows, 0) for each in optional]
        return Seen([part.take(rows, 0) for part in self.encoded], *picked)

    def put(self, rows: np.ndarray, seen: "Seen") -> None:
        """Replace these rows. That may change an earlier `take` of all the rows."""
        if len(rows) == len(self.encoded[0]):
            self.encoded = seen.encoded
            self.allowed = seen.allowed
            self.prior = seen.prior
            self.coefficients = seen.coefficients
            return
        for own, new in zip(self.encoded, seen.encoded, strict=True):
            own[rows] = new
        if self.allowed is not None and seen.allowed is None:
            self.allowed[rows] = True
        self.allowed = self._with(self.allowed, rows, seen.allowed)
        self.prior = self._with(self.prior, rows, seen.prior)
        self.coefficients = self._with(self.coefficients, rows, seen.coefficients)

    def _with(self, own: np.ndarray | None, rows: np.ndarray, new: np.ndarray | None) -> np.ndarray | None:
        if new is None:
            return own
        if own is None:
            own = np.ones((len(self), *new.shape[1:]), new.dtype)
        elif not own.flags.writeable:  # The backend's own memory.
            own = own.copy()
        own[rows] = new
        return own
