"""Telling categories from text that only looks like them, and one category under two spellings from two."""

import re
import unicodedata
from collections.abc import Collection, Sequence

# So many values without a repeat are ids. Fewer are enough if each has a long number in it.
ID_ROWS, NUMBERED_ID_ROWS = 100, 10
IDS = "has a different value in every row, like an id. Drop it, or use .astype('category') if its values will recur."
_NUMBERED = re.compile(r"\d{4}|[0-9a-f]{8}|@", re.IGNORECASE)
_AMOUNT = re.compile(r"[-+($€£¥\s]*\d[\d.,'\s]*[%$€£¥)]?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-.]\d\d?[-.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?:\d\d:\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d\d|{_MONTH} \d\d?,? \d{{4}}",
    re.IGNORECASE,
)
DATES = "holds dates or times. Turn them into features that recur, such as the hour or the weekday, or drop it."
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


def fault_of(texts: Sequence[str], may_be_unique: bool) -> str | None:
    """Why a column of text is not one of categories, and the cure."""
    distinct = {text.strip() for text in texts}
    if 2 * sum(bool(_DATE.match(text)) for text in distinct) > len(distinct):
        return DATES
    amounts = [text for text in distinct if _AMOUNT.fullmatch(text)]
    # A few round amounts, such as 10% and 20%, do well as categories.
    if 2 * len(amounts) > len(distinct) and (len(amounts) > 10 or re.search(r"\d[.,]\d", " ".join(amounts))):
        return (
            f"holds numbers as text, such as {min(amounts)!r:.40}. Remove any currency signs and read it as numbers, "
            "as with read_csv(decimal=',') or thousands=','. If they are codes, use .astype('category')."
        )
    enough = NUMBERED_ID_ROWS if all(map(_NUMBERED.search, distinct)) else ID_ROWS
    return IDS if not may_be_unique and len(distinct) == len(texts) >= enough else None


def plain_form(category: str) -> str:
    """Without case and spare spaces. Single letters keep their case, as codes often depend on it."""
    text = " ".join(unicodedata.normalize("NFKC", category).split())
    return text.casefold() if len(text) > 1 else text


def rival_of(category: str, is_text: bool, known: Collection[str]) -> str | None:
    """A known category that suggests that this new one is an old one in another coding."""
    truth = _TRUTH.get(plain_form(category))
    if same := [other for other in known if truth is not None and _TRUTH.get(plain_form(other)) is truth]:
        return same[0]
    are_words = known and not any(_AMOUNT.fullmatch(other) or other in ("True", "False") for other in known)
    return next(iter(known)) if are_words and not is_text else None
