"""What both bandits promise."""

import os
import pickle
import random
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import kerashyper
from tests.bandits.support import both, logged, snapshot, visitors

pytestmark = both


def test_constructor_only_stores(kind):
    bandit = kind(["a", "b"], noise_scale="nonsense")
    assert vars(bandit) == bandit.get_params()
    with pytest.raises(ValueError, match="noise_scale"):
        bandit.act([[0]])
    bandit.set_params(noise_scale=0.5)
    assert clone(bandit).get_params() == pickle.loads(pickle.dumps(bandit)).get_params() == bandit.get_params()


def test_before_any_data_act_is_uniform_and_the_rest_is_refused(kind):
    bandit = kind(["a", "b", "c"], random_state=0).partial_fit([], [], [])
    assert bandit.act([]).shape == (0,)
    for use in (bandit.predict, bandit.q_values, lambda: bandit.save("a"), lambda: bandit.n_steps_):
        with pytest.raises(NotFittedError):
            use()
    assert not os.listdir()
    arms = bandit.act(np.ones((3000, 2)), available=["c", "a"])
    propensities = bandit.predict_proba([[1, 1]])
    assert set(arms) == {"a", "c"}
    assert np.mean(arms == "a") == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(propensities, [[1 / 3] * 3])


@pytest.mark.every_backend
def test_batches_saving_and_choosing_do_not_change_the_course_of_learning(kind):
    x, arms, rewards = logged()
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    plain = kind(3, random_state=0).fit(x, arms, rewards)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002
    meddled = kind(3, random_state=0)
    meddled.act(9 * x)
    for row in range(25):
        meddled.partial_fit(x[row : row + 1], arms[row : row + 1], rewards[row : row + 1])
    meddled.act(x)
    meddled.predict_proba(x)
    meddled.save("bandit.kh")
    loaded = kerashyper.load("bandit.kh")
    assert (type(loaded), loaded.get_params(), snapshot(loaded)) == (kind, meddled.get_params(), snapshot(meddled))
    loaded.partial_fit(x[25:], arms[25:], rewards[25:])
    assert loaded.n_steps_ == 40
    np.testing.assert_allclose(loaded.q_values(x), plain.q_values(x), rtol=1e-9)


def test_a_pickled_bandit_with_new_categories_goes_on_as_the_original(kind):
    frame, arms, rewards = visitors()
    bandit = kind(("a", "b", "c"), random_state=np.random.default_rng(0)).fit(frame[:30], arms[:30], rewards[:30])
    copy = pickle.loads(pickle.dumps(bandit))
    for each in (bandit, copy):
        each.partial_fit(frame[30:].assign(town="d"), arms[30:], rewards[30:])
    assert snapshot(copy) == snapshot(bandit)


def test_fit_starts_afresh_and_seeds_matter(kind):
    bandit = kind(3, random_state=0).fit(*logged(5, seed=1)).fit(*logged(5))
    assert snapshot(bandit) == snapshot(kind(3, random_state=0).fit(*logged(5)))
    assert (
        kind(9, random_state=0).act(np.ones((9, 1))).tolist() != kind(9, random_state=1).act(np.ones((9, 1))).tolist()
    )


def test_set_params_reaches_a_bandit_in_use_or_says_why_not(kind):
    bandit = kind(3, random_state=0).fit(*logged(5)).set_params(noise_scale=7)
    assert bandit.partial_fit(*logged(1)).settings_.noise_scale == 7
    for name, value in {"index_dim": 3, "arms": None}.items():
        original = getattr(bandit, name)
        with pytest.raises(ValueError, match=f"`{name}` cannot change"):
            bandit.set_params(**{name: value}).act([[0, 0, 0]])
        bandit.set_params(**{name: original})


def test_a_refused_batch_changes_nothing(kind):
    frame, arms, rewards = visitors(6)
    bandit = kind(["a", "b", "c"], random_state=0).fit(frame, arms, rewards)
    before = snapshot(bandit)
    frame = frame.assign(town="unseen")
    faults = {
        "reward in row 5 is nan": (frame, arms, [1, 1, 1, 1, 1, np.nan]),
        "reward in row 1 is None": (frame, arms, [1, None, 1, 1, 1, 1]),
        "'z', which is not one of the arms": (frame, [*arms[:5], "z"], rewards),
        "6 contexts, 6 arms and 5 rewards": (frame, arms, rewards[:5]),
        "Column 'age' of `contexts` has inf in row 2": (frame.assign(age=[1, 1, np.inf, 1, 1, 1]), arms, rewards),
        "one value a row": (frame, arms, np.ones((6, 3))),
    }
    for message, batch in faults.items():
        for method in (bandit.partial_fit, bandit.fit):
            with pytest.raises(ValueError, match=message):
                method(*batch)
    assert snapshot(bandit) == before


def test_ctrl_c_leaves_a_whole_number_of_rows_learnt(kind, monkeypatch):
    x, arms, rewards = logged(12)
    bandit = kind(3, random_state=0).fit(x[:4], arms[:4], rewards[:4])
    model = bandit.state_.model
    learn = model.learn
    monkeypatch.setattr(model, "rows_a_call", 3)
    monkeypatch.setattr(model, "learn", lambda *batch: (signal.raise_signal(signal.SIGINT), learn(*batch)))
    with pytest.raises(KeyboardInterrupt):
        bandit.partial_fit(x[4:], arms[4:], rewards[4:])
    assert bandit.n_steps_ == 7
    np.testing.assert_allclose(
        bandit.q_values(x), kind(3, random_state=0).fit(x[:7], arms[:7], rewards[:7]).q_values(x)
    )


def test_threads_lose_no_reward(kind):
    bandit = kind(3, random_state=0)
    (x, _, _) = logged(100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: bandit.partial_fit([row], bandit.act([row]), [row[0]]), x))
    assert bandit.n_steps_ == 100


def test_damaged_files_are_refused(kind):
    kind(3, random_state=0).fit(*logged(5)).save("bandit.kh")
    content = Path("bandit.kh").read_bytes()
    with zipfile.ZipFile("bandit.kh") as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".npy", ".json", ".sha256"}
    for damaged in (content[:-100], content.replace(b'"n_steps": 5', b'"n_steps": 6')):
        Path("bandit.kh").write_bytes(damaged)
        with pytest.raises(ValueError, match="Cannot load"):
            kerashyper.load("bandit.kh")
