"""Giving a neural agent a log or demonstrations."""

from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from kerashyper.agents.neural import demonstrations
from kerashyper.agents.neural.caution import randomness_of
from kerashyper.agents.neural.run import NeuralRun
from kerashyper.features import Past
from kerashyper.logs import encoding
from kerashyper.logs.transitions import Transitions
from kerashyper.nn.indices import unit_vectors
from kerashyper.replay import Stretch
from kerashyper.settings import Schedule, Settings
from kerashyper.spaces.observations import Encoded

DEFAULT_UPDATES = 20_000
UNITS_A_SPREAD = 4.0  # The network's unit of value is the spread of the logged returns, over this.
# A log has its rewards already, so the settings that find them give way to those that steady the values.
_CHANGES: dict[str, Any] = {
    "prior_scale": 0.5,
    "double_q": True,
    "patience": 0,
    "action_noise": 0,
    "advantage_learning": 0,
    "fourier_features": 0,
    "n_step": 3,
    "recency": 1.0,
    "target_period": 32,
    "updates_per_step": 1.0,
    "learning_rate": Schedule(1e-3, 2e-4, DEFAULT_UPDATES),
}


def spread_of_returns(log: Transitions, gamma: float) -> float:
    return max(float(log.returns_to_go(gamma).std()), float(np.abs(log.rewards).mean())) or 1.0


def for_log(settings: Settings, log: Transitions, is_auto: bool, has_pictures: bool) -> Settings:
    settings = replace(settings, buffer_size=max(settings.buffer_size, len(log.rewards) * 5 // 4), emulators=1)
    settings = replace(settings, stride=1) if settings.stride == "auto" else settings
    if not is_auto:
        return settings
    changes = _CHANGES | ({} if has_pictures else {"batch_size": 128, "updates_per_call": 16})
    if not settings.clip_rewards:
        changes["reward_scale"] = spread_of_returns(log, settings.at(0).gamma) / UNITS_A_SPREAD
    return settings.override(changes)


def store_log(run: NeuralRun, log: Transitions, has_long_returns: bool) -> None:
    """Everything is checked before anything changes. The log that was stored last is not stored again.

    A return of several steps would charge an action with the logger's next ones, so it takes `has_long_returns`.
    """
    caution = run.experience.caution
    if caution.log_digest.endswith(digest := joblib.hash(log)):
        return
    log = encoding.within(log, run.actions)
    replay = run.replay
    settings = run.settings_now()
    count = len(log.rewards)
    if count > replay.capacity:
        raise ValueError(f"The log has {count:,} transitions, but `buffer_size` is {replay.capacity:,}.")
    stretch = stretch_of(run, log)
    if not has_long_returns:
        stretch = stretch._replace(successors=np.arange(count))
    log = log._replace(rewards=stretch.steps["reward"])
    observations = stretch.observations
    rows = replay.extend(stretch)
    caution.n_logged += count
    caution.logged_until = replay.n_steps
    caution.log_digest += digest
    caution.return_spread = spread_of_returns(log, settings.gamma)
    caution.randomness = randomness_of(log, observations, run.actions)
    run.experience.start_reviews_again()
    if run.values.calibrated:
        _take_in(run, rows, observations)
    else:
        run.values.calibrate(replay, run.experience.n_remembered, run.all_lanes, run.rngs["weights"])
        if settings.dueling:
            # The values then start at the right level, which they would take thousands of backups to reach.
            run.values.normalizer.level = float(log.returns_to_go(settings.gamma).mean()) * (1 - settings.gamma)


def store_demonstrations(run: NeuralRun, log: Transitions, has_rewards: bool) -> None:
    """They replace any earlier ones, and those with rewards are experience too. It ends with the first updates."""
    if run.features.memory and not has_rewards and not run.features.goals:
        raise ValueError(f"A memory of {run.settings.memory} steps holds rewards, so the demonstrations need theirs.")
    stretch = stretch_of(run, encoding.within(log, run.actions))
    count = len(stretch.starts)
    shown = demonstrations.empty_replay(run.replay.layout, count)
    # The margin is round one bin.
    shown.extend(stretch._replace(steps=stretch.steps | {"action": np.rint(stretch.steps["action"])}))
    run.experience.demonstrations = demonstrations.Demonstrations(shown, has_rewards, run.n_steps)
    if not run.values.calibrated:
        run.values.calibrate(shown, len(shown), run.all_lanes, run.rngs["weights"])
        if len(run.replay):
            run.values.cache_priors(run.replay, run.replay.observed_rows())
    if has_rewards and count <= run.replay.capacity:
        _take_in(run, run.replay.extend(stretch), stretch.observations)
        run.experience.start_reviews_again()
    for _ in range(demonstrations.FIRST_UPDATES // run.clock.updates_per_call):
        run.learn(run.clock.updates_per_call, only_shown=True)


def _take_in(run: NeuralRun, rows: np.ndarray, observations: Encoded) -> None:
    run.values.watch(observations)
    run.values.cache_priors(run.replay, rows)


def stretch_of(run: NeuralRun, log: Transitions) -> Stretch:
    plain = encoding.encoded_observations(log, run.observations)
    actions = encoding.action_codes(log, run.actions)
    allowed = encoding.allowed_actions(log, run.actions)
    observations = run.features.added_to(plain)
    if run.features.memory:
        # All episodes go forward together. The memory starts again after a gap.
        numbers = np.arange(len(log.starts))
        due = np.setdiff1d(numbers, log.successors[log.successors > numbers])
        while len(due := due[~log.terminated[due]]):
            past = Past(observations[-1][log.starts[due]], actions[due], log.rewards[due])
            arrivals = log.arrivals[due]
            observations[-1][arrivals] = run.features.added_to([part[arrivals] for part in plain], past)[-1]
            due = log.successors[due][log.successors[due] > due]
    steps = {
        "action": actions,
        "reward": log.rewards.clip(-1, 1) if run.settings.clip_rewards else log.rewards,
        "terminal": log.terminated,
        "perturbation": unit_vectors(run.rngs["training"], (len(actions), run.settings.index_dim)),
    }
    return Stretch(observations, allowed, log.starts, log.arrivals, log.successors, steps)
