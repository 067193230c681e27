"""The presets: sizes and schedules for each kind of task."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from kerashyper import backend, checks
from kerashyper.settings.fields import Settings
from kerashyper.settings.schedules import Schedule
from kerashyper.spaces.observations import Part

PRESETS = ("auto", "explore", "frugal", "paper")
NATURE_MIN_SIDE = 36  # The smallest picture that the three Nature convolutions accept.
PATIENCE = 1000.0
EXPLORE_PATIENCE = 30_000.0
MANY_JOINTS = 3
DEFAULT_REPLAY_BYTES = 3.9e9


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
    action_noise=0.2,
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
# Joints work together, which values for each one cannot show.
_ACTOR = {
    "actor_critic": True,
    "patience": 100.0,  # Where rewards are dense, more exploring makes the critic's errors far larger.
    "width": 128,
    "cache_prior": False,
    "fourier_features": 0,
    "advantage_learning": 0.0,
    "action_noise": 0.1,
    # At 0.99 a fall after a few hundred steps costs next to nothing, so a fast gait that falls is as good as any.
    "gamma": Schedule(0.99, 0.995, 200_000),
    "n_step": 5,
    "double_q": False,
    "weight_decay": 0.1,
    "adam_epsilon": 1e-7,
    "batch_size": 128,
    "learning_starts": 5000,
    "updates_per_step": 0.5,
    "target_period": 8,
    "target_rate": 0.08,
}
# Most features of a memory or of a goal do not matter, and counts over so many say little.
_MANY_INPUTS = {"weight_decay": 0.3, "patience": 100.0}
_LONG_MEMORY = _MANY_INPUTS | {"stride": 1, "epsilon": 0.02}
# Each relabelled observation has a prior of its own.
_GOALS = _MANY_INPUTS | {"hindsight": 0.8, "n_step": 1, "gamma": 0.95, "cache_prior": False, "width": 128}
_ATARI = {"stride": 1, "emulators": 16, "learning_starts": 2000, "patience": 100.0}
# For a long run with few updates. Half the resolution takes a third off an update, and three quarters off the replay.
_LONG_ATARI = {
    "halve_pictures": True,
    "marginals": True,
    "weight_decay": 0.1,
    "learning_rate": Schedule(1e-3, 1e-4, 2_000_000),
    "updates_per_step": Schedule(1, 0.25, 10_000),
    "buffer_size": 1_000_000,
}


def has_large_image(parts: list[Part]) -> bool:
    return any(part.kind == "image" and min(part.image_shape[:2]) >= NATURE_MIN_SIDE for part in parts)


class Kind(NamedTuple):
    """What the presets know of a task."""

    parts: list[Part]
    is_atari: bool = False
    has_goals: bool = False
    has_long_memory: bool = False
    n_joints: int = 0  # The action's dimensions, if an actor could choose them.


def preset_settings(preset: str | Preset, kind: Kind) -> Settings:
    """Every preset but the paper's is one algorithm, with sizes and schedules for the kind of task."""
    preset = preset if isinstance(preset, Preset) else Preset(preset)
    is_plain = not (preset.name == "paper" or kind.has_goals or has_large_image(kind.parts))
    has_actor = preset.changes.get("actor_critic", is_plain and kind.n_joints >= MANY_JOINTS)
    return _named(preset.name, kind, has_actor).override(preset.changes)


def _named(preset: str, kind: Kind, has_actor: bool) -> Settings:
    parts = kind.parts
    is_atari = kind.is_atari
    if preset == "paper":
        settings = _PAPER_PIXELS if has_large_image(parts) else _PAPER
    elif has_large_image(parts):
        settings = _PIXELS.override(_ATARI if is_atari else {})
        if preset == "frugal":
            settings = settings.override(_FRUGAL | {"emulators": 1})
        else:
            # A GPU has the same settings. More games at once would suit it, but Pong then learns less from each step.
            settings = settings.override((_LONG_ATARI if is_atari else {}) | {"replay_on_device": backend.on_gpu()})
    elif preset == "frugal":
        raise ValueError('`preset="frugal"` is for pictures of at least 36 × 36. On others, raise `updates_per_step`.')
    else:
        settings = _AUTO.override(_GRIDS if parts[0].kind == "image" else {})
    if has_actor:
        settings = settings.override(_ACTOR)
    if kind.has_goals and preset != "paper":
        settings = settings.override(_GOALS)
    if kind.has_long_memory:
        settings = settings.override({"stride": 1} if has_large_image(parts) else _LONG_MEMORY)
    if preset == "explore":
        settings = replace(settings, patience=EXPLORE_PATIENCE)
    if is_atari:
        settings = replace(settings, clip_rewards=True, life_loss_is_terminal=True, reward_scale=1.0)
    return settings
