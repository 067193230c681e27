"""What a column holds, and when two names or categories are the same. Logs and bandits both go by this."""

import re
import unicodedata
import warnings
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from pandas.tseries.api import guess_datetime_format

Kind = Literal["number", "category", "array"]
# So many values without a repeat are ids. Fewer are enough if each has a long number in it.
ID_ROWS = 100
NUMBERED_ID_ROWS = 10
FEW_VALUES = 10
IDS = "has a different value in every row, like an id. Drop it, or use .astype('category') if its values will recur."
DATES = "holds dates or times. Turn them into features that recur, such as the hour or the weekday, or drop it."
_NUMBERED = re.compile(r"\d{4}|[0-9a-f]{8}|@", re.IGNORECASE)
_NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")
_TIMES = ("date", "time", "datetime", "datetime64", "timedelta", "timedelta64", "period")
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


def kind_of(column: pd.Series, where: str, may_be_unique: bool = False) -> Kind:
    """Return "number", "category" or "array", as logs and bandits would take the column.

    Times, ids and text that could be numbers are refused, with an error that begins with `where`. With
    `may_be_unique`, a column with no repeats is not taken for ids.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind in "biuf":
        return "number"
    cells = column.dropna()
    if not len(cells) and column.dtype == object:
        raise ValueError(f"{where} is empty, so it could hold numbers or categories. Give it a dtype.")
    if (inferred := infer_dtype(cells)) in _TIMES:
        raise ValueError(f"{where} {DATES}")
    if inferred in _NUMBERS:
        return "number"
    if inferred != "string" and len(cells):
        if np.ndim(cells.iloc[0]):
            return "array"
        if others := [cell for cell in cells if not np.isscalar(cell)]:
            raise ValueError(f"{where} holds {others[0]!r:.80}, but a column must be all numbers or all categories.")
    codes, distinct = pd.factorize(cells)
    is_number = np.isfinite(pd.to_numeric(np.asarray(distinct, object), errors="coerce").astype(float))
    if inferred != "string" and is_number.all() and not any(isinstance(each, str) for each in distinct):
        return "number"
    are_many = is_number.sum() > max(FEW_VALUES, len(distinct) / 2)
    if are_many or 2 * is_number[codes].sum() > len(cells) or (inferred != "string" and len(cells)):
        row = is_number[codes].argmin()
        raise ValueError(
            f"{where} holds numbers as text, or mixed with text such as {cells.iloc[row]!r:.40} in row "
            f"{cells.index[row]}. Convert it with pandas.to_numeric, or with .astype('category') if they are codes."
        )
    if fault := _fault_of([text.strip() for text in distinct], not may_be_unique and len(distinct) == len(cells)):
        raise ValueError(f"{where} {fault}")
    return "category"


def _fault_of(texts: list[str], is_unique: bool) -> str | None:
    """Why these distinct texts are not categories, and the cure."""
    sample = texts[: 2 * FEW_VALUES]
    if 2 * sum(map(_is_date, sample)) > len(sample):
        return DATES
    if texts and all(text.startswith(("[", "{")) and text.endswith(("]", "}")) for text in sample):
        return f"holds lists or dicts as text, such as {texts[0]!r:.40}. Give each entry a column."
    amounts = list(filter(_is_figures, texts))
    # A few round amounts, such as 10% and 20%, do well as categories.
    if 2 * len(amounts) > len(texts) and (len(amounts) > FEW_VALUES or re.search(r"\d[.,]\d", " ".join(amounts))):
        return (
            f"holds numbers as text, such as {min(amounts)!r:.40}. Remove any currency signs and read it as numbers, "
            "as with read_csv(decimal=',') or thousands=','. If they are codes, use .astype('category')."
        )
    enough = NUMBERED_ID_ROWS if all(map(_NUMBERED.search, texts)) else ID_ROWS
    return IDS if is_unique and len(texts) >= enough else None


def _is_date(text: str) -> bool:
    """Whether pandas finds at least three fields in it. A month or a weekday alone is a category."""
    if not any(map(str.isdigit, text)):
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of whether the day comes first.
        return (guess_datetime_format(text) or "").count("%") >= 3 or bool(re.match(r"\d+([/:])\d+\1\d+", text))


def _is_figures(text: str) -> bool:
    """One number with any signs round it. A range, such as 18-24 or <5, is a category."""
    return bool(re.fullmatch(r"[^\w<>≤≥]*\d[\d.,'\s]*\W*", text))


def plain_form(text: str) -> str:
    """The text without case and spare spaces. Single letters keep their case, as codes often depend on it."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text.casefold() if len(text) > 1 else text


def spelt_as(wanted: Any, names: Collection[Any]) -> Any:
    """The one of `names` that is `wanted`, but perhaps for case and spaces; or else `wanted` itself."""
    if not isinstance(wanted, str) or wanted in names:
        return wanted
    alike = [name for name in names if isinstance(name, str) and plain_form(name) == plain_form(wanted)]
    return alike[0] if len(alike) == 1 else wanted


def in_one_spelling(column: pd.Series) -> pd.Series:
    """Each category of a column of text in its commonest spelling."""
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    usual: dict[str, str] = {}
    spellings = {text: usual.setdefault(plain_form(text), text) for text in counts.index}
    return column if len(usual) == len(spellings) else column.map(spellings)


def rival_of(category: str, is_text: bool, known: Collection[str]) -> str | None:
    """A known category that suggests that this new one is an old one in another coding."""
    truth = _TRUTH.get(plain_form(category))
    if same := [other for other in known if truth is not None and _TRUTH.get(plain_form(other)) is truth]:
        return same[0]
    are_words = known and not any(_is_figures(other) or other in ("True", "False") for other in known)
    return next(iter(known)) if are_words and not is_text else None
