import json
import sys
import zipfile
from pathlib import Path

import gymnasium
import keras
import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from mlflow.pyfunc import scoring_server

from kerashyper import HyperFQI, LinearHyperBandit, Preset, TabularHyperFQI
from kerashyper.baselines import BootstrappedDQN, DoubleDQN, EpinetDQN, HyperDQN, HyperModelDQN
from kerashyper.export import log_to_mlflow, to_keras, to_mlflow, to_onnx
from tests.support import Sampled, collector, fitted, run_python

WIDE = spaces.Box(np.float32([-1000, 5, 0]), np.float32([3000, 5.1, 1]))
GRID = spaces.MultiDiscrete([2, 3], start=[-1, 4])
MIXED = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (9, 9, 3), np.uint8),
        "body": spaces.Tuple([WIDE, spaces.Discrete(3, start=2), GRID, spaces.MultiBinary(2)]),
    }
)
AS_ON_ATARI = {"preset": Preset(halve_pictures=True, marginals=True), "buffer_size": 100}


def torso(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(8, "tanh"), keras.layers.Dropout(0.5)], name="mine")


def warmed_up(space, actions=None, kind=HyperFQI, **settings):
    """Past the warm-up, so the scales are measured, but with no update to compile."""
    env = Sampled(space, spaces.Discrete(4, start=-2) if actions is None else actions)
    env = gymnasium.wrappers.TransformReward(env, lambda reward: 30 * reward)
    return fitted(env, 40, kind, **settings | ({} if kind is TabularHyperFQI else {"updates_per_step": 0}))


def sample(space, count=24):
    space.seed(1)
    rows = [space.sample() for _ in range(count)]
    batch = concatenate(space, rows, create_empty_array(space, count))
    if space is MIXED:
        return rows, {"camera": batch["camera"], **{f"body_{at}": part for at, part in enumerate(batch["body"])}}
    return rows, batch


def run_onnx(path, batch):
    session = onnxruntime.InferenceSession(path)
    batch = batch if isinstance(batch, dict) else {"observation": batch}
    types = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(uint8)": np.uint8}
    (output,) = session.get_outputs()
    return output.name, session.run(None, {x.name: batch[x.name].astype(types[x.type]) for x in session.get_inputs()})[
        0
    ]


@pytest.mark.parametrize(
    ("space", "kind", "settings"),
    [
        pytest.param(MIXED, HyperFQI, {}, marks=pytest.mark.every_backend),
        pytest.param(WIDE, HyperFQI, {"torso": torso}, marks=pytest.mark.every_backend),
        (WIDE, HyperFQI, {"preset": "paper", "index": "one_hot"}),
        (WIDE, DoubleDQN, {}),
        (WIDE, HyperDQN, {}),
        (MIXED, BootstrappedDQN, {"index_dim": 2}),
        (WIDE, BootstrappedDQN, {"index_dim": 2, "torso": torso}),
        (MIXED, EpinetDQN, {"index_dim": 2}),
        (WIDE, HyperModelDQN, {"index_dim": 2}),
        (spaces.Box(0, 255, (4, 36, 36), np.uint8), HyperFQI, {"preset": "paper"}),
        (spaces.Box(0, 255, (72, 76, 3), np.uint8), HyperFQI, AS_ON_ATARI),
        (spaces.Box(0, 1, (2, 130, 12, 3)), HyperFQI, {"buffer_size": 100}),
        (spaces.Discrete(1500, start=7), HyperFQI, {}),
        (spaces.Discrete(9), BootstrappedDQN, {"index_dim": 2}),
        (spaces.Discrete(9), TabularHyperFQI, {}),
    ],
)
def test_the_keras_model_gives_the_agents_values_and_holds_nothing_of_ours(space, kind, settings):
    agent = warmed_up(space, kind=kind, **settings)
    (rows, batch) = sample(space)
    to_keras(agent, values=True).save("policy.keras")
    assert b"kerashyper" not in zipfile.ZipFile("policy.keras").read("config.json")
    values = keras.saving.load_model("policy.keras").predict(batch, verbose=0)
    np.testing.assert_allclose(values, [agent.q_values(row)[0] for row in rows], rtol=2e-3, atol=2e-3)


