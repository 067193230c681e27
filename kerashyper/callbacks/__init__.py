"""Callbacks for `fit`. Without one, `fit` writes no file."""

from kerashyper.agents.history import Episode
from kerashyper.agents.hooks import Callback
from kerashyper.callbacks.checkpoint import Checkpoint
from kerashyper.callbacks.evaluation import Evaluation
from kerashyper.callbacks.mlflow_logger import MLflowLogger

__all__ = ["Callback", "Checkpoint", "Episode", "Evaluation", "MLflowLogger"]
