"""Which observations count as one state."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from kerashyper import HyperFQI
from kerashyper.spaces.actions import action_codec
from kerashyper.spaces.seen import Seen
from recipes.tasks.disguises import disguised
from recipes.tasks.sparse import Ball


def walked(env, steps, state_of):
    """An explorer that has been laid out on random steps, and the cell and the true state after each."""
    agent = HyperFQI(random_state=0).setup(env.observation_space, env.action_space)
    states = []
    seen = []
    run = agent.state_
    (observation, _) = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        states.append(state_of(env.unwrapped))
        seen.append(observation)
        after, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        agent.observe(observation, action, reward, after, terminated, truncated, learn=False)
        observation = env.reset()[0] if terminated or truncated else after
    run.experience.explorer.review(steps, 0.99, 1000, np.random.default_rng(0))
    return (
        run.experience.explorer,
        run.experience.explorer.locate(Seen(run.observations.encode_each(seen)), may_add=False),
        states,
    )


@pytest.mark.parametrize("way", ["plain", "mixed", "clock", "picture", "joystick"])
@pytest.mark.parametrize(
    ("task", "state_of"),
    [("Maze", lambda maze: tuple(maze.position)), ("Sea", lambda sea: (sea.row, sea.column))],
    ids=["Maze", "Sea"],
)
def test_each_cell_is_one_true_state_in_every_disguise(task, state_of, way):
    # The sea's row ticks like a clock, but decides what each action does, and has to be kept.
    explorer, cells, states = walked(disguised(task, way, seed=3), 2000, state_of)
    assert explorer.cells.repeat
    assert len(set(zip(cells, states, strict=True))) == len(set(cells)) <= 1.05 * len(set(states))


def test_a_reading_that_is_new_in_each_episode_and_changes_nothing_is_left_out():
    class Reading(gymnasium.ObservationWrapper):
        observation_space = spaces.Box(-np.inf, np.inf, (3,))

        def observation(self, position):
            if not self.unwrapped.time:
                self.reading = self.np_random.random()
            return np.append(position, self.reading).astype(np.float32)

    env = gymnasium.wrappers.TimeLimit(Reading(disguised("Maze", "plain", 3)), 30)
    _, cells, states = walked(env, 900, lambda maze: tuple(maze.position))
    assert len(set(cells)) == len(set(states))


def test_a_smooth_system_gets_regions_even_though_its_episodes_all_begin_alike():
    explorer, cells, _ = walked(Ball(0), 2000, lambda _: None)
    assert not explorer.cells.repeat
    # Each of the 9 landmarks has had at least 3 steps in an average region.
    assert 8 < len(set(cells)) <= 2000 / 27


@pytest.mark.parametrize(("shape", "count"), [((1,), 5), ((2,), 9), ((6,), 19), ((30,), 25)])
def test_a_box_has_few_landmarks_and_each_is_its_own_nearest(shape, count):
    actions = action_codec(spaces.Box(-2, 2, shape))
    assert actions.nearest_landmarks(actions.landmarks).tolist() == list(range(count))
    assert set(actions.decode_batch(actions.landmarks).ravel().tolist()) <= {-2, -1, 0, 1, 2}
