"""Time whole `fit` calls, env and replay included, beside Stable-Baselines3's DQN.

Both get the same torso, batch size and schedule of one update a step. Each trainer lives in its own process,
on one core. After a warm-up they take turns, so that a busy machine slows all alike, and a ratio is the median
over the turns. Start-up is the time from starting Python to the end of the first update. Run the same command
again to resume.

`--work pictures` times the defaults instead, as they are in a long run: Pong on each backend, and two other envs.
`--work vector` has 64 CartPoles in Gymnasium's own vector env, and one update for each step of them all.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

SB3 = "SB3"
BACKENDS = ("jax", "tensorflow", "torch")
ONE_THREAD = ("PJRT_NPROC", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
SEA = "kerashyper/DeepSea-v0"
CATCH = "recipes.tasks.pictures:DrawnCatch-v0"


class Work(NamedTuple):
    env_id: str
    env_kwargs: dict[str, Any]
    learning_starts: int = 256
    batch_size: int = 64
    updates_per_call: int = 8
    stored: int = 0  # Steps that are put in replay before any timing.
    has_defaults: bool = False
    on_each_backend: bool = False  # Where works are compared with each other, most run on the first backend alone.
    n_envs: int = 1
    changes: dict[str, Any] | None = None  # To the defaults.
    checkout: str = ""  # Another version of the package.


WORKS = {
    "DeepSea-20": Work(SEA, {"size": 20}),
    "CartPole": Work("CartPole-v1", {}),
    "Pong": Work("ALE/Pong-v5", {}, learning_starts=200, batch_size=32, updates_per_call=5),
    "vector": Work("CartPole-v1", {}, learning_starts=1024, n_envs=64),
}
SCALING = {
    "DeepSea-20": WORKS["DeepSea-20"],
    "DeepSea-100": Work(SEA, {"size": 100}),
    "CartPole, 50,000 stored": Work("CartPole-v1", {}, stored=50_000),
    "CartPole, 500,000 stored": Work("CartPole-v1", {}, stored=500_000),
}
PLAIN_NETWORK = {"halve_pictures": False, "marginals": False, "weight_decay": 0}
PICTURES = {
    "Pong": Work("ALE/Pong-v5", {}, has_defaults=True, on_each_backend=True),
    "Pong, at 84 × 84 with no marginals": Work("ALE/Pong-v5", {}, has_defaults=True, changes=PLAIN_NETWORK),
    "Catch, 4 grey frames of 84 × 84": Work(CATCH, {"side": 84, "frames": 4}, has_defaults=True),
    "Catch, RGB of 96 × 96": Work(CATCH, {"side": 96}, has_defaults=True),
}
ALL_WORK = [*WORKS, "scaling", "pictures"]


def our_trainer(work: Work, settings: dict[str, Any]) -> tuple[Callable[[int], Any], Callable[[Any], Any], Any]:
    sys.path[:0] = [work.checkout] if work.checkout else []
    from kerashyper import HyperFQI, Preset

    schedule: dict[str, Any] = {"batch_size": work.batch_size, "updates_per_call": work.updates_per_call}
    schedule |= {"updates_per_step": 1 / work.n_envs, **settings}
    if work.has_defaults:
        schedule = settings | ({"preset": Preset(**work.changes)} if work.changes else {})
    elif work.env_id.startswith("ALE/"):
        schedule |= {"preset": "paper", "double_q": False, "average_over": 1000}  # The peer's torso and schedule.
    starts = max(work.learning_starts, work.stored)
    env = _vector_env(work) if work.n_envs > 1 else work.env_id
    agent = HyperFQI(env, env_kwargs=work.env_kwargs or None, learning_starts=starts, random_state=0, **schedule)
    agent.fit(steps=0, verbose=False)
    if work.has_defaults:
        # Imported here, so that it is no part of the start-up and memory that are compared with the peer's.
        from recipes.helpers.options import at_full_speed

        at_full_speed(agent)
    # Reading the loss waits for the device.
    return (lambda steps: agent.partial_fit(steps=steps, verbose=False).loss_, agent.act, agent.observation_space_)


def sb3_trainer(work: Work, settings: dict[str, Any]) -> tuple[Callable[[int], Any], Callable[[Any], Any], Any]:
    import gymnasium
    from stable_baselines3 import DQN

    policy = "MlpPolicy"
    options = {}
    if work.env_id == SEA:
        env: Any = _import_deep_sea()(**work.env_kwargs, one_hot=True)
    elif work.env_id.startswith("ALE/"):
        from stable_baselines3.common.env_util import make_atari_env
        from stable_baselines3.common.vec_env import VecFrameStack

        env = VecFrameStack(make_atari_env(f"ale_py:{work.env_id}", env_kwargs={"frameskip": 1}), 4)
        policy = "CnnPolicy"
        options = {"features_extractor_kwargs": {"features_dim": 256}}
    else:
        env = gymnasium.make(work.env_id) if work.n_envs == 1 else _for_sb3(_vector_env(work))
    period = work.updates_per_call
    model = DQN(
        policy,
        env,
        buffer_size=50_000,
        learning_starts=work.learning_starts,
        batch_size=settings.get("batch_size", work.batch_size),
        train_freq=period,
        gradient_steps=period,
        target_update_interval=period,
        policy_kwargs=options,
        seed=0,
    )
    act = lambda observation: model.predict(observation, deterministic=True)  # noqa: E731
    return lambda steps: model.learn(steps, reset_num_timesteps=False), act, env.observation_space


def _vector_env(work: Work) -> Any:
    import gymnasium

    return gymnasium.make_vec(work.env_id, work.n_envs, "vector_entry_point")


def _for_sb3(env: Any) -> Any:
    """The same vector env, so that the peer is not slowed by its own. It also stores the steps that only reset."""
    from stable_baselines3.common.vec_env import VecEnv

    class Adapter(VecEnv):
        def reset(self) -> Any:
            return env.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            self._actions = actions

        def step_wait(self) -> Any:
            observations, rewards, terminated, truncated, _ = env.step(self._actions)
            return observations, rewards, terminated | truncated, [{}] * env.num_envs

        def _nothing(self, *_: Any, **__: Any) -> Any:
            return [None] * env.num_envs

        close = get_attr = set_attr = env_method = env_is_wrapped = _nothing

    return Adapter(env.num_envs, env.single_observation_space, env.single_action_space)


def _import_deep_sea() -> Any:
    """The env without the package around it, so that the peer's start-up and memory include no Keras."""
    import importlib.util
    import types

    for name in ("kerashyper", "kerashyper.envs"):
        spec = importlib.util.find_spec(name)
        assert spec is not None
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = list(spec.submodule_search_locations or ())
    return importlib.import_module("kerashyper.envs.deep_sea").DeepSea


