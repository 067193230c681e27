"""Continuous actions of many dimensions, which an actor chooses."""

import gymnasium
import keras
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from keras import ops

from kerashyper import HyperFQI, Preset, export, load
from kerashyper.agents.neural import demonstrations
from kerashyper.baselines import DoubleDQN
from kerashyper.learner import Update
from kerashyper.networks import ActorCritic
from kerashyper.spaces.actions import action_codec
from tests.support import QUICK, Sampled, assert_same_state, collector, fitted

JOINTS = spaces.Box(-1, 1, (3,))


class Valley(gymnasium.Env):
    """One step. Two joints must move together, and their mean must match the cue. The third must oppose it."""

    observation_space = spaces.Box(-1, 1)
    action_space = JOINTS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.uniform(-0.75, 0.75, 1).astype(np.float32)
        return self.cue, {}

    def step(self, action):
        first, second, third = action
        (cue,) = self.cue
        cost = 3 * (first - second) ** 2 + ((first + second) / 2 - cue) ** 2 + (third + cue) ** 2
        return self.cue, -float(cost), True, False, {}


class OwnTarget(HyperFQI):
    def make_update(self, network, settings):
        return Update(network, settings)


@pytest.mark.parametrize(
    ("agent", "space", "has_actor"),
    [
        (HyperFQI(), JOINTS, True),
        (HyperFQI(), spaces.Dict(arm=spaces.Box(0, 5, (2,)), grip=spaces.Box(0, 1, ())), True),
        (HyperFQI(), spaces.Box(-1, 1, (2,)), False),
        (HyperFQI(preset=Preset(actor_critic=True)), spaces.Box(-1, 1, (1,)), True),
        (HyperFQI(preset=Preset(actor_critic=False)), JOINTS, False),
        (HyperFQI(preset="paper"), JOINTS, False),
        (HyperFQI(), spaces.Tuple([JOINTS, spaces.Discrete(17)]), False),
        (HyperFQI(), spaces.Box(0, 100, (3,), np.int32), False),
        (HyperFQI(), spaces.Box(np.float32([0, 0, 0, 1]), np.float32([1, 1, 1, 1])), False),
        (OwnTarget(), JOINTS, False),
        (DoubleDQN(), JOINTS, False),
    ],
)
def test_which_agents_have_an_actor(agent, space, has_actor):
    assert isinstance(agent.setup(JOINTS, space).network_, ActorCritic) == has_actor
    assert (agent.settings_.width == 128) == has_actor


@pytest.mark.parametrize(("kind", "space"), [(HyperFQI, spaces.Discrete(3)), (OwnTarget, JOINTS), (DoubleDQN, JOINTS)])
def test_an_actor_is_refused_where_it_could_not_learn(kind, space):
    with pytest.raises(ValueError, match="`actor_critic=True` is for"):
        kind(preset=Preset(actor_critic=True)).setup(JOINTS, space)


@pytest.mark.every_backend
def test_a_bins_value_lies_on_the_line_to_its_bound_and_is_never_above_the_actors(monkeypatch):
    agent = HyperFQI(preset=Preset(actor_critic=True, bins=5, index_dim=1)).setup(JOINTS, spaces.Box(-1, 1, (2,)))
    network = agent.network_
    monkeypatch.setattr(network, "proposal", lambda _: ops.convert_to_tensor(np.float32(np.arctanh([[0.5, 0]]))))
    # μ = 7 + a₁ - a₂², and m = 2 a₂.
    critic = lambda _, a: ops.stack([7 + a[..., 0] - a[..., 1] ** 2, 2 * a[..., 1]], axis=-1)  # noqa: E731
    monkeypatch.setattr(network, "at", critic)
    outputs = ops.convert_to_numpy(network.call([ops.zeros((1, 3))]))
    whole = agent.state_.actions.of_whole_actions(outputs, lambda each: each[..., 0])[0]
    costs = np.array([1.5, 1, 0.5, 0, 0.5, 1, 0.5, 0, 0.5, 1]) ** 2 / 2
    np.testing.assert_allclose(whole[:, 0], np.array([6, 6.5, 7, 7.5, 7.5, 6.5, 7, 7.5, 7, 6.5]) - costs, atol=1e-5)
    np.testing.assert_allclose(whole[:, 1], [0, 0, 0, 0, 0, -2, -1, 0, 1, 2], atol=1e-5)