@pytest.mark.every_backend
@pytest.mark.slow
def test_onnxruntime_gives_the_values_of_the_network_for_atari():
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    agent = warmed_up(space, **AS_ON_ATARI)
    (rows, batch) = sample(space, 3)
    to_onnx(agent, "policy.onnx", values=True)
    _, values = run_onnx("policy.onnx", {"observation": batch})
    np.testing.assert_allclose(values, [agent.q_values(row)[0] for row in rows], rtol=2e-3, atol=2e-3)


@pytest.mark.every_backend
def test_onnxruntime_acts_as_the_agent_does_under_masks():
    agent = warmed_up(MIXED, GRID)
    (rows, batch) = sample(MIXED)
    masks = np.random.default_rng(0).permuted(np.tile([1, 1, 1, 0, 0, 0], (len(rows), 1)), axis=1)
    to_onnx(agent, "policy.onnx", masked=True)
    name, actions = run_onnx("policy.onnx", batch | {"action_mask": masks})
    assert name == "action"
    np.testing.assert_array_equal(
        actions, [agent.act(*each[:1], action_mask=each[1]) for each in zip(rows, masks, strict=True)]
    )
    assert len(np.unique(actions, axis=0)) > 2


@pytest.mark.every_backend
@pytest.mark.parametrize("space", [spaces.Discrete(40, start=-3), spaces.Box(0, 255, (4, 36, 36), np.uint8)])
def test_onnxruntime_acts_as_the_agent_does_on_states_and_stacked_frames(space):
    agent = warmed_up(space, buffer_size=100)
    (rows, batch) = sample(space)
    to_onnx(agent, "policy.onnx")
    assert run_onnx("policy.onnx", batch)[1].tolist() == [agent.act(row) for row in rows]


@pytest.mark.parametrize("kind", [BootstrappedDQN, EpinetDQN, HyperModelDQN])
def test_onnxruntime_gives_the_values_of_the_ensembles(kind):
    agent = warmed_up(WIDE, kind=kind, index_dim=2)
    (rows, batch) = sample(WIDE)
    to_onnx(agent, "policy.onnx", values=True)
    np.testing.assert_allclose(run_onnx("policy.onnx", batch)[1], [agent.q_values(row)[0] for row in rows], atol=0.02)


def test_the_first_layers_of_a_process_export_under_names_of_their_own():
    keras.backend.clear_session()
    names = [layer.name for layer in to_keras(warmed_up(MIXED, kind=BootstrappedDQN, index_dim=2)).layers]
    assert len(set(names)) == len(names)


def test_a_trained_agent_exports_its_averaged_weights_and_the_copy_stays_put():
    agent = fitted(steps=500, torso=torso)
    batch = np.random.default_rng(0).normal(0, 0.2, (50, 4)).astype(np.float32)
    model = to_keras(agent, values=True)
    before = [agent.q_values(row)[0] for row in batch]
    to_onnx(agent, "policy.onnx", values=True)
    after = to_keras(agent.partial_fit(steps=100, verbose=False), values=True)
    np.testing.assert_allclose(model(batch), before, atol=1e-4)
    np.testing.assert_allclose(run_onnx("policy.onnx", batch)[1], before, atol=1e-4)
    assert np.abs(after(batch) - model(batch)).max() > 0.01


@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0]], ids=["by dimension", "by combination"])
def test_a_mask_in_the_observation_applies(mask):
    space = spaces.Dict({"x": WIDE, "action_mask": spaces.MultiBinary(len(mask))})
    model = to_keras(HyperFQI(random_state=0).setup(space, GRID))
    assert np.array(model({"x": np.ones((1, 3)), "action_mask": np.array([mask])})).tolist() == [[-1, 5]]


def test_an_mlflow_model_gives_the_same_actions_where_kerashyper_is_not_installed():
    agent = warmed_up(WIDE)
    (rows, batch) = sample(WIDE)
    to_mlflow(agent, "model")
    np.save("batch.npy", batch)
    printed = run_python(
        """
        from importlib.metadata import Distribution
        find = Distribution.from_name
        Distribution.from_name = lambda name: find(name.replace("kerashyper", "not-installed"))
        import mlflow.pyfunc, numpy as np
        print(mlflow.pyfunc.load_model("model").predict(np.load("batch.npy")).tolist())
        import kerashyper
        assert "/model/code/" in kerashyper.__file__.replace("\\\\", "/")
        """
    )
    assert json.loads(printed) == [agent.act(row) for row in rows]
    assert len(set(json.loads(printed))) > 1
    assert "kerashyper" not in Path("model/requirements.txt").read_text()


