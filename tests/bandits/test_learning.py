"""The bandits learn, whatever the units, and the neural one takes any torso."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import kerashyper
from kerashyper import HyperBandit, LinearHyperBandit
from kerashyper.scaling.contexts import ContextScaler
from kerashyper.scaling.values import RewardScaler
from tests.bandits.support import both, logged, regret, snapshot, visitors
from tests.support import run_python


@both
@pytest.mark.parametrize(("unit", "offset"), [(1e-4, 0), (1000, -5000)])
def test_unscaled_features_and_rewards(kind, unit, offset):
    x, classes = load_wine(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    means = np.eye(3)[classes[order]]
    assert regret(kind(3, random_state=0), x[order], means, unit * means + offset)[-80:].mean() < 0.15


def test_the_network_learns_what_a_line_cannot_from_late_shuffled_rewards():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 3))
    right = (x[:, 0] * x[:, 1] > 0).astype(int)
    accuracies = []
    for bandit in (HyperBandit(2, random_state=0), LinearHyperBandit(2, random_state=0)):
        arms = np.zeros(600, int)
        for start in range(0, 600, 100):
            arms[start : start + 100] = bandit.act(x[start : start + 100])
            late = rng.permutation(np.arange(max(start - 100, 0), start))
            bandit.partial_fit(x[late], arms[late], arms[late] == right[late])
        accuracies.append(np.mean(bandit.predict(x[600:]) == right[600:]))
    assert accuracies[0] > 0.88 > 0.7 > accuracies[1]


def test_the_network_is_unsure_of_an_arm_that_it_has_not_tried():
    x, _, _ = logged(300)
    mean, std = HyperBandit(3, random_state=0).fit(x, np.arange(300) % 2, 100 * (x[:, 0] > 0)).q_values(x)
    assert np.abs(mean[:, 0] - 100 * (x[:, 0] > 0)).mean() < 12
    assert std[:, 2].min() > 100
    assert std[:, :2].mean() < 10


def test_the_replay_is_bounded_so_old_rewards_are_forgotten():
    bandit = HyperBandit(3, buffer_size=30, half_life=np.inf, random_state=0)
    x = np.ones((150, 3))
    arms = np.arange(150) % 3
    size = sum(map(len, snapshot(bandit.fit(x, arms, arms == 0))[1].values()))
    assert bandit.partial_fit(x, arms, arms == 2).predict(x[:1]) == [2]
    assert sum(map(len, snapshot(bandit)[1].values())) == pytest.approx(size, abs=64)  # The free rows vary.


def test_a_file_without_rows_acts_the_same_and_is_not_upset_by_one_reward():
    x, arms, rewards = logged(400)
    bandit = HyperBandit(3, half_life=np.inf, random_state=0).fit(x, arms, rewards)
    bandit.save("small.kh", replay=False)
    loaded = kerashyper.load("small.kh")
    assert snapshot(loaded)[1]["replay/rows/observation_0"] == b""
    assert loaded.act(x).tolist() == bandit.act(x).tolist()
    loaded.partial_fit(x[[0] * 10], [0] * 10, [-3] * 10)
    after, before = (each.state_.model.network.coefficients(x)[..., 0] for each in (loaded, bandit))
    assert np.abs(after - before).mean() < 0.1


def test_context_scaler_by_hand():
    scaler = ContextScaler(3, limits_length=False)
    scaler.calibrate(np.array([[100, 0, 7], [110, 0, 7], [120, 1, 7], [130, 0, 7], [1e9, 0, 7]], np.float32))
    # The outlier sets no scale, and a one-hot feature stays where it is.
    np.testing.assert_allclose([scaler.centre, 1 / scaler.factor], [[120, 0, 7], [20, 1, 1]])
    np.testing.assert_allclose(scaler(np.array([[280, 1, -1e30]], np.float32)), [[4, 8 / 9, -8]], rtol=1e-6)


def test_one_jackpot_does_not_set_the_rewards_unit():
    scaler = RewardScaler()
    for reward in (2, 4):
        scaler.watch(reward)
    assert (scaler.centre, scaler.unit) == (3, 2)
    for reward in [3] * 9997 + [1003]:
        scaler.watch(reward)
    assert scaler.unit == pytest.approx(80, rel=0.001)


def convolutional(shape):
    seeded = keras.initializers.GlorotUniform(seed=1)
    layers = [keras.layers.Conv2D(4, 3, activation="relu", kernel_initializer=seeded), keras.layers.Dropout(0.5)]
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Flatten()])


@pytest.mark.every_backend
def test_a_torso_learns_from_images_and_is_saved_with_a_prior_of_its_own():
    rng = np.random.default_rng(0)
    sides, arms = rng.integers(2, size=(2, 150))
    images = np.zeros((150, 4, 4, 1), np.uint8)
    images[np.arange(150), :, 3 * sides] = 255
    bandit = HyperBandit(2, torso=convolutional, learning_rate=0.01, random_state=0)
    bandit.act(images[:1])
    learner = bandit.state_.model.network.learner
    before = learner.arrays()
    assert not np.array_equal(before["online/torso/model/kernel"], before["frozen/prior_torso/model/kernel"])
    bandit.partial_fit(images, arms, arms == sides).save("bandit.kh")
    moved = {name.split("/")[0] for name, array in learner.arrays().items() if (array != before[name]).any()}
    assert moved == {"online", "adam", "figures", "updates"}
    assert kerashyper.load("bandit.kh").predict(images).tolist() == sides.tolist()


def test_ids_reach_an_embedding_unscaled():
    def torso(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Embedding(100, 8), keras.layers.Flatten()])

    ids = np.tile([[90], [91]], (60, 1))
    arms = np.arange(120) // 2 % 2
    bandit = HyperBandit(2, torso=torso, learning_rate=0.02, random_state=0).fit(ids, arms, arms == ids[:, 0] - 90)
    assert bandit.predict([[90], [91]]).tolist() == [0, 1]


def test_what_a_torso_cannot_do_is_said():
    def torso(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Lambda(lambda x: 2 * x)])

    frame, arms, rewards = visitors(9)
    bandit = HyperBandit(list("abc"), torso=torso, random_state=0)
    bandit.act(frame)
    bandit.save("bandit.kh")
    with pytest.raises(ValueError, match="Column 'town' of `contexts` has the new category 'd'"):
        bandit.partial_fit(frame.assign(town="d"), arms, rewards)
    with pytest.raises(ValueError, match="without running code"):
        kerashyper.load("bandit.kh")
    assert snapshot(kerashyper.load("bandit.kh", torso=torso)) == snapshot(bandit)
    with pytest.raises(TypeError, match="must be a function"):
        HyperBandit(2, torso=torso((3,))).act(pd.DataFrame({"x": [1]}))


@pytest.mark.slow
def test_a_saved_bandit_goes_on_in_a_new_process_on_another_backend():
    x, arms, rewards = logged()
    bandit = HyperBandit(3, random_state=0).fit(x[:35], arms[:35], rewards[:35])
    bandit.save("bandit.kh")
    code = """
        import sys, numpy, kerashyper, kerashyper.text
        assert not {"safetensors", "tokenizers"} & set(sys.modules)
        x, arms, rewards = numpy.load("rows.npz").values()
        numpy.save("values", kerashyper.load("bandit.kh").partial_fit(x[35:], arms[35:], rewards[35:]).q_values(x))
    """
    np.savez("rows.npz", x, arms, rewards)
    run_python(code, KERAS_BACKEND="torch")
    expected = bandit.partial_fit(x[35:], arms[35:], rewards[35:]).q_values(x)
    np.testing.assert_allclose(np.load("values.npy"), expected, atol=1e-4)
