"""Users' tables: the containers that they come in, and one set of rules for what their columns hold."""

from kerashyper.tables.containers import FROM_ARROW, Table, TableLike, as_frame, as_table
from kerashyper.tables.schema import kind_of, plain_form, spelt_as
from kerashyper.tables.spreadsheets import write_table

__all__ = [
    "FROM_ARROW",
    "Table",
    "TableLike",
    "as_frame",
    "as_table",
    "kind_of",
    "plain_form",
    "spelt_as",
    "write_table",
]
