"""That several emulators behind one id keep the meaning that one has."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from kerashyper import Preset, load
from kerashyper.callbacks import Callback
from kerashyper.envs.emulators import Games
from tests.support import assert_same_state, collector, fitted, stored

SHORT = {"env_kwargs": {"max_num_frames_per_episode": 200}, "preset": Preset(emulators=4), "buffer_size": 2000}


def test_the_frames_are_those_of_a_single_env_from_the_first_step_of_each_game():
    games = Games("qbert", 1, noop_max=0, use_fire_reset=False, reward_clipping=False, max_num_frames_per_episode=40)
    game = gymnasium.make("ALE/Qbert-v5", frameskip=1, repeat_action_probability=0, obs_type="grayscale")
    single = FrameStackObservation(AtariPreprocessing(game, noop_max=0), 4)
    np.testing.assert_array_equal(games.reset(seed=0)[0][0], single.reset(seed=0)[0])
    ended = False
    n_games = 0
    for action in np.random.default_rng(0).integers(6, size=30):
        games.send(np.array([action]))
        (stack,), _, _, (truncated,), _ = games.step(None)
        expected = single.reset()[0] if ended else single.step(action)[0]
        # The two pool different frames in a step that the time limit cuts short.
        np.testing.assert_array_equal(stack[: 4 - truncated], expected[: 4 - truncated])
        ended = truncated
        n_games = n_games + truncated
    assert n_games == 2


def test_callbacks_see_every_step_and_games_are_whole():
    seen = []

    class Count(Callback):
        def on_step(self, agent):
            seen.append(agent.n_steps_)

    agent = collector("ALE/Pong-v5", 451, callbacks=[Count()], n_step=1, **SHORT)
    assert seen == list(range(1, 452))
    assert agent.state_.lanes.count == 4
    assert agent.history_["length"] == [50] * 8
    assert len(set(agent.history_["step"])) == 8
    batch = stored(agent)
    np.testing.assert_array_equal(batch.observations[0][:, 1:], batch.next_observations[0][:, :-1])
    assert agent.state_.replay.rows.n_used == 452 + 12  # A group's steps are stored together.
    assert isinstance(agent.make_env(), gymnasium.Env)


@pytest.mark.slow
def test_scores_are_true_and_a_lost_life_ends_only_the_return():
    agent = collector("ALE/Alien-v5", 2000, n_step=1, preset=Preset(emulators=2))
    batch = stored(agent)
    assert min(agent.history_["return"]) >= 50
    assert batch.returns.max() == 1
    assert 3 * agent.n_episodes_ <= (batch.discounts == 0).sum() <= 3 * agent.n_episodes_ + 4


@pytest.mark.slow
def test_training_in_pieces_is_training_at_once_and_goes_on_after_an_error_or_a_load():
    whole = fitted("ALE/Pong-v5", 70, **SHORT)
    pieces = fitted("ALE/Pong-v5", 33, **SHORT)
    for steps in (1, 4, 32):
        pieces.partial_fit(steps=steps, verbose=False)
    assert_same_state(whole, pieces)
    whole.save("agent.kh")
    assert load("agent.kh").partial_fit(steps=5, verbose=False).n_steps_ == 75

    whole.state_.check = lambda outcome: 1 / 0
    with pytest.raises(ZeroDivisionError):
        whole.partial_fit(steps=9, verbose=False)
    del whole.state_.check
    assert whole.partial_fit(steps=210, verbose=False).history_["length"] == [50] * 4


@pytest.mark.parametrize("options", [{"difficulty": 1}, {"max_episode_steps": 500}, {"obs_type": "ram"}])
def test_what_the_emulators_cannot_do_is_played_in_one_env(options):
    assert collector("ALE/Pong-v5", 23, env_kwargs=options, preset=Preset(emulators=4)).state_.lanes.count == 1


@pytest.mark.slow
def test_sticky_actions_and_the_action_space_reach_the_emulators(monkeypatch):
    given = []
    make = Games.__init__
    monkeypatch.setattr(Games, "__init__", lambda self, **options: given.append(options) or make(self, **options))
    for name, options in (("ALE/Pong-v5", {"full_action_space": True}), ("PongNoFrameskip-v4", {})):
        collector(name, 40, env_kwargs=options, preset=Preset(emulators=2))
    found = [(each["repeat_action_probability"], each["full_action_space"]) for each in given[::2]]
    assert found == [(0.25, True), (0, False)]
