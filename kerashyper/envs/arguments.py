"""An env's keyword arguments as JSON, so that they come back with the types that they had."""

from typing import Any

import numpy as np

TAG = "kerashyper.type"
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}


def arguments_to_json(value: Any) -> Any:
    """Raises TypeError for anything that would come back as something else, such as a subclass or an enum."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(arguments_to_json, value))
    if kind is dict and all(type(key) is str and key != TAG for key in value):
        return {key: arguments_to_json(item) for key, item in value.items()}
    if kind in _COLLECTIONS.values():
        items = map(list, value.items()) if kind is dict else value
        return {TAG: kind.__name__, "items": list(map(arguments_to_json, items))}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        shape = list(value.shape) if kind is np.ndarray else None
        return {TAG: "numpy", "items": value.tolist(), "dtype": value.dtype.str, "shape": shape}
    raise TypeError(f"{value!r:.200} has no plain form.")


def arguments_from_json(saved: Any) -> Any:
    if isinstance(saved, list):
        return list(map(arguments_from_json, saved))
    if not isinstance(saved, dict):
        return saved
    if TAG not in saved:
        return {key: arguments_from_json(item) for key, item in saved.items()}
    if saved[TAG] != "numpy":
        return _COLLECTIONS[saved[TAG]](arguments_from_json(saved["items"]))
    array = np.array(saved["items"], np.dtype(saved["dtype"]).type)
    return array[()] if saved["shape"] is None else array.reshape(saved["shape"])
