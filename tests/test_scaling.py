import numpy as np
from keras import ops

from kerashyper.scaling import observations
from kerashyper.scaling.observations import ObservationScaler


def scaled(warm_up, later):
    scaler = ObservationScaler(warm_up.shape[1])
    scaler.calibrate(warm_up)

    def apply(x):
        return ops.convert_to_numpy(observations.scaled([x], scaler.arrays())[0])

    before = apply(warm_up)
    for vector in later:
        scaler.watch(vector)
    np.testing.assert_array_equal(apply(warm_up), before)
    return apply(later)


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
