"""Serve a bandit from two web workers, with late rewards and a new model every few seconds, and check the log.

It reports errors, requests a second, the 99th percentile, the workers' memory, and whether the logged propensities are
the chances with which the arms were really chosen. Everything listens on 127.0.0.1.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import kerashyper
from recipes.helpers.servers import HOST, Server

WORKERS = 2
CLIENTS = 4
N_FEATURES = 8
ARMS = ["a", "b", "c", "d", "e"]
REQUESTS_A_CONNECTION = 100
REWARDS_HELD_BACK = 200
TASTES = np.random.default_rng(0).normal(0, 0.2, (len(ARMS), N_FEATURES))


def visit(port: int, n_requests: int, seed: int) -> tuple[list[float], int]:
    """One client's seconds for each choice, and its errors. It reports each click hundreds of requests later."""
    rng = np.random.default_rng(seed)
    seconds = []
    n_errors = 0
    owed = deque[tuple[str, float]]()
    connection = HTTPConnection(HOST, port)

    def post(path: str, body: Any) -> Any:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read()
        if response.status != 200:
            raise HTTPException(text)
        return json.loads(text)

    for number in range(1, n_requests + 1):
        context = rng.normal(size=N_FEATURES).round(3)
        began = time.perf_counter()
        try:
            answer = post("/choose", context.tolist())
            seconds.append(time.perf_counter() - began)
            chance = 1 / (1 + np.exp(2 - TASTES[ARMS.index(answer["arm"])] @ context))
            owed.append((answer["id"], float(rng.random() < chance)))
            if number % REQUESTS_A_CONNECTION == 0:
                post("/rewards", dict(owed.popleft() for _ in range(len(owed) - REWARDS_HELD_BACK)))
                connection.close()  # A connection stays with one worker.
        except (OSError, HTTPException):
            n_errors += 1
            connection.close()
    return seconds, n_errors


class Trainer:
    """Follows the workers' logs, joins rewards to choices, and replaces the served file."""

    def __init__(self, bandit: Any, folder: Path) -> None:
        self.bandit = bandit
        self.folder = folder
        self.choices: dict[str, dict] = {}
        self._rewards: dict[str, float] = {}
        self._read_to: dict[Path, int] = {}
        self._publish()

    def _publish(self) -> None:
        self.bandit.save(self.folder / "bandit.kh", replay=False)
        shutil.copy(self.folder / "bandit.kh", self.folder / f"{self.bandit.n_steps_}.kh")

    def catch_up(self) -> None:
        for path in self.folder.glob("log-*.jsonl"):
            with path.open("rb") as log:
                log.seek(self._read_to.get(path, 0))
                *lines, unfinished = log.read().split(b"\n")
                self._read_to[path] = log.tell() - len(unfinished)
            for entry in map(json.loads, lines):
                if "rewards" in entry:
                    self._rewards |= entry["rewards"]
                else:
                    self.choices[entry["id"]] = entry | {"worker": path.stem}
        if rows := [self.choices[key] for key in self._rewards if key in self.choices]:
            rewards = [self._rewards.pop(row["id"]) for row in rows]
            self.bandit.partial_fit([row["context"] for row in rows], [row["arm"] for row in rows], rewards)
            self._publish()


def audit(log: pd.DataFrame, folder: Path) -> dict[str, float]:
    """Compare each logged propensity with its model's, and how often arms were chosen with how often they should be."""
    chosen = []
    chances = []
    logged = []
    for model, rows in log.groupby("model"):
        chances.append(kerashyper.load(folder / f"{model}.kh").predict_proba(np.stack(rows.context)))
        chosen.append(rows.arm.to_numpy()[:, None] == np.array(ARMS))
        logged.append(rows.propensity)
    was_chosen = np.concatenate(chosen)
    chance = np.concatenate(chances)
    # In each tenth of the range of chances, the count of choices is a sum of coin tosses.
    tenths = np.minimum(chance * 10, 9).astype(int).ravel()
    surplus, variance = (np.bincount(tenths, each.ravel()) for each in (was_chosen - chance, chance * (1 - chance)))
    return {
        "largest error of a logged propensity": np.abs(chance[was_chosen] - np.concatenate(logged)).max(),
        "largest z of choices against chances": np.abs(surplus / np.sqrt(variance + 1e-9)).max(),
    }


def serve(bandit: Any, folder: Path, n_requests: int, seconds_a_model: float) -> dict[str, float]:
    example = [[0.0] * N_FEATURES]
    (folder / "example.json").write_text(json.dumps(example))
    bandit.act(example)
    trainer = Trainer(bandit, folder)
    megabytes = []
    command = ["uvicorn", "--factory", "recipes.helpers.service_app:make_app", "--workers", str(WORKERS)]
    command += ["--app-dir", str(Path(__file__).parents[1]), "--no-access-log", "--timeout-worker-healthcheck", "120"]
    with Server(command, {"BANDIT_FOLDER": str(folder)}, folder / "server.log") as server:
        while len(list(folder.glob("log-*.jsonl"))) < WORKERS:
            time.sleep(0.1)
        with ThreadPoolExecutor(CLIENTS) as pool:
            began = time.perf_counter()
            clients = [pool.submit(visit, server.port, n_requests // CLIENTS, seed) for seed in range(CLIENTS)]
            while wait(clients, seconds_a_model).not_done:
                trainer.catch_up()
                megabytes.append(sum(each.memory_info().rss for each in server.process.children()) / 1e6)
            elapsed = time.perf_counter() - began
    trainer.catch_up()
    seconds, errors = zip(*(client.result() for client in clients), strict=True)
    log = pd.DataFrame(trainer.choices.values())
    milliseconds = 1000 * np.concatenate(seconds)
    return {
        "choices": len(log),
        "errors": sum(errors),
        "workers that served": log.worker.nunique(),
        "models that served": log.model.nunique(),
        "rewards learnt": bandit.n_steps_,
        "choices a second": len(log) / elapsed,
        "median, ms": np.median(milliseconds),
        "99th percentile, ms": np.quantile(milliseconds, 0.99),
        "workers' MB after a quarter": megabytes[len(megabytes) // 4] if megabytes else np.nan,
        "workers' MB at the end": megabytes[-1] if megabytes else np.nan,
    } | audit(log, folder)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--neural", action="store_true", help="serve HyperBandit, not LinearHyperBandit")
    parser.add_argument("--seconds-a-model", type=float, default=5.0, help="default: %(default)s")
    args = parser.parse_args(argv)
    bandit = kerashyper.HyperBandit(ARMS, updates_per_step=0.1) if args.neural else kerashyper.LinearHyperBandit(ARMS)
    with tempfile.TemporaryDirectory() as folder:
        for name, value in serve(bandit, Path(folder), args.requests, args.seconds_a_model).items():
            print(f"{name}: {value:.6g}")


if __name__ == "__main__":
    main()
