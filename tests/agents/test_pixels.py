"""The parts of the presets for pictures."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

from kerashyper import HyperFQI, load
from kerashyper.scaling.observations import pixel_scales, scaled
from recipes.tasks.pictures import drawn_catch
from tests.support import Cue, assert_same_state, collector, fitted


def test_the_background_is_taken_away_and_what_moves_has_size_one():
    sample = np.uint8([[10, 200], [10, 200], [10, 200], [50, 200]])
    scales = pixel_scales([sample])
    # One pixel in eight is 40 off its median.
    expected = [[0, 0], [0, 0], [0, 0], [8**0.5, 0]]
    np.testing.assert_allclose(ops.convert_to_numpy(scaled([sample], scales)[0]), expected, rtol=1e-6)
    assert pixel_scales([sample[:3]])["pixels/0/factor"] == pytest.approx(100 / 255)
    assert pixel_scales([np.zeros((3, 2), np.float32)])["pixels/0/factor"] == pytest.approx(100)


@pytest.mark.slow
def test_the_last_pixel_of_an_odd_picture_is_seen():
    def show(cue, _):
        picture = np.full((43, 47, 1), 90, np.uint8)
        picture[-1, -1] += 100 * cue
        return picture

    assert fitted(lambda: Cue(spaces.Box(0, 255, (43, 47, 1), np.uint8), show), 200).score(episodes=20) == 1


@pytest.mark.every_backend
@pytest.mark.parametrize("shape", [(1, 5, 5), (5, 5, 1)])
def test_a_shift_moves_the_picture_and_repeats_its_edge(shape):
    agent = HyperFQI().setup(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    picture = ops.convert_to_tensor(np.arange(25, dtype=np.float32).reshape(1, *shape))
    (moved,) = agent.state_.learner.step._shifted([picture], ops.convert_to_tensor(np.int32([2, -1])))
    rows = [[10, 10, 11, 12, 13], [15, 15, 16, 17, 18], *[[20, 20, 21, 22, 23]] * 3]
    assert ops.convert_to_numpy(moved).reshape(5, 5).tolist() == rows


@pytest.mark.slow
def test_a_reward_nine_steps_away_is_learnt_from_pictures():
    agent = HyperFQI(lambda: drawn_catch(40), random_state=0).fit(steps=4000, verbose=False)
    # Random play scores -0.6. The catch comes after 9 steps, so a first picture is worth 0.99⁸.
    assert agent.score(episodes=20, seed=0) == 1
    first, _ = agent.make_env().reset(seed=0)
    assert agent.q_values(first)[0].max() == pytest.approx(0.99**8, abs=0.15)


@pytest.mark.slow
def test_a_frugal_run_resumes_bit_for_bit():
    options = {
        "env": lambda: Cue(spaces.Box(0, 255, (36, 36, 1), np.uint8), noise),
        "preset": "frugal",
    }

    def noise(_, rng):
        return rng.integers(255, size=(36, 36, 1), dtype=np.uint8)

    fitted(steps=40, **options).save("agent.kh")
    resumed = load("agent.kh", env=options["env"]).partial_fit(steps=20, verbose=False)
    assert_same_state(fitted(steps=60, **options), resumed)


def test_a_subclass_adapts_numbers_and_keeps_the_other_schedules():
    class Slower(HyperFQI):
        def adapt_preset(self, settings):
            return replace(settings, learning_rate=settings.learning_rate / 2)

    settings = Slower().setup(spaces.Box(0, 255, (36, 36), np.uint8), spaces.Discrete(2)).settings_
    assert settings.learning_rate == pytest.approx(2.5e-4)
    assert set(settings.schedules) == {"n_step", "updates_per_step"}


def test_frugal_says_that_it_is_for_pictures():
    with pytest.raises(ValueError, match="is for pictures"):
        collector(preset="frugal")
