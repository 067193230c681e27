"""How a neural agent picks its actions in training, and what it measures on the way."""

from itertools import compress
from operator import ge
from typing import TYPE_CHECKING

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.envs.actions import Code
from kerashyper.envs.seen import Seen

if TYPE_CHECKING:
    from kerashyper.agents.neural.run import NeuralRun

DRAW_PERIOD = 1000  # Choices after which an episode that goes on decides again whether to explore.
GREEDY_PERIOD = 20  # With an explorer, about one step in this many belongs to an episode of the greedy policy.
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples cover [0, 1) evenly.


def next_actions(
    run: "NeuralRun", lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool
) -> np.ndarray:
    """An episode is greedy, or follows the explorer, or is greedy on sampled values."""
    if is_training and not run.calibrated:
        return np.array([run.actions.random(rng, _mask_at(lanes.seen, row)) for row in rows])
    which = lanes.which(rows)
    for row in compress(rows.tolist(), map(ge, lanes.length[which].tolist(), lanes.draws_at[which].tolist())):
        _begin(run, lanes, row, rng, is_training)
    is_greedy = lanes.is_greedy[which]
    if not (n_greedy := np.count_nonzero(is_greedy)):
        return _sampled_actions(run, lanes, rows, rng, is_training)
    actions = lanes.action[rows]
    actions[is_greedy] = run.greedy(lanes.seen.take(rows[is_greedy]))
    run.next_greedy_at += GREEDY_PERIOD * int(n_greedy) * run.stride
    if n_greedy < len(rows):
        actions[~is_greedy] = _sampled_actions(run, lanes, rows[~is_greedy], rng, is_training)
    return actions


def _mask_at(seen: Seen, row: int) -> np.ndarray | None:
    return None if seen.allowed is None else seen.allowed[row]


def _patience(run: "NeuralRun") -> float:
    """With no prior there is no doubt, and after a log the agent is cautious."""
    return run.patience if run.settings.prior_scale and not run.n_logged else 0.0


def _begin(run: "NeuralRun", lanes: Lanes, row: int, rng: np.random.Generator, is_training: bool) -> None:
    """Without an explorer no episode is greedy, and each one makes a forecast."""
    lanes.is_off_policy[row] = False
    lanes.draws_at[row] = lanes.length[row] + DRAW_PERIOD * run.stride
    is_new = is_training and not lanes.length[row]
    if run.explorer is None:
        if is_new and lanes.seen.coefficients is not None:
            _forecast(run, lanes, row)
        return
    # One that goes on for long stops being greedy, since it may be walking in a circle.
    lanes.is_greedy[row] = lanes.has_forecast[row] = is_new and run.n_steps >= run.next_greedy_at
    if lanes.is_greedy[row]:
        _forecast(run, lanes, row)
        run.next_greedy_at = run.n_steps + 1
    else:
        lanes.courses[row] = run.explorer.new_course(rng.random(), _patience(run), is_training)


def _sampled_actions(
    run: "NeuralRun", lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool
) -> np.ndarray:
    """The sampled values choose, among the landmarks that the explorer has left."""
    seen = lanes.seen.take(rows)
    values = run.sampled_values(seen, _samples(run, lanes, rows, rng, is_training))
    actions = _best_or_random(run, seen, values, rng)
    if (explorer := run.explorer) is None:
        return actions
    courses = lanes.courses[lanes.which(rows)].tolist()
    if is_training:
        explorer.budget.charge(sum(course.is_exploring for course in courses), len(courses), _patience(run))
    for at, choices in explorer.narrow(seen, courses, is_training).items():
        action = actions[at] if choices is None else run.actions.best_landmark(values[at], choices)
        lanes.is_off_policy[rows[at]] = courses[at].is_exploring and np.count_nonzero(action != actions[at])
        actions[at] = action
        explorer.note(courses[at], action)
    return actions


