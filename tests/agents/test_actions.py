"""Continuous and many-part actions."""

import itertools
from functools import partial

import gymnasium
import keras
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from keras import ops

from kerashyper import HyperFQI, Preset, TabularHyperFQI, baselines, export, load
from kerashyper.networks.bins import coarse_to_fine
from kerashyper.nn import losses
from kerashyper.spaces.actions import action_codec
from tests.support import Sampled, assert_same_state, collector, fitted, stored

MIXED = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    hands=spaces.Tuple([spaces.Box(np.array([0.1, -3]), np.array([0.7, -3]), dtype=float), spaces.MultiBinary(2)]),
)
SPACES = {
    "box": spaces.Box(-0.3, 0.7, (2, 2)),
    "scalar": spaces.Box(0, 1, ()),
    "whole numbers": spaces.Box(np.array([0, -500]), np.array([3, 500]), dtype=np.int16),
    "many": spaces.MultiDiscrete([5] * 6, start=[-2] * 6),
    "switches": spaces.MultiBinary(40),
    "small tuple": spaces.Tuple([spaces.Discrete(2, start=7), spaces.MultiDiscrete([2, 3])]),
    "mixed": MIXED,
}


@pytest.mark.parametrize("space", SPACES.values(), ids=list(SPACES))
def test_any_space_is_acted_in_logged_batched_and_saved(space):
    make = partial(Sampled, action_space=space)  # It insists on members of the space.
    agent = collector(lambda: SyncVectorEnv([make] * 2), 10)
    space.seed(0)
    agent.observe(np.zeros(3), space.sample(), 1.0, np.ones(3)).save("agent.kh")
    assert_same_state(agent, loaded := load("agent.kh"))
    assert loaded.action_space_ == space
    assert loaded.score(make, episodes=1) == loaded.score(make, episodes=1, explore=True) == 5
    action = loaded.act(np.ones(3))
    batch_space = gymnasium.vector.utils.batch_space(space, 2)
    assert space.shape is None or action.dtype == space.dtype
    batch = loaded.predict(np.ones((2, 3)))
    assert batch_space.contains(batch)
    for own, row in zip(keras.tree.flatten(action), keras.tree.flatten(batch), strict=True):
        np.testing.assert_array_equal(own, row[0], strict=True)


def test_bins_span_the_bounds_and_whole_numbers_stay_whole():
    space = spaces.Tuple([spaces.Box(-2, 2), SPACES["whole numbers"]])
    choices = HyperFQI(preset=Preset(bins=5)).setup(spaces.Discrete(1), space).action_choices_
    assert [each.tolist() for each in choices] == [[-2, -1, 0, 1, 2], [0, 1, 2, 3], [-500, -250, 0, 250, 500]]


def test_a_logged_action_between_bins_is_shared_between_them():
    agent = HyperFQI(preset=Preset(bins=3)).setup(spaces.Discrete(1), spaces.Box(0, 2, (2,)))
    agent.observe(0, [0.25, 2 + 1e-7], 0.0, 0)
    np.testing.assert_allclose(stored(agent).actions, [[0.375, 0.125, 0, 0, 0, 0.5]])
    for bad in ([0, 2.1], [0, np.nan], [0], "up", None):
        with pytest.raises(ValueError, match="outside the action space"):
            agent.observe(0, bad, 0.0, 0)
    with pytest.raises(ValueError, match="forbidden"):
        agent.observe(0, [0.25, 0], 0.0, 0, action_mask=[0, 1, 1, 1, 1, 1])
    with pytest.raises(ValueError, match="outside the action space"):
        HyperFQI().setup(spaces.Discrete(1), SPACES["many"]).observe(0, [0.5] * 6, 0.0, 0)


@pytest.mark.every_backend
@pytest.mark.parametrize("is_double", [False, True])
def test_the_best_action_and_its_value_are_those_found_by_trying_every_combination(is_double):
    rng = np.random.default_rng(0)
    sizes = (3, 3, 2, 3)
    codec = action_codec(spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([2, 3])]), bins=3)
    own, other = rng.normal(size=(2, 6, 11, 3)).astype(np.float32)
    indices = rng.normal(size=(6, 4, 3)).astype(np.float32)
    allowed = rng.random((6, 11)) < 0.6
    allowed[:, codec.first] = True
    tensors = map(ops.convert_to_tensor, (own, indices, allowed))
    found = losses.best_value(*tensors, ops.convert_to_tensor(other) if is_double else None, sizes)
    for row, value in enumerate(ops.convert_to_numpy(found)):
        picking = (other if is_double else own)[row] @ indices[row].T
        codes = [code for each in np.ndindex(sizes) if allowed[row, code := codec.first + each].all()]
        code, index = max(itertools.product(codes, range(4)), key=lambda pair: picking[pair].mean())
        assert value == pytest.approx((own[row, code] @ indices[row, index]).mean(), abs=1e-5)
        assert codec.best(picking, allowed[row]).tolist() == code.tolist()


def test_each_value_is_that_of_a_whole_action_by_hand():
    codec = action_codec(spaces.Box(0, 1, (2,)), bins=2)
    coefficients = np.array([[[2, 1], [6, 3], [10, -3], [0, 5]]], float)
    whole = codec.of_whole_actions(coefficients, lambda each: each[..., 0])
    assert whole.tolist() == [[[6, -1], [8, 0], [8, 0], [3, 4]]]


