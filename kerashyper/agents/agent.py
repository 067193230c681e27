"""What every agent can do: train, act, evaluate and save."""

import io
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self

import gymnasium
import numpy as np

from kerashyper import checks
from kerashyper.agents import evaluation, loop, persistence
from kerashyper.agents.base import Estimator
from kerashyper.agents.connection import NO_ENV, Connection, check_same_task
from kerashyper.agents.hooks import Callback, ProgressBar
from kerashyper.archive import FilePath, reading, replacing
from kerashyper.envs.drivers import checked_outcome
from kerashyper.envs.source import Env, EnvSource, Task


class Agent(Estimator):
    """The methods that all agents share."""

    def fit(
        self, env: Any = None, *, steps: int = 100_000, callbacks: Iterable[Callback] = (), verbose: bool = True
    ) -> Self:
        """Train from scratch, and return the agent.

        Ctrl-C ends training after the step under way, with a warning, and the agent is still returned.

        Args:
            env: An id, an instance, a vector env, or a function that makes one. The default is `self.env`.
            steps: How many transitions to gather. A vector env may go past it by less than one step of each env.
            callbacks: See `kerashyper.callbacks`.
            verbose: Show a progress bar.
        """
        steps, callbacks = checks.whole("steps", steps, low=0), _checked_callbacks(callbacks, verbose)
        connection = self._connect(self.env if env is None else env)
        self._start_afresh(Task.of(connection.env), connection, getattr(connection.env, "num_envs", 1))
        return self._train(steps, callbacks)

    def partial_fit(
        self, env: Any = None, *, steps: int = 100_000, callbacks: Iterable[Callback] = (), verbose: bool = True
    ) -> Self:
        """Train for `steps` more, on `env` or else the last one. The arguments are those of `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(env, steps=steps, callbacks=callbacks, verbose=verbose)
        steps, callbacks = checks.whole("steps", steps, low=0), _checked_callbacks(callbacks, verbose)
        connection, in_use = self._connection, self._params_in_use
        if self.env is not in_use["env"] or self.env_kwargs is not in_use["env_kwargs"]:
            connection = self._connect(self.env if env is None else env, connection)
        elif env is not None and not connection.is_from(env):
            connection = self._connect(env, connection)
        check_same_task(connection.env, self._fitted.task)
        self._fitted.check_room_for(getattr(connection.env, "num_envs", 1))
        self._apply_changed_params()
        self._adopt(self._fitted, connection)
        return self._train(steps, callbacks)

    def _connect(self, env: Any, previous: Connection | None = None) -> Connection:
        if env is None:
            raise ValueError(NO_ENV)
        # Keyword arguments belong to the constructor's env, or to the first id when it has none.
        kwargs = self.env_kwargs if self.env is None or env == self.env else None
        return Connection(EnvSource(env, kwargs), previous.saved_generator_state() if previous else None)

    def _train(self, steps: int, callbacks: list[Callback]) -> Self:
        state, connection, interruption = self._fitted, self._connection, loop.Interruption()
        trainer, last_step = state.trainer, state.trainer.n_steps + steps
        driver, goes_on = connection.resume(state.seed, trainer.n_steps)
        if not goes_on:
            trainer.lanes.clear()
        self._stop_requested = False
        error: BaseException | None = None
        begun: list[Callback] = []

        def end(callback: Callback) -> None:
            if callback in begun:
                callback.on_fit_end(self, error)

        # Every callback is told of the end, in order, even if an earlier one raises.
        with interruption.watching(), ExitStack() as endings:
            for callback in reversed(callbacks):
                endings.callback(end, callback)
            try:
                for callback in callbacks:
                    callback.on_fit_begin(self, steps)
                    begun.append(callback)
                course = loop.run(trainer, driver, interruption)
                while trainer.n_steps < last_step and not self._stop_requested:
                    episodes = next(course)
                    for callback in callbacks:
                        for episode in episodes:
                            callback.on_episode_end(self, episode)
                        callback.on_step(self)
                    if interruption.requested:
                        raise KeyboardInterrupt
            except KeyboardInterrupt as interrupt:
                error, self.interrupted_ = interrupt, True
            except BaseException as failure:
                error = failure
                raise
            finally:
                connection.pause()
        if self.interrupted_:
            warnings.warn(f"Training was interrupted after step {trainer.n_steps}.", stacklevel=3)
        return self

    def stop(self) -> None:
        """End the `fit` that is under way, after this step. For callbacks."""
        self._stop_requested = True

    def setup(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> Self:
        """Start afresh with no env, for `observe` and `learn`."""
        self._start_afresh(Task(observation_space, action_space), Connection(None))
        return self

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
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
        state, lane = self._fitted, ("observed", stream)
        self._apply_changed_params()
        start = checked_outcome(lane, observation, {"action_mask": action_mask})
        info = {"action_mask": next_action_mask}
        outcome = checked_outcome(lane, next_observation, info, reward, terminated, truncated)
        with loop.uninterrupted():
            state.feed.add(start, action, outcome)
            if learn:
                state.trainer.learn_on_schedule(1)
        return self

    def act(self, observation: Any, *, explore: bool = False, action_mask: Any = None, index: Any = None) -> Any:
        """Return a member of the action space: by default, the action with the highest mean value.

        Args:
            explore: Be greedy on a value function drawn for this call.
            action_mask: 1 for each action that is allowed.
            index: Be greedy on the value function that this picks. Keep one from `sample_index` for a whole
                episode to explore deeply in your own loop.
        """
        state = self._fitted
        policy, rng = state.policy, state.rngs["acting"]
        encoded = policy.observations.encode(observation)
        allowed = policy.actions.mask(observation, action_mask)
        if index is None and not explore:
            return policy.actions.decode(policy.choose(policy.appraise([encoded], greedy=True)[0], allowed))
        indices = policy.draw_indices(rng) if index is None else policy.with_leading_one(index)
        appraisal = policy.appraise([encoded], greedy=False)[0]
        return policy.actions.decode(policy.explore(appraisal, allowed, indices, rng, state.trainer.n_steps))

    def sample_index(self) -> np.ndarray:
        """Draw an `index` for `act`, of shape (optimism, index_dim)."""
        return self._fitted.policy.draw_indices(self._fitted.rngs["acting"])[:, 1:]

    def predict(self, observations: Any, *, action_masks: Sequence[Any] | None = None) -> np.ndarray:
        """The greedy `act` over a sequence of observations, or a batch as a vector env gives it."""
        policy = self._fitted.policy
        rows = policy.observations.split(observations)
        masks = [None] * len(rows) if action_masks is None else action_masks
        if len(masks) != len(rows):
            raise ValueError(f"There are {len(rows)} observations, but {len(masks)} action masks.")
        if not rows:
            return policy.actions.members[:0].copy()
        batch = policy.appraise([policy.observations.encode(row) for row in rows], greedy=True)
        allowed = map(policy.actions.mask, rows, masks)
        return policy.actions.members[list(map(policy.choose, batch, allowed))]

    def q_values(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each action's value, in the units of the reward."""
        policy = self._fitted.policy
        return policy.moments(policy.appraise([policy.observations.encode(observation)], greedy=True)[0])

    def make_env(self, env: Any = None) -> Env:
        """Return a new env like the training env, or else `env`, preprocessed as in training."""
        task, made = self._fitted.task, self._connection.another(env)
        check_same_task(made, task)
        return made

    def evaluate(
        self,
        env: Any = None,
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
            explore: Act on sampled value functions, as in training, instead of on the mean.
            seed: Seeds the env and the indices.
            max_steps: Cut an episode here, with a warning. The default is the env's time limit, or 10,000.
        """
        state, episodes = self._fitted, checks.whole("episodes", episodes)
        rng = state.rngs["evaluation"] if seed is None else np.random.default_rng(checks.whole("seed", seed, low=0))
        made = self.make_env(env)
        with ExitStack() as cleanup:
            if not (isinstance(env, Env) and made.unwrapped is env.unwrapped):
                cleanup.enter_context(closing(made))
            limit = evaluation.step_limit(made) if max_steps is None else checks.whole("max_steps", max_steps)
            return evaluation.play(state.policy, made, episodes, explore, rng, limit, state.trainer.n_steps)

    def score(self, env: Any = None, **kwargs: Any) -> float:
        """The mean of `evaluate`, which takes the same arguments."""
        return float(self.evaluate(env, **kwargs).mean())

    def save(self, path: FilePath, *, replay: bool = True) -> None:
        """Write the agent, atomically, for `kerashyper.load`. With `replay=False` the file stays small."""
        state = self._fitted
        with replacing(path) as file:
            persistence.write_agent(file, self, state, replay)

    def __getstate__(self) -> dict[str, Any]:
        pickled: dict[str, Any] = {"params": self.get_params(deep=False)}
        if self.__sklearn_is_fitted__():
            persistence.write_agent(file := io.BytesIO(), self, self._state, with_replay=True)
            source = self._connection.source
            pickled |= {"file": file.getvalue(), "source": source, "in_use": self._params_in_use}
        return pickled

    def __setstate__(self, pickled: Mapping[str, Any]) -> None:
        self.__dict__.update(pickled["params"])
        if "file" in pickled:
            with reading(io.BytesIO(pickled["file"]), "the pickled agent") as reader:
                persistence.restore_agent(self, reader, pickled["source"], pickled["in_use"].get("torso"))
            # A pickle from an earlier release lacks the newer parameters.
            self._params_in_use |= pickled["in_use"]


def _checked_callbacks(callbacks: Any, verbose: bool) -> list[Callback]:
    callbacks = list(callbacks or ()) if not isinstance(callbacks, Callback) else [callbacks]
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(f"A callback must be an instance of kerashyper.callbacks.Callback. Received: {callback!r}")
    return [*callbacks, ProgressBar()] if verbose else callbacks
