"""The presets, and the checks on each setting. docs/settings.md says what the settings mean."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from kerashyper import backend, checks
from kerashyper.envs.actions import DEFAULT_BINS
from kerashyper.envs.observations import Part
from kerashyper.indices import INDEX_NAMES
from kerashyper.schedules import Schedule, value_at

PRESETS = ("auto", "explore", "frugal", "paper")
NATURE_MIN_SIDE = 36  # The smallest picture that the three Nature convolutions accept.
PATIENCE, EXPLORE_PATIENCE = 1000.0, 30_000.0
MOST_STRIDE = 100
DEFAULT_REPLAY_BYTES = 3.9e9
SCHEDULED = ("gamma", "n_step", "learning_rate", "updates_per_step")  # None is a constant of the compiled step.


def _setting(default: Any, check: Callable, fixed: bool = False, **limits: Any) -> Any:
    """`fixed` settings shape the network or what the replay stores, so they cannot change during a run."""
    return field(default=default, metadata={"check": partial(check, **limits), "fixed": fixed})


def _checked(name: str, value: object, check: Callable) -> object:
    if name in SCHEDULED and isinstance(value, Schedule):
        return Schedule(check(name, value.start), check(name, value.end), value.steps)
    return check(name, value)


def _auto_or(check: Callable, name: str, value: Any, **limits: Any) -> Any:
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
    reset_period: int = _setting(0, checks.whole, low=0)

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
        # After a reset the network learns from the start again, and long returns and a short horizon help again.
        restarts = self.reset_period and name in ("gamma", "n_step")
        return value_at(getattr(self, name), step % self.reset_period if restarts else step)

    def for_baseline(self) -> "Settings":
        """Less what is particular to HyperFQI, which leaves one index an episode, a prior of size 1, uniform replay."""
        acting = replace(self, resample="reset", optimism=1, noise_scale=0.0, weight_penalty=0.0, recency=1.0)
        plain = replace(acting, patience=0.0, advantage_learning=0.0, fourier_features=0, dueling=False)
        plain = replace(plain, target_index="independent", stride=1)
        return replace(plain, prior_scale=1.0, posterior_scale=1.0, scale_prior=True)


FIXED_SETTINGS = tuple(spec.name for spec in fields(Settings) if spec.metadata["fixed"])


@dataclass(init=False)
class Preset:
    """A named preset with some settings changed, for `preset=`. It reaches those that are not arguments too.

    ```python
    HyperFQI("CartPole-v1", preset=Preset("auto", cache_prior=False))
    ```
    """

    name: str
    changes: dict[str, Any]

    def __init__(self, name: str = "auto", **changes: Any) -> None:
        for setting in changes:
            checks.choice("setting", setting, [spec.name for spec in fields(Settings)])
        checked = Settings().override(changes)
        self.name = checks.choice("preset", name, PRESETS)
        self.changes = {setting: getattr(checked, setting) for setting, value in changes.items() if value is not None}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        """A pickle from an earlier release may name settings that are gone."""
        self.name = pickled["name"]
        self.changes = {name: value for name, value in pickled["changes"].items() if hasattr(Settings, name)}


def to_json(values: dict[str, Any]) -> dict[str, Any]:
    def plain(value: object) -> object:
        if isinstance(value, Preset):
            return {"kerashyper.Preset": {"name": value.name, **to_json(value.changes)}}
        if isinstance(value, Schedule):
            return {"kerashyper.Schedule": asdict(value)}
        return value.item() if isinstance(value, np.generic) else value

    return {name: plain(value) for name, value in values.items()}


def from_json(values: dict[str, Any]) -> dict[str, Any]:
    def revived(value: object) -> object:
        match value:
            case {"kerashyper.Preset": arguments}:
                return Preset(**from_json(arguments))
            case {"kerashyper.Schedule": arguments}:
                return Schedule(**arguments)
        return value

    return {name: revived(value) for name, value in values.items()}


_PAPER = Settings()
_PAPER_PIXELS = replace(
    _PAPER,
    prior_scale=0.1,
    posterior_scale=0.1,
    noise_scale=0.01,
    weight_penalty=0.01,
    n_step=5,
    learning_rate=1e-4,
    batch_size=32,
    buffer_size=500_000,
    learning_starts=2000,
    updates_per_call=5,
    target_period=5,
)
_AUTO = replace(
    _PAPER,
    patience=PATIENCE,
    stride="auto",
    resample="step",
    target_index="mean",
    prior_scale=0.5,
    advantage_learning=0.8,
    n_step=3,
    dueling=True,
    recency=2.0,
    batch_size=64,
    learning_starts=256,
    updates_per_call=8,
    target_period=16,
    average_over=1000,
    layer_norm=True,
    sparse_updates=True,
    scale_observations=True,
    scale_pixels=True,
    scale_prior=True,
    reward_scale="auto",
    fourier_features=64,
).override({"updates_per_step": Schedule(1, 0.25, 50_000), "learning_rate": Schedule(1e-3, 3e-4, 100_000)})
_PIXELS = replace(
    _AUTO,
    resample="episode",
    double_q=False,
    prior_scale=0.1,
    posterior_scale=0.25,
    noise_scale=0.01,
    adam_epsilon=3e-5,
    batch_size=32,
    buffer_size=400_000,
    updates_per_call=2,
    target_period=100,
    small_convolutions=True,
).override(
    {
        "n_step": Schedule(8, 5, 1_000_000),
        "learning_rate": Schedule(5e-4, 5e-5, 1_500_000),
        "updates_per_step": Schedule(1, 0.125, 10_000),
    }
)
# A GPU takes as long for a small batch as for a large one. Each step is replayed twice as often as on a CPU.
_ON_GPU = {
    "batch_size": 256,
    "updates_per_step": Schedule(0.25, 1 / 32, 10_000),
    "updates_per_call": 4,
    "target_period": 24,
    "replay_on_device": True,
}
# No resets: a network this small needs some 20,000 steps to recover from each.
_FRUGAL = {
    "n_step": Schedule(10, 5, 20_000),
    "gamma": 0.97,
    "learning_rate": Schedule(3e-4, 5e-5, 100_000),
    "updates_per_step": 1.0,
    "updates_per_call": 4,
    "recency": 1.0,
    "double_q": True,
    "average_over": 3000,
    "shift": 3,
}
_GRIDS = {"gamma": 0.95, "n_step": 5, "patience": 100.0, "updates_per_step": Schedule(0.5, 0.25, 50_000)}
_ATARI = {"stride": 1, "emulators": 16, "learning_starts": 2000, "patience": 100.0}
# For a long run with few updates. Half the resolution takes a third off an update, and three quarters off the replay.
_LONG_ATARI = {
    "halve_pictures": True,
    "marginals": True,
    "weight_decay": 0.1,
    "learning_rate": Schedule(1e-3, 1e-4, 2_000_000),
    "buffer_size": 1_000_000,
}


def has_large_image(parts: list[Part]) -> bool:
    return any(part.kind == "image" and min(part.image_shape[:2]) >= NATURE_MIN_SIDE for part in parts)


def preset_settings(preset: str | Preset, parts: list[Part], is_atari: bool) -> Settings:
    """Every preset but the paper's is one algorithm, with sizes and schedules for the kind of task."""
    if isinstance(preset, Preset):
        return preset_settings(preset.name, parts, is_atari).override(preset.changes)
    checks.choice("preset", preset, PRESETS)
    if preset == "paper":
        settings = _PAPER_PIXELS if has_large_image(parts) else _PAPER
    elif has_large_image(parts):
        settings = _PIXELS.override(_ATARI if is_atari else {})
        if preset == "frugal":
            settings = settings.override(_FRUGAL | {"emulators": 1})
        else:
            on_gpu = _ON_GPU | {"emulators": 64 if is_atari else 1} if backend.on_gpu() else {}
            settings = settings.override((_LONG_ATARI if is_atari else {}) | on_gpu)
    elif preset == "frugal":
        raise ValueError('`preset="frugal"` is for pictures of at least 36 × 36. On others, raise `updates_per_step`.')
    else:
        settings = _AUTO.override(_GRIDS if parts[0].kind == "image" else {})
    if preset == "explore":
        settings = replace(settings, patience=EXPLORE_PATIENCE)
    if is_atari:
        settings = replace(settings, clip_rewards=True, life_loss_is_terminal=True, reward_scale=1.0)
    return settings
