"""Every setting, and the check on each. docs/settings.md says what the settings mean."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from kerashyper import checks
from kerashyper.envs.memory import MOST_MEMORY
from kerashyper.nn.indices import INDEX_NAMES
from kerashyper.settings.schedules import Schedule, value_at
from kerashyper.spaces.actions import DEFAULT_BINS

MOST_STRIDE = 100
SCHEDULED = ("gamma", "n_step", "learning_rate", "updates_per_step")  # None is a constant of the compiled step.


def _setting(default: Any, check: Callable, fixed: bool = False, **limits: Any) -> Any:
    """`fixed` settings shape the network or what the replay stores, so they cannot change during a run."""
    return field(default=default, metadata={"check": partial(check, **limits), "fixed": fixed})


def _checked(name: str, value: object, check: Callable) -> object:
    if name in SCHEDULED and isinstance(value, Schedule):
        return Schedule(check(name, value.start), check(name, value.end), value.steps)
    return check(name, value)


def _auto_or(check: Callable, name: str, value: object, **limits: Any) -> Any:
    return checks.choice(name, value, ["auto"]) if isinstance(value, str) else check(name, value, **limits)


@dataclass(frozen=True)
class Settings:
    """Every setting, with the paper's value for vectors as its default."""

    index: str = _setting("sphere", checks.choice, fixed=True, options=INDEX_NAMES)
    index_dim: int = _setting(4, checks.whole, fixed=True, high=1024)
    resample: str = _setting("episode", checks.choice, options=("episode", "step", "reset"))
    target_index: str = _setting("independent", checks.choice, options=("independent", "acting", "mean"))
    optimism: int = _setting(1, checks.whole, high=1024)
    loss_samples: int = _setting(0, checks.whole, low=0, high=4096)
    prior_scale: float = _setting(10.0, checks.number, fixed=True)
    posterior_scale: float = _setting(1.0, checks.positive, fixed=True)
    noise_scale: float = _setting(0.0, checks.number)
    weight_penalty: float = _setting(0.0, checks.number)
    caution: float = _setting(0.015, checks.number)
    action_noise: float = _setting(0.0, checks.number, high=1)
    epsilon: float = _setting(0.0, checks.number, high=1)
    epsilon_steps: int = _setting(0, checks.whole, low=0)
    gamma: float = _setting(0.99, checks.number, high=1)
    n_step: int = _setting(1, checks.whole, high=1000)
    double_q: bool = _setting(True, checks.flag)
    learning_rate: float = _setting(1e-3, checks.positive)
    weight_decay: float = _setting(0.0, checks.number)
    adam_epsilon: float = _setting(1.5e-4, checks.positive)
    recency: float = _setting(1.0, checks.number, low=1, high=100)
    batch_size: int = _setting(128, checks.whole, high=65_536)
    buffer_size: int = _setting(1_000_000, checks.whole, fixed=True, high=2**31 - 1)
    learning_starts: int = _setting(128, checks.whole, low=0)
    updates_per_step: float = _setting(1.0, checks.number, high=1000)
    updates_per_call: int = _setting(4, checks.whole, high=64)
    target_period: int = _setting(4, checks.whole)
    target_rate: float = _setting(1.0, checks.number, low=1e-6, high=1)
    average_over: int = _setting(0, checks.whole, fixed=True, low=0)
    width: int = _setting(64, checks.whole, fixed=True, high=8192)
    layer_norm: bool = _setting(False, checks.flag, fixed=True)
    dueling: bool = _setting(False, checks.flag, fixed=True)
    sparse_updates: bool = _setting(False, checks.flag, fixed=True)
    scale_observations: bool = _setting(False, checks.flag, fixed=True)
    scale_prior: bool = _setting(False, checks.flag, fixed=True)
    reward_scale: str | float = _setting(1.0, partial(_auto_or, checks.positive), fixed=True)
    clip_rewards: bool = _setting(False, checks.flag, fixed=True)
    life_loss_is_terminal: bool = _setting(False, checks.flag, fixed=True)
    mixed_precision: bool = _setting(False, checks.flag, fixed=True)
    cache_prior: bool = _setting(True, checks.flag, fixed=True)
    actor_critic: bool = _setting(False, checks.flag, fixed=True)
    bins: int = _setting(DEFAULT_BINS, checks.whole, fixed=True, low=2, high=1024)
    emulators: int = _setting(1, checks.whole, fixed=True, high=1024)
    small_convolutions: bool = _setting(False, checks.flag, fixed=True)
    halve_pictures: bool = _setting(False, checks.flag, fixed=True)
    marginals: bool = _setting(False, checks.flag, fixed=True)
    scale_pixels: bool = _setting(False, checks.flag, fixed=True)
    channels_first: bool = _setting(False, checks.flag, fixed=True)
    replay_on_device: bool = _setting(False, checks.flag, fixed=True)
    patience: float = _setting(0.0, checks.number)
    stride: str | int = _setting(1, partial(_auto_or, checks.whole), fixed=True, high=MOST_STRIDE)
    advantage_learning: float = _setting(0.0, checks.number, fixed=True, high=0.99)
    fourier_features: int = _setting(0, checks.whole, fixed=True, low=0, high=4096)
    shift: int = _setting(0, checks.whole, low=0, high=100)
    memory: int = _setting(1, checks.whole, fixed=True, high=MOST_MEMORY)
    hindsight: float = _setting(0.0, checks.number, fixed=True, high=1)

    def override(self, chosen: dict[str, Any]) -> "Settings":
        """Apply, and check, the values of `chosen` that are settings and are not None."""
        given = (spec for spec in fields(self) if chosen.get(spec.name) is not None)
        checked: dict = {spec.name: _checked(spec.name, chosen[spec.name], spec.metadata["check"]) for spec in given}
        return replace(self, **checked)

    def at(self, step: int) -> "Settings":
        """With a number in place of each schedule."""
        now: dict = {name: self.value_at(name, step) for name in SCHEDULED}
        return replace(self, **now | {"n_step": round(now["n_step"])})

    def value_at(self, name: str, step: int) -> float:
        return value_at(getattr(self, name), step)

    def for_baseline(self) -> "Settings":
        """Less what is particular to HyperFQI, which leaves one index an episode, a prior of size 1, uniform replay."""
        acting = replace(self, resample="reset", optimism=1, noise_scale=0.0, weight_penalty=0.0, recency=1.0)
        plain = replace(acting, patience=0.0, advantage_learning=0.0, fourier_features=0, dueling=False)
        plain = replace(plain, target_index="independent", stride=1, action_noise=0.0)
        return replace(plain, prior_scale=1.0, posterior_scale=1.0, scale_prior=True)


FIXED_SETTINGS = tuple(spec.name for spec in fields(Settings) if spec.metadata["fixed"])
