"""How a neural agent picks its actions in training, and what it measures on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kerashyper.agents.run import Lane
from kerashyper.envs.actions import Code
from kerashyper.exploration import Course
from kerashyper.replay import Seen

if TYPE_CHECKING:
    from kerashyper.agents.neural.run import NeuralRun

DRAW_PERIOD = 1000  # Steps after which an episode that goes on decides again whether to explore.
GREEDY_PERIOD = 20  # With an explorer, about one step in this many belongs to an episode of the greedy policy.
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples cover [0, 1) evenly.


@dataclass(slots=True)
class Forecast:
    """The value that an episode was expected to have, beside what it has come to."""

    predicted_value: float
    spread: float
    realised_value: float = 0.0
    discount: float = 1.0

    def add(self, reward: float, gamma: float) -> None:
        """`gamma` is 0 for a terminal step."""
        self.realised_value += self.discount * reward
        self.discount *= gamma


def next_actions(run: "NeuralRun", lanes: Sequence[Lane], rng: np.random.Generator, is_training: bool) -> list[Code]:
    """An episode is greedy, or follows the explorer, or is greedy on sampled values."""
    if is_training and not run.calibrated:
        return [run.actions.random(rng, lane.seen.allowed) for lane in lanes]
    for lane in lanes:
        if lane.n_decisions % DRAW_PERIOD == 0:
            _begin(run, lane, rng, is_training)
        lane.n_decisions += 1
    if (explorer := run.explorer) is None:
        return [_sampled_action(run, lane, None, rng, is_training) for lane in lanes]
    others = [lane for lane in lanes if not lane.is_greedy]
    courses = [lane.course for lane in others]
    if is_training:
        explorer.budget.charge(sum(course.is_exploring for course in courses), len(courses), _patience(run))
    greedy = iter(_greedy_actions(run, [lane for lane in lanes if lane.is_greedy]))
    choices = iter(explorer.narrow([lane.seen for lane in others], courses))
    return [
        next(greedy) if lane.is_greedy else _sampled_action(run, lane, next(choices), rng, is_training)
        for lane in lanes
    ]


def _patience(run: "NeuralRun") -> float:
    """With no prior there is no doubt, and after a log the agent is cautious."""
    return run.patience if run.settings.prior_scale and not run.n_logged else 0.0


def _begin(run: "NeuralRun", lane: Lane, rng: np.random.Generator, is_training: bool) -> None:
    """Without an explorer no episode is greedy, and each one makes a forecast."""
    lane.is_off_policy = False
    if run.explorer is None:
        if is_training and not lane.length and lane.seen.coefficients is not None:
            lane.forecast = Forecast(*_best_value(run, lane))
        return
    # One that goes on for long stops being greedy, since it may be walking in a circle.
    lane.is_greedy = is_training and not lane.length and run.n_steps >= run.next_greedy_at
    lane.forecast = Forecast(*_best_value(run, lane)) if lane.is_greedy else None
    if lane.is_greedy:
        run.next_greedy_at = run.n_steps + 1
    lane.course = Course() if lane.is_greedy else run.explorer.new_course(rng.random(), _patience(run), is_training)


def _greedy_actions(run: "NeuralRun", lanes: list[Lane]) -> list[Code]:
    if not lanes:
        return []
    means, _ = run.moments([lane.seen.encoded for lane in lanes])
    run.next_greedy_at += GREEDY_PERIOD * len(lanes) * run.stride
    return [run.actions.best(mean[:, None], lane.seen.allowed) for mean, lane in zip(means, lanes, strict=True)]


def _sampled_action(
    run: "NeuralRun", lane: Lane, choices: np.ndarray | None, rng: np.random.Generator, is_training: bool
) -> Code:
    """The sampled values choose, among the landmarks in `choices` if the explorer has left only some."""
    # An index lasts as long as the discount looks ahead, so that a long episode tries more than one.
    resample = run.settings.resample
    has_expired = resample == "step" or (resample == "episode" and lane.sample is not None and rng.random() > run.gamma)
    if lane.sample is None or has_expired:
        lane.sample = run.next_index() if is_training else run.draw_index(rng)
    action = best = run.choose(lane.seen, lane.sample, rng)
    if choices is not None:
        action = run.actions.best_landmark(run.sampled_values(lane.seen, lane.sample), choices)
    lane.is_off_policy = lane.course.is_exploring and not np.array_equal(action, best)
    if run.explorer:
        run.explorer.note(lane.course, action)
    return action


def action_for_user(
    run: "NeuralRun", seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator
) -> Code:
    """An episode must keep its draw. It comes from the index, or in a loop that keeps none, from counting episodes."""
    if run.explorer:
        if is_given or not run.is_observing:
            draw = 1000 * float(np.sin(indices[:, 1:]).sum())
        else:
            ends = run.history["step"]
            draw = GOLDEN_RATIO * (len(ends) + 1 + (run.n_steps - (ends[-1] if ends else 0)) // DRAW_PERIOD)
        course = run.explorer.new_course(draw % 1, _patience(run), is_training=False)
        if (choices := run.explorer.narrow([seen], [course])[0]) is not None:
            return run.actions.best_landmark(run.sampled_values(seen, indices), choices)
    return run.choose(seen, indices, rng)


def _best_value(run: "NeuralRun", lane: Lane) -> tuple[float, float]:
    """The best allowed action's mean and spread. An episode that explores has had its pass through the network."""
    seen = lane.seen
    if lane.is_greedy or seen.coefficients is None:
        (means,), (spreads,) = run.moments_of(run.forward("greedy", [seen.encoded]))
    else:
        (means,), (spreads,) = run.moments_of(seen.coefficients[None])
    best = (means if seen.allowed is None else np.where(seen.allowed, means, -np.inf)).argmax()
    return float(means[best]), float(spreads[best])


def figures(run: "NeuralRun", lane: Lane) -> dict[str, float]:
    if (forecast := lane.forecast) is None:
        return {}
    # The last state's value stands for the rewards that a time limit has cut off.
    realised = forecast.realised_value + (forecast.discount and forecast.discount * _best_value(run, lane)[0])
    own = {"predicted_value": forecast.predicted_value, "realised_value": realised, "spread": forecast.spread}
    return own | ({"greedy_return": lane.total_reward} if lane.is_greedy else {})
