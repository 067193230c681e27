"""Check the current backend's GPU from end to end, in under 8 minutes, and write its figures to one JSON file.

It checks where the weights are, agreement with the CPU and with a second process, and acting from a second thread
while updates are compiled or captured. Then it measures steps a second, where the time goes, and Pong's score
against minutes.
Choose the backend with KERAS_BACKEND. The exit status is 0 only if every check passes.
"""

import argparse
import cProfile
import json
import os
import platform
import pstats
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import joblib
import numpy as np
from gymnasium import spaces

from kerashyper import HyperFQI, Preset, backend
from kerashyper.agents import Agent
from kerashyper.callbacks import Callback
from recipes.helpers.options import at_full_speed

CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}
SPACES = {
    "vectors": spaces.Box(-1, 1, (6,)),
    "states": spaces.Discrete(50),
    "pixels": spaces.Box(0, 255, (4, 84, 84), np.uint8),
}
# On a GPU, torch's convolutions and all of TensorFlow's products round their factors to 10 bits.
TOLERANCE = 0.05
PONG = "ALE/Pong-v5"
MANY_GAMES = Preset(emulators=64, updates_per_call=8)
LAST_GAMES = 20
# The main thread's time, by the file and the function that it is spent within.
STAGES = {
    "waiting for emulators": ("vector_env.py", "recv"),
    "acting": ("learner.py", "forward"),
    "sampling batches": ("experience.py", "draw"),
    "updating": ("learner.py", "learn"),
    "storing": ("experience.py", "add"),
}


def with_steps(space: gymnasium.Space) -> tuple[HyperFQI, list]:
    """An agent that holds 40 fixed transitions, and their observations."""
    space.seed(0)
    observations = [space.sample() for _ in range(41)]
    # The default batch depends on the device.
    agent = HyperFQI(batch_size=32, random_state=0).setup(space, spaces.Discrete(3))
    for step in range(40):
        agent.observe(observations[step], step % 3, step % 5 / 4, observations[step + 1], learn=False)
    return agent, observations


def ten_updates(space: gymnasium.Space, is_disturbed: bool = False) -> tuple[np.ndarray, str]:
    """How ten updates change the values, and where the weights are. Another thread may act all the while."""
    agent, observations = with_steps(space)
    is_done = threading.Event()

    def keep_acting() -> None:
        # Each size of batch is compiled or captured anew, on this thread.
        for size in (1, 2, 4) if is_disturbed else ():
            agent.predict(observations[:size])
        while is_disturbed and not is_done.wait(0.001):
            agent.act(observations[0])

    with ThreadPoolExecutor(1) as other:
        acting = other.submit(keep_acting)
        try:
            # The first update also fixes the scales, which is not the change to measure.
            before = agent.learn(1).q_values(observations[:8])
            for _ in range(10):
                agent.learn(1)
        finally:
            is_done.set()
        acting.result()
    return np.subtract(agent.q_values(observations[:8]), before), agent.device_


def difference(found: np.ndarray, wanted: np.ndarray) -> float:
    return float(f"{np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.2g}")


def changes_in_another_process(device: str) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "changes.npz"
        command = [sys.executable, "-m", "recipes.check_device", "--device", device, "--write-reference", str(path)]
        subprocess.run(command, env=os.environ | (CPU_ONLY if device == "cpu" else {}), check=True)
        with np.load(path) as changes:
            return dict(changes)


def compare(changes: dict[str, np.ndarray], device: str) -> dict[str, Any]:
    """The differences from the CPU's changes, as a share of their size, and whether a second run has the same."""
    with ThreadPoolExecutor(2) as others:
        runs = {each: others.submit(changes_in_another_process, each) for each in {"cpu", device}}
        disturbed, _ = ten_updates(SPACES["pixels"], is_disturbed=True)
    cpu, again = runs["cpu"].result(), runs[device].result()
    found = {name: difference(changes[name], cpu[name]) for name in SPACES}
    found["pixels, with a second thread acting"] = difference(disturbed, cpu["pixels"])
    return {"differences": found, "repeats": all(np.array_equal(changes[name], again[name]) for name in SPACES)}


def warmed_up(env: str, **settings: Any) -> HyperFQI:
    agent = HyperFQI(env, learning_starts=256, random_state=0, **settings).fit(steps=320, verbose=False)
    return at_full_speed(agent).partial_fit(steps=512, verbose=False)


def steps_per_second(agent: HyperFQI, seconds: float) -> int:
    first = agent.n_steps_
    began = time.perf_counter()
    steps = 8
    while time.perf_counter() - began < seconds:
        steps = min(2 * steps, 1024)
        _ = agent.partial_fit(steps=steps, verbose=False).loss_  # Reading the loss waits for the device.
    return round((agent.n_steps_ - first) / (time.perf_counter() - began))


def profile(agent: HyperFQI, seconds: float) -> dict[str, float]:
    """Each stage's share of the time. Updates are only queued on a GPU, so acting includes the wait for them."""
    with cProfile.Profile() as profiler:
        steps_per_second(agent, seconds)
    stats: Any = pstats.Stats(profiler)
    within = {(Path(file).name, function): row[3] for (file, _, function), row in stats.stats.items()}
    shares = {stage: round(within[place] / stats.total_tt, 2) for stage, place in STAGES.items()}
    return shares | {"the rest": round(1 - sum(shares.values()), 2)}


