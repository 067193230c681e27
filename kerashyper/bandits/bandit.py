"""What both bandits do: the public methods, and the scikit-style contract."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import is_not
from typing import IO, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from kerashyper import checks, migrations
from kerashyper.bandits import transforming
from kerashyper.bandits.arms import Arms, ArmsLike, plain
from kerashyper.bandits.fitted import Fitted, NoRows
from kerashyper.bandits.inputs import Call, Inputs, feedback
from kerashyper.bandits.model import Model
from kerashyper.bandits.transforming import Transformer
from kerashyper.checks import Seed
from kerashyper.estimator import Estimator
from kerashyper.networks.user_torsos import torso_config
from kerashyper.runtime.archive import Reader, write_archive
from kerashyper.tables import TableLike


class Bandit(Estimator[Fitted]):
    """The methods of `HyperBandit` and `LinearHyperBandit`. Threads may share a bandit.

    Each method takes a batch, and these arguments mean the same in all of them.

    - `contexts`: An array, a sparse matrix or a DataFrame with one row a decision, or None where there is no context.
    - `available`: The arms on offer, as names or as a boolean mask: one list for all rows, or one a row.
    - `arm_features`: For a bandit made without `arms`, this call's arms: a table of shape (arms, features), or an
      array of shape (rows, arms, features). An arm's name is its label in a DataFrame's index, or else its position.
    - `k`: For slates, how many arms to give each row, best first. The result then has shape (rows, k).
    - `floor`: The least chance that each available arm has, in each position. It keeps the log useful for
      `estimate_value`, at the cost of choosing a share `floor` × arms of the rows at random.
    """

    arms: ArmsLike | None
    transformer: Transformer
    half_life: float | None
    random_state: Seed
    _checks: ClassVar[dict[str, Callable]]
    _adjustable: ClassVar[tuple[str, ...]]
    _crossed: ClassVar[bool]
    _how_to_start: ClassVar = "has seen no contexts yet. Call `act` or `fit` first."

    def _make_model(self, settings: Bunch, inputs: Inputs, n_outputs: int, seed: np.random.SeedSequence) -> Model:
        raise NotImplementedError

    def act(
        self,
        contexts: TableLike | None = None,
        *,
        available: ArrayLike | None = None,
        arm_features: TableLike | None = None,
        return_propensities: bool = False,
        k: int | None = None,
        floor: float = 0.0,
    ) -> Any:
        """Return one arm a row, each the best under its own sample from the posterior. It works before any data.

        With `return_propensities`, also return the chance that each of those arms had, as in `predict_proba`. In a
        slate that is its chance of being in that position.
        """
        with self._serving(contexts, arm_features) as (state, call):
            allowed, size, floor = _offer(call, available, k, floor)
            chosen = np.empty((call.n_rows, size), np.intp)
            propensities = np.empty((call.n_rows, size))
            for rows, coefficients in state.coefficients(call, is_choosing=True):
                chosen[rows] = state.chooser.choose(coefficients, allowed[rows], size, floor)
                if return_propensities:
                    propensities[rows] = state.chooser.propensities(coefficients, allowed[rows], chosen[rows], floor)
        if k is None:
            chosen = chosen[:, 0]
            propensities = propensities[:, 0]
        return (call.arms.names[chosen], propensities) if return_propensities else call.arms.names[chosen]

    def partial_fit(
        self, contexts: TableLike | None, arms: ArrayLike, rewards: ArrayLike, *, arm_features: TableLike | None = None
    ) -> Self:
        """Learn that each of `arms` earned its reward in its context. Rows may come late, or from another policy's log.

        For slates, `arms` and `rewards` have shape (rows, k), with NaN as the reward of a position that was not seen.
        A batch that is refused changes nothing. After Ctrl-C, `n_steps_` has grown by the rewards that were learnt.
        """
        return self._learn(contexts, arms, rewards, arm_features, afresh=False)

    def fit(
        self, contexts: TableLike | None, arms: ArrayLike, rewards: ArrayLike, *, arm_features: TableLike | None = None
    ) -> Self:
        """Forget everything, and then `partial_fit`."""
        return self._learn(contexts, arms, rewards, arm_features, afresh=True)

    def _learn(
        self, contexts: TableLike | None, arms: ArrayLike, rewards: ArrayLike, arm_features: TableLike, afresh: bool
    ) -> Self:
        n_rows, rows, arms, rewards = feedback(arms, rewards)
        with self._serving(contexts, arm_features, n_rows, afresh, learns=True) as (state, call):
            if call.n_rows != n_rows or len(arms) != len(rewards):
                raise ValueError(f"There are {call.n_rows} contexts, {n_rows} arms and {len(rewards)} rewards.")
            state.learn(call, arms, rewards, self._locks, rows)
        return self

    def add_arms(self, names: object) -> Self:
        """Offer these arms too. A new one is tried at once, and a retired one comes back with what was learnt of it."""
        with self._locks:
            return self._change_arms([*self._named_arms().names.tolist(), *_listed(names)])

    def retire_arms(self, names: object) -> Self:
        """Stop offering these arms. Rewards that arrive for them later are still learnt."""
        with self._locks:
            arms = self._named_arms()
            return self._change_arms(np.delete(arms.names, arms.positions(_listed(names), "`names`")).tolist())

    def _named_arms(self) -> Arms:
        if self.arms is None:
            raise ValueError("This bandit has no named arms. Its arms are the rows of `arm_features` in each call.")
        return Arms(self.arms)

    def _change_arms(self, names: list) -> Self:
        self.set_params(arms=Arms(names).names.tolist())
        if self.__sklearn_is_fitted__():
            self._apply_changed_params()
        return self

    def predict(
        self,
        contexts: TableLike | None = None,
        *,
        available: ArrayLike | None = None,
        arm_features: TableLike | None = None,
        k: int | None = None,
    ) -> np.ndarray:
        """Return the arm with the highest mean reward for each row, with no exploration."""
        self._check_fitted()
        with self._serving(contexts, arm_features) as (state, call):
            allowed, size, _ = _offer(call, available, k)
            best = np.empty((call.n_rows, size), np.intp)
            for rows, coefficients in state.coefficients(call):
                costs = np.where(allowed[rows], -coefficients[..., 0], np.inf)
                best[rows] = np.argsort(costs, axis=1, kind="stable")[:, :size]
        return call.arms.names[best[:, 0] if k is None else best]

    def predict_proba(
        self,
        contexts: TableLike | None = None,
        *,
        available: ArrayLike | None = None,
        arm_features: TableLike | None = None,
        floor: float = 0.0,
    ) -> np.ndarray:
        """Return the exact chance that `act` picks each arm, of shape (rows, arms). It works before any data."""
        with self._serving(contexts, arm_features) as (state, call):
            allowed, _, floor = _offer(call, available, None, floor)
            chances = np.empty(allowed.shape)
            for rows, coefficients in state.coefficients(call, is_choosing=True):
                chances[rows] = state.chooser.chances(coefficients, allowed[rows], floor)
        return chances

    def q_values(
        self, contexts: TableLike | None = None, *, arm_features: TableLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each arm's expected reward, each of shape (rows, arms).

        While every reward has been 0 or 1, the mean is a probability.
        """
        self._check_fitted()
        with self._serving(contexts, arm_features) as (state, call):
            mean, std = np.empty((2, call.n_rows, len(call.arms)))
            for rows, coefficients in state.coefficients(call):
                mean[rows] = coefficients[..., 0]
                std[rows] = np.linalg.norm(coefficients[..., 1:], axis=-1)
        return mean.clip(0, 1) if state.is_binary else mean, std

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
    def changes_(self) -> list[int]:
        """The `n_steps_` at which it detected that rewards had changed, and forgot much of the past."""
        return self.state_.changes.copy()

    @property
    def transformer_(self) -> Transformer:
        """The fitted copy of `transformer` that is in use."""
        return self.state_.transformer

    @property
    def settings_(self) -> Bunch:
        """The settings in use, with the present estimate as `noise_scale` if none was given."""
        with self._locks.acting:
            model = self.state_.whole_model()
            return Bunch(**model.settings | model.resolved())

    @contextmanager
    def _serving(
        self,
        contexts: TableLike | None,
        features: TableLike | None,
        n_rows: int = 1,
        afresh: bool = False,
        learns: bool = False,
    ) -> Iterator[tuple[Any, Call]]:
        """Take the locks and read the tables. The first call makes the state, which is kept only if it succeeds."""
        if not afresh and self.__sklearn_is_fitted__() and not self._has_new_params():
            with self._locks.learning if learns else self._locks.acting:
                state = self._state
                call = Call.read(transforming.transformed(state.transformer, contexts), features, state.arms, n_rows)
                yield state if call.n_rows else NoRows(), call
            return
        with ExitStack() as held:
            held.enter_context(self._locks.learning)
            if not learns:
                held.enter_context(self._locks.acting)
            if (goes_on := self.__sklearn_is_fitted__() and not afresh) and self._has_new_params():
                with self._locks:
                    self._apply_changed_params()
            arms = self._state.arms if goes_on else None if self.arms is None else Arms(self.arms)
            given = transforming.checked_transformer("transformer", self.transformer)
            transformer = self._state.transformer if goes_on else transforming.ready(given, contexts)
            call = Call.read(transforming.transformed(transformer, contexts), features, arms, n_rows)
            if afresh and not call.n_rows:
                raise ValueError("`fit` needs at least one row. For a bandit with no data, make a new one.")
            if goes_on or not call.n_rows:
                yield self._state if call.n_rows else NoRows(), call
                return
            settings = self._settings()
            seed = checks.seed(self.random_state)
            inputs = Inputs.of(call, self._crossed, can_grow=settings.get("torso") is None)
            state = Fitted(arms, inputs, transformer, seed, partial(self._make_model, settings))
            try:
                yield state, call
            except KeyboardInterrupt:
                self._adopt(state)
                raise
            self._adopt(state)

    def _has_new_params(self) -> bool:
        in_use = self._params_in_use
        return any(map(is_not, map(vars(self).get, in_use), in_use.values()))

    def _settings(self) -> Bunch:
        return Bunch(**{name: check(name, getattr(self, name)) for name, check in self._checks.items()})

    def _apply_changed_params(self) -> None:
        """Let `set_params` reach a bandit that is under way, or say that it cannot."""
        state = self._state
        settings = self._settings()
        changed = [name for name, value in settings.items() if value != state.model.settings[name]]
        arms = None if self.arms is None else Arms(self.arms)
        changed += ["arms"] * ((arms is None) != (state.arms is None))
        changed += ["transformer"] * (self.transformer is not self._params_in_use["transformer"])
        for name in changed:
            if name not in self._adjustable:
                raise ValueError(f"`{name}` cannot change once a bandit is in use. Set it back, or call `fit`.")
        if arms is not None and _names(arms) != _names(state.arms):
            state.use(arms)
        state.configure(settings)
        self._adopt(state)

    def _write(self, file: IO[bytes], with_replay: bool) -> None:
        state = self._state
        in_use = self._params_in_use
        arms = plain(in_use["arms"])
        seed = plain(in_use["random_state"])
        params = {name: value for name, value in state.model.settings.items() if name != "torso"}
        params["arms"] = arms if isinstance(arms, int) else _names(state.arms)
        params["random_state"] = seed if isinstance(seed, int | None) else state.seed
        torso = torso_config(state.model.network.learner.network.torso) if state.model.settings.get("torso") else None
        fitted = state.describe(with_replay) | {"torso": torso, "has_transformer": state.transformer is not None}
        content = {"class": self._library_class().__name__, "params": params, "fitted": fitted}
        write_archive(file, content, state.arrays(with_replay) | transforming.to_arrays(state.transformer))

    def _read(self, reader: Reader, source: None) -> None:
        migrations.upgrade_manifest(reader)
        saved = reader.manifest["fitted"]
        settings = self._settings()
        names = saved["every_arm"]
        inputs = Inputs.restore(saved["inputs"], self._crossed)
        every_arm = None if names is None else Arms(names)
        make_model = partial(self._make_model, settings)
        transformer = None
        if saved["has_transformer"]:
            # One that was given may be unfitted, or of a kind that the file cannot hold.
            transformer = transforming.fitted_or_none(self.transformer) or transforming.from_file(reader)
            self.transformer = transformer if self.transformer is None else self.transformer
        elif self.transformer is not None:
            raise ValueError("it was saved without a transformer, so `transformer=` cannot be used")
        state = Fitted(every_arm, inputs, transformer, saved["seed"], make_model)
        state.restore(reader)
        if every_arm is not None:
            state.use(Arms(self.arms))
        self._adopt(state)


def _offer(call: Call, available: ArrayLike | None, k: int | None, floor: float = 0.0) -> tuple[np.ndarray, int, float]:
    allowed = call.arms.mask(available, call.n_rows)
    size = 1 if k is None else checks.whole("k", k)
    floor = checks.number("floor", floor, high=1)
    if call.n_rows and (size > 1 or floor):
        counts = allowed.sum(axis=1)
        if counts.min() < size:
            raise ValueError(f"`k` is {size}, but row {counts.argmin()} has only {counts.min()} arms available.")
        if floor * counts.max() > 1 + 1e-12:
            raise ValueError(f"With {counts.max()} arms, `floor` can be at most 1/{counts.max()}. Received: {floor}")
    return allowed, size, floor


def _listed(names: object) -> list:
    return [names] if isinstance(names, str) or not hasattr(names, "__iter__") else list(names)


def _names(arms: Arms | None) -> list | None:
    return None if arms is None else arms.names.tolist()
