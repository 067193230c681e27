import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from kerashyper import HyperFQI, Preset, load
from kerashyper.agents.neural import hindsight
from recipes.tasks.goals_and_memory import BitFlip
from tests.support import assert_same_state, fitted


class Line(gymnasium.Env):
    """Episode e walks from 100 e to 100 e + 4, towards a goal that it never reaches. Each step costs 0.25 besides."""

    observation_space = spaces.Dict({key: spaces.Box(-1, 1e6, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Discrete(2)

    def __init__(self, first_episode=0):
        self.episode = first_episode - 1

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal != desired_goal).any(axis=-1).astype(float)

    def seen(self):
        return {"achieved_goal": np.float32([100 * self.episode + self.time]), "desired_goal": np.float32([-1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode = self.episode + 1
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        return self.seen(), -1.25, False, self.time == 4, {}


class OneAtATime(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if np.linalg.norm(achieved_goal - desired_goal) == 0 else -1.0


class Endless(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


class Warmer(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) + 2


def side_by_side():
    return SyncVectorEnv([Line, lambda: Line(500), lambda: Line(1000)])


@pytest.mark.parametrize(
    ("env", "ends"), [(Line, True), (OneAtATime, True), (Endless, False), (Warmer, False), (side_by_side, True)]
)
def test_a_goal_from_later_in_the_same_episode_changes_only_its_part_of_the_reward(env, ends, monkeypatch):
    monkeypatch.setattr(hindsight, "ANY_SHARE", 0)
    run = fitted(env, 94, learning_starts=93, recency=1, patience=0, gamma=0.9).state_
    batch = run.experience.draw((1, 4000), False, False, run.rngs["training"])
    here, goal, gap, distance = batch.observations[0][0].T
    there, next_goal, next_gap, _ = batch.next_observations[0][0].T
    is_new = goal != -1
    assert is_new.mean() == pytest.approx(0.8, abs=0.04)
    assert (goal // 100 == here // 100)[is_new].all()
    assert set((goal - here)[is_new & (here % 100 == 0)]) == {1, 2, 3, 4}
    assert set((goal - here)[is_new & (here % 100 == 3)]) == {1}
    np.testing.assert_array_equal([gap, distance, next_goal, next_gap], [goal - here, abs(gap), goal, goal - there])
    np.testing.assert_allclose(batch.returns[0, :, 0], np.where(goal == there, -0.25, -1.25))
    np.testing.assert_allclose(batch.discounts[0, :, 0], np.where((goal == there) & ends, 0, 0.9))
    assert (run.replay.rows["observation_0"][: run.replay.rows.n_used, 1] == -1).all()


def test_half_of_the_new_goals_are_from_any_episode_that_is_still_in_the_replay():
    run = fitted(Line, 300, buffer_size=50).state_
    here, goal, *_ = run.experience.draw((1, 4000), False, False, run.rngs["training"]).observations[0][0].T
    here, goal = here[goal != -1], goal[goal != -1]
    # The last 50 steps are of episodes 62 to 74. One goal in 12 from any of those is from the step's own.
    assert 6200 < goal.min() < goal.max() <= 7404
    assert (goal // 100 != here // 100).mean() == pytest.approx(0.5 * 11 / 12, abs=0.06)


class Plane(gymnasium.Env):
    """A slow ball with momentum, and a goal that is drawn for each episode."""

    place = spaces.Box(-np.inf, np.inf, (2,))
    observation_space = spaces.Dict(achieved_goal=place, desired_goal=place, speed=place)
    action_space = spaces.Discrete(4)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.5).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-2, 2, (2, 2))
        self.speed = np.zeros(2)
        self.time = 0
        return self.seen(), {}

    def seen(self):
        return {"achieved_goal": self.at, "desired_goal": self.goal, "speed": self.speed}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.005 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]][action])
        self.at = self.at + self.speed
        self.time += 1
        return self.seen(), float(self.compute_reward(self.at, self.goal, {})), False, self.time == 100, {}


def test_the_counts_leave_out_the_goal_and_the_waves_run_alike_along_both_goals():
    agent = fitted(Plane, 400, learning_starts=390)
    here = {"achieved_goal": agent.state_.replay.rows["observation_0"][5, :2], "speed": np.zeros(2)}
    cells = agent.state_.experience.explorer.cells
    assert np.abs(cells.projection).any(axis=1).tolist() == [1, 1, 0, 0, 1, 1, 0, 0, 0, 0]
    assert len(set(agent.novelty([here | {"desired_goal": np.full(2, far)} for far in (0.0, 1.0, 50.0)]))) == 1
    frozen = {name: np.asarray(each) for name, each in agent.state_.learner.arrays().items()}
    assert frozen["frozen/scaler/factor"][:2].tolist() == frozen["frozen/scaler/factor"][2:4].tolist()
    is_read = frozen["frozen/torso/waves/kernel"][10:] != 0
    assert [is_read[:, wave].nonzero()[0].tolist() for wave in (0, 1)] == [[0, 1], [2, 3]]


@pytest.mark.slow
def test_a_slow_way_to_a_goal_gets_held_actions_though_speeds_change_quickly():
    assert HyperFQI(Plane, updates_per_step=0.05, random_state=0).fit(steps=2100, verbose=False).settings_.stride >= 4


def test_goals_reach_the_env_in_their_own_form():
    space = spaces.MultiDiscrete([3, 4], start=[1, -2])
    agent = HyperFQI().setup(spaces.Dict(achieved_goal=space, desired_goal=space), spaces.Discrete(2))
    run = agent.state_
    rows = [[1, 1], [3, -2]]
    (vectors,) = run.observations.encode_each([{"achieved_goal": row, "desired_goal": [1, 0]} for row in rows])
    assert run.features.goals.decoded(vectors[:, run.features.goals.achieved]).tolist() == rows


def test_an_env_that_cannot_score_other_goals_trains_with_a_warning():
    class NeedsInfo(Line):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return info["distance"]

    with pytest.warns(UserWarning, match="not relabelled.*compute_reward.*distance"):
        assert fitted(NeedsInfo, 40).n_updates_ == 8


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_success_is_what_the_env_reports_at_an_episode_s_end(mode):
    env = BitFlip(2) if mode is None else SyncVectorEnv([lambda: BitFlip(2)] * 3, autoreset_mode=mode)
    history = fitted(env, 120, learning_starts=1000).history_
    assert set(history["success"]) == {0, 1}
    assert history["success"] == [
        total > -length for total, length in zip(history["return"], history["length"], strict=True)
    ]


def test_a_run_with_goals_resumes_exactly():
    whole = fitted(Line, 200)
    whole.save("goals.kh")
    resumed = load("goals.kh", env=Line(whole.n_episodes_ - 1))  # A resumed run resets twice.
    assert_same_state(whole.partial_fit(steps=160, verbose=False), resumed.partial_fit(steps=160, verbose=False))
    assert whole.history_["success"][-1] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("hindsight", "least", "most"), [(0.8, 0.9, 1), (0, 0, 0.3)])
def test_twelve_bits_are_learnt_only_in_hindsight(hindsight, least, most):
    agent = HyperFQI(lambda: BitFlip(12), preset=Preset(hindsight=hindsight), random_state=0)
    assert least <= np.mean(agent.fit(steps=3500, verbose=False).evaluate(episodes=30, seed=0) > -12) <= most
