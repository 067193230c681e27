"""The scikit-style contract that agents and bandits share."""

import copy
import io
from typing import IO, Any, ClassVar, Generic, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from kerashyper.archive import FilePath, Reader, reading, replacing
from kerashyper.checks import flag

State = TypeVar("State")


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

    def _adopt(self, state: State) -> None:
        self._state, self._params_in_use = state, self.get_params(deep=False)

    def save(self, path: FilePath, *, replay: bool = True) -> None:
        """Write a file, atomically, for `kerashyper.load`. With `replay=False` it holds no replay, and stays small."""
        self._check_fitted()
        with replacing(path) as file:
            self._write(file, flag("replay", replay))

    def _write(self, file: IO[bytes], with_replay: bool) -> None:
        raise NotImplementedError

    def read_state(self, reader: Reader, source: Any = None) -> None:
        """Become what was saved. `source` makes an agent's env."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        pickled: dict[str, Any] = {"params": self.get_params(deep=False)}
        if self.__sklearn_is_fitted__():
            self._write(file := io.BytesIO(), with_replay=True)
            source = self._state.connection.source if hasattr(self._state, "connection") else None
            pickled |= {"file": file.getvalue(), "source": source, "in_use": self._params_in_use}
        return pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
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
