"""Gymnasium spaces as JSON."""

import math
import string
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from kerashyper.runtime.archive import Json
from kerashyper.spaces.labels import Labels

MAX_ELEMENTS = 100_000_000


def is_text(space: Space) -> bool:
    """MiniGrid's missions have a space of their own, which like `Text` has strings as its type."""
    return not isinstance(space, Labels) and space.dtype is not None and np.dtype(space.dtype).kind == "U"


def space_to_config(space: Any) -> Json:
    if is_text(space):
        return {"type": "Text"}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_config(child)] for key, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_config(child) for child in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
    if isinstance(space, Labels):
        return {"type": "Labels", "labels": space.labels.tolist()}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist(), "dtype": dtype}
    low, high = (b.flat[0].item() if b.size and np.all(b == b.flat[0]) else b.tolist() for b in (space.low, space.high))
    return {"type": "Box", "shape": list(space.shape), "low": low, "high": high, "dtype": dtype}


def space_from_config(config: Json) -> Space:
    if math.prod(config.get("shape", ())) > MAX_ELEMENTS:
        raise ValueError(f"a space of shape {config['shape']} is absurdly large")
    match config["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_config(child)) for key, child in config["spaces"]])
        case "Tuple":
            return spaces.Tuple(space_from_config(child) for child in config["spaces"])
        case "MultiBinary":
            return spaces.MultiBinary(config["shape"][0] if len(config["shape"]) == 1 else config["shape"])
        case "Text":
            return spaces.Text(1000, min_length=0, charset=string.printable)  # It is never read.
        case "Labels":
            return Labels(config["labels"])
        case "Discrete":
            dtype = (
                {} if config["dtype"] == "int64" else {"dtype": config["dtype"]}
            )  # Early Gymnasium 1.2 has no other.
            return spaces.Discrete(config["n"], start=config["start"], **dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(config["n"], start=config["start"], dtype=config["dtype"])
        case "Box":
            low, high = (np.full(config["shape"], config[key], config["dtype"]) for key in ("low", "high"))
            return spaces.Box(low, high, dtype=config["dtype"])
    raise ValueError(f"the space type {config['type']!r} is unknown")
