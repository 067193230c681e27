"""The parts of the presets for pictures."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

from kerashyper import HyperFQI, Preset, Schedule, load
from kerashyper.scaling import pixel_scales, scaled
from tests.support import Cue, Sampled, assert_same_state, collector, fitted

SMALL = spaces.Box(0, 255, (6, 6, 1), np.uint8)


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


def test_a_reset_redraws_the_last_layers_halves_the_first_and_restarts_the_returns():
    preset = Preset(reset_period=50, n_step=Schedule(9, 1, 40), learning_rate=Schedule(1e-9, 2e-9, 100))
    agent = collector(lambda: Sampled(SMALL), 49, preset=preset)
    before, n_step = agent.state_.learner.arrays(), agent.settings_.n_step
    after = agent.partial_fit(steps=1, verbose=False).state_.learner.arrays()

    def likeness(name):
        return np.corrcoef(before[name].ravel(), after[name].ravel())[0, 1]

    assert likeness("online/torso/branches/0/0/layers/0/kernel") == pytest.approx(0.5**0.5, abs=0.15)
    assert max(abs(likeness(f"online/{name}/kernel")) for name in ("torso/last", "head")) < 0.1
    assert all(np.array_equal(before[name], after[name]) for name in before if name.startswith("frozen/"))
    assert (n_step, agent.settings_.n_step, agent.settings_.learning_rate) == (1, 9, pytest.approx(1.5e-9))


@pytest.mark.slow
def test_a_frugal_run_resumes_bit_for_bit_across_a_reset():
    options = {
        "env": lambda: Cue(spaces.Box(0, 255, (36, 36, 1), np.uint8), noise),
        "preset": Preset("frugal", reset_period=50),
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
