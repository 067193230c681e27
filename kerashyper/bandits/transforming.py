"""A scikit-learn transformer in front of a bandit, and its place in a file that holds no pickle."""

import copy
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from kerashyper.archive import Groups, Reader
from kerashyper.tables import as_frame

FEWEST_ROWS = 20


def checked_transformer(name: str, value: Any) -> Any:
    if value is not None and not (hasattr(value, "fit") and hasattr(value, "transform")):
        raise TypeError(f"`{name}` must have `fit` and `transform`, as in scikit-learn. Received: {value!r:.200}")
    return value


def ready(transformer: Any, contexts: Any) -> Any:
    """A copy, which is fitted on these contexts unless it is already."""
    transformer = copy.deepcopy(transformer)
    if transformer is None or _is_fitted(transformer):
        return transformer
    contexts = as_frame(contexts)
    if (n_rows := 0 if contexts is None else np.shape(contexts)[0]) < FEWEST_ROWS:
        raise ValueError(
            f"`transformer` is not fitted, and the first call has too few rows to fit it: {n_rows}, where at least "
            f"{FEWEST_ROWS} are needed. Fit it on a sample of contexts first."
        )
    return transformer.fit(contexts)


def fitted_or_none(transformer: Any) -> Any:
    return copy.deepcopy(transformer) if transformer is not None and _is_fitted(transformer) else None


def _is_fitted(transformer: Any) -> bool:
    if isinstance(transformer, Pipeline):  # Its own check looks only at the last step.
        return all(_is_fitted(step) for _, step in transformer.steps if step not in (None, "passthrough"))
    try:
        check_is_fitted(transformer)
    except NotFittedError:
        return False
    return True


def transformed(transformer: Any, contexts: Any) -> Any:
    if transformer is None or contexts is None:
        return contexts
    contexts = as_frame(contexts)
    return transformer.transform(contexts) if np.shape(contexts)[0] else contexts


def to_arrays(transformer: Any) -> Groups:
    if transformer is None:
        return {}
    import skops.io

    return {"transformer": {"skops": np.frombuffer(skops.io.dumps(transformer), np.uint8)}}


def from_file(reader: Reader) -> Any:
    import skops.io

    data = reader.read("transformer/skops").tobytes()
    if foreign := skops.io.get_untrusted_types(data=data):
        raise ValueError(
            f"its transformer uses {', '.join(foreign)}, which cannot be rebuilt without running code. "
            "Pass the fitted transformer as `transformer=`"
        )
    return skops.io.loads(data)
