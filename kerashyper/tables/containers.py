"""The containers that contexts come in, as a DataFrame, an array or a sparse array."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

Table: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_array
# Or any table that exports to Arrow, as Polars's does.
TableLike: TypeAlias = Table | ArrayLike | Mapping[str, ArrayLike] | list[Mapping[str, object]]
FROM_ARROW = "kerashyper.from_arrow"


def as_frame(data: object) -> Any:
    """Whatever names its columns becomes a DataFrame, and the rest is left as it is."""
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        frame = import_module("pyarrow").table(data).to_pandas()
        frame.attrs[FROM_ARROW] = True
        return frame
    if isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
        raise ValueError("A dict must hold a list for each column. Put a single row in a list.")
    is_records = isinstance(data, list) and data and isinstance(data[0], Mapping)
    is_structured = isinstance(data, np.ndarray) and data.dtype.names
    return pd.DataFrame(data) if is_records or is_structured or isinstance(data, Mapping) else data


def as_table(data: object, what: str) -> Table:
    """An array has at least two axes."""
    if isinstance(data := as_frame(data), pd.DataFrame):
        return data
    if sparse.issparse(data) and data.ndim == 2:
        table = sparse.csr_array(data, dtype=np.float64, copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
        return table
    try:
        array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
    except ValueError as error:
        raise ValueError(f"The rows of `{what}` must all have the same length.") from error
    if array.ndim < 2 and array.size:
        is_text = all(isinstance(item, str) for item in array.flat)
        advice = "Encode texts first: give a `transformer`." if is_text else "Put a single row in a list."
        raise ValueError(f"`{what}` must have shape (rows, features). Received shape {array.shape}. {advice}")
    # NumPy turns the numbers of a mixed list into strings.
    return np.array(data, object) if array.dtype.kind in "US" else array
