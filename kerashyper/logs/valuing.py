"""A policy's return, from playing it in simulators that are learnt from a log."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from scipy import stats

from kerashyper import checks
from kerashyper.logs import encoding, relevance
from kerashyper.logs.log import LogLike, as_log
from kerashyper.logs.simulator import Kinds, Simulator, Steps, are_events
from kerashyper.spaces.actions import action_codec
from kerashyper.spaces.dimensions import Dimensions, member, nest
from kerashyper.spaces.observations import ObservationCodec
from kerashyper.tables.estimates import Estimate, reward_range

N_SIMULATORS = 8
LEAST_EPISODES = 48  # That each simulator plays, if the log has them.
LEAST_STEPS = 4000
UNSEEN_ROWS = 2.5  # With an extreme reward, that the interval allows for on each side.
MOST_ROWS = 25_000
MOST_WIDTH = 1000
MOST_STEPS = 10_000
FAR_SHARE = 0.05


def estimate_return(policy: Any, log: LogLike, *, horizon: int | None = None, confidence: float = 0.9) -> Estimate:
    """Estimate a policy's mean return from a log alone, on the scale of `agent.score`. It warns where it cannot.

    The policy plays in eight simulators, each learnt from a random half of the episodes. The interval comes from their
    disagreement, and grows with the share of steps that are unlike any in the log. The observations must hold all that
    the logged decisions rested on. It takes no pictures.

    Args:
        policy: An agent, for its greedy policy, or a function from one observation to an action.
        log: As for `fit`. An agent may look better than it is on the log that it learnt from: see `Log.split`.
        horizon: The most steps in an episode, up to 10,000. The default is the longest in the log.
        confidence: The share of logs for which the interval should hold the true value.
    """
    if (log := as_log(given := log)) is None:
        raise TypeError(f"`log` must be a table or a kerashyper.Log. Received: {given!r:.200}")
    # The two halves of a split mirror each other, so each split gives one degree of freedom.
    quantile = stats.t.ppf(0.5 + checks.number("confidence", confidence, 0.5, 0.9999) / 2, N_SIMULATORS // 2)
    task = (policy.observation_space_, policy.action_space_) if hasattr(policy, "predict") else log.task()[:2]
    codec = ObservationCodec(task[0])
    actions = action_codec(task[1])
    logged = log.transitions
    # If the longest episode ended by itself, the log does not show the time limit.
    if horizon is None and len(logged.lengths) == 1 and not logged.terminated.any():
        raise ValueError(
            "The log is a single episode, so it does not show where episodes start or how long they are. Mark their "
            "ends with `timeouts` or `truncated`, give it a column of episodes, or set `horizon`."
        )
    is_guessed = horizon is None and logged.lengths.argmax() in logged.episodes[logged.terminated]
    horizon = checks.whole("horizon", int(logged.lengths.max()) if horizon is None else horizon, high=MOST_STEPS)
    if codec.images or sum(math.prod(leaf.shape) for _, leaf in codec.leaves) > MOST_WIDTH:
        raise ValueError(f"`estimate_return` takes no pictures, and at most {MOST_WIDTH:,} features.")
    if np.median(logged.lengths) == 1 and logged.terminated.mean() < 0.5:
        raise ValueError("The log does not show where episodes start. Give it a column of episodes.")
    states = np.concatenate(encoding.observation_leaves(logged, codec), axis=1, dtype=float)
    encoding.actions_outside(logged, actions, most=0.5)
    numbers = encoding.action_numbers(logged, actions)
    steps = Steps(states[logged.starts], numbers, logged.rewards, states[logged.arrivals], logged.terminated)
    choose = _on_numbers(policy, codec, actions.dimensions)
    kinds = _kinds(codec, actions.dimensions)

    rng = np.random.default_rng(0)
    uses = np.zeros(len(log))
    returns = []
    n_far = 0
    is_cut_short = False
    # A few long episodes are halved in stretches instead.
    blocks = logged.episodes if len(logged.returns) >= 20 else np.arange(len(log)) * min(100, len(log)) // len(log)
    blocks = np.unique(blocks, return_inverse=True)[1]
    kinds = kinds._replace(weights=relevance.weights(steps, blocks))
    times = logged.starts - logged.firsts[logged.episodes]
    clock = relevance.Clock(int(times.max()) if relevance.time_matters(steps, kinds, times, blocks, rng) else None)
    # A small log may not prove that a column matters. Half of the simulators ask for less, and so disagree if it does.
    lenient = kinds._replace(weights=relevance.weights(steps, blocks, relevance.LENIENT_LEVEL))
    lenient = clock.added_to(steps, lenient, times)[1]
    steps, kinds = clock.added_to(steps, kinds, times)
    n_episodes = max(LEAST_EPISODES, min(LEAST_STEPS // horizon, len(logged.firsts)))
    for own_kinds in [kinds, lenient] * (N_SIMULATORS // 4):
        sides = rng.permutation(blocks.max() + 1)[blocks] % 2
        for side in (0, sides.max()):
            rows = rng.permutation(np.flatnonzero(sides == side))[:MOST_ROWS]
            simulator = Simulator(Steps(*(column[rows] for column in steps)), own_kinds, rng)
            starts = states[rng.permutation(logged.firsts)[np.arange(n_episodes) % len(logged.firsts)]]
            totals, neighbours, far, n_unfinished = _play(simulator, choose, starts, horizon, clock)
            returns.append(totals)
            is_cut_short |= is_guessed and n_unfinished > n_episodes / 4
            uses = uses + np.bincount(rows[neighbours], minlength=len(log))
            n_far = n_far + far

    means = np.mean(returns, axis=1)
    far_share = n_far / uses.sum()
    # Estimates from halves differ from the whole log's about as much as that differs from the truth.
    chance = np.var(returns, axis=1, ddof=1).mean() / n_episodes
    variance = max(means.var(ddof=1) - chance, 0) + chance / N_SIMULATORS
    # A step that the log does not cover could cost what a usual step earns, and so could the rest of its episode.
    step_size = max(logged.rewards.std(), np.abs(logged.rewards).mean() * logged.terminated.any())
    width = quantile * math.sqrt(variance) + far_share * horizon * step_size
    if far_share > FAR_SHARE:
        warnings.warn(
            f"{far_share:.0%} of the policy's steps are unlike any in the log. The interval is wider for them, but do "
            "not rely on the estimate.",
            stacklevel=2,
        )
    if is_cut_short:
        warnings.warn(
            f"The policy outlasts the log's longest episode, so {horizon} steps count. Set `horizon`.", stacklevel=2
        )
    value = float(means.mean())
    effective_rows = float(uses.sum() ** 2 / (uses @ uses))
    # A rare reward may be missing from both halves, or from the steps that were played.
    # Rewards that vary from step to step say more of the state, so only those near the policy's steps count.
    possible = logged.rewards
    n_rows = effective_rows
    if not are_events(possible):
        possible = possible[uses > 0]
        n_rows = float(np.count_nonzero(uses))
    length = uses.sum() / np.size(returns)
    least, most = (UNSEEN_ROWS * (length * each - value) / n_rows for each in reward_range(possible))
    return Estimate(value, float(value - width + least), float(value + width + most), effective_rows)


def _play(
    simulator: Simulator, choose: Callable, states: np.ndarray, horizon: int, clock: relevance.Clock
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Each episode's return, the logged steps that were used, how many were far, and how many episodes go on."""
    totals = np.zeros(len(states))
    alive = np.arange(len(states))
    neighbours = []
    n_far = 0
    for time in range(horizon):
        outcomes = simulator.step(clock.beside(states, time), choose(states))
        totals[alive] += outcomes.rewards
        neighbours.append(outcomes.neighbours)
        n_far += int(outcomes.is_far.sum())
        if not len(alive := alive[~outcomes.terminated]):
            break
        states = outcomes.states[~outcomes.terminated, : states.shape[1]]
    return totals, np.concatenate(neighbours), n_far, len(alive)


