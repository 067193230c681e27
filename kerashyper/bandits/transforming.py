"""A scikit-learn transformer in front of a bandit, and its place in a file that holds no pickle."""

import copy
import re
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from kerashyper.runtime.archive import Groups, Reader
from kerashyper.tables import TableLike, as_frame

Transformer: TypeAlias = BaseEstimator | None
FEWEST_ROWS = 20
# What scikit-learn's transformers hold beside the types that skops trusts. None of these touches anything but its
# arguments. Trees are left out, since their compiled code follows whatever indices a file gives it.
_TRUSTED = re.compile(
    r"builtins\.object|numpy\.(dtype|number|integer|floating|mean|median|max|min)"
    r"|scipy\.interpolate\._bsplines\._?BSpline|scipy\.[\w.]*array_api_compat\.numpy\._aliases\.asarray"
    r"|sklearn\.compose\._column_transformer\.(make_column_selector|_RemainderColsList)"
    r"|sklearn\.feature_selection\._\w+\.(chi2|[fr]_regression|f_classif|mutual_info_(classif|regression))"
)


def checked_transformer(name: str, value: object) -> Transformer:
    if value is not None and not (hasattr(value, "fit") and hasattr(value, "transform")):
        raise TypeError(f"`{name}` must have `fit` and `transform`, as in scikit-learn. Received: {value!r:.200}")
    return value


def ready(transformer: Transformer, contexts: TableLike | None) -> Transformer:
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


def fitted_or_none(transformer: Transformer) -> Transformer:
    return copy.deepcopy(transformer) if transformer is not None and _is_fitted(transformer) else None


def _is_fitted(transformer: Transformer) -> bool:
    if isinstance(transformer, Pipeline):  # Its own check looks only at the last step.
        return all(_is_fitted(step) for _, step in transformer.steps if step not in (None, "passthrough"))
    try:
        check_is_fitted(transformer)
    except NotFittedError:
        return False
    return True


def transformed(transformer: Transformer, contexts: TableLike | None) -> TableLike | None:
    if transformer is None or contexts is None:
        return contexts
    contexts = as_frame(contexts)
    return transformer.transform(contexts) if np.shape(contexts)[0] else contexts


def to_arrays(transformer: Transformer) -> Groups:
    if transformer is None:
        return {}
    import skops.io

    return {"transformer": {"skops": np.frombuffer(skops.io.dumps(transformer), np.uint8)}}


def from_file(reader: Reader) -> Transformer:
    import skops.io

    data = reader.read("transformer/skops").tobytes()
    types = skops.io.get_untrusted_types(data=data)
    if foreign := [name for name in types if not _TRUSTED.fullmatch(name)]:
        raise ValueError(
            f"its transformer uses {', '.join(foreign)}, which cannot be rebuilt without running code. "
            "Pass the fitted transformer as `transformer=`"
        )
    return skops.io.loads(data, trusted=types)
