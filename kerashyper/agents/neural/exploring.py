"""How a neural agent picks its actions in training, and what it measures on the way."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kerashyper.agents.run import Lane
from kerashyper.envs.actions import Code
from kerashyper.exploration import Planner
from kerashyper.replay import Seen

if TYPE_CHECKING:
    from kerashyper.agents.neural.run import NeuralRun

DRAW_PERIOD = 1000  # Steps after which an episode that goes on decides again whether to explore.
GREEDY_PERIOD = 20  # With a planner, about one step in this many belongs to an episode of the greedy policy.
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


def next_action(run: "NeuralRun", lane: Lane, rng: np.random.Generator) -> Code:
    if rng is run.rngs["training"]:
        if not run.calibrated:
            return _warm_up(run, lane, rng)
        if _plays_greedily(run, lane):
            return run.actions.best(run.moments([lane.seen.encoded])[0].T, lane.seen.allowed)
    # An index lasts as long as the discount looks ahead, so that a long episode tries more than one.
    resample, value_at = run.settings.resample, run.settings.value_at
    has_expired = resample == "step" or (
        resample == "episode" and lane.sample is not None and rng.random() > value_at("gamma", run.n_steps)
    )
    if lane.sample is None or has_expired:
        lane.sample = run.draw_index(rng)
    if run.planner is None:
        return run.choose(lane.seen, lane.sample, rng)
    return _follow(run, run.planner, lane, lane.sample, rng)


def _warm_up(run: "NeuralRun", lane: Lane, rng: np.random.Generator) -> Code:
    """Forces that are drawn anew at each small step cancel out, and go nowhere."""
    allowed, chance = lane.seen.allowed, run.settings.warm_up_repeat
    if (
        chance
        and lane.length
        and rng.random() < chance
        and (allowed is None or run.actions.allows(allowed, lane.action))
    ):
        return lane.action
    return run.actions.random(rng, allowed)


def _plays_greedily(run: "NeuralRun", lane: Lane) -> bool:
    """Such episodes show how the greedy policy fares. Without a planner, every episode makes a forecast instead."""
    if not lane.length:
        lane.is_greedy = run.planner is not None and run.n_steps >= run.next_greedy_at
        if lane.is_greedy or (run.planner is None and lane.seen.coefficients is not None):
            lane.forecast = Forecast(*_best_value(run, lane))
    elif lane.is_greedy and lane.length >= DRAW_PERIOD:  # It may be walking in a circle.
        lane.is_greedy, lane.forecast = False, None
    if lane.is_greedy:
        run.next_greedy_at = max(run.next_greedy_at, run.n_steps + (GREEDY_PERIOD - 1) * (lane.length + 1))
    return lane.is_greedy


def _follow(run: "NeuralRun", planner: Planner, lane: Lane, sample: np.ndarray, rng: np.random.Generator) -> Code:
    """The sampled values choose among the actions that the planner leaves."""
    seen, is_training, boldness = lane.seen, rng is run.rngs["training"], _boldness(run)
    if lane.draw is None or lane.length % DRAW_PERIOD == 0:
        lane.draw, lane.untried = 0.0 if is_training and planner.progress.debt > 0 else rng.random(), {}
    allowed = planner.narrow(seen, lane.draw, boldness)
    is_bold = allowed is not seen.allowed
    if is_training:
        planner.charge(is_bold, boldness)
    untried = None if is_bold else planner.untried(seen, lane.untried)
    narrowed = Seen(seen.encoded, allowed if untried is None else untried, seen.prior, seen.coefficients)
    action = run.choose(narrowed, sample, rng)
    if untried is not None:
        untried[action] = False
    return action


def _boldness(run: "NeuralRun") -> float:
    """With no prior there is no doubt, and after a log the agent is cautious."""
    return run.settings.boldness if run.settings.prior_scale and not run.n_logged else 0.0


def narrow_for_user(run: "NeuralRun", planner: Planner, seen: Seen, indices: np.ndarray, is_given: bool) -> None:
    """An episode must keep its draw. It comes from the index, or in a loop that keeps none, from counting episodes."""
    if is_given or not run.is_observing:
        draw = 1000 * float(np.sin(indices[:, 1:]).sum())
    else:
        ends = run.history["step"]
        draw = GOLDEN_RATIO * (len(ends) + 1 + (run.n_steps - (ends[-1] if ends else 0)) // DRAW_PERIOD)
    seen.allowed = planner.narrow(seen, draw % 1, _boldness(run))


def _best_value(run: "NeuralRun", lane: Lane) -> tuple[float, float]:
    """The best allowed action's mean and spread. An episode that explores has had its pass through the network."""
    seen = lane.seen
    if lane.is_greedy or seen.coefficients is None:
        (means,), (spreads,) = run.moments([seen.encoded])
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
