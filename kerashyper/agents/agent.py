"""What every agent can do: train, act, evaluate and save."""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from numbers import Integral
from pathlib import Path
from typing import IO, Any, ClassVar, Self, TypeVar, cast

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike
from sklearn.utils import Bunch
from tqdm.auto import tqdm

from kerashyper import checks, migrations
from kerashyper.agents import loop, playing
from kerashyper.agents.actor import Actor
from kerashyper.agents.hooks import Callback, ProgressBar, checked_callbacks, notifying
from kerashyper.agents.plotting import plot_training
from kerashyper.agents.run import Run
from kerashyper.checks import Seed
from kerashyper.envs.connection import NO_ENV, Connection, check_same_task
from kerashyper.envs.drivers import single_outcome, step_limit
from kerashyper.envs.members import Env
from kerashyper.envs.source import EnvLike, EnvSource, Task
from kerashyper.estimator import Estimator
from kerashyper.logs import Log, estimate_return
from kerashyper.logs.log import LogLike, as_demonstrations, as_log
from kerashyper.nn.indices import with_leading_one
from kerashyper.runtime.archive import Json, Reader, reading, write_archive
from kerashyper.runtime.interruptions import Interruption, uninterrupted
from kerashyper.settings import Schedule
from kerashyper.settings.saving import from_json, to_json
from kerashyper.spaces.observations import Encoded
from kerashyper.spaces.seen import Seen

DEFAULT_STEPS = 100_000
_HOOKS = ("make_network", "make_update", "make_explorer")
AnyRun = TypeVar("AnyRun", bound=Run)


