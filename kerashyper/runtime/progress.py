"""Progress bars, which in a file become a line now and then."""

import sys
from collections.abc import Iterable
from typing import Any, TextIO

from tqdm import tqdm as text_bar
from tqdm.auto import tqdm

SECONDS_A_DRAWING = 0.5
SECONDS_A_LINE = 30.0


def progress_bar(name: str, total: int, unit: str, items: Iterable | None = None, disable: bool = False) -> tqdm:
    options: dict[str, Any] = {"desc": name, "total": total, "unit": f" {unit}", "disable": disable}
    # A notebook's stream is no terminal, but it redraws a line as one does.
    if sys.stderr is None or sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__:
        return tqdm(items, mininterval=SECONDS_A_DRAWING, dynamic_ncols=True, **options)
    intervals = {"mininterval": SECONDS_A_LINE, "maxinterval": 2 * SECONDS_A_LINE}
    return text_bar(items, file=_Lines(sys.stderr), ncols=0, position=0, **intervals, **options)


class _Lines:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=self._stream, flush=True)
