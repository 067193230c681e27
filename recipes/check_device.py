"""Check the current backend's GPU from end to end: placement, agreement with the CPU, and speed.

Choose the backend with KERAS_BACKEND. The exit status is 0 only if every check passes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from kerashyper import HyperFQI, backend
from recipes.helpers.common import at_full_speed

CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}
SPACES = {
    "vectors": spaces.Box(-1, 1, (6,)),
    "states": spaces.Discrete(50),
    "pixels": spaces.Box(0, 255, (4, 84, 84), np.uint8),
}
# GPUs multiply float32 with a 10-bit mantissa by default.
TOLERANCE = 0.05


def ten_updates(space: gymnasium.Space) -> tuple[np.ndarray, str]:
    """How ten updates on fixed transitions change the values, and where the updated weights are."""
    space.seed(0)
    observations = [space.sample() for _ in range(41)]
    # The default batch depends on the device.
    agent = HyperFQI(batch_size=32, random_state=0).setup(space, spaces.Discrete(3))
    for step in range(40):
        agent.observe(observations[step], step % 3, step % 5 / 4, observations[step + 1], learn=False)
    # The first update also fixes the scales, which is not the change to measure.
    agent.learn(1)
    before = [agent.q_values(each) for each in observations[:8]]
    for _ in range(10):
        agent.learn(1)
    return np.subtract([agent.q_values(each) for each in observations[:8]], before), agent.device_


def steps_per_second(env: object, seconds: float, **settings: object) -> float:
    agent = HyperFQI(env, learning_starts=256, random_state=0).set_params(**settings).fit(steps=280, verbose=False)
    at_full_speed(agent).partial_fit(steps=256, verbose=False)
    first, began, steps = agent.n_steps_, time.perf_counter(), 8
    while time.perf_counter() - began < seconds:
        steps = min(2 * steps, 1024)
        _ = agent.partial_fit(steps=steps, verbose=False).loss_  # Reading the loss waits for the device.
    return (agent.n_steps_ - first) / (time.perf_counter() - began)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu", help="where the weights should be (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=10, help="for each timing; 0 skips them (default: 10)")
    parser.add_argument("--write-reference", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)

    changes = {}
    for name, space in SPACES.items():
        changes[name], device = ten_updates(space)
        if device != args.device:
            sys.exit(f"FAILED: {backend.NAME} updated the weights on the {device}, not the {args.device}.")
    if args.write_reference:
        return np.savez(args.write_reference, allow_pickle=False, **changes)
    print(f"{backend.NAME} {backend.VERSION} keeps and updates the weights on the {args.device}.")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cpu.npz"
        command = [sys.executable, "-m", "recipes.check_device", "--device", "cpu", "--write-reference", str(path)]
        subprocess.run(command, env=os.environ | CPU_ONLY, check=True)
        with np.load(path) as cpu:
            errors = {name: np.linalg.norm(changes[name] - cpu[name]) / np.linalg.norm(cpu[name]) for name in SPACES}
    for name, error in errors.items():
        print(f"On {name}, ten updates differ from the CPU's by {error:.2%} of what they change.")
    if not all(error < TOLERANCE for error in errors.values()):
        sys.exit(f"FAILED: the limit is {TOLERANCE:.0%}.")

    if args.seconds:
        print(f"CartPole: {steps_per_second('CartPole-v1', args.seconds):.0f} steps/s")
        print(f"Pong: {steps_per_second('ALE/Pong-v5', args.seconds):.0f} steps/s")
        mixed = steps_per_second("ALE/Pong-v5", args.seconds, mixed_precision=True)
        print(f"Pong, mixed precision: {mixed:.0f} steps/s")


if __name__ == "__main__":
    main()
