"""What each backend does on a GPU, forced to run on the CPU."""

import copy
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from kerashyper import HyperBandit, HyperFQI, Preset, backend, load
from kerashyper.baselines import BootstrappedDQN, DoubleDQN, EpinetDQN, HyperDQN, HyperModelDQN
from tests.support import Sampled, assert_same_state, fitted

pytestmark = [pytest.mark.every_backend, pytest.mark.slow]
SCREEN = spaces.Box(0, 255, (36, 36), np.uint8)
# What the GPU's preset would otherwise change.
SAME = {"steps": 44, "batch_size": 4, "updates_per_step": 1, "target_period": 4, "buffer_size": 100}


def only_on(name):
    return pytest.mark.skipif(name != backend.NAME, reason=f"for {name}")


@pytest.fixture
def force_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(backend._module, "on_gpu", lambda: True)


def frames():
    return FrameStackObservation(Sampled(SCREEN, length=7), 2)


def recurrent(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Reshape((3, 1)), keras.layers.LSTM(4)])


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (frames, {}),
        (frames, {"kind": DoubleDQN}),
        (frames, {"kind": HyperDQN}),
        (frames, {"kind": EpinetDQN, "index_dim": 2}),
        (frames, {"kind": BootstrappedDQN, "index_dim": 2}),
        (frames, {"kind": HyperModelDQN, "index_dim": 2, "loss_samples": 2}),
        (frames, {"preset": Preset("frugal", replay_on_device=True)}),
        (lambda: Sampled(spaces.Discrete(9)), {}),
        (Sampled, {"torso": recurrent}),
    ],
    ids=["HyperFQI", "DoubleDQN", "HyperDQN", "Epinet", "Bootstrapped", "HyperModel", "frugal", "states", "LSTM"],
)
def test_every_agent_learns_what_it_would_on_a_cpu(env, settings, force_gpu):
    on_cpu = fitted(env, **SAME | settings)
    force_gpu()
    on_gpu = fitted(env, **SAME | settings)
    observation, _ = on_cpu.make_env().reset(seed=0)
    assert on_gpu.n_updates_ == 12
    assert on_gpu.loss_ == pytest.approx(on_cpu.loss_, rel=0.01)
    np.testing.assert_allclose(on_gpu.q_values(observation), on_cpu.q_values(observation), atol=2e-3, rtol=0.01)


def test_a_bandit_learns_what_it_would_on_a_cpu(force_gpu):
    rows = np.random.default_rng(0).normal(size=(20, 3)), [0, 1] * 10, [0, 1, 1, 1] * 5
    on_cpu = HyperBandit(2, random_state=0).fit(*rows).q_values(rows[0])
    force_gpu()
    np.testing.assert_allclose(HyperBandit(2, random_state=0).fit(*rows).q_values(rows[0]), on_cpu, atol=1e-3)


def test_the_frames_on_the_device_follow_the_replay_as_it_wraps_grows_and_is_loaded(force_gpu):
    force_gpu()
    # Episodes of one step share few frames, so the replay has to grow.
    options = SAME | {
        "env": lambda: FrameStackObservation(TimeLimit(Sampled(SCREEN), 1), 2),
        "steps": 150,
        "buffer_size": 60,
    }
    on_device, on_host = (fitted(**options, preset=Preset(replay_on_device=on)) for on in (True, False))
    assert on_device.state_.replay.rows.n_used > 100
    assert_same_state(on_device, on_host)
    on_device.save("agent.kh")
    assert_same_state(load("agent.kh").learn(4), on_host.learn(4))


def test_auto_learns_as_on_a_cpu_with_its_frames_on_the_card(force_gpu):
    on_cpu = HyperFQI("ALE/Pong-v5", buffer_size=1000).fit(steps=0, verbose=False).settings_
    force_gpu()
    on_gpu = HyperFQI("ALE/Pong-v5", buffer_size=1000).fit(steps=0, verbose=False).settings_
    assert (on_cpu.pop("replay_on_device"), on_gpu.pop("replay_on_device")) == (False, True)
    assert on_gpu == on_cpu


def test_state_is_updated_in_place_and_nothing_is_read_back(force_gpu, monkeypatch):
    force_gpu()
    agent = fitted(frames, **SAME)
    learner = agent.state_.learner

    def kernels():
        return [group["head/kernel"] for group in (learner.state.weights, learner.target)] + [
            learner.state.adam["first"]
        ]

    before = kernels()
    values = [np.array(backend.to_numpy(each)) for each in kernels()]
    with monkeypatch.context() as patch:
        patch.setattr(backend, "to_numpy", None)
        agent.learn(4)
    for old, new, value in zip(before, kernels(), values, strict=True):
        assert old.is_deleted() if backend.NAME == "jax" else old is new
        assert (backend.to_numpy(new) != value).any()