def test_any_values_over_the_bins_can_be_learnt_and_two_outputs_span_the_range():
    for size in (1, 2, 3, 6, 17):
        assert np.linalg.matrix_rank(coarse_to_fine(size)) == size
    np.testing.assert_allclose(coarse_to_fine(3)[1], np.array([0.5, 0.7, 0.5]) / 0.99**0.5, rtol=1e-6)


class Geared(Sampled):
    """Forbids one gear in each state, and the first switch."""

    def __init__(self):
        super().__init__(spaces.Discrete(3), MIXED)

    def show(self, state, *rest):
        self.state = state
        return state, *rest[:-1], {"action_mask": {"gear": np.arange(3) != state, "hands": (None, ([1, 0], [1, 1]))}}

    def reset(self, **options):
        return self.show(*super().reset(**options))

    def step(self, action):
        assert (action["gear"] + 1 != self.state, action["hands"][1][0]) == (True, 0)
        return self.show(*super().step(action))


@pytest.mark.parametrize("make", [Geared, lambda: SyncVectorEnv([Geared] * 2)], ids=["single", "vector"])
def test_masks_for_parts_of_an_action_are_respected(make):
    agent = fitted(make, 60)
    assert (stored(agent).next_allowed.sum(axis=1) == 2 + 17 + 1 + 1 + 2).all()
    assert agent.score(Geared, episodes=3) == agent.score(Geared, episodes=3, explore=True) == 5
    for mask, message in [({"gear": [0, 0, 0]}, "no action"), ({"gaer": [1] * 3}, "gaer"), ([1, 1], "25 choices")]:
        with pytest.raises(ValueError, match=message):
            agent.act(0, action_mask=mask)


@pytest.mark.parametrize(
    ("kind", "space", "message"),
    [
        (HyperFQI, spaces.Dict(push=spaces.Box(0, np.inf)), r"\['push'\].*not bounded.*`low` and `high`"),
        (HyperFQI, spaces.Box(0, np.finfo(np.float32).max), "not bounded"),
        (HyperFQI, spaces.Tuple([spaces.Text(3)]), r"\[0\] has a Text.*may be Box"),
        (HyperFQI, spaces.Discrete(10**12), "limit is 1,024"),
        (HyperFQI, spaces.Box(0, 1, (1000,)), "limit is 8,192"),
        (HyperFQI, spaces.Dict(), "empty"),
        (TabularHyperFQI, spaces.Box(0, 1), "Use HyperFQI"),
    ],
)
def test_what_cannot_work_is_named(kind, space, message):
    with pytest.raises(ValueError, match=message):
        kind().setup(spaces.Discrete(2), space)


def test_an_env_with_other_bounds_is_another_task():
    with pytest.raises(ValueError, match="action_space"):
        collector(Sampled(action_space=spaces.Box(0, 1)), 0).score(Sampled(action_space=spaces.Box(0, 2)))


class Aim(gymnasium.Env):
    """One step, which costs each dimension's squared distance from the cue, or from its opposite."""

    observation_space = spaces.Box(-1, 1)
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.cue, {}

    def step(self, action):
        return self.cue, -float(np.square(action - self.cue * [1, -1]).sum()), True, False, {}


@pytest.mark.slow
@pytest.mark.every_backend
def test_each_dimension_is_learnt_to_within_a_bin_or_two():
    agent = HyperFQI(Aim, random_state=0).fit(steps=4000, verbose=False)
    # The best constant action scores -0.67, and the best of three bins -0.17.
    assert agent.score(episodes=100) > -0.06
    mean, _ = agent.q_values([0.5])
    assert mean[[0, 17 + 16]] == pytest.approx([-2.25, -2.25], abs=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [baselines.DoubleDQN, baselines.BootstrappedDQN, baselines.EpinetDQN])
def test_the_baselines_learn_from_a_log_of_continuous_actions(kind):
    agent = kind(preset=Preset(bins=3, n_step=1), random_state=0).setup(Aim.observation_space, Aim.action_space)
    rng = np.random.default_rng(0)
    for action in rng.uniform(-1, 1, (200, 2)):
        cue = rng.uniform(-1, 1, 1)
        ends = rng.random() < 0.9
        agent.observe(cue, action, action[0] - abs(action[1]), cue, ends, learn=False)
    assert agent.learn(800).act([0.3]).tolist() == [1, 0]


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.parametrize("name", ["box", "small tuple", "mixed"])
def test_exports_give_the_agents_actions_and_values(name):
    agent = collector(Sampled(action_space=SPACES[name]), 0)
    dimensions = agent.state_.actions.dimensions
    rng = np.random.default_rng(0)
    batch = rng.normal(size=(8, 3)).astype(np.float32)
    masks = rng.random((8, agent.state_.actions.n)) < 0.5
    masks[:, np.cumsum(agent.state_.actions.sizes) - 1] = True
    actions = agent.predict(batch, action_masks=masks)
    expected = keras.tree.flatten(actions)
    inputs = {"observation": batch, "action_mask": masks.astype(np.float32)}
    outputs = export.to_keras(agent, masked=True)(inputs)
    export.to_onnx(agent, "policy.onnx", masked=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    names = ["_".join(map(str, ("action", *path))) for path, _ in dimensions.leaves]
    for key, own, from_onnx in zip(names, expected, session.run(names, inputs), strict=True):
        np.testing.assert_allclose(ops.convert_to_numpy(outputs if name == "box" else outputs[key]), own, rtol=1e-6)
        np.testing.assert_allclose(from_onnx, own, rtol=1e-6)
    values = ops.convert_to_numpy(export.to_keras(agent, values=True)(batch))
    np.testing.assert_allclose(values, [agent.q_values(row)[0] for row in batch], atol=1e-5)