@pytest.mark.every_backend
def test_the_target_takes_the_nearest_bin_that_is_allowed():
    network = HyperFQI(preset=Preset(bins=3)).setup(JOINTS, JOINTS).network_
    allowed = np.float32([[1, 1, 1, 1, 1, 0, 1, 0, 0]])
    places = network.nearest(ops.convert_to_tensor(np.float32([[0.6, 0.9, 1.8]])), ops.convert_to_tensor(allowed))
    assert ops.convert_to_numpy(places).tolist() == [[1, 0, -1]]


def test_noise_moves_continuous_dimensions_alone_and_keeps_to_the_mask():
    codec = action_codec(spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3)]), bins=41)
    allowed = np.ones((4000, codec.n), bool)
    allowed[:, 41 + 21 : 82] = False
    moves = codec.jittered(np.tile([20, 61, 83], (4000, 1)), 0.2, allowed, np.random.default_rng(0)) - [20, 61, 83]
    assert (moves[:, 0].mean(), moves[:, 0].std()) == pytest.approx((0, 4), abs=0.2)
    assert (moves[:, 1].max(), moves[:, 1].mean()) == pytest.approx((0, -4 / np.sqrt(2 * np.pi)), abs=0.15)
    assert not moves[:, 2].any()


@pytest.mark.slow
@pytest.mark.every_backend
def test_joints_that_pay_only_together_are_learnt_and_the_spread_falls_where_they_were_tried():
    agent = HyperFQI(Valley, learning_starts=500, random_state=0).fit(steps=3000, verbose=False)
    # The best constant action scores -0.375.
    assert agent.score(episodes=100) > -0.08
    means, _ = agent.q_values([0.5])
    # A random action costs 3 on average.
    assert means.max() == pytest.approx(0, abs=0.4)
    # The third joint's best is -0.5, so its lower bound costs 0.25 and its upper one 2.25.
    assert means[-1] + 1 < means[34] < means.max() - 0.1
    near, far = agent.support([[0.2], [40.0]])
    assert far < near / 2


@pytest.mark.slow
def test_an_agent_with_a_memory_in_a_vector_env_resumes_exactly():
    def env():
        return SyncVectorEnv([lambda: Sampled(action_space=JOINTS)] * 2)

    agent = fitted(env, 60, memory=20)
    agent.save("agent.kh")
    twin = load("agent.kh", env=env)
    assert agent.n_updates_
    assert_same_state(agent.learn(16), twin.learn(16))


@pytest.mark.slow
def test_demonstrations_without_rewards_teach_the_actor(monkeypatch):
    monkeypatch.setattr(demonstrations, "FIRST_UPDATES", 400)
    actions = np.array([[0.5, -0.75, 0], [-0.25, 0.75, 0.5]])
    cues = np.arange(20) % 2
    shown = {"observations": cues[:, None] * 1.0, "actions": actions[cues], "terminated": np.ones(20)}
    agent = HyperFQI(Valley, **QUICK).fit(steps=0, demonstrations=shown, verbose=False)
    np.testing.assert_allclose(agent.predict([[0.0], [1.0]]), actions)


@pytest.mark.slow
@pytest.mark.parametrize(("caution", "keeps_near"), [(0.0, False), (0.015, True)])
def test_a_later_log_holds_the_actor_near_its_actions(caution, keeps_near):
    rng = np.random.default_rng(0)
    cues = rng.uniform(-1, 1, (400, 1))
    actions = 0.1 * rng.uniform(-1, 1, (400, 3)) - 0.5
    log = {"observations": cues, "actions": actions, "rewards": actions[:, 0], "terminated": np.ones(400)}
    agent = HyperFQI(preset=Preset(caution=caution), random_state=0).setup(Valley.observation_space, JOINTS)
    agent.partial_fit(log, steps=1500, verbose=False)
    assert agent.settings_.actor_critic
    assert (np.abs(agent.predict(cues) + 0.5).mean() < 0.25) == keeps_near


