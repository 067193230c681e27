"""The scikit-style shell of an agent: its parameters, and what it shows of its fitted state."""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import gymnasium
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from kerashyper import checks
from kerashyper.agents.connection import Connection
from kerashyper.agents.fitted import Fitted
from kerashyper.envs.source import Task


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator):
    """The parameters that all agents share."""

    env: Any = None
    _: KW_ONLY
    env_kwargs: dict[str, Any] | None = None
    random_state: Any = None

    def _new_state(self, task: Task, seed: int) -> Fitted:
        raise NotImplementedError

    def _saved_state(self, task: Task, saved: dict[str, Any], torso: Any) -> Fitted:
        """A new state like the one that the manifest's `saved` describes, for the file to be read into."""
        raise NotImplementedError

    def _start_afresh(self, task: Task, connection: Connection, n_lanes: int = 1) -> None:
        state = self._new_state(task, checks.seed(self.random_state))
        state.check_room_for(n_lanes)
        self._adopt(state, connection)

    def _adopt(self, state: Fitted, connection: Connection) -> None:
        self._state, self._connection, self._params_in_use = state, connection, self.get_params(deep=False)
        self.interrupted_ = False

    def _apply_changed_params(self) -> None:
        """Let `set_params` reach a run that is under way, or say that it cannot."""
        in_use = self._params_in_use
        # A changed env is for `partial_fit` to take up.
        params = {name: getattr(self, name) for name in in_use if name not in ("env", "env_kwargs")}
        changed = [name for name, value in params.items() if value is not in_use[name] and value != in_use[name]]
        if changed:
            self._take_up([name for name in changed if name != "random_state"])
            in_use.update(params)

    def _take_up(self, changed: list[str]) -> None:
        if changed:
            raise ValueError(f"`{changed[0]}` cannot change during a run. Set it back, or call `fit` to start afresh.")

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        shared = {name: params.pop(name) for name in ("env", "torso") if name in params}
        return type(self)(**shared, **copy.deepcopy(params))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    @property
    def _fitted(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` or `setup` first.")
        return self._state

    @property
    def settings_(self) -> Bunch:
        """The settings in use. On Atari, `sticky_actions` is the env's chance of repeating an action."""
        task = self._fitted.task
        facts = {"sticky_actions": task.sticky_actions} if task.is_atari else {}
        return Bunch(**vars(self._fitted.settings), **facts)

    @property
    def observation_space_(self) -> gymnasium.Space:
        """What `act` takes."""
        return self._fitted.task.observation_space

    @property
    def action_space_(self) -> gymnasium.Space:
        """What `act` returns."""
        return self._fitted.task.action_space

    @property
    def n_steps_(self) -> int:
        """Transitions seen in training."""
        return self._fitted.trainer.n_steps

    @property
    def n_episodes_(self) -> int:
        """Training episodes finished."""
        return len(self.history_["return"])

    @property
    def n_updates_(self) -> int:
        """Gradient steps made, or for a tabular agent, plans."""
        return self._fitted.n_updates

    @property
    def device_(self) -> str:
        """Where the weights are: `"cpu"`, `"gpu"` or another of the backend's devices."""
        return "cpu"

    @property
    def history_(self) -> dict[str, list]:
        """Each training episode's true `"return"`, its `"length"`, and the `"step"` at which it ended."""
        return self._fitted.trainer.history

    @property
    def evaluations_(self) -> list[dict[str, float]]:
        """The `"step"`, `"episodes"` of training and mean `"return"` of each check by `callbacks.Evaluation`."""
        return self._fitted.evaluations

    @property
    def metadata_(self) -> dict[str, Any]:
        """JSON values that are saved with the agent. Callbacks keep their state here."""
        return self._fitted.metadata
