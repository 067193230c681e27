"""Users' tables: the containers that they come in, and one set of rules for what their columns hold."""

from kerashyper.tables.containers import FROM_ARROW, Table, as_frame, as_table

__all__ = ["FROM_ARROW", "Table", "as_frame", "as_table"]
