"""A game in pictures that costs almost nothing to draw, so that a timing of it is a timing of the agent."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from recipes.tasks.sparse import Catch


def drawn_catch(side: int, frames: int | None = None) -> gymnasium.Env:
    """`Catch` on a square screen: one RGB picture, or a stack of grey ones."""
    rows, columns = (np.arange(side) * cells // side for cells in (10, 5))
    colour = np.array([230, 140, 40] if frames is None else [255], np.uint8)
    shape = (side, side, 3) if frames is None else (side, side)

    def draw(cells: np.ndarray) -> np.ndarray:
        return (cells.astype(np.uint8) * colour).take(columns, 1).take(rows, 0).reshape(shape)

    env: gymnasium.Env = TransformObservation(Catch(), draw, spaces.Box(0, 255, shape, np.uint8))
    return env if frames is None else FrameStackObservation(env, frames)


gymnasium.register("DrawnCatch-v0", f"{__name__}:drawn_catch")