def _samples(
    run: "NeuralRun", lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool
) -> np.ndarray:
    """Each lane's indices. They last as long as the discount looks ahead, so that a long episode tries several."""
    due, resample = rows, run.settings.resample
    if resample == "step" and is_training and run.settings.target_index != "acting":
        return run.next_indices(len(rows))
    if resample != "step":
        is_kept = lanes.has_sample[rows]
        if resample == "episode":
            is_kept[is_kept.copy()] = rng.random(np.count_nonzero(is_kept)) <= run.gamma
        due = rows[~is_kept]
    if len(due):
        lanes.follow(due, run.next_indices(len(due)) if is_training else np.array([run.draw_index(rng) for _ in due]))
    return lanes.samples[lanes.which(rows)]


def _best_or_random(run: "NeuralRun", seen: Seen, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    settings, actions = run.settings, run.actions.best(values, seen.allowed)
    remaining = max(1 - run.n_steps / settings.epsilon_steps, 0) if settings.epsilon_steps else 0
    if epsilon := settings.epsilon + (1 - settings.epsilon) * remaining:
        for at in (rng.random(len(actions)) < epsilon).nonzero()[0].tolist():
            actions[at] = run.actions.random(rng, _mask_at(seen, at))
    return actions


def action_for_user(
    run: "NeuralRun", seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator
) -> Code:
    """An episode must keep its draw. It comes from the index, or in a loop that keeps none, from counting episodes."""
    values = run.sampled_values(seen, indices[None])
    if run.explorer:
        if is_given or not run.is_observing:
            draw = 1000 * float(np.sin(indices[:, 1:]).sum())
        else:
            ends = run.history["step"]
            draw = GOLDEN_RATIO * (len(ends) + 1 + (run.n_steps - (ends[-1] if ends else 0)) // DRAW_PERIOD)
        course = run.explorer.new_course(draw % 1, _patience(run), is_training=False)
        if (choices := run.explorer.narrow(seen, [course], is_training=False).get(0)) is not None:
            return run.actions.best_landmark(values[0], choices)
    return _best_or_random(run, seen, values, rng)[0]


def _best_value(run: "NeuralRun", lanes: Lanes, row: int) -> tuple[float, float]:
    """The best allowed action's mean and spread. An episode that explores has had its pass through the network."""
    seen = lanes.seen.take(np.array([row]))
    if lanes.is_greedy[row] or seen.coefficients is None:
        seen.coefficients = run.forward("greedy", seen.encoded)
    (means,), (spreads,) = run.moments_of(seen.coefficients)
    best = (means if seen.allowed is None else np.where(seen.allowed[0], means, -np.inf)).argmax()
    return float(means[best]), float(spreads[best])


def _forecast(run: "NeuralRun", lanes: Lanes, row: int) -> None:
    lanes.predicted_value[row], lanes.spread[row] = _best_value(run, lanes, row)
    lanes.has_forecast[row] = lanes.discount[row] = 1


def realise(run: "NeuralRun", lanes: Lanes, rows: np.ndarray, rewards: np.ndarray, terminal: np.ndarray) -> None:
    """Add a step's rewards to the discounted returns, for the episodes that have made a forecast."""
    if np.count_nonzero(discounts := lanes.discount[which := lanes.which(rows)]):
        lanes.realised_value[which] += discounts * rewards
        lanes.discount[which] = discounts * run.gamma * ~terminal


def figures(run: "NeuralRun", lanes: Lanes, row: int) -> dict[str, float]:
    if not lanes.has_forecast[row]:
        return {}
    own = {name: getattr(lanes, name).item(row) for name in ("predicted_value", "realised_value", "spread")}
    if discount := lanes.discount.item(row):
        # The last state's value stands for the rewards that a time limit has cut off.
        own["realised_value"] += discount * _best_value(run, lanes, row)[0]
    return own | ({"greedy_return": lanes.total_reward.item(row)} if lanes.is_greedy[row] else {})