def serve(trainer: str, work: Work, settings: dict[str, Any]) -> None:
    """Train for as many seconds as each line of input asks, and answer with the figures."""
    train, act, space = (sb3_trainer if trainer == SB3 else our_trainer)(work, settings)
    period = work.updates_per_call * work.n_envs
    train(max(work.learning_starts, work.stored) + period)
    print("{}", flush=True)
    steps = 2 * period
    for line in sys.stdin:
        began = time.perf_counter()
        train(steps)
        speed = steps / (time.perf_counter() - began)
        steps = max(round(speed * float(line) / period), 2) * period
        observation = space.sample()
        began = time.perf_counter()
        for _ in range(100):
            act(observation)
        act_us = (time.perf_counter() - began) * 1e4
        print(json.dumps({"steps_per_s": speed, "act_us": act_us, "peak_mb": _peak_megabytes()}), flush=True)


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


class Worker:
    def __init__(self, trainer: str, work: Work, args: argparse.Namespace) -> None:
        environment = os.environ | dict.fromkeys(ONE_THREAD, "1") | {"TF_CPP_MIN_LOG_LEVEL": "2"}
        environment |= {} if trainer == SB3 else {"KERAS_BACKEND": trainer}
        request = json.dumps([trainer, work, {"batch_size": args.batch_size} if args.batch_size else {}])
        began = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "recipes.speed", "--serve", request],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        process = psutil.Process(self.process.pid)
        if hasattr(process, "cpu_affinity"):
            process.cpu_affinity(process.cpu_affinity()[-1:])
        self._answer()
        self.start_up_s = time.perf_counter() - began

    def turn(self, seconds: float) -> dict[str, float]:
        print(seconds, file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> dict[str, float]:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            sys.exit('A trainer failed; its error is above. `pip install ".[benchmarks,tensorflow]"` installs all.')
        return json.loads(line)


def compare(entries: dict[str, tuple[str, Work]], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Time the entries in turns. Ratios are to the first."""
    workers = {label: Worker(trainer, work, args) for label, (trainer, work) in entries.items()}
    rounds = [{label: worker.turn(args.seconds) for label, worker in workers.items()} for _ in range(args.turns + 2)]
    rounds = rounds[2:]
    rows = []
    for label, worker in workers.items():
        worker.process.communicate()
        ratios = [each[label]["steps_per_s"] / each[next(iter(workers))]["steps_per_s"] for each in rounds]
        medians = {key: statistics.median(each[label][key] for each in rounds) for key in rounds[0][label]}
        spread = {"ratio": statistics.median(ratios), "lowest": min(ratios), "highest": max(ratios)}
        figures = medians | spread | {"peak_mb": rounds[-1][label]["peak_mb"], "start_up_s": worker.start_up_s}
        rows.append({"entry": label} | {key: round(value, 2) for key, value in figures.items()})
    return rows


def with_checkout(entries: dict[str, tuple[str, Work]], folder: Path | None) -> dict[str, tuple[str, Work]]:
    """Adds our first entry again, as another checkout runs it."""
    if folder is None:
        return entries
    label, (trainer, work) = next((label, entry) for label, entry in entries.items() if entry[0] != SB3)
    return entries | {f"{label}, {folder.name}": (trainer, work._replace(checkout=str(folder.resolve())))}


def entries_of(name: str, backends: list[str]) -> dict[str, tuple[str, Work]]:
    """Each entry's trainer and work."""
    if name in WORKS:
        return {f"{name}, {trainer}": (trainer, WORKS[name]) for trainer in (SB3, *backends)}
    works = SCALING if name == "scaling" else PICTURES
    return {
        f"{label}, {trainer}": (trainer, work)
        for label, work in works.items()
        for trainer in (backends if work.on_each_backend else backends[:1])
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", nargs="+", choices=ALL_WORK, default=ALL_WORK)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--batch-size", type=int, help="for both trainers (default: ours, 64 or 32 on Pong)")
    parser.add_argument("--turns", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=2.0, help="the length of a turn (default: %(default)s)")
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="also time the checkout in this folder")
    parser.add_argument("--output", type=Path, default=Path("runs"), help="folder for results")
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.serve:
        return serve(args.serve[0], Work(*args.serve[1]), args.serve[2])

    print(f"{'':<40}{'steps/s':>9}{'ratio (range)':>22}{'act µs':>9}{'start-up s':>12}{'peak MB':>9}")
    for name in args.work:
        options = "-".join(map(str, [*args.backends, args.batch_size or "default", args.turns, args.seconds]))
        options += f"-{args.against.name}" if args.against else ""
        path = args.output / "speed" / f"{name}-{options}.json"
        if not path.exists():
            rows = compare(with_checkout(entries_of(name, args.backends), args.against), args)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(rows, indent=1))
        for row in json.loads(path.read_text()):
            ratio = "{ratio:.2f} ({lowest:.2f}-{highest:.2f})".format(**row)
            print(f"{row['entry']:<40}{row['steps_per_s']:>9.1f}{ratio:>22}", end="")
            print("{act_us:>9.0f}{start_up_s:>12.1f}{peak_mb:>9.0f}".format(**row), flush=True)
    print(f"The figures are in {args.output / 'speed'}. Delete them to measure again.")


if __name__ == "__main__":
    main()
