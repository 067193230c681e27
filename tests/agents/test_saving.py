import gc
import hashlib
import io
import itertools
import json
import resource
import signal
import sys
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces

from kerashyper import TabularHyperFQI, load
from kerashyper.callbacks import Checkpoint
from kerashyper.runtime import archive
from tests.support import SEA, TAXI, Sampled, assert_same_state, collector, everything, fitted, run_python, stored

PICTURES = partial(Sampled, spaces.Box(0, 255, (40, 40, 3), np.uint8))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param("CartPole-v1", {"n_step": 3, "buffer_size": 100}, marks=pytest.mark.every_backend),
        ("FrozenLake-v1", {"preset": "explore", "buffer_size": 200}),
        ("FrozenLake-v1", {"kind": TabularHyperFQI}),
        ("FrozenLake-v1", {"noise_scale": 0.1, "updates_per_step": 0.7}),
        (partial(gymnasium.make, TAXI, max_episode_steps=30), {"preset": "paper"}),
    ],
)
@pytest.mark.slow
def test_resuming_from_an_episodes_end_is_bit_for_bit(env, settings):
    unbroken = fitted(env, 500, **settings)
    middle = next(step for step in unbroken.history_["step"] if step > 350)
    fitted(env, middle, **settings).save("agent.kh")
    resumed = load("agent.kh").partial_fit(None if isinstance(env, str) else env, steps=500 - middle, verbose=False)
    assert_same_state(unbroken, resumed)


def test_resuming_mid_episode_keeps_every_transition():
    agent = collector("MountainCar-v0", 50, n_step=3)
    agent.save("agent.kh")
    resumed = load("agent.kh").partial_fit(steps=10, verbose=False)
    assert len(stored(resumed).returns) == 60
    np.testing.assert_array_equal(stored(resumed).discounts[:50], stored(agent).discounts)


def test_without_replay_the_agent_acts_the_same_and_gathers_data_before_it_learns_again():
    agent = fitted(steps=100)
    agent.save("small.kh", replay=False)
    loaded = load("small.kh")
    np.testing.assert_array_equal(loaded.q_values(np.ones(4)), agent.q_values(np.ones(4)))
    assert loaded.partial_fit(steps=31, verbose=False).n_updates_ == agent.n_updates_
    assert loaded.partial_fit(steps=9, verbose=False).n_updates_ > agent.n_updates_


def test_a_registered_instance_is_remembered_with_its_arguments():
    collector(gymnasium.make(SEA, size=6, max_episode_steps=2), 0).save("agent.kh")
    env = load("agent.kh").make_env()
    assert (env.unwrapped.size, env.spec.max_episode_steps) == (6, 2)


def rewrite(change, compression=zipfile.ZIP_STORED, sign=True):
    """Edit the members of agent.kh, as someone who knows the format would."""
    with zipfile.ZipFile("agent.kh") as file:
        members = {name: file.read(name) for name in file.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest, members)
    members["manifest.json"] = json.dumps(manifest).encode()
    if sign:
        members["manifest.sha256"] = hashlib.sha256(members["manifest.json"]).hexdigest().encode()
    with zipfile.ZipFile("agent.kh", "w", compression) as file:
        for name, data in members.items():
            file.writestr(name, data)


def test_an_id_that_would_import_a_module_is_not_restored(monkeypatch, tmp_path):
    Path("planted.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    collector().save("agent.kh")
    rewrite(lambda manifest, _: manifest["env"].update(id="planted:CartPole-v1"))
    with pytest.raises(ValueError, match="Pass one as `env=`"):
        load("agent.kh").partial_fit()
    assert "planted" not in sys.modules
    assert load("agent.kh", env="CartPole-v1").partial_fit(steps=1, verbose=False).n_steps_ == 65


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: rewrite(lambda m, _: m.update(version=archive.VERSION + 1)), "newer.*Upgrade"),
        (lambda: rewrite(lambda m, _: m["fitted"]["settings"].update(gamma=0.5), sign=False), "altered"),
        (
            lambda: rewrite(
                lambda _, files: files.update({"learner/adam/count.npy": files["learner/figures/loss.npy"]})
            ),
            "altered",
        ),
        (lambda: rewrite(lambda _, files: files.update(bomb=bytes(10**7)), zipfile.ZIP_DEFLATED), "compressed"),
        (lambda: rewrite(lambda m, _: m["fitted"]["replay"].update(room=10**12)), "GB of memory"),
        (lambda: rewrite(lambda m, _: m["fitted"]["settings"].update(index_dim=10**9)), "index_dim"),
        (lambda: rewrite(lambda m, _: m["fitted"]["settings"].update(index_dim=5)), "is needed"),
        (lambda: rewrite(lambda m, _: m["fitted"]["task"]["observation_space"].update(shape=[10**6] * 2)), "absurd"),
        (lambda: rewrite(lambda m, _: m.update({"class": "os.system"})), "does not have"),
        (lambda: Path("agent.kh").write_bytes(b""), "not a kerashyper agent"),
        (lambda: np.savez(Path("agent.kh").open("wb"), a=[1]), "not a kerashyper agent"),  # noqa: SIM115
    ],
)
def test_bad_files_are_refused(damage, message):
    collector().save("agent.kh")
    damage()
    with pytest.raises(ValueError, match=f"Cannot load agent.kh.*{message}"):
        load("agent.kh")


