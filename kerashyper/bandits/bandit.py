"""What both bandits do: the public methods, and the scikit-style contract."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, ClassVar, Self

import numpy as np
from sklearn.utils import Bunch

from kerashyper import checks
from kerashyper.archive import Reader, write_archive
from kerashyper.bandits.arms import Arms, plain
from kerashyper.bandits.fitted import Fitted, NoRows
from kerashyper.bandits.inputs import Call, Inputs, checked_column, checked_rewards
from kerashyper.estimator import Estimator
from kerashyper.networks.user_torsos import torso_config


class Bandit(Estimator[Fitted]):
    """The methods of `HyperBandit` and `LinearHyperBandit`. Threads may share a bandit.

    Each method takes a batch, and these arguments mean the same in all of them.

    - `contexts`: An array or a DataFrame with one row a decision, or None where there is no context.
    - `available`: The arms on offer, as names or as a boolean mask: one list for all rows, or one a row.
    - `arm_features`: For a bandit made without `arms`, this call's arms: a table of shape (arms, features), or an
      array of shape (rows, arms, features). An arm's name is its label in a DataFrame's index, or else its position.
    """

    arms: Any
    random_state: Any
    _checks: ClassVar[dict[str, Callable]]
    _adjustable: ClassVar[tuple[str, ...]]
    _crossed: ClassVar[bool]
    _how_to_start: ClassVar = "has seen no contexts yet. Call `act` or `fit` first."

    def _make_model(self, settings: Bunch, inputs: Inputs, n_outputs: int, seed: np.random.SeedSequence) -> Any:
        raise NotImplementedError

    def act(
        self,
        contexts: Any = None,
        *,
        available: Any = None,
        arm_features: Any = None,
        return_propensities: bool = False,
    ) -> Any:
        """Return one arm a row, each the best under its own sample from the posterior. It works before any data.

        With `return_propensities`, also return the chance that each of those arms had, as in `predict_proba`.
        """
        with self._serving(contexts, arm_features) as (state, call):
            allowed = call.arms.mask(available, len(call.contexts))
            chosen, propensities = np.empty(len(allowed), np.intp), np.empty(len(allowed))
            for rows, coefficients in state.coefficients(call, is_choosing=True):
                chosen[rows] = state.chooser.choose(coefficients, allowed[rows])
                if return_propensities:
                    chances = state.chooser.chances(coefficients, allowed[rows])
                    propensities[rows] = chances[np.arange(len(chances)), chosen[rows]]
        return (call.arms.names[chosen], propensities) if return_propensities else call.arms.names[chosen]

    def partial_fit(self, contexts: Any, arms: Any, rewards: Any, *, arm_features: Any = None) -> Self:
        """Learn that each of `arms` earned its reward in its context. Rows may come late and in any order.

        A batch that is refused changes nothing. After Ctrl-C, `n_steps_` has grown by the rows that were learnt.
        """
        return self._learn(contexts, arms, rewards, arm_features, afresh=False)

    def fit(self, contexts: Any, arms: Any, rewards: Any, *, arm_features: Any = None) -> Self:
        """Forget everything, and then `partial_fit`."""
        return self._learn(contexts, arms, rewards, arm_features, afresh=True)

    def _learn(self, contexts: Any, arms: Any, rewards: Any, arm_features: Any, afresh: bool) -> Self:
        arms, rewards = checked_column(arms, "arms"), checked_rewards(rewards)
        with self._serving(contexts, arm_features, len(arms), afresh, learns=True) as (state, call):
            if not len(call.contexts) == len(arms) == len(rewards):
                raise ValueError(
                    f"There are {len(call.contexts)} contexts, {len(arms)} arms and {len(rewards)} rewards."
                )
            state.learn(call, call.arms.positions(arms.tolist(), "`arms`"), rewards, self._locks)
        return self

    def predict(self, contexts: Any = None, *, available: Any = None, arm_features: Any = None) -> np.ndarray:
        """Return the arm with the highest mean reward for each row, with no exploration."""
        self._check_fitted()
        with self._serving(contexts, arm_features) as (state, call):
            allowed = call.arms.mask(available, len(call.contexts))
            best = np.empty(len(allowed), np.intp)
            for rows, coefficients in state.coefficients(call):
                best[rows] = np.where(allowed[rows], coefficients[..., 0], -np.inf).argmax(axis=1)
        return call.arms.names[best]

    def predict_proba(self, contexts: Any = None, *, available: Any = None, arm_features: Any = None) -> np.ndarray:
        """Return the exact chance that `act` picks each arm, of shape (rows, arms). It works before any data."""
        with self._serving(contexts, arm_features) as (state, call):
            allowed = call.arms.mask(available, len(call.contexts))
            chances = np.empty(allowed.shape)
            for rows, coefficients in state.coefficients(call, is_choosing=True):
                chances[rows] = state.chooser.chances(coefficients, allowed[rows])
        return chances

    def q_values(self, contexts: Any = None, *, arm_features: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each arm's expected reward, each of shape (rows, arms)."""
        self._check_fitted()
        with self._serving(contexts, arm_features) as (state, call):
            mean, std = np.empty((2, len(call.contexts), len(call.arms)))
            for rows, coefficients in state.coefficients(call):
                mean[rows], std[rows] = coefficients[..., 0], np.linalg.norm(coefficients[..., 1:], axis=-1)
        return mean, std

    @property
    def arms_(self) -> np.ndarray | None:
        """The arms' names, in the order of the columns of `predict_proba` and `q_values`."""
        arms = self.state_.arms
        return None if arms is None else arms.names.copy()

    @property
    def n_steps_(self) -> int:
        """Rewards learnt from."""
        return self.state_.n_steps

    @property
    def settings_(self) -> Bunch:
        """The settings in use, with the present estimate as `noise_scale` if none was given."""
        with self._locks.acting:
            model = self.state_.model
            return Bunch(**model.settings | model.resolved())

    @contextmanager
    def _serving(
        self, contexts: Any, features: Any, n_rows: int = 1, afresh: bool = False, learns: bool = False
    ) -> Iterator[tuple[Any, Call]]:
        """Take the locks and read the tables. The first call makes the state, which is kept only if it succeeds."""
        with ExitStack() as held:
            if changes := learns or not self.__sklearn_is_fitted__() or self._has_new_params():
                held.enter_context(self._locks.learning)
            if not learns:
                held.enter_context(self._locks.acting)
            if (goes_on := self.__sklearn_is_fitted__() and not afresh) and changes and self._has_new_params():
                with self._locks:
                    self._apply_changed_params()
            arms = self._state.arms if goes_on else None if self.arms is None else Arms(self.arms)
            call = Call.read(contexts, features, arms, n_rows)
            if afresh and not len(call.contexts):
                raise ValueError("`fit` needs at least one row. For a bandit with no data, make a new one.")
            if goes_on or not len(call.contexts):
                yield self._state if len(call.contexts) else NoRows(), call
                return
            settings = self._settings()
            inputs = Inputs.of(call, self._crossed, can_grow=settings.get("torso") is None)
            state = Fitted(arms, inputs, checks.seed(self.random_state), lambda *a: self._make_model(settings, *a))
            try:
                yield state, call
            except KeyboardInterrupt:
                self._adopt(state)
                raise
            self._adopt(state)

    def _has_new_params(self) -> bool:
        return any(getattr(self, name) is not value for name, value in self._params_in_use.items())

    def _settings(self) -> Bunch:
        return Bunch(**{name: check(name, getattr(self, name)) for name, check in self._checks.items()})

    def _apply_changed_params(self) -> None:
        """Let `set_params` reach a bandit that is under way, or say that it cannot."""
        state, settings = self._state, self._settings()
        changed = [name for name, value in settings.items() if value != state.model.settings[name]]
        if _names(None if self.arms is None else Arms(self.arms)) != _names(state.arms):
            changed.append("arms")
        for name in changed:
            if name not in self._adjustable:
                raise ValueError(f"`{name}` cannot change once a bandit is in use. Set it back, or call `fit`.")
        state.model.configure(settings)
        self._adopt(state)

    def _write(self, file: IO[bytes], with_replay: bool) -> None:
        state, in_use = self._state, self._params_in_use
        arms, seed = plain(in_use["arms"]), plain(in_use["random_state"])
        params = {name: value for name, value in state.model.settings.items() if name != "torso"}
        params["arms"] = arms if isinstance(arms, int) else _names(state.arms)
        params["random_state"] = seed if isinstance(seed, int | None) else state.seed
        torso = torso_config(state.model.learner.network.torso) if state.model.settings.get("torso") else None
        fitted = state.describe(with_replay) | {"torso": torso}
        content = {"class": self._library_class().__name__, "params": params, "fitted": fitted}
        write_archive(file, content, state.arrays(with_replay))

    def _read(self, reader: Reader, source: None) -> None:
        saved, settings = reader.manifest["fitted"], self._settings()
        arms, inputs = None if self.arms is None else Arms(self.arms), Inputs.restore(saved["inputs"], self._crossed)
        state = Fitted(arms, inputs, saved["seed"], lambda *arguments: self._make_model(settings, *arguments))
        state.restore(reader)
        self._adopt(state)


def _names(arms: Arms | None) -> list | None:
    return None if arms is None else arms.names.tolist()