@only_on("jax")
def test_the_update_lowers_for_cuda_with_float32_products_and_repeatable_kernels(force_gpu, monkeypatch):
    import jax

    force_gpu()
    jit = jax.jit
    lowered = []

    def lowering(fn, **options):
        def call(*arguments):
            lowered.append(compiled.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text())
            return compiled(*arguments)

        assert options["compiler_options"]["xla_gpu_deterministic_ops"]
        compiled = jit(fn, **options)
        return call

    monkeypatch.setattr(jax, "jit", lowering)
    fitted(frames, **SAME | {"steps": 34})
    assert any("stablehlo.while" in text for text in lowered)
    assert not any("callback" in text for text in lowered)
    products = [line for text in lowered for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@only_on("jax")
def test_nothing_goes_to_the_card_but_each_call_s_data_and_the_new_frames(force_gpu, monkeypatch):
    import jax

    force_gpu()
    jit, write_rows = backend.jit, backend.write_rows

    def uploading_its_data(fn, **options):
        compiled = jit(fn, **options)
        return lambda *arguments: compiled(*arguments[:-1], jax.device_put(arguments[-1]))

    monkeypatch.setattr(backend, "jit", uploading_its_data)
    monkeypatch.setattr(backend, "write_rows", lambda tensor, *new: write_rows(tensor, *jax.device_put(new)))
    agent = fitted(frames, **SAME, preset=Preset(replay_on_device=True))
    monkeypatch.setattr(backend, "to_device", None)
    with jax.transfer_guard_host_to_device("disallow"):
        assert agent.partial_fit(steps=8, verbose=False).n_updates_ == 20


@only_on("torch")
@pytest.mark.parametrize("env", [frames, lambda: gymnasium.make("FrozenLake-v1")], ids=["frames", "states"])
def test_a_call_is_one_captured_graph_that_takes_nothing_from_the_host(env, force_gpu, monkeypatch):
    from torch.utils._python_dispatch import TorchDispatchMode

    from kerashyper.backend import torch_recording

    force_gpu()
    captures = []
    replays = []
    kernels = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, types, args, kwargs=None):
            kernels.add(kernel.__name__.partition(".")[0])
            return kernel(*args, **kwargs or {})

    def capture(run, warm_up):
        def replay():
            replays.append(1)
            with Watching():
                run()

        warm_up()
        captures.append(1)
        return replay

    monkeypatch.setattr(torch_recording, "capture", capture)
    agent = fitted(env, **SAME | {"target_period": 1000})
    captures.clear()
    replays.clear()
    agent.learn(6)
    assert (len(captures), len(replays)) == (0, 3)
    assert "mm" in kernels
    assert not kernels & {"lift_fresh", "lift_fresh_copy", "scalar_tensor", "arange", "_local_scalar_dense", "nonzero"}


@pytest.mark.parametrize("fault", ["no room", "allocation fails"])
def test_frames_stay_on_the_host_where_they_do_not_fit(fault, force_gpu, monkeypatch):
    force_gpu()
    to_device = backend.to_device

    def small_card(array):
        if array.dtype == np.uint8:
            raise RuntimeError("Out of memory")
        return to_device(array)

    monkeypatch.setattr(backend, *(("free_memory", lambda: 1e5) if fault == "no room" else ("to_device", small_card)))
    wished, on_host = (fitted(frames, **SAME, preset=Preset(replay_on_device=on)) for on in (True, False))
    assert wished.state_.trainer._frames.updated() is wished.state_.replay.rows.written is None
    assert_same_state(wished, on_host)


@only_on("torch")
def test_apple_s_device_is_a_gpu_that_gets_no_copy_of_the_frames(monkeypatch):
    import torch

    monkeypatch.setattr(backend._module, "_device", lambda: torch.device("mps"))
    assert backend.on_gpu()
    assert backend.device_of(SimpleNamespace(device=torch.device("mps"))) == "gpu"
    assert backend.free_memory() == 0


@only_on("torch")
def test_a_capture_runs_alone_and_gives_back_the_stream_the_generator_and_the_flags_even_if_it_fails(monkeypatch):
    import torch

    from kerashyper.backend import torch_recording

    current = ["default"]
    events = []

    @contextmanager
    def stream(own):
        before = current[0]
        current[0] = own
        try:
            yield
        finally:
            current[0] = before

    @contextmanager
    def graph(_, capture_error_mode):
        """As torch's does, it fails before it has restored the stream."""
        current[0] = "capturing"
        other.start()
        other.join(0.2)
        yield
        events.append(capture_error_mode)
        raise RuntimeError("operation not permitted when stream is capturing")

    default = current[0] = SimpleNamespace(wait_stream=lambda _: None)
    fakes = {"is_available": lambda: True, "current_stream": lambda: current[0], "stream": stream, "graph": graph}
    for name, fake in (fakes | {"Stream": lambda: copy.copy(default), "CUDAGraph": object}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch_recording, "CAPTURES", counts := {"captured": 0, "refused": 0})
    other = threading.Thread(target=torch_recording.between_captures(lambda: events.append("acting")))
    generator = torch.get_rng_state()

    def run():
        events.append(torch.are_deterministic_algorithms_enabled())

    assert torch_recording.between_captures(torch_recording.capture)(run, lambda: torch.rand(1)) is run
    other.join()
    assert (events, counts["refused"]) == ([True, "thread_local", "acting"], 1)
    assert torch.equal(torch.get_rng_state(), generator)
    assert not torch.are_deterministic_algorithms_enabled()
    assert current[0] is default
