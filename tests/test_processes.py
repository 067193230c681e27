"""What only new processes can show: each backend from a cold start, and files that move between them."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import keras
import numpy as np
import pytest

from kerashyper import HypermodelDense, load
from kerashyper.backend import choice
from tests.support import fitted, run_python

ONE_SEED = """
import sys
import kerashyper, keras, numpy as np
from gymnasium import spaces

results = {}
for name, space, settings in [
    ("vectors", spaces.Box(-1, 1, (3,)), {"preset": "paper", "index": "one_hot", "target_period": 5}),
    ("states", spaces.Discrete(30), {"optimism": 3, "noise_scale": 0.1, "loss_samples": 5}),
    ("pixels", spaces.Box(0, 255, (2, 36, 36), np.uint8), {"preset": "paper", "batch_size": 4}),
    ("frugal", spaces.Box(0, 255, (2, 38, 36), np.uint8), {"preset": "frugal", "batch_size": 4}),
]:
    agent = kerashyper.HyperFQI(random_state=0, updates_per_call=1, **settings).setup(space, spaces.Discrete(2))
    space.seed(0)
    for step in range(40):
        agent.observe(space.sample(), step % 2, step % 3, space.sample(), step % 7 == 0, learn=False)
    flat = lambda: np.concatenate([weight.numpy().ravel() for weight in agent.network_.trainable_weights])
    results[name + " before"] = flat()
    agent.learn(10)
    results[name] = flat()

agent = kerashyper.load("agent.kh")
results["values"] = agent.q_values(np.ones(4))
results["resumed values"] = agent.partial_fit(steps=10, verbose=False).q_values(np.ones(4))
model = keras.saving.load_model("model.keras")
model.trainable = True
results["layer"] = model.predict(np.ones((1, 3)), verbose=0)
results["frozen"] = [weight.name for weight in model.non_trainable_weights]
np.savez(sys.argv[1], **results)
"""


def test_backends_agree_after_ten_updates_and_open_each_others_files():
    agent = fitted(steps=100, updates_per_call=1)
    agent.save("agent.kh")
    model = keras.Sequential([keras.Input((3,)), HypermodelDense(2)])
    model.save("model.keras")
    for backend in choice.BACKENDS:
        run_python(ONE_SEED, backend, KERAS_BACKEND=backend)
    jax, *others = (np.load(f"{backend}.npz") for backend in choice.BACKENDS)
    for other in others:
        for name in ("vectors", "states", "pixels", "frugal"):
            np.testing.assert_array_equal(other[f"{name} before"], jax[f"{name} before"])
            assert np.abs(jax[name] - jax[f"{name} before"]).max() > 5e-4
            np.testing.assert_allclose(other[name], jax[name], atol=2e-5)
        np.testing.assert_allclose(other["values"], agent.q_values(np.ones(4)), rtol=1e-4)
        np.testing.assert_allclose(other["resumed values"], jax["resumed values"], rtol=1e-3)
        np.testing.assert_allclose(other["layer"], model.predict(np.ones((1, 3)), verbose=0), atol=1e-5)
        assert other["frozen"].tolist() == ["prior_kernel"]


PONG = """
from kerashyper import HyperFQI
agent = HyperFQI(env="ALE/Pong-v5").fit(steps=2_000_000)
agent.act(agent.make_env().reset()[0])
agent.save("pong.kh")
"""
GO_ON = """
import kerashyper
agent = kerashyper.load("pong.kh")
before = agent.n_steps_, agent.n_updates_
agent.partial_fit(steps=50)
assert agent.n_steps_ == before[0] + 50 and agent.n_updates_ > before[1]
"""


@pytest.mark.parametrize("backend", choice.BACKENDS)
def test_the_pong_line_trains_and_ctrl_c_leaves_an_agent_that_goes_on(backend):
    with subprocess.Popen(
        [sys.executable, "-c", PONG],
        env=os.environ | {"KERAS_BACKEND": backend},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stderr:
            if (progress := re.search(r"(\d+)/2000000", line)) and int(progress[1]) > 2020:
                break
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 0, rest
    agent = load("pong.kh")
    assert agent.n_updates_ >= 5
    assert agent.loss_ > 0
    run_python(GO_ON, KERAS_BACKEND=backend)


@pytest.mark.parametrize(
    ("variable", "in_file", "installed", "expected"),
    [
        ("torch", "tensorflow", choice.BACKENDS, "torch"),
        (None, "torch", choice.BACKENDS, "torch"),
        (None, "tensorflow", ["jax"], "jax"),
        (None, None, choice.BACKENDS, "jax"),
        (None, None, ["torch"], "torch"),
    ],
)
def test_choice_of_backend(variable, in_file, installed, expected, monkeypatch):
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setattr(os, "environ", {"KERAS_HOME": "."} | ({"KERAS_BACKEND": variable} if variable else {}))
    monkeypatch.setattr(choice, "find_spec", lambda name: name in installed or None)
    if in_file:
        Path("keras.json").write_text(json.dumps({"backend": in_file}))
    choice.choose_backend()
    assert os.environ["KERAS_BACKEND"] == expected
    assert json.loads(Path("keras.json").read_text())["backend"] == (in_file or expected)


COUNT_THREADS = """
import os
from pathlib import Path

if not os.environ["PJRT_NPROC"]:
    del os.environ["PJRT_NPROC"]
import kerashyper

kerashyper.HyperFQI("CartPole-v1").fit(steps=1, verbose=False)
names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
print(sum("XLAEigen" in name for name in names), os.environ.get("PJRT_NPROC"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the threads' names from /proc")
@pytest.mark.parametrize("asked", ["", "3"])
def test_jax_leaves_a_core_to_the_emulators_unless_told_otherwise(asked):
    n_threads, left_set = run_python(COUNT_THREADS, KERAS_BACKEND="jax", PJRT_NPROC=asked).split()
    assert int(n_threads) == int(asked or max(joblib.cpu_count() - 1, 1))
    assert left_set == (asked or "None")
