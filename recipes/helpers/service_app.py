"""A bandit behind FastAPI. Each worker only acts and logs, and takes up the file that a trainer replaces."""

import json
import os
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException

import kerashyper


class Latest:
    """The bandit in a file. A new one is loaded and compiled beside the old, which serves meanwhile."""

    def __init__(self, path: Path, example: list) -> None:
        self.path = path
        self.example = example
        self.version = 0
        self.refresh()
        threading.Thread(target=self.watch, daemon=True).start()

    def refresh(self) -> None:
        if (version := self.path.stat().st_mtime_ns) != self.version:
            bandit = kerashyper.load(self.path).set_params(random_state=None)
            bandit.act(self.example)
            self.bandit = bandit
            self.version = version

    def watch(self) -> None:
        while True:
            time.sleep(0.5)
            self.refresh()


def make_app() -> FastAPI:
    folder = Path(os.environ["BANDIT_FOLDER"])
    app = FastAPI()
    latest = Latest(folder / "bandit.kh", json.loads((folder / "example.json").read_text()))
    log = (folder / f"log-{os.getpid()}.jsonl").open("a", buffering=1)

    @app.post("/choose")
    async def choose(context: list[float]) -> dict[str, Any]:
        bandit = latest.bandit
        try:
            arms, chances = bandit.act([context], return_propensities=True)
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        answer = {"id": uuid.uuid4().hex, "arm": arms.item()}
        print(json.dumps(answer | {"context": context, "propensity": chances[0], "model": bandit.n_steps_}), file=log)
        return answer

    @app.post("/rewards")
    async def rewards(by_id: dict[str, float]) -> None:
        print(json.dumps({"rewards": by_id}), file=log)

    @app.get("/health")
    async def health() -> None:
        pass

    return app