class Minutes(Callback):
    """Notes the steps and the last games' mean each half minute, and stops after the last."""

    def __init__(self, minutes: float) -> None:
        self._began = time.monotonic()
        self._due = [*np.arange(0.5, minutes, 0.5).tolist(), minutes]
        self.points: list[dict[str, Any]] = []

    def on_step(self, agent: Agent) -> None:
        if self._due and time.monotonic() - self._began >= 60 * self._due[0]:
            games = agent.history_["return"][-LAST_GAMES:]
            score = round(float(np.mean(games)), 1) if games else None
            self.points.append({"minutes": self._due.pop(0), "steps": agent.n_steps_, "score": score})
            if not self._due:
                agent.stop()


def measure(seconds: float, minutes: float) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if seconds:
        pong = warmed_up(PONG)
        figures["steps a second"] = {
            "CartPole": steps_per_second(warmed_up("CartPole-v1"), seconds),
            "Pong": steps_per_second(pong, seconds),
            "Pong, mixed precision": steps_per_second(warmed_up(PONG, mixed_precision=True), seconds),
            "Pong, 64 games at once": steps_per_second(warmed_up(PONG, preset=MANY_GAMES), seconds),
        }
        figures["profile of Pong"] = profile(pong, seconds)
        del pong
    if minutes:
        agent = HyperFQI(PONG, random_state=0).fit(steps=10**8, callbacks=[clock := Minutes(minutes)], verbose=False)
        figures["Pong"] = clock.points
        figures["Pong, greedy"] = agent.score(episodes=1, seed=0)
    return figures


def table(reports: list[dict[str, Any]]) -> str:
    """In Markdown, with a column for each report."""

    def column(report: dict[str, Any]) -> dict[str, str]:
        cells = {"": f"{report['name']}, {report['backend']}", "Python; cores": "{python}; {cores}".format(**report)}
        cells["Largest difference from the CPU"] = f"{max(report['differences'].values()):.3%}"
        cells["A second run is the same, bit for bit"] = "yes" if report["repeats"] else "no"
        if any(report["captures"].values()):
            cells["CUDA graphs captured; refused"] = "{captured}; {refused}".format(**report["captures"])
        cells |= {f"Steps a second: {name}": f"{rate:,}" for name, rate in report.get("steps a second", {}).items()}
        cells |= {f"Pong's time: {name}": f"{share:.0%}" for name, share in report.get("profile of Pong", {}).items()}
        for point in report.get("Pong", [])[-1:]:
            cells["Pong: minutes; steps"] = f"{point['minutes']:g}; {point['steps']:,}"
            score = "none ended" if point["score"] is None else point["score"]
            cells["Pong: last 20 training games; a greedy game"] = f"{score}; {report['Pong, greedy']:g}"
        return cells

    columns = list(map(column, reports))
    names = dict.fromkeys(name for each in columns for name in each)
    heading, *rows = (f"| {' | '.join([name, *(each.get(name, '') for each in columns)])} |" for name in names)
    return "\n".join([heading, "|---" * (1 + len(columns)) + "|", *rows])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", default="gpu", help="where the weights should be (default: %(default)s)")
    add("--name", help="of the card, for the table (default: the device)")
    add("--seconds", type=float, default=10, help="for each timing; 0 skips them (default: 10)")
    add("--minutes", type=float, default=4, help="of Pong; 0 skips it (default: 4)")
    add("--output", type=Path, default=Path("runs/device.json"), help="default: %(default)s")
    add("--table", type=Path, nargs="+", metavar="FILE", help="only print the table of these files")
    add("--write-reference", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.table:
        return print(table([json.loads(path.read_bytes()) for path in args.table]))

    changes = {}
    for name, space in SPACES.items():
        changes[name], device = ten_updates(space)
        if device != args.device:
            sys.exit(f"FAILED: {backend.NAME} updated the weights on the {device}, not the {args.device}.")
    if args.write_reference:
        return np.savez(args.write_reference, **changes)  # type: ignore[arg-type]
    print(f"{backend.NAME} {backend.VERSION} keeps and updates the weights on the {args.device}.", flush=True)

    report: dict[str, Any] = {"name": args.name or args.device, "backend": f"{backend.NAME} {backend.VERSION}"}
    report |= {"python": platform.python_version(), "cores": joblib.cpu_count()} | compare(changes, args.device)
    for name, error in report["differences"].items():
        print(f"On {name}, ten updates differ from the CPU's by {error:.3%} of what they change.", flush=True)
    agrees = all(error < TOLERANCE for error in report["differences"].values())
    report |= (measure(args.seconds, args.minutes) if agrees else {}) | {"captures": dict(backend.CAPTURES)}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(json.dumps(report) + "\n")
    print(f"{table([report])}\nThe figures are in {args.output}")
    if not agrees:
        sys.exit(f"FAILED: the limit is {TOLERANCE:.0%}.")
    if backend.CAPTURES.get("refused"):
        sys.exit("FAILED: a CUDA graph could not be captured, so its kernels are launched one by one.")


if __name__ == "__main__":
    main()
