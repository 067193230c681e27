import keras
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from kerashyper import export
from recipes.tasks.goals_and_memory import BitFlip
from tests.support import Sampled, fitted

pytestmark = pytest.mark.every_backend


def with_a_picture():
    space = spaces.Dict(picture=spaces.Box(0, 255, (6, 6, 3), np.uint8), speed=spaces.Box(-1, 1, (2,)))
    return Sampled(space, spaces.Box(-1, 1, (2,)), length=99)


@pytest.mark.parametrize("env", [lambda: Sampled(spaces.Discrete(5), length=99), with_a_picture, lambda: BitFlip(30)])
def test_an_export_that_is_handed_its_memory_follows_an_actor(env):
    agent = fitted(env, 40, memory=60)
    export.to_keras(agent, values=True).save("policy.keras")
    export.to_onnx(agent, "policy.onnx")
    model = keras.saving.load_model("policy.keras")
    session = onnxruntime.InferenceSession("policy.onnx")
    actor = agent.actor()
    env = agent.make_env()
    reward = 0.0
    observation, _ = env.reset(seed=0)
    memory = np.zeros((1, model.input["memory"].shape[1]), np.float32)
    for _ in range(6):
        given = observation if isinstance(observation, dict) else {"observation": observation}
        given = given | {"memory": memory[0], "last_reward": reward}
        given = {name: np.array([value], model.input[name].dtype) for name, value in given.items()}
        action = actor.act(observation, reward)
        outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, model(given))
        np.testing.assert_allclose(outputs["values"][0], actor.q_values()[0], atol=1e-3)
        actions, memory = session.run(["action", "next_memory"], given)
        np.testing.assert_array_equal(actions[0], action)
        np.testing.assert_allclose(memory, outputs["next_memory"], atol=1e-3)
        observation, reward, *_ = env.step(action)
    with pytest.raises(ValueError, match="keeps no memory"):
        export.to_mlflow(agent, "model")
