"""Reading users' tables."""

import argparse
from pathlib import Path

import pandas as pd

from kerashyper.tables import kind_of, spelt_as

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": r"\s+", " ": r"\s+"}
LAYOUT_ADVICE = "Check --sep, and use --skip-rows if there are lines above the header."


class TableError(ValueError):
    """The table cannot be used, and the message says why."""


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the table")
    group.add_argument("--sep", default=",", help="one character, 'tab' or 'space' (default: a comma)")
    group.add_argument("--no-header", action="store_true", help="the columns are then named 0, 1, 2 and so on")
    group.add_argument("--skip-rows", type=int, default=0, help="lines to skip at the top, such as a title")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: %(default)s)")


def read_table(path: Path, options: argparse.Namespace) -> pd.DataFrame:
    """Every cell is a trimmed string, so that a post that says NA or 007 stays as it is.

    The index is the row's number, counting the header as 1.
    """
    if options.sep not in SEPARATORS and len(options.sep) != 1:
        raise TableError(f"--sep must be one character, 'tab' or 'space', not {options.sep!r}.")
    try:
        with path.expanduser().open("rb") as file:
            table = pd.read_csv(
                file,
                sep=SEPARATORS.get(options.sep, options.sep),
                header=None,
                skiprows=options.skip_rows,
                encoding=options.encoding,
                dtype=str,
                na_filter=False,
                skipinitialspace=True,
            )
    except UnicodeError as error:
        raise TableError(f"{path} is not {options.encoding} text. Pass its --encoding, such as cp1252.") from error
    except pd.errors.ParserError as error:
        raise TableError(f"{path} cannot be split into columns: {str(error).strip()}. {LAYOUT_ADVICE}") from error
    except (OSError, LookupError, ValueError) as error:
        raise TableError(f"{path} cannot be read: {error}") from error

    table = table.apply(lambda column: column.str.strip().str.normalize("NFC"))
    table.index += 1 + options.skip_rows
    table = table.loc[(table != "").any(axis=1), (table != "").any(axis=0)]
    if table.shape[1] == 1:
        raise TableError(
            f"{path} has one column, which begins {table.iat[0, 0]!r:.60}: is the separator wrong? {LAYOUT_ADVICE}"
        )
    if len(table) < 3:
        raise TableError(f"{path} has too few rows: {len(table)}.")
    if options.no_header:
        return table.set_axis([str(number) for number in range(table.shape[1])], axis=1)
    return _with_header(table, path)


def _with_header(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    names = table.iloc[0]
    rows = table.iloc[1:]
    advice = "Pass --no-header if there is none, or --skip-rows if it comes later."
    # A first column with no name holds the row numbers that pandas and R write.
    if names.iloc[0] == "":
        names = names.iloc[1:]
        rows = rows.iloc[:, 1:]
    if (names == "").any() or names.duplicated().any():
        raise TableError(f"The header of {path} has empty or repeated names: {names.tolist()!r:.200}. {advice}")
    counts_up = names.tolist()[:-1] == [str(number) for number in range(len(names) - 1)]
    if 2 * _as_numbers(names.str.replace(",", ".")).notna().sum() > len(names) and not counts_up:
        raise TableError(f"The header of {path} is mostly numbers: {names.tolist()!r:.200}. {advice}")
    if (repeats := (rows == names).all(axis=1)).any():
        raise TableError(f"Row {repeats.idxmax()} of {path} repeats the header. Remove it.")
    return rows.set_axis(names.tolist(), axis=1)


def find_column(table: pd.DataFrame, name: str, option: str) -> str:
    if (found := spelt_as(name, table.columns)) not in table:
        raise TableError(
            f"There is no column {name!r} for {option}, only {table.columns.tolist()!r:.400}. {LAYOUT_ADVICE}"
        )
    return found


def filled(column: pd.Series) -> pd.Series:
    if (is_empty := column == "").any():
        raise TableError(
            f"The column {column.name!r} has {is_empty.sum()} empty cells, the first in row {is_empty.idxmax()}. "
            "Fill them or remove those rows."
        )
    return column


def numbers_or_categories(column: pd.Series, decimal: str) -> pd.Series:
    """Text that is not all numbers must be categories, by the rules that logs and bandits go by."""
    swapped = filled(column).str.translate(str.maketrans(",.", ".,")) if decimal == "," else filled(column)
    if (numbers := _as_numbers(swapped)).notna().all():
        return numbers
    try:
        kind_of(swapped, f"The column {column.name!r}")
    except ValueError as error:
        raise TableError(f"{error} Here, see --decimal, --categorical and --drop.") from error
    return column.astype("category")


def _as_numbers(texts: pd.Series) -> pd.Series:
    """NaN stands for whatever is not a finite number."""
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    return numbers.where(numbers.abs() < 1e30)
