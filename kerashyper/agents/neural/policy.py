"""How a neural agent picks its actions, and what it measures on the way."""

import math
from collections.abc import Callable
from itertools import compress, islice
from operator import ge

import numpy as np

from kerashyper.agents.lanes import Lanes
from kerashyper.agents.neural.clock import Clock
from kerashyper.agents.neural.experience import Experience
from kerashyper.agents.neural.values import Values
from kerashyper.agents.policy import Policy
from kerashyper.nn.indices import IndexStream
from kerashyper.spaces.actions import Actions, Code
from kerashyper.spaces.observations import Encoded
from kerashyper.spaces.seen import Seen

DRAW_PERIOD = 1000  # Choices after which an episode that goes on decides again whether to explore.
GREEDY_PERIOD = 20  # With an explorer, about one step in this many belongs to an episode of the greedy policy.
WHOLE_IN_A_ROW = 3  # A greedy episode's return is reported if none of this many before it was cut.
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples cover [0, 1) evenly.
Scores = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class NeuralPolicy(Policy):
    """An episode is greedy, or follows the explorer, or is greedy on sampled values. The warm-up's are random."""

    def __init__(self, values: Values, experience: Experience, clock: Clock, actions: Actions, seed: int) -> None:
        self.values = values
        self.experience = experience
        self.clock = clock
        self.actions = actions
        self.index_dim = clock.settings.index_dim
        self.scores: Scores | None = None  # The user's own way to explore.
        self.n_drawn = 0
        self.next_greedy_at = 0
        self._indices = IndexStream(values.learner.update.distribution, seed)

    def moments(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        means, spreads = self.values.moments_of(self.values.forward("greedy", encoded))
        return means, np.hypot(spreads, np.float32(self.values.error))

    def greedy(self, seen: Seen) -> np.ndarray:
        return self._best_by_mean(self.values.forward("greedy", seen.encoded), seen.allowed)

    def _best_by_mean(self, coefficients: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        means = self.values.learner.update.distribution.means(coefficients)
        return self.actions.best(means[..., None], allowed)

    def look(self, seen: Seen) -> None:
        self.values.look(seen)

    def draw_index(self, rng: np.random.Generator) -> np.ndarray:
        return self.values.learner.update.distribution.sample(rng, (self.clock.settings.optimism,))

    def next_indices(self, count: int) -> np.ndarray:
        """For so many lanes in training, from a stream that is drawn in blocks."""
        self.n_drawn += count
        return self._indices.at(self.n_drawn - count, count, self.clock.settings.optimism)

    @property
    def _patience(self) -> float:
        """With no prior there is nothing to explore by, and after a log the agent is cautious."""
        experience = self.experience
        return experience.patience if self.clock.settings.prior_scale and not experience.caution.n_logged else 0.0

    @property
    def _noise(self) -> float:
        """Where rewards are dense the counts rest, and the spread shrinks too soon to show what nearby actions do."""
        settings = self.clock.settings
        explorer = self.experience.explorer
        is_needed = settings.actor_critic or (explorer is not None and not explorer.budget.is_sparse)
        return settings.action_noise if is_needed and settings.prior_scale and self.scores is None else 0.0

    def explore(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        if self.clock.stride == 1:
            return self._choose(lanes, rows, rng, is_training)
        actions = lanes.action[rows]
        is_free = lanes.n_held[rows] == 0
        if is_free.any():
            actions[is_free] = self._choose(lanes, rows[is_free], rng, is_training)
        return actions

    def _choose(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        if is_training and not self.values.calibrated and self.clock.settings.actor_critic:
            # Evenly, since a critic of whole actions has to learn the middle of each range as well as its bounds.
            return self.actions.best(rng.random((len(rows), self.actions.n, 1)), lanes.seen.take(rows).allowed)
        if is_training and not self.values.calibrated:
            return np.array([self.actions.random(rng, lanes.seen.mask_at(row)) for row in rows])
        which = lanes.which(rows)
        for row in compress(rows.tolist(), map(ge, lanes.length[which].tolist(), lanes.draws_at[which].tolist())):
            self._begin(lanes, row, rng, is_training)
        is_greedy = lanes.is_greedy[which]
        if not (n_greedy := np.count_nonzero(is_greedy)):
            return self._sampled_actions(lanes, rows, rng, is_training)
        actions = lanes.action[rows]
        actions[is_greedy] = self.greedy(lanes.seen.take(rows[is_greedy]))
        self.next_greedy_at += GREEDY_PERIOD * int(n_greedy) * self.clock.stride
        if n_greedy < len(rows):
            actions[~is_greedy] = self._sampled_actions(lanes, rows[~is_greedy], rng, is_training)
        return actions

    def _begin(self, lanes: Lanes, row: int, rng: np.random.Generator, is_training: bool) -> None:
        """Without an explorer no episode is greedy, and each one makes a forecast of its value."""
        explorer = self.experience.explorer
        n_steps = self.clock.history.n_steps
        lanes.is_off_policy[row] = False
        lanes.draws_at[row] = lanes.length[row] + DRAW_PERIOD * self.clock.stride
        is_new = is_training and not lanes.length[row]
        if explorer is None:
            forecasts = is_new and lanes.seen.coefficients is not None
        else:
            # One that goes on for long stops being greedy, since it may be walking in a circle.
            if lanes.is_greedy[row]:
                self._end_forecast(lanes, row)
            lanes.is_greedy[row] = forecasts = is_new and n_steps >= self.next_greedy_at
            if forecasts:
                self.next_greedy_at = n_steps + 1
            else:
                lanes.courses[row] = explorer.new_course(rng.random(), self._patience, is_training)
        if forecasts:
            lanes.predicted_value[row], lanes.spread[row] = self._best_value(lanes, row)
            lanes.has_forecast[row] = lanes.discount[row] = 1

    def _sampled_actions(
        self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool
    ) -> np.ndarray:
        """The sampled values choose, among the landmarks that the explorer has left."""
        seen = lanes.seen.take(rows)
        values = self._scored(seen, self._samples(lanes, rows, rng, is_training), rng)
        actions = self._best_or_random(seen, values, rng)
        if (explorer := self.experience.explorer) is None:
            return actions
        courses = lanes.courses[lanes.which(rows)].tolist()
        if is_training:
            explorer.budget.charge(sum(course.is_exploring for course in courses), len(courses), self._patience)
        for at, choices in explorer.narrow(seen, courses, is_training, rng).items():
            action = actions[at] if choices is None else self.actions.best_landmark(values[at], choices)
            lanes.is_off_policy[rows[at]] = courses[at].is_exploring and np.count_nonzero(action != actions[at])
            actions[at] = action
            explorer.note(courses[at], action)
        return actions

    def _scored(self, seen: Seen, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.scores is None:
            return self.values.sampled(seen, samples)
        coefficients = self.values.forward("greedy", seen.encoded) if seen.coefficients is None else seen.coefficients
        means, spreads = self.values.moments_of(coefficients)
        scores = np.asarray(self.scores(means, spreads, rng))
        if scores.shape != means.shape or np.isnan(scores).any():
            raise ValueError(
                f"The explorer must return scores of shape {means.shape}, with no NaN. Received: {scores!r:.200}"
            )
        return scores[..., None]

    def _samples(self, lanes: Lanes, rows: np.ndarray, rng: np.random.Generator, is_training: bool) -> np.ndarray:
        """Each lane's indices. They last as long as the discount looks ahead, so that a long episode tries several."""
        settings = self.clock.settings
        if settings.resample == "step" and is_training and settings.target_index != "acting":
            return self.next_indices(len(rows))
        due = rows
        if settings.resample != "step":
            is_kept = lanes.has_sample[rows]
            if settings.resample == "episode":
                is_kept[is_kept.copy()] = rng.random(np.count_nonzero(is_kept)) <= self.clock.gamma
            due = rows[~is_kept]
        if len(due):
            drawn = self.next_indices(len(due)) if is_training else np.array([self.draw_index(rng) for _ in due])
            lanes.follow(due, drawn)
        return lanes.samples[lanes.which(rows)]

    def _best_or_random(self, seen: Seen, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        settings = self.clock.settings
        actions = self.actions.best(values, seen.allowed)
        if noise := self._noise:
            actions = self.actions.jittered(actions, noise, seen.allowed, rng)
        remaining = max(1 - self.clock.history.n_steps / settings.epsilon_steps, 0) if settings.epsilon_steps else 0
        if epsilon := settings.epsilon + (1 - settings.epsilon) * remaining:
            # Decoupled dimensions are drawn apart, so that each one's effect shows beside the others' usual choices.
            is_random = rng.random(actions.shape) < epsilon
            for at in dict.fromkeys(is_random.nonzero()[0].tolist()):
                actions[at] = np.where(is_random[at], self.actions.random(rng, seen.mask_at(at)), actions[at])
        return actions

    def explore_once(self, seen: Seen, indices: np.ndarray, is_given: bool, rng: np.random.Generator) -> Code:
        """An episode must keep its draw. It comes from the index, or else from counting the episodes observed."""
        values = self._scored(seen, indices[None], rng)
        history = self.clock.history
        if explorer := self.experience.explorer:
            if is_given or not history.is_observing:
                draw = 1000 * float(np.sin(indices[:, 1:]).sum())
            else:
                ends = history.columns["step"]
                draw = GOLDEN_RATIO * (len(ends) + 1 + (history.n_steps - (ends[-1] if ends else 0)) // DRAW_PERIOD)
            course = explorer.new_course(draw % 1, self._patience, is_training=False)
            if (choices := explorer.narrow(seen, [course], False, rng).get(0)) is not None:
                return self.actions.best_landmark(values[0], choices)
        return self._best_or_random(seen, values, rng)[0]

    def are_off_policy(self, seen: Seen, actions: np.ndarray) -> np.ndarray:
        """Whether each action differs from the best by the mean values. Before there are values, all do."""
        if not self.values.calibrated or seen.coefficients is None:
            return np.ones(len(actions), bool)
        gaps = np.abs(self._best_by_mean(seen.coefficients, seen.allowed) - actions)
        return gaps.reshape(len(actions), -1).max(axis=1) > 0.5  # A user's action may lie between two bins.

    def _best_value(self, lanes: Lanes, row: int) -> tuple[float, float]:
        """The best allowed action's mean and spread. An episode that explores has had its pass through the network."""
        seen = lanes.seen.take(np.array([row]))
        if lanes.is_greedy[row] or seen.coefficients is None:
            seen.coefficients = self.values.forward("greedy", seen.encoded)
        (means,), (spreads,) = self.values.moments_of(seen.coefficients)
        best = (means if seen.allowed is None else np.where(seen.allowed[0], means, -np.inf)).argmax()
        return float(means[best]), float(spreads[best])

    def realise(self, lanes: Lanes, rows: np.ndarray, rewards: np.ndarray, terminal: np.ndarray) -> None:
        """Add a step's rewards to the discounted returns, for the episodes that have made a forecast."""
        which = lanes.which(rows)
        if np.count_nonzero(discounts := lanes.discount[which]):
            lanes.realised_value[which] += discounts * rewards
            lanes.discount[which] = discounts * self.clock.gamma * ~terminal

    def _end_forecast(self, lanes: Lanes, row: int) -> None:
        """The last state's value stands for the rewards that a limit has cut off."""
        if discount := lanes.discount.item(row):
            lanes.realised_value[row] += discount * self._best_value(lanes, row)[0]
            lanes.discount[row] = 0

    def _greedy_episodes_are_whole(self) -> bool:
        """While others are being cut, those that end in time are the short games only, and no fair sample."""
        columns = self.clock.history.columns
        latest = zip(reversed(columns["length"]), reversed(columns["spread"]), strict=True)
        lengths = islice((length for length, spread in latest if not math.isnan(spread)), WHOLE_IN_A_ROW)
        return max(lengths, default=0) <= DRAW_PERIOD * self.clock.stride

    def figures(self, lanes: Lanes, row: int) -> dict[str, float]:
        if not lanes.has_forecast[row]:
            return {}
        self._end_forecast(lanes, row)
        own = {name: getattr(lanes, name).item(row) for name in ("predicted_value", "realised_value", "spread")}
        if lanes.is_greedy[row] and self._greedy_episodes_are_whole():
            own["greedy_return"] = lanes.total_reward.item(row)
        return own