def _kinds(codec: ObservationCodec, dimensions: Dimensions) -> Kinds:
    leaves = [leaf for _, leaf in codec.leaves]
    is_amount = np.repeat([isinstance(leaf, spaces.Box) for leaf in leaves], [math.prod(leaf.shape) for leaf in leaves])
    # Between numbered states, one action says nothing about the next in number.
    are_amounts = np.logical_or(dimensions.is_binned, is_amount.any())
    is_category = ~np.append(is_amount, dimensions.is_binned)
    return Kinds(is_category, np.append(is_amount, are_amounts), np.ones(len(is_category)))


def _on_numbers(policy: Any, codec: ObservationCodec, dimensions: Dimensions) -> Callable:
    """The policy as a function from rows of numbers to rows of numbers."""
    leaves = [leaf for _, leaf in codec.leaves]
    ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1]
    batch = batch_space(dimensions.space)

    def choose(states: np.ndarray) -> np.ndarray:
        columns = map(member, leaves, np.split(states, ends, axis=1))
        observations = [nest(codec.space, iter(row)) for row in zip(*columns, strict=True)]
        chosen = (
            iterate(batch, policy.predict(observations)) if hasattr(policy, "predict") else map(policy, observations)
        )
        if not np.isfinite(numbers := np.array([dimensions.flatten(action) for action in chosen])).all():
            raise ValueError("The policy chose an action that holds NaN or an infinite value.")
        return numbers

    return choose