@dataclass(eq=False, repr=False)
class Agent(Estimator[AnyRun]):
    """The parameters and methods that all agents share."""

    env: EnvLike | None = None
    _: KW_ONLY
    env_kwargs: dict[str, Any] | None = None
    random_state: Seed = None

    _how_to_start: ClassVar = "is not fitted yet. Call `fit` or `setup` first."

    def _new_run(self, task: Task, seed: int, saved: Json | None = None) -> AnyRun:
        """A run with no experience, on the `saved` settings or else on those that the parameters give."""
        raise NotImplementedError

    def fit(
        self,
        env: EnvLike | LogLike | None = None,
        *,
        steps: int | None = None,
        demonstrations: LogLike | None = None,
        callbacks: Iterable[Callback] = (),
        verbose: bool = True,
    ) -> Self:
        """Train from scratch, and return the agent.

        Ctrl-C ends training after the step under way, with a warning, and the agent is still returned. SIGTERM ends
        it in the same way, and then the process. With `Checkpoint(path, resume=True)` it goes on from that file.

        Args:
            env: An id, an instance, a vector env, or a function that makes one. The default is `self.env`. Or a
                log: a table, a dict of arrays, a Minari dataset or a `kerashyper.Log`.
            steps: How many transitions to gather: 100,000 by default. A vector env may go past it by less than one
                step of each env. On a log, how many updates to make: 20,000 by default.
            demonstrations: Episodes to imitate at first, in any form of a log. They need no rewards.
            callbacks: See `kerashyper.callbacks`.
            verbose: Show a progress bar.
        """
        callbacks = checked_callbacks(callbacks, verbose)
        with self._locks.fitting:
            log = as_log(self.env if env is None else env)
            shown = as_demonstrations(demonstrations, is_beside_a_log=log is not None)
            if log is not None:
                return self._fit_log(log, steps, callbacks, afresh=True)
            steps = checks.whole("steps", DEFAULT_STEPS if steps is None else steps, low=0)
            connection = self._connect(self.env if env is None else env)
            task = Task.of(connection.env)
            n_lanes = getattr(connection.env, "num_envs", 1)
            if saved := next(filter(None, (each.saved_run() for each in callbacks)), None):
                self._resume(saved, connection, n_lanes)
            else:
                self._start_afresh(task, connection, n_lanes, shown)
                self._describe(shown, callbacks)
            return self._train(max(steps - self.n_steps_, 0), callbacks)

    def partial_fit(
        self,
        env: EnvLike | LogLike | None = None,
        *,
        steps: int | None = None,
        demonstrations: LogLike | None = None,
        callbacks: Iterable[Callback] = (),
        verbose: bool = True,
    ) -> Self:
        """Train for `steps` more, on `env` or else the last one, or on a further log. The arguments are those of `fit`.

        `steps` may be `total - agent.n_steps_` even where a vector env has gone past the total.
        """
        with self._locks.fitting:
            if not self.__sklearn_is_fitted__():
                return self.fit(env, steps=steps, demonstrations=demonstrations, callbacks=callbacks, verbose=verbose)
            callbacks = checked_callbacks(callbacks, verbose)
            is_offline = (log := as_log(env)) is not None or (env is None and self._has_only_a_log())
            shown = as_demonstrations(demonstrations, is_beside_a_log=is_offline)
            if is_offline:
                return self._fit_log(log, steps, callbacks, afresh=False)
            steps = checks.whole("steps", DEFAULT_STEPS if steps is None else steps, low=-self.n_steps_)
            connection = self.state_.connection
            in_use = self._params_in_use
            if self.env is not in_use["env"] or self.env_kwargs is not in_use["env_kwargs"]:
                connection = self._connect(self.env if env is None else env, connection)
            elif env is not None and not connection.is_from(env):
                connection = self._connect(env, connection)
            check_same_task(connection.env, self.state_.task)
            self.state_.check_room_for(getattr(connection.env, "num_envs", 1))
            with self._locks:
                self._apply_changed_params()
                if shown is not None:
                    with uninterrupted():
                        self._imitate(self.state_, shown)
                self._link(self.state_, connection)
            self._describe(shown, callbacks)
            return self._train(max(steps, 0), callbacks)

    def _fit_log(self, log: Log | None, steps: int | None, callbacks: list[Callback], afresh: bool) -> Self:
        raise TypeError(f"{type(self).__name__} cannot be fitted on a log. Give it each transition with `observe`.")

    def _describe(self, log: Log | None, callbacks: list[Callback]) -> None:
        """Unless `verbose=False`, say how a log was read, and which rows were left out."""
        if log is not None and any(isinstance(each, ProgressBar) for each in callbacks):
            tqdm.write(log.described(self.state_.actions), file=sys.stderr)

    def _imitate(self, run: AnyRun, demonstrations: Log) -> None:
        raise TypeError(f"{type(self).__name__} takes no demonstrations. Give it each transition with `observe`.")

    def _has_only_a_log(self) -> bool:
        return False

    def _connect(self, env: Any, previous: Connection | None = None) -> Connection:
        if env is None:
            raise ValueError(NO_ENV)
        # Keyword arguments belong to the constructor's env, or to the first id when it has none.
        kwargs = self.env_kwargs if self.env is None or env == self.env else None
        return Connection(EnvSource(env, kwargs), previous.handed_on() if previous else None, self._n_stacked)

    @property
    def _n_stacked(self) -> int:
        """How many observations the env is wrapped to show at once."""
        return 1

    def _start_afresh(self, task: Task, connection: Connection, n_lanes: int = 1, shown: Log | None = None) -> None:
        run = self._new_run(task, checks.seed(self.random_state))
        run.check_room_for(n_lanes)
        if left_out := run.observations.left_out:
            warnings.warn(f"{left_out[0]} is text, and is left out: the agent acts on the rest.", stacklevel=3)
        if shown is not None:
            self._imitate(run, shown)
        self._link(run, connection)

    def _resume(
        self, path: Path, connection: Connection, n_lanes: int, task: Task | None = None, check: Callable | None = None
    ) -> None:
        """Become the saved run. Parameters that differ from its own count as set since."""
        with path.open("rb") as file, reading(file, str(path)) as reader:
            if (kind := reader.manifest["class"]) != self._saved_class().__name__:
                raise ValueError(f"it holds a {kind}, from which a {type(self).__name__} cannot go on")
            migrations.upgrade_manifest(reader)
            saved = self.get_params(deep=False) | from_json(reader.manifest["params"])
            if isinstance(self.random_state, Integral) and self.random_state != saved["random_state"]:
                raise ValueError(f"it holds a run with random_state={saved['random_state']}. Give each its own file")
            twin = type(self)(**saved)
            twin.read_state(reader)
        run = twin.state_
        if task is None:
            check_same_task(connection.env, run.task)
        elif task[:2] != run.task[:2]:
            raise ValueError(f"{path} holds a run on other spaces than this log's. Give each its own file.")
        if check:
            check(run)
        run.check_room_for(n_lanes)
        twin.set_params(**self.get_params(deep=False) | {"random_state": saved["random_state"]})
        twin._apply_changed_params()  # noqa: SLF001
        connection.inherit(run.connection.handed_on())
        self._link(run, connection)

    def _link(self, run: AnyRun, connection: Connection) -> None:
        run.connection = connection
        run.locks = self._locks
        self.interrupted_ = False
        self._has_new_params = False
        self._adopt(run)

    def set_params(self, **params: Any) -> Self:
        with self._locks:
            if self.__sklearn_is_fitted__():
                self._has_new_params = True
            return super().set_params(**params)

    def _apply_changed_params(self) -> None:
        with self._locks:
            in_use = self._params_in_use
            # A changed env is for `partial_fit` to take up.
            params = {name: getattr(self, name) for name in in_use if name not in ("env", "env_kwargs")}
            if changed := [name for name, new in params.items() if new is not in_use[name] and new != in_use[name]]:
                self._take_up([name for name in changed if name != "random_state"])
                in_use.update(params)
            self._has_new_params = False

    def _take_up(self, changed: list[str]) -> None:
        if changed:
            raise ValueError(f"`{changed[0]}` cannot change during a run. Set it back, or call `fit` to start afresh.")

    def _train(self, steps: int, callbacks: list[Callback], is_offline: bool = False) -> Self:
        run = self.state_
        interruption = Interruption()
        last_step = run.n_steps + steps
        run.stop_requested = False
        if is_offline:
            course = loop.train_offline(run, interruption, last_step)
        else:
            driver, goes_on = run.connection.resume(run.seed, run.n_steps, run.emulators)
            course = loop.train(run, driver, interruption)
            if not goes_on:
                with self._locks:
                    run.lanes = run.new_lanes(driver.n_lanes)
        with interruption.watching(), notifying(callbacks, self, steps) as begin:
            try:
                begin()
                while run.n_steps < last_step and not run.stop_requested:
                    if self._has_new_params:
                        self._apply_changed_params()
                    episodes = next(course)
                    for callback in callbacks:
                        for episode in episodes:
                            callback.on_episode_end(self, episode)
                        callback.on_step(self)
                    if interruption.requested:
                        raise KeyboardInterrupt
            finally:
                interruption.is_ending = True
                if not is_offline:
                    run.connection.pause()
                run.end_fit()
        if self.interrupted_:
            warnings.warn(f"Training was interrupted after step {run.n_steps}.", stacklevel=3)
        return self

    def stop(self) -> None:
        """End the `fit` that is under way, after this step. For callbacks."""
        if self.__sklearn_is_fitted__():
            self.state_.stop_requested = True

    def setup(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> Self:
        """Start afresh from the spaces alone, for `observe` and `learn`. `env` is opened only if it is needed."""
        source = None if self.env is None else EnvSource(self.env, self.env_kwargs)
        if (memory := self._n_stacked) > 1:
            observation_space = batch_space(observation_space, memory)
        self._start_afresh(Task(observation_space, action_space), Connection(source, memory=memory))
        return self

    def observe(
        self,
        observation: object,
        action: object,
        reward: float,
        next_observation: object,
        terminated: bool = False,
        truncated: bool = False,
        *,
        action_mask: object = None,
        next_action_mask: object = None,
        stream: Hashable = 0,
        learn: bool = True,
    ) -> Self:
        """Store one transition from your own loop or log.

        Transitions may come in any order. Multi-step returns join only those of one `stream` that follow
        each other. A transition that is refused leaves the agent as it was.

        Args:
            terminated: The episode ended, and nothing follows. `next_observation` may then be `None`.
            truncated: The episode was cut short, as by a time limit.
            action_mask: The actions that were allowed in `observation`.
            next_action_mask: The actions that are allowed in `next_observation`.
            stream: Tells apart episodes that run side by side.
            learn: Update as `fit` would. With `False`, call `learn` afterwards.
        """
        run = self.state_
        start = single_outcome(observation, {"action_mask": action_mask})
        info = {"action_mask": next_action_mask}
        outcome = single_outcome(next_observation, info, reward, terminated, truncated)
        with uninterrupted(), self._locks:
            self._apply_changed_params()
            run.observe(stream, start, action, outcome)
            if learn:
                run.learn_on_schedule(1)
        return self

    def act(
        self, observation: object, *, explore: bool = False, action_mask: object = None, index: ArrayLike | None = None
    ) -> Any:
        """Return a member of the action space: by default, the action with the highest mean value.

        Args:
            explore: Act as in training, with a value function drawn for this call.
            action_mask: 1 for each action that is allowed.
            index: Be greedy on the value function that this picks. Keep one from `sample_index` for a whole
                episode to explore deeply in your own loop.
        """
        run = self.state_
        rng = self.state_.rngs["acting"]
        seen = self._seen([observation], [action_mask])
        with self._locks.acting:
            if index is None and not explore:
                return run.actions.decode(run.policy.greedy(seen)[0])
            indices = run.policy.draw_index(rng) if index is None else with_leading_one(index, run.policy.index_dim)
            run.policy.look(seen)
            return run.actions.decode(run.policy.explore_once(seen, indices, index is not None, rng))

    def actor(self, *, explore: bool = False) -> Actor:
        """Return an object that plays an episode from plain observations, and keeps what `memory` needs.

        With `explore` it follows one sampled value function in each episode.
        """
        return Actor(self.state_, self._n_stacked, explore)

    def sample_index(self) -> np.ndarray:
        """Draw an `index` for `act`, of shape (optimism, index_dim)."""
        with self._locks.acting:
            return self.state_.policy.draw_index(self.state_.rngs["acting"])[:, 1:]

    def predict(self, observations: object, *, action_masks: Sequence[object] | None = None) -> Any:
        """The greedy `act` over a sequence of observations, or a batch as a vector env gives it.

        The result is a batch as a vector env takes it: an array, or a dict or tuple of them.
        """
        run = self.state_
        rows = run.observations.split(observations)
        masks = [None] * len(rows) if action_masks is None else action_masks
        if len(masks) != len(rows):
            raise ValueError(f"There are {len(rows)} observations, but {len(masks)} action masks.")
        if not rows:
            return run.actions.decode_batch(run.lanes.action[:0])
        seen = self._seen(rows, masks)
        with self._locks.acting:
            return run.actions.decode_batch(run.policy.greedy(seen))

    def _seen(self, observations: list, masks: Iterable | None = None) -> Seen:
        run = self.state_
        encoded = self._encoded(observations)
        allowed = map(run.actions.mask, observations, repeat(None) if masks is None else masks)
        return Seen(encoded, run.actions.stacked(list(allowed)))

    def q_values(self, observation: object) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each action's value, in the units of the reward.

        For a batch, as `predict` takes it, each has a row for each observation. A table of one row is no batch.
        With an explorer, the deviation includes the error that was measured on recent steps.
        For a `Box`, or over 1,024 combinations, there is an entry for each of `action_choices_` in turn: the value of
        that choice, with the greedy one in every other dimension.
        """
        run = self.state_
        is_batch = run.observations.is_batch(observation)
        if not (rows := run.observations.split(observation) if is_batch else [observation]):
            return np.zeros((0, run.actions.n)), np.zeros((0, run.actions.n))
        encoded = self._encoded(rows)
        with self._locks.acting:
            mean, std = run.policy.moments(encoded)
        return (mean, std) if is_batch else (mean[0], std[0])

    def _encoded(self, observations: list) -> Encoded:
        run = self.state_
        if memory := run.features.memory:
            raise ValueError(
                f"With memory={memory.length}, one observation is not enough. Take `actor = agent.actor()` for each "
                "episode, and call `actor.act(observation, reward)`."
            )
        return run.features.added_to(run.observations.encode_each(observations))

    def make_env(self, env: EnvLike | None = None) -> Env:
        """Return a new env like the training env, or else `env`, preprocessed as in training."""
        with self.state_.connection.another(env, self.state_.task, keep=True) as made:
            return made

    def evaluate(
        self,
        env: EnvLike | None = None,
        *,
        episodes: int = 10,
        explore: bool = False,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> np.ndarray:
        """Play whole episodes, never in the training env, and return their true returns.

        Args:
            env: As for `make_env`.
            episodes: How many to play.
            explore: Act as in training, instead of on the mean.
            seed: Seeds the env and the indices.
            max_steps: Cut an episode here, with a warning. The default is the env's time limit, or 10,000.
        """
        run = self.state_
        episodes = checks.whole("episodes", episodes)
        rng = run.rngs["evaluation"] if seed is None else np.random.default_rng(checks.whole("seed", seed, low=0))
        with run.connection.another(env, run.task) as made:
            limit = step_limit(made) if max_steps is None else checks.whole("max_steps", max_steps)
            return playing.evaluate(run, made, episodes, explore, rng, limit)

    def score(self, env: EnvLike | LogLike | None = None, **kwargs: Any) -> float:
        """The mean of `evaluate`, which takes the same arguments. On a log, the value of `estimate_return`."""
        if (log := as_log(env)) is not None:
            return estimate_return(self, log, **kwargs).value
        return float(self.evaluate(cast(EnvLike | None, env), **kwargs).mean())

    def plot(self) -> np.ndarray:
        """Draw the training return, the greedy return and the spread against steps. Return Matplotlib's axes."""
        return plot_training(self.history_, self.evaluations_)

    def _saved_class(self) -> type:
        """A subclass that learns as its parent does is saved as its parent, so that it opens without its code."""
        kind = self._library_class()
        hooks = [[getattr(each, hook, None) for hook in _HOOKS] for each in (type(self), kind)]
        is_own_method = self.get_params(deep=False).keys() != kind().get_params().keys() or hooks[0] != hooks[1]
        return type(self) if is_own_method else kind

    def _write(self, file: IO[bytes], with_replay: bool) -> None:
        run = self.state_
        params = to_json(self._params_in_use)
        kind = self._saved_class()
        if not isinstance(params["random_state"], int | None):
            params["random_state"] = run.seed
        content = {
            "class": kind.__name__,
            "own_method": kind is not self._library_class(),
            "params": {name: value for name, value in params.items() if name not in ("env", "env_kwargs", "torso")},
            "env": run.connection.describe(),
            "fitted": run.describe(with_replay),
        }
        write_archive(file, content, run.arrays(with_replay))

    def _read(self, reader: Reader, source: EnvSource | None) -> None:
        migrations.upgrade_manifest(reader)
        saved = reader.manifest["fitted"]
        run = self._new_run(Task.from_json(saved["task"]), saved["seed"], from_json(saved["settings"]))
        run.restore(reader)
        self._link(run, Connection(source, reader.manifest["env"], self._n_stacked))

    @property
    def settings_(self) -> Bunch:
        """The settings in use. One that follows a `Schedule` has its present value, and is also in `schedules`.

        On Atari, `sticky_actions` is the env's chance of repeating an action.
        """
        run = self.state_
        facts: dict[str, Any] = {"sticky_actions": run.task.sticky_actions} if run.task.is_atari else {}
        if schedules := {name: value for name, value in vars(run.settings).items() if isinstance(value, Schedule)}:
            facts["schedules"] = schedules
        return Bunch(**vars(run.settings_now()), **facts)

    @property
    def observation_space_(self) -> gymnasium.Space:
        """What `act` takes."""
        return self.state_.task.observation_space

    @property
    def action_space_(self) -> gymnasium.Space:
        """What `act` returns."""
        return self.state_.task.action_space

    @property
    def action_choices_(self) -> list[np.ndarray]:
        """The numbers that each dimension of an action can take. For a `Box`, those are its bins."""
        return [choices.copy() for choices in self.state_.actions.dimensions.choices]

    @property
    def n_steps_(self) -> int:
        """Transitions seen in training, plus updates made by `fit` on a log."""
        return self.state_.n_steps

    @property
    def n_episodes_(self) -> int:
        """Training episodes finished."""
        return len(self.history_["return"])

    @property
    def n_updates_(self) -> int:
        """Gradient steps made, or for a tabular agent, plans."""
        return self.state_.n_updates

    @property
    def device_(self) -> str:
        """Where the weights are: `"cpu"`, `"gpu"` or another of the backend's devices."""
        return "cpu"

    @property
    def history_(self) -> dict[str, list]:
        """Each training episode's true `"return"`, its `"length"`, and the `"step"` at which it ended.

        The other columns are NaN for an episode that did not measure them: `"greedy_return"`; the `"predicted_value"`
        of its first observation, with its `"spread"`; the discounted `"realised_value"`; and `"success"`, which is 1 or
        0 where the env has goals or reports it.
        """
        return self.state_.history.columns

    @property
    def evaluations_(self) -> list[dict[str, float]]:
        """The `"step"`, `"episodes"` of training and mean `"return"` of each check by `callbacks.Evaluation`."""
        return self.state_.history.evaluations

    @property
    def metadata_(self) -> Json:
        """JSON values that are saved with the agent. Callbacks keep their state here."""
        return self.state_.history.metadata
