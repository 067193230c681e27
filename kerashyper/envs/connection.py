"""An agent's link to its training env."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from kerashyper.envs import statistics
from kerashyper.envs.arguments import arguments_to_json
from kerashyper.envs.copying import fingerprint
from kerashyper.envs.drivers import Driver, make_driver
from kerashyper.envs.emulators import Emulators, emulator_options
from kerashyper.envs.members import Env, local_members
from kerashyper.envs.memory import remembering
from kerashyper.envs.source import EnvSource, Task
from kerashyper.envs.statistics import Statistics
from kerashyper.runtime.archive import Json
from kerashyper.spaces.config import is_text

NO_ENV = "The agent has no env that it can make. Pass one as `env=`."


class Connection:
    """Opens the training env when it is first needed, and keeps its episode going between calls to `fit`.

    `source` is None if the agent has no env, or one that its file could not name. An env that was made here is
    closed when the connection is dropped. `saved` is what `describe` gave of the env that the run had before.
    """

    def __init__(self, source: EnvSource | None, saved: Json | None = None, memory: int = 1) -> None:
        self.source = source
        self.memory = memory
        self._env: Env | None = None
        self._driver: Driver | None = None
        self._left_as: int | None = None
        self.inherit(saved or {})

    def inherit(self, saved: Json) -> None:
        self._generator_state = saved.get("generator")
        self._statistics = saved.get("statistics", {})
        if self._env is not None:
            statistics.restore(self._env, self._statistics)

    @property
    def _known_source(self) -> EnvSource:
        if self.source is None:
            raise ValueError(NO_ENV)
        return self.source

    @property
    def env(self) -> Env:
        if self._env is None:
            self._env = remembering(self._known_source.open(), self.memory)
            statistics.restore(self._env, self._statistics)
            if not self._known_source.lends(self._env):
                weakref.finalize(self, self._env.close)
        return self._env

    def is_from(self, env: Any) -> bool:
        return self.source is not None and env == self.source.given

    @contextmanager
    def another(self, env: Any, task: Task, keep: bool = False) -> Iterator[Env]:
        """`env`, or else one like the training env, but never the training env itself.

        One that is made here is closed afterwards, unless the caller will `keep` it.
        """
        is_twin = self._is_training_env(env)
        if is_twin:
            made = (self._known_source if self.is_from(env) else EnvSource(env)).twin()
        else:
            made = self._known_source.fresh() if env is None or self.is_from(env) else EnvSource(env).prepared()
        if self._is_training_env(made):
            raise ValueError("The `env` function returned the training env again. It must make a new one each time.")
        with ExitStack() as cleanup:
            if is_twin or env is None or not EnvSource(env).lends(made):
                cleanup.callback(made.close)
                statistics.prepare_to_evaluate(made, self.statistics)
            made = remembering(made, self.memory)
            check_same_task(made, task)
            statistics.warn_of_other_statistics(made, self._env, self.statistics)
            if keep:
                cleanup.pop_all()
            yield made

    def resume(self, seed: int, n_steps: int, emulators: int) -> tuple[Driver, bool]:
        """Return the driver, and whether the episodes under way go on."""
        if self._driver is None:
            env_seed = int(np.random.default_rng([seed, n_steps]).integers(2**30))
            if emulators > 1 and isinstance(self._known_source.given, str) and (options := emulator_options(self.env)):
                self._driver = Emulators(options, emulators, env_seed)
            else:
                self._driver = make_driver(self.env, env_seed, self._generator_state)
            return self._driver, False
        untouched = not self._known_source.is_instance or self._left_as == fingerprint(self.env)
        if not untouched:
            self._driver.abandon()
            self._known_source.take_note()
        return self._driver, untouched

    def pause(self) -> None:
        if self._known_source.is_instance:
            self._left_as = fingerprint(self.env)

    def _is_training_env(self, env: Any) -> bool:
        own = self.source.given if self.source and self.source.is_instance else self._env
        if own is None or not isinstance(env, Env):
            return False
        return any(env.unwrapped is each.unwrapped for each in (own, *local_members(own)))

    @property
    def statistics(self) -> Statistics:
        return self._statistics if self._env is None else statistics.statistics_of(self._env)

    def handed_on(self) -> Json:
        """For the run's next env: the statistics, and the state of a saved `np_random` until it has been used."""
        return {"generator": self._generator_state if self._driver is None else None, "statistics": self.statistics}

    def describe(self) -> Json:
        env_id, kwargs = (self.source and self.source.registered(self._env)) or (None, None)
        try:
            kwargs = arguments_to_json(kwargs)
        except TypeError:
            env_id = kwargs = None
        state = self._generator_state if self._driver is None else self._driver.generator_state()
        return {"id": env_id, "kwargs": kwargs, "generator": state, "statistics": self.statistics}


def check_same_task(env: Env, task: Task) -> None:
    found = Task.of(env)
    for name in ("observation_space", "action_space"):
        ours = getattr(task, name)
        theirs = getattr(found, name)
        # An action's bounds set its bins.
        if ours != theirs and (name == "action_space" or _outline(ours) != _outline(theirs)):
            raise ValueError(f"The {name} of this `env=` is {theirs}, but the agent was trained on {ours}.")


def _outline(space: Space) -> Any:
    """A space without a Box's limits and precision, which the agent does not depend on."""
    if isinstance(space, spaces.Dict):
        return {key: _outline(child) for key, child in space.items()}
    if is_text(space):
        return str
    if isinstance(space, spaces.Tuple):
        return [_outline(child) for child in space]
    return (space.shape, space.dtype == np.uint8 and len(space.shape) > 1) if isinstance(space, spaces.Box) else space