def served(model, request):
    answer = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


def test_logged_models_take_tables_masks_and_bandits(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/mlflow.db")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    agent = warmed_up(WIDE)
    (_, batch) = sample(WIDE)
    contexts = pd.DataFrame({"size": [0.0, 1, 0, 1], "town": ["a", "b", "a", "b"]})
    bandit = LinearHyperBandit(["x", "y"], l2=0.01).fit(contexts, ["x", "x", "y", "y"], [1, 0, 0, 1])
    with mlflow.start_run():
        policy, chooser = (mlflow.pyfunc.load_model(log_to_mlflow(each).model_uri) for each in (agent, bandit))
    np.testing.assert_array_equal(policy.predict(pd.DataFrame(batch)), agent.predict(batch))
    assert policy.predict({"observation": batch[:2], "action_mask": np.eye(4)[[3, 0]]}).tolist() == [1, -2]
    assert chooser.predict(contexts[["town", "size"]]).tolist() == ["x", "y", "x", "y"]


@pytest.mark.parametrize(
    "space", [WIDE, spaces.Discrete(5), MIXED, spaces.Dict(x=WIDE, action_mask=spaces.MultiBinary(4))]
)
def test_an_mlflow_model_has_a_signature_and_an_example_that_its_server_accepts(space, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    to_mlflow(HyperFQI().setup(space, spaces.Discrete(4)), "model")
    model = mlflow.pyfunc.load_model("model")
    assert model.metadata.signature.inputs
    assert model.metadata.signature.outputs
    request = Path("model/serving_input_example.json").read_text()
    assert served(model, request) == model.predict(model.input_example).tolist()


def test_an_mlflow_model_names_the_parts_of_an_action(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    agent = HyperFQI().setup(spaces.Discrete(3), spaces.Dict(gear=spaces.Discrete(2), push=spaces.Box(-1, 1, (2,))))
    to_mlflow(agent, "model")
    answer = served(mlflow.pyfunc.load_model("model"), '{"inputs": [0, 2]}')
    own = agent.predict([0, 2])
    assert answer == {"action_gear": own["gear"].tolist(), "action_push": own["push"].tolist()}


def test_an_mlflow_model_checks_its_input(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    contexts = pd.DataFrame({"size": [0.5, 1], "town": ["a", "b"]})
    to_mlflow(LinearHyperBandit(2).fit(contexts, [0, 1], [1, 0]), "bandit")
    to_mlflow(HyperFQI().setup(spaces.Box(0, 1, (2,)), GRID), "box")
    to_mlflow(HyperFQI().setup(spaces.Discrete(3), GRID), "states")
    bandit, box, states = map(mlflow.pyfunc.load_model, ("bandit", "box", "states"))
    assert bandit.metadata.signature.inputs.input_names() == ["size", "town"]
    request = {"dataframe_records": [{"town": "a", "size": 1}]}
    assert served(bandit, json.dumps(request)) == [0]
    assert box.predict(np.zeros((3, 2), np.float64)).shape == (3, 2)
    for model, bad, message in [
        (box, np.array([[0, np.nan]]), "NaN"),
        (box, np.zeros((1, 3)), "shape"),
        (states, np.array([3]), "outside its space"),
        (bandit, contexts.assign(size=np.inf), "size"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(bad)


def test_what_cannot_be_exported_is_named(monkeypatch):
    with pytest.raises(ValueError, match="same name"):
        to_keras(HyperFQI().setup(spaces.Dict({"a b": WIDE, "a_b": WIDE}), GRID))
    squared = collector(steps=0, torso=lambda shape: keras.Sequential([keras.layers.Lambda(lambda x: x * x)]))
    with pytest.raises(ValueError, match="without running code"):
        to_mlflow(squared, "model")
    assert not Path("model").exists()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install "kerashyper\[onnx\]"'):
        to_onnx(squared, "policy.onnx")


def test_a_keras_model_gives_an_action_for_nan_as_the_docs_warn():
    model = to_keras(HyperFQI("CartPole-v1", random_state=0).fit(steps=0, verbose=False), masked=True)
    inputs = {"observation": np.array([[np.nan] * 4, [0] * 4], "float32"), "action_mask": np.array([[1, 1], [0, 0]])}
    for_nan, with_nothing_allowed = model.predict(inputs, verbose=0).tolist()
    assert for_nan in (0, 1)
    assert with_nothing_allowed == 0
