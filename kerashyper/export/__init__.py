"""A trained policy, in forms that a service can run."""

from kerashyper.export.keras_model import to_keras
from kerashyper.export.mlflow_model import log_to_mlflow, to_mlflow
from kerashyper.export.onnx_model import to_onnx

__all__ = ["log_to_mlflow", "to_keras", "to_mlflow", "to_onnx"]
