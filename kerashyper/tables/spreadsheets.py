"""Writing tables that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a CSV file. A text that a spreadsheet would run as a formula gets an apostrophe in front."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table.map(_as_text).to_csv(path, index=False, lineterminator="\n", float_format="%.8g")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # A spreadsheet that splits on semicolons or tabs, or ends rows at a carriage return, starts a cell after each.
    return re.sub(r"""(^|[;\t\n])(?=[\s"]*[=+\-@])""", r"\1'", re.sub("\r\n?", "\n", cell))
