"""The greedy policy as an ONNX file."""

import tempfile
from pathlib import Path

import keras
import numpy as np

from kerashyper import backend, checks
from kerashyper.agents import Agent
from kerashyper.export.keras_model import to_keras
from kerashyper.runtime.archive import FilePath, replacing

CONVERTERS = {"jax": "jax2onnx", "tensorflow": "tf2onnx", "torch": "onnxscript"}


def to_onnx(agent: Agent, path: FilePath, *, masked: bool = False, values: bool = False) -> None:
    """Write the model of `to_keras`, which takes the same arguments, as one ONNX file, for any size of batch.

    The inputs keep their names: a plain space's is `"observation"`. The output is `"action"`, or `"values"`,
    or has a name such as `"action_speed"` for each entry of a `Dict` or `Tuple`.
    """
    onnx = checks.extra("onnx", "onnx")
    checks.extra(CONVERTERS[backend.NAME], "onnx")
    model = to_keras(agent, masked=masked, values=values)
    # Converters keep the order of a list, but not of a dict.
    outputs = model.output if isinstance(model.output, dict) else {"values" if values else "action": model.outputs[0]}
    model = keras.Model(model.inputs, list(outputs.values()) if len(outputs) > 1 else model.outputs[0])
    signature = [keras.InputSpec(x.dtype, x.shape, name=x.name) for x in model.inputs]
    model([np.zeros((1, *x.shape[1:]), x.dtype) for x in model.inputs])
    with tempfile.TemporaryDirectory() as folder:
        made = str(Path(folder) / "policy.onnx")
        model.export(made, "onnx", verbose=False, input_signature=[signature])
        converted = onnx.load(made)
    for name, output in zip(outputs, converted.graph.output, strict=True):
        while name in (x.name for x in converted.graph.input):
            name += "_"
        converted.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
    onnx.checker.check_model(converted)
    with replacing(path) as file:
        file.write(converted.SerializeToString())
