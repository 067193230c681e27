"""What is done beside training must not end it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def warning_on_failure(outcome: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"{outcome}, and training goes on. {type(error).__name__}: {error}", stacklevel=3)
