"""Environments. Importing this registers ALE's ids and `kerashyper/DeepSea-v0`."""

import ale_py
import gymnasium

from kerashyper.envs.deep_sea import DeepSea

__all__ = ["DeepSea"]

gymnasium.register_envs(ale_py)
gymnasium.register("kerashyper/DeepSea-v0", entry_point="kerashyper.envs:DeepSea")