@pytest.mark.slow
@pytest.mark.every_backend
def test_exports_give_the_agents_actions_under_a_mask():
    agent = collector(Sampled(action_space=spaces.Box(0, 4, (3,))), 0, random_state=0)
    rng = np.random.default_rng(0)
    batch = rng.normal(size=(8, 3)).astype(np.float32)
    masks = rng.random((8, 51)) < 0.5
    inputs = {"observation": batch, "action_mask": masks.astype(np.float32)}
    export.to_onnx(agent, "policy.onnx", masked=True)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    np.testing.assert_allclose(actions, agent.predict(batch, action_masks=masks))
    export.to_keras(agent, values=True).save("values.keras")
    values = ops.convert_to_numpy(keras.saving.load_model("values.keras")(batch))
    np.testing.assert_allclose(values, agent.q_values(batch)[0], atol=1e-4)


class Drift(gymnasium.Env):
    """Twenty features wander, and every step pays the first of them."""

    observation_space = spaces.Box(-np.inf, np.inf, (20,))
    action_space = spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=20)
        self.time = 0
        return self.state, {}

    def step(self, action):
        self.state = 0.8 * self.state + self.np_random.normal(size=20)
        self.time += 1
        return self.state, self.state[0], False, self.time == 100, {}


def test_dense_rewards_are_seen_as_dense_though_nearly_every_try_is_a_first():
    agent = fitted(Drift, 900, learning_starts=200, updates_per_step=0.05, patience=1e6)
    assert agent.state_.experience.explorer.budget.is_dense


class Paying(Sampled):
    def __init__(self, pay):
        super().__init__(action_space=spaces.Box(np.float32([-1, -3, 0]), np.float32([1, 3, 2])), length=50)
        self.pay = pay

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.pay(observation[0], action)), *rest


@pytest.mark.parametrize(
    ("pay", "is_dense"),
    [
        (lambda x, a: -1, False),
        (lambda x, a: 100 * (x > 0.95), False),
        (lambda x, a: 100 * (x > 0.95) - 0.1 * a @ a, False),
        (lambda x, a: 1e6 - np.abs(a).sum(), False),
        (lambda x, a: x - 0.1 * a @ a, True),
        (lambda x, a: 0.01 * x - 100 * (x > 0.95), True),
    ],
)
def test_the_actor_stays_only_if_the_first_rewards_depend_on_the_state(pay, is_dense):
    agent = HyperFQI(Paying(pay), updates_per_step=0, gamma=0.9, random_state=0).fit(steps=255, verbose=False)
    assert agent.settings_.actor_critic
    settings = agent.partial_fit(steps=1, verbose=False).settings_
    assert isinstance(agent.network_, ActorCritic) == is_dense
    assert (settings.learning_starts, settings.gamma) == (5000 if is_dense else 256, 0.9)


@pytest.mark.slow
def test_a_run_that_is_saved_before_or_after_it_gives_up_its_actor_resumes_and_a_chosen_one_stays():
    def env():
        return Paying(lambda x, a: x > 0.9)

    agent = HyperFQI(env, random_state=0).fit(steps=200, verbose=False)
    agent.save("before.kh")
    agent.partial_fit(steps=100, verbose=False).save("after.kh")
    assert (agent.n_updates_, agent.settings_.actor_critic) == (40, False)
    assert_same_state(agent, load("after.kh", env=env))
    assert load("before.kh", env=env).partial_fit(steps=100, verbose=False).n_updates_ == 40
    assert HyperFQI(env, preset=Preset(actor_critic=True)).fit(steps=300, verbose=False).settings_.actor_critic