def test_any_flipped_byte_in_an_arrays_header_gives_the_usual_error():
    array = np.arange(2000, dtype=np.int32)
    file = io.BytesIO()
    archive.write_archive(file, {}, {"some": {"array": array}})
    start = (data := file.getvalue()).index(b"\x93NUMPY")
    for position, bits in itertools.product(range(start, start + 128), (1, 8, 0xFF)):
        damaged = io.BytesIO(data[:position] + bytes([data[position] ^ bits]) + data[position + 1 :])
        with pytest.raises(ValueError, match="Cannot load it"), archive.reading(damaged, "it") as reader:
            reader.read("some/array")


class Doubler(keras.layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.parametrize("layer", [Doubler, lambda: keras.layers.Lambda(lambda x: 2 * x)])
@pytest.mark.slow
def test_a_torsos_code_comes_from_the_user_and_never_from_the_file(layer):
    def torso(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(5), layer()])

    agent = collector(torso=torso)
    agent.save("agent.kh")
    with pytest.raises(ValueError, match="custom_objects="):
        load("agent.kh")
    loaded = load("agent.kh", **{"custom_objects": {"Doubler": Doubler}} if layer is Doubler else {"torso": torso})
    np.testing.assert_array_equal(loaded.q_values(np.ones(4)), agent.q_values(np.ones(4)))


def test_a_full_disk_leaves_the_last_good_file_and_training_goes_on():
    agent = collector(PICTURES, 10, callbacks=[Checkpoint("agent.kh")])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("agent.kh").stat().st_size, limits[1]))
    try:
        with pytest.warns(UserWarning, match="No checkpoint was written"):
            agent.partial_fit(steps=50, callbacks=[Checkpoint("agent.kh", 20)], verbose=False)
        with pytest.raises(OSError, match="too large"):
            agent.save("agent.kh")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (agent.n_steps_, load("agent.kh").n_steps_) == (60, 10)
    assert [path.name for path in Path().iterdir()] == ["agent.kh"]


KILLER = """
import json, multiprocessing, os, pathlib, random, time
import kerashyper
from kerashyper.callbacks import Checkpoint

def train(loaded):
    agent = kerashyper.load("agent.kh")
    loaded.send(agent.n_steps_)
    agent.partial_fit(steps=10**9, callbacks=[Checkpoint("agent.kh", every=2)], verbose=False)

# Forking is safe here, because this process never computes with the backend.
context, rng, steps, mid_write = multiprocessing.get_context("fork"), random.Random(0), [], 0
for _ in range(50):
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=train, args=(sender,))
    child.start()
    sender.close()
    steps.append(receiver.recv())
    time.sleep(rng.uniform(0, 0.15))
    child.kill()
    child.join()
    mid_write += pathlib.Path(f"agent.kh.{child.pid}.partial").exists()
print(json.dumps([steps, mid_write]))
"""


@pytest.mark.slow
def test_fifty_kills_at_random_moments_always_leave_a_good_checkpoint():
    collector().save("agent.kh")
    steps, mid_write = json.loads(run_python(KILLER))
    assert steps == sorted(steps)
    assert mid_write >= 10
    agent = load("agent.kh")
    assert len(stored(agent).actions) == agent.n_steps_ >= steps[-1] > 64
    agent.save("agent.kh")
    assert [path.name for path in Path().iterdir()] == ["agent.kh"]


def test_a_kill_while_a_path_is_being_checked_leaves_nothing_after_the_next_save(monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr("os.getpid", lambda: 2**30)
        killed.setattr(Path, "unlink", lambda _: None)
        archive.check_writable("agent.kh")
    assert len(list(Path().iterdir())) == 1
    collector().save("agent.kh")
    assert [path.name for path in Path().iterdir()] == ["agent.kh"]


def traced_bytes(action):
    """What `action` allocates and keeps, and the most that it holds at once."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_saving_does_not_copy_the_replay():
    agent = collector(PICTURES, 6000)
    weights = sum(array.nbytes for array in agent.state_.learner.arrays().values())  # These are copied.
    peak = traced_bytes(lambda: agent.save("agent.kh"))[1]
    assert peak - weights < everything(agent)["replay/rows/observation_0"].nbytes / 5


@pytest.mark.slow
def test_acting_and_training_on_a_full_replay_keep_no_memory():
    env = Sampled(length=500)
    agent = fitted(env, 300, buffer_size=100)
    held = []

    def work():
        # The first round replaces buffers of a fixed size, which tracing would count as new memory.
        for _ in range(2):
            agent.partial_fit(steps=1500, verbose=False)
            for _ in range(1500):
                agent.act(np.zeros(3), explore=True)
            env.actions.clear()
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])

    traced_bytes(work)
    assert held[1] - held[0] < 40_000
