"""Whatever is done to an estimator, it ends as one that was only ever trained."""

import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from kerashyper import load
from kerashyper.agents import NeuralAgent
from kerashyper.loading import AGENTS, BANDITS
from tests.support import SEA, assert_same_state

SIZE = 3  # Of the sea, whose episodes all have this length. A run resumes exactly from the end of one.
STATES = st.integers(0, SIZE**2 - 1)
ACTIONS = st.integers(0, 1)
REWARDS = st.sampled_from([0.0, -0.5, 1.0, 30.0])


def new(kind):
    if kind in BANDITS.values():
        return kind(2, random_state=0).fit([[0.0]], [0], [1.0])
    quick = {"learning_starts": 32, "batch_size": 4, "updates_per_call": 1, "buffer_size": 50}
    options = quick if issubclass(kind, NeuralAgent) else {"horizon": SIZE}
    return kind(SEA, env_kwargs={"size": SIZE}, random_state=0, **options).fit(steps=10 * SIZE, verbose=False)


class Uses(RuleBasedStateMachine):
    """`subject` is acted with, saved, reloaded, cloned and given bad input. `control` has only the same lessons."""

    def __init__(self, kind):
        super().__init__()
        self.is_bandit = kind in BANDITS.values()
        self.subject = new(kind)
        self.control = new(kind)
        self.n_steps = self.control.n_steps_

    def both(self, n_steps, lesson):
        self.n_steps += n_steps
        lesson(self.subject)
        lesson(self.control)

    @rule(rows=st.lists(st.tuples(STATES, ACTIONS, REWARDS), min_size=1, max_size=4))
    def partial_fit(self, rows):
        states, actions, rewards = np.array(rows).T
        if self.is_bandit:
            self.both(len(rows), lambda each: each.partial_fit(states[:, None], actions.astype(int), rewards))
        else:
            self.both(len(rows) * SIZE, lambda each: each.partial_fit(steps=len(rows) * SIZE, verbose=False))

    @precondition(lambda self: not self.is_bandit)
    @rule(state=STATES, action=ACTIONS, reward=REWARDS, after=STATES, terminated=st.booleans())
    def observe(self, state, action, reward, after, terminated):
        self.both(1, lambda each: each.observe(state, action, reward, after, terminated, not terminated))

    @rule(state=STATES, explore=st.booleans())
    def act(self, state, explore):
        action = self.subject.act([[state]])[0] if self.is_bandit else self.subject.act(state, explore=explore)
        assert action in (0, 1)

    @rule(state=STATES)
    def give_bad_input(self, state):
        learn = self.subject.partial_fit if self.is_bandit else self.subject.observe
        with pytest.raises(ValueError, match=r"(?i)reward"):
            learn(*([[state], [state]], [0, 1], [1.0, np.nan]) if self.is_bandit else (state, 0, np.nan, state))

    @rule(value=st.sampled_from([0.01, 0.002]))
    def set_params(self, value):
        if self.is_bandit or isinstance(self.subject, NeuralAgent):
            name = "noise_scale" if self.is_bandit else "learning_rate"
            self.both(0, lambda each: each.set_params(**{name: value}))
            self.partial_fit([(0, 0, 0.0)])
            assert self.subject.settings_[name] == value
        else:
            before = self.subject.noise_scale
            with pytest.raises(ValueError, match="cannot change"):
                self.subject.set_params(noise_scale=value).partial_fit(steps=1, verbose=False)
            self.subject.set_params(noise_scale=before)

    @rule(how=st.sampled_from(["save", "load", "pickle"]))
    def save(self, how):
        self.subject.save("it.kh")
        if how != "save":
            self.subject = load("it.kh") if how == "load" else pickle.loads(pickle.dumps(self.subject))

    @rule()
    def clone(self):
        twin = clone(self.subject)
        assert twin.get_params() == self.control.get_params()
        with pytest.raises(NotFittedError):
            twin.save("twin.kh")

    @invariant()
    def is_as_if_only_trained(self):
        assert self.subject.n_steps_ == self.n_steps
        assert_same_state(self.subject, self.control)


@pytest.mark.slow
@pytest.mark.parametrize("kind", (AGENTS | BANDITS).values(), ids=list(AGENTS | BANDITS))
def test_any_sequence_of_calls(kind):
    # Each new network is compiled, which takes most of the time.
    examples = 3 if issubclass(kind, NeuralAgent) or kind.__name__ == "HyperBandit" else 8
    limits = settings(max_examples=examples, stateful_step_count=12, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Uses(kind), settings=limits)
