"""The scikit-style contract that agents and bandits share."""

import copy
import inspect
import io
import os
import weakref
from typing import IO, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from kerashyper import checks
from kerashyper.runtime.archive import FilePath, Reader, reading, replacing
from kerashyper.runtime.locks import Locks

State = TypeVar("State")
_LIVE: "weakref.WeakValueDictionary[int, Estimator]" = weakref.WeakValueDictionary()


class Estimator(BaseEstimator, Generic[State]):
    """The constructor only stores. All that is learnt is in `state_`, which is for the package's own use."""

    _state: State
    _how_to_start: ClassVar[str]

    @property
    def state_(self) -> State:
        self._check_fitted()
        return self._state

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} {self._how_to_start}")

    @property
    def _locks(self) -> Locks:
        if "_own_locks" not in self.__dict__:
            # The constructor only stores, so they are made at first use. `setdefault` is atomic.
            _LIVE[id(self)] = self
            self.__dict__.setdefault("_own_locks", Locks())
        return self.__dict__["_own_locks"]

    def _adopt(self, state: State) -> None:
        with self._locks:
            self._params_in_use = self.get_params(deep=False)
            self._state = state

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A run takes them up at its next step, even from a callback, or says that it cannot.

        A new `random_state` seeds the draws of `act` at once, and leaves the course of training alone.
        """
        with self._locks:
            super().set_params(**params)
            seed = params.get("random_state")
            if (
                "random_state" in params
                and self.__sklearn_is_fitted__()
                and seed != self._params_in_use["random_state"]
            ):
                self._seed_acting(checks.seed(copy.deepcopy(seed)))
                self._params_in_use["random_state"] = seed
        return self

    def _seed_acting(self, seed: int) -> None:
        state: Any = self._state
        state.rngs["acting"].bit_generator.state = np.random.default_rng(seed).bit_generator.state

    def _become_a_copy(self) -> None:
        """Copies that drew alike would all explore alike, and the propensities that they log would be false."""
        if self.__sklearn_is_fitted__() and self._params_in_use["random_state"] is None:
            self._seed_acting(checks.seed(None))

    def save(self, path: FilePath, *, replay: bool = True) -> None:
        """Write a file, atomically, for `kerashyper.load`. With `replay=False` it holds no replay, and stays small."""
        self._check_fitted()
        with_replay = checks.flag("replay", replay) if isinstance(replay, str) else bool(replay)
        with replacing(path) as file, self._locks.learning:
            self._write(file, with_replay)

    def _write(self, file: IO[bytes], with_replay: bool) -> None:
        raise NotImplementedError

    def read_state(self, reader: Reader, source: object = None) -> None:
        """Become what was saved. `source` makes an agent's env."""
        self._read(reader, source)
        self._become_a_copy()

    def _read(self, reader: Reader, source: Any) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        pickled: dict[str, Any] = {"params": self.get_params(deep=False)}
        if self.__sklearn_is_fitted__():
            with self._locks.learning:
                file = io.BytesIO()
                self._write(file, with_replay=True)
            source = self._state.connection.source if hasattr(self._state, "connection") else None
            pickled |= {"file": file.getvalue(), "source": source, "in_use": self._params_in_use}
        return pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        # A parameter that the pickle does not name has its default.
        parameters = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({each.name: each.default for each in parameters if each.default is not each.empty})
        if "file" in pickled:
            self.__dict__.update(pickled["in_use"])
            with reading(io.BytesIO(pickled["file"]), f"the pickled {type(self).__name__}") as reader:
                self.read_state(reader, pickled.get("source"))
        self.__dict__.update(pickled["params"])

    def _library_class(self) -> type:
        return next(cls for cls in type(self).__mro__ if cls.__module__.startswith("kerashyper."))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        shared = {name: params.pop(name) for name in ("env", "torso") if name in params}
        return type(self)(**shared, **copy.deepcopy(params))


def _after_fork() -> None:
    for estimator in _LIVE.values():
        estimator._locks.renew()  # noqa: SLF001  The threads that held them do not exist in the child.
        estimator._become_a_copy()  # noqa: SLF001


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
