"""Figures that are kept one run to a file, so that a recipe which is run again skips what it has finished."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, keys: dict[str, Any], measure: Callable[..., dict], *arguments: Any) -> None:
        """Keep and print the row of `keys` and `measure(*arguments)`, unless there is one of that name."""
        if not (path := self.folder / f"{name}.json").exists():
            path.write_text(row := json.dumps(keys | measure(*arguments)))
            print(row, flush=True)

    def rows(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("*.json"))]
