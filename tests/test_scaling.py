import numpy as np
import pytest
from keras import ops

from kerashyper import scaling
from kerashyper.scaling import ObservationScaler, RewardScale


def scaled(warm_up, later):
    scaler = ObservationScaler(warm_up.shape[1])
    scaler.calibrate(warm_up)

    def apply(x):
        return ops.convert_to_numpy(scaling.scaled([x], scaler.arrays())[0])

    before = apply(warm_up)
    for vector in later:
        scaler.watch(vector)
    np.testing.assert_array_equal(apply(warm_up), before)
    return apply(later)


def watched(on_the_way, at_the_end):
    scale = RewardScale()
    for rewards, terminal in ((on_the_way, False), (at_the_end, True)):
        for reward in rewards:
            scale.watch(reward, terminal)
    scale.settle()
    return scale


def test_units_and_offsets_make_no_difference_even_to_a_feature_that_varies_late():
    vectors = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    vectors[:50, 2] = 0.7
    moved = vectors * np.float32([1000, 0.001, 1e6]) + np.float32([5000, 0, -3])
    result = scaled(vectors[:40], vectors[40:])
    np.testing.assert_allclose(scaled(moved[:40], moved[40:]), result, atol=1e-4)
    assert result[-1, 2] != 0


def test_one_hot_features_stay_sparse():
    vectors = np.eye(6, dtype=np.float32)
    np.testing.assert_allclose(scaled(vectors[:3], vectors), 2 * np.arcsinh(0.5) * vectors, rtol=1e-6)


@pytest.mark.parametrize(
    ("on_the_way", "at_the_end", "unit"),
    [
        ([0.01, 0.01], [0.01], 0.01),  # Every step pays.
        ([-100, -100], [0], 100),  # Every step costs.
        ([0, 0], [0], 1),  # Nothing is known.
        ([0, -0.0005], [-0.0005], 1),  # Tolls.
        ([0, 0.005], [0.005], 1),  # A decoy.
        ([0, -1e-6], [0, 0.01], 0.01),  # A small prize.
        ([0, 50], [0], 50),
        ([1, 1, 1000, 1], [1], 1),  # One outlier.
        ([1, 1, 1000, 1, 800], [1], 800),  # Two are no accident.
    ],
)
def test_reward_unit(on_the_way, at_the_end, unit):
    assert watched(on_the_way, at_the_end).unit == unit


@pytest.mark.parametrize(
    ("on_the_way", "at_the_end", "ceiling"),
    [([0], [], 1), ([0], [50], 1), ([-1, -100], [-1], 0), ([-1], [20, 20], 1), ([2, 2], [2], 1 + 2 * 10)],
)
def test_value_ceiling_in_units(on_the_way, at_the_end, ceiling):
    scale = watched(on_the_way, at_the_end)
    assert scale.ceiling(0.9, scale.unit) == pytest.approx(ceiling)


@pytest.mark.parametrize(("on_the_way", "factor"), [(-1, 1), (1, 1 / 20)], ids=["tolls", "gains"])
def test_the_prior_grows_to_a_prize_after_tolls_and_otherwise_values_keep_their_meaning(on_the_way, factor):
    scale = RewardScale()
    for reward, terminal in [(on_the_way, False), (20, True), (20, True)]:
        scale.watch(reward, terminal)
    assert (scale.settle(), scale.unit) == (factor, 20)
