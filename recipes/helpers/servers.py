"""Servers on this machine's loopback address, for benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

import psutil

HOST = "127.0.0.1"


class Server:
    """Runs `python -m` with these arguments and a free port, and is ready once `/health` answers."""

    def __init__(self, arguments: list[str], environment: dict[str, str], log: Path) -> None:
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.uri = f"http://{HOST}:{self.port}"
        self._environment = os.environ | environment
        self._log = log
        self._command = [sys.executable, "-m", *arguments, "--host", HOST, "--port", str(self.port)]

    def start(self) -> None:
        with self._log.open("a") as log:
            self.process = psutil.Popen(self._command, env=self._environment, stdout=log, stderr=subprocess.STDOUT)
        while self.process.poll() is None:
            with suppress(OSError):
                connection = HTTPConnection(HOST, self.port)
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"The server did not start. See {self._log}.")

    def stop(self) -> None:
        """At once, as a crash would."""
        for process in [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class TrackingServer(Server):
    def __init__(self, folder: Path) -> None:
        places = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", f"{folder}/files"]
        quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
        quiet["MLFLOW_MODEL_CATALOG_URI"] = ""
        super().__init__(["mlflow", "server", "--workers", "1", *places], quiet, folder / "server.log")
