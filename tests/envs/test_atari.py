import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, MaxAndSkipObservation, TimeLimit

from kerashyper import HyperFQI
from kerashyper.envs.atari import SmallGrey
from kerashyper.envs.source import EnvSource
from tests.support import collector, stored


def preprocessed():
    return FrameStackObservation(AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4")), 4)


@pytest.mark.parametrize(
    ("make", "sticky"),
    [
        (lambda: "ALE/Pong-v5", 0.25),
        (lambda: "PongNoFrameskip-v4", 0.0),
        (lambda: gymnasium.make("ALE/Pong-v5"), 0.25),
        (lambda: TimeLimit(gymnasium.make("ALE/Pong-v5"), 1000), 0.25),
        (lambda: MaxAndSkipObservation(gymnasium.make("PongNoFrameskip-v4")), 0.0),
        (preprocessed, 0.0),
    ],
)
def test_every_spelling_moves_four_frames_a_step(make, sticky):
    agent = collector(make(), steps=3, preset="paper")
    ale = agent.state_.connection.env.unwrapped.ale
    before = ale.getEpisodeFrameNumber()
    agent.partial_fit(steps=10, verbose=False)
    assert ale.getEpisodeFrameNumber() - before == 40
    assert agent.observation_space_.shape == agent.make_env().reset()[0].shape == (4, 84, 84)
    assert agent.settings_.sticky_actions == sticky
    assert agent.state_.replay.rows.n_used == 14


def test_an_instance_gives_the_frames_of_its_id_and_is_left_as_it_was():
    instance = gymnasium.make("ALE/Pong-v5")
    by_id, by_instance = (collector(env, 30, preset="paper") for env in ("ALE/Pong-v5", instance))
    np.testing.assert_array_equal(stored(by_id).observations[0], stored(by_instance).observations[0])
    instance.reset()
    assert instance.step(0)[4]["episode_frame_number"] == 4


def test_a_lost_life_stops_the_bootstrap_but_not_the_game_and_only_learning_clips_rewards():
    agent = collector("ALE/Alien-v5", steps=1100, n_step=1, preset="paper")
    (length, *_) = agent.history_["length"]
    (score, *_) = agent.history_["return"]
    batch = stored(agent)
    assert (batch.discounts[:length] == 0).sum() == 3
    assert batch.returns.max() == 1
    assert score >= 10 * batch.returns[:length].sum() > 0


def test_a_raw_frame_gets_both_shapes_and_the_way_out():
    with pytest.raises(ValueError, match=r"\(210, 160, 3\).*\(4, 84, 84\).*make_env"):
        collector("ALE/Pong-v5", 0).act(np.zeros((210, 160, 3), np.uint8))


def test_fire_starts_the_game():
    env = EnvSource("ALE/Breakout-v5", {"repeat_action_probability": 0}).open()
    env.reset(seed=0)
    assert min(env.step(0)[4]["lives"] for _ in range(60)) == 4


def test_ales_vector_env_shares_frames_and_gives_a_single_env_to_evaluate_in():
    agent = collector(gymnasium.make_vec("ALE/Pong-v5", 2, reward_clipping=False), steps=40)
    assert agent.state_.replay.rows.n_used <= 40 + 2 * 4
    assert agent.settings_.clip_rewards
    assert agent.make_env().reset()[0].shape == (4, 84, 84)


def test_raw_vector_env_and_oversized_replay_are_refused():
    with pytest.raises(ValueError, match="raw Atari screens"):
        HyperFQI(gymnasium.make_vec("ALE/Pong-v5", 1, vectorization_mode="sync")).fit()
    with pytest.raises(ValueError, match=r"needs 2,\d\d\d\.\d GB"):
        HyperFQI("ALE/Pong-v5", buffer_size=10**9).fit()


@pytest.mark.parametrize("game", ["Breakout", "Alien"])
def test_frames_are_those_of_gymnasium_s_preprocessing_but_for_rounding(game):
    ours = SmallGrey(gymnasium.make(f"{game}NoFrameskip-v4"), 30, 4)
    theirs = AtariPreprocessing(gymnasium.make(f"{game}NoFrameskip-v4"))
    pairs = [[env.reset(seed=0)[0] for env in (ours, theirs)]]
    pairs += [[env.step(step % 4)[0] for env in (ours, theirs)] for step in range(60)]
    differences = np.abs(np.diff(np.array(pairs, int), axis=1))
    assert differences.max() <= 1
    assert differences.mean() < 0.02


def test_a_frame_limit_of_zero_is_no_limit():
    agent = collector("ALE/Pong-v5", 100, env_kwargs={"max_num_frames_per_episode": 0})
    assert (agent.settings_.emulators, agent.n_episodes_) == (16, 0)
