"""The scikit-style shell of an agent: its parameters, and what it shows of its fitted state."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import gymnasium
import keras
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from kerashyper import backend, checks
from kerashyper.agents.connection import Connection
from kerashyper.agents.fitted import Fitted
from kerashyper.envs.actions import ActionCodec
from kerashyper.envs.observations import ObservationCodec
from kerashyper.envs.source import Task
from kerashyper.replay import check_replay_fits, slot_bytes
from kerashyper.settings import DEFAULT_REPLAY_BYTES, FIXED_SETTINGS, Settings, preset_settings


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator):
    """The parameters that all agents share. A setting that is `None` comes from the preset.

    docs/settings.md says what each means, and gives its value in each preset.
    """

    env: Any = None
    _: KW_ONLY
    env_kwargs: dict[str, Any] | None = None
    preset: str = "auto"
    torso: Callable | None = None
    random_state: Any = None
    gamma: float | None = None
    n_step: int | None = None
    double_q: bool | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    buffer_size: int | None = None
    learning_starts: int | None = None
    updates_per_step: float | None = None
    updates_per_call: int | None = None
    target_period: int | None = None
    target_rate: float | None = None
    cap_values: bool | None = None
    average_over: int | None = None
    layer_norm: bool | None = None
    sparse_updates: bool | None = None
    scale_observations: bool | None = None
    reward_scale: str | float | None = None
    clip_rewards: bool | None = None
    life_loss_is_terminal: bool | None = None
    mixed_precision: bool | None = None

    _make_network: ClassVar[Callable]

    def _adapt_preset(self, settings: Settings) -> Settings:
        """What this kind of agent changes in every preset."""
        return settings

    def _start_afresh(self, task: Task, connection: Connection, n_lanes: int = 1) -> None:
        if self.torso is not None and (not callable(self.torso) or isinstance(self.torso, keras.layers.Layer)):
            raise TypeError(
                "`torso` must be a function from an input shape to a new Keras model, since the prior needs a "
                f"second one. Received: {self.torso!r}"
            )
        settings = self._resolve_settings(task)
        state = Fitted(task, settings, _seed_from(self.random_state), type(self)._make_network, self.torso)
        checks.whole("buffer_size", settings.buffer_size, low=n_lanes * state.replay.slots_a_lane)
        self._adopt(state, connection)

    def _adopt(self, state: Fitted, connection: Connection) -> None:
        self._state, self._connection, self._params_in_use = state, connection, self.get_params(deep=False)
        self.interrupted_ = False

    def _resolve_settings(self, task: Task) -> Settings:
        parts, n_actions = ObservationCodec(task.observation_space).parts, ActionCodec(task.action_space).n
        preset = self._adapt_preset(preset_settings(self.preset, parts, task.is_atari))
        settings = preset.override(self.get_params(deep=False))
        bytes_a_slot = slot_bytes(parts, n_actions, settings.index_dim, task.frame_stack)
        if self.buffer_size is None:
            settings = replace(
                settings, buffer_size=min(settings.buffer_size, int(DEFAULT_REPLAY_BYTES / bytes_a_slot))
            )
        check_replay_fits(settings.buffer_size, bytes_a_slot)
        return settings

    def _apply_changed_params(self) -> None:
        """Let `set_params` reach a run that is under way, or say that it cannot."""
        in_use = self._params_in_use
        # A changed env is for `partial_fit` to take up.
        params = {name: getattr(self, name) for name in in_use if name not in ("env", "env_kwargs")}
        changed = [name for name, value in params.items() if value is not in_use[name] and value != in_use[name]]
        if not changed:
            return
        state = self._fitted
        old, resolved = state.learner.settings, self._resolve_settings(state.task)
        new = replace(old, **{name: getattr(resolved, name) for name in changed if hasattr(old, name)})
        for name in changed:
            if name in ("preset", "torso") or (name in FIXED_SETTINGS and getattr(new, name) != getattr(old, name)):
                raise ValueError(f"`{name}` cannot change during a run. Set it back, or call `fit` to start afresh.")
        if new != old:
            state.learner.configure(new)
            for lane in state.trainer.lanes.values():
                lane.indices = state.trainer.draw_indices()
        in_use.update(params)

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        shared = {name: params.pop(name) for name in ("env", "torso")}
        return type(self)(**shared, **copy.deepcopy(params))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    @property
    def _fitted(self) -> Fitted:
        if not hasattr(self, "_state"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` or `setup` first.")
        return self._state

    @property
    def settings_(self) -> Bunch:
        """The settings in use. On Atari, `sticky_actions` is the env's chance of repeating an action."""
        task = self._fitted.task
        facts = {"sticky_actions": task.sticky_actions} if task.is_atari else {}
        return Bunch(**self._fitted.learner.settings.to_dict(), **facts)

    @property
    def network_(self) -> keras.Model:
        """The greedy policy's network, with its weights as they are now. Changing them does not change the agent.

        It maps encoded, scaled observations to coefficients, in the agent's own unit of value.
        """
        return self._fitted.learner.publish()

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
        """Gradient steps made."""
        return self._fitted.learner.n_updates

    @property
    def loss_(self) -> float:
        """The mean loss of about the last 100 updates."""
        return self._fitted.learner.loss()

    @property
    def device_(self) -> str:
        """Where the weights are: `"cpu"`, `"gpu"` or another of the backend's devices."""
        return backend.device_of(self._fitted.learner.state.weights[0])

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


def _seed_from(random_state: Any) -> int:
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(7))
    return checks.whole("random_state", random_state, low=0)
