"""Learning from logs of three qualities, beside the rule that made each log and beside d3rlpy.

    policies   The return of what is learnt from 20,000 rows. Finished runs are skipped.
    values     How often the 90% interval of `estimate_return` holds the true return of the good rule.
    online     The training returns of the first 5,000 steps in the env, after learning from a log.
    loading    The time to load a million shuffled rows.

d3rlpy pins an older Gymnasium, so install it with `pip install --no-deps`, and then its other requirements.
"""

import argparse
import contextlib
import io
import itertools
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from gymnasium import spaces

from kerashyper import HyperFQI, Log, estimate_return
from kerashyper.callbacks import MLflowLogger
from kerashyper.tables import write_table
from recipes.helpers.episodes import mean_return
from recipes.helpers.options import at_least, make_parser
from recipes.helpers.study import Study
from recipes.tasks.logged import QUALITIES, TASKS, LoggedTask

PEERS = ("BC", "BCQ", "CQL")
EVALUATION_SEED = 10_000


def d3rlpy_policy(name: str, task: LoggedTask, log: dict, seed: int, steps: int) -> Callable:
    """With its defaults, but for scaled observations and rewards, and a learning rate that suits so few updates."""
    import d3rlpy
    from d3rlpy import preprocessing

    d3rlpy.seed(seed)
    space = task.make().action_space
    is_box = isinstance(space, spaces.Box)
    shape = getattr(space, "nvec", None)
    actions = log["actions"] if shape is None else np.ravel_multi_index(log["actions"].T, shape)
    cut = log["truncated"] & ~log["terminated"]
    data = d3rlpy.dataset.MDPDataset(log["observations"], actions, log["rewards"], log["terminated"], cut)
    options = {"observation_scaler": preprocessing.StandardObservationScaler()}
    options |= {"action_scaler": preprocessing.MinMaxActionScaler()} if is_box else {"learning_rate": 1e-3}
    if name != "BC" and log["rewards"].std():
        options["reward_scaler"] = preprocessing.MultiplyRewardScaler(1 / np.abs(log["rewards"]).mean())
    if name != "BC" and not is_box:
        options["target_update_interval"] = 100
    model = getattr(d3rlpy.algos, f"{'' if is_box else 'Discrete'}{name}Config")(**options).create()
    model.fit(data, steps, steps, show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory())

    def policy(observation: np.ndarray) -> np.ndarray:
        (action,) = model.predict(observation[None])
        return action if shape is None else np.array(np.unravel_index(action, shape))

    return policy


def fitted(task: LoggedTask, log: Log | dict, seed: int, updates: int | None) -> HyperFQI:
    agent = HyperFQI(task.make, random_state=seed)
    return agent.fit(log, steps=updates, callbacks=[MLflowLogger(log_agent=False)], verbose=False)


def trained(name: str, task: LoggedTask, quality: str, seed: int, args: argparse.Namespace) -> tuple[Callable, float]:
    if name == "logger":
        return task.logger(quality, seed), 0.0
    log = task.log(quality, seed, args.rows)
    began = time.process_time()
    if name in PEERS:
        with contextlib.redirect_stdout(io.StringIO()):
            policy = d3rlpy_policy(name, task, log, seed, args.peer_updates)
    else:
        policy = fitted(task, log, seed, args.updates).act
    return policy, time.process_time() - began


def policies(args: argparse.Namespace) -> Iterator[dict]:
    def measure(name: str, task: LoggedTask, quality: str, seed: int) -> dict[str, float]:
        policy, seconds = trained(name, task, quality, seed, args)
        return {"return": mean_return(task.make(), policy, args.episodes, EVALUATION_SEED), "seconds": seconds}

    study = Study(args, "logs", f"runs-{args.rows}-{args.updates}")
    for seed, task, quality, name in itertools.product(args.seeds, args.tasks, args.qualities, args.agents):
        keys = {"task": task, "log": quality, "agent": name, "seed": seed}
        study.add(keys, measure, name, TASKS[task], quality, seed)
    yield from study.rows()


def values(args: argparse.Namespace) -> Iterator[dict]:
    """The logs' qualities take turns."""
    for name in args.tasks:
        task = TASKS[name]
        env = TASKS[name].make()
        truth = mean_return(env, task.good, 25 * args.episodes, EVALUATION_SEED)
        for seed, quality in zip(range(args.logs), itertools.cycle(args.qualities)):
            log = Log.from_arrays(**task.log(quality, seed, args.rows), action_space=env.action_space)
            with warnings.catch_warnings(record=True, action="always") as caught:
                value, low, high, _ = estimate_return(
                    task.good, log, horizon=getattr(env.spec, "max_episode_steps", None)
                )
            figures = {"truth": truth, "value": value, "width": high - low, "held": low <= truth <= high}
            yield {"task": name, "log": quality, "seed": seed, "warned": bool(caught)} | figures


def online(args: argparse.Namespace) -> Iterator[dict]:
    def measure(task: LoggedTask, quality: str, seed: int) -> dict[str, float]:
        log = Log.from_arrays(**task.log(quality, seed, args.rows))
        agent = fitted(task, log, seed, args.updates)
        agent.partial_fit(steps=args.rows // 4, callbacks=[MLflowLogger(log_agent=False)], verbose=False)
        return {"logged": log.returns[:-1].mean(), "online": float(np.mean(agent.history_["return"]))}

    study = Study(args, "logs", f"online-{args.rows}-{args.updates}")
    for name, quality, seed in itertools.product(args.tasks, args.qualities, args.seeds):
        yield study.add({"task": name, "log": quality, "seed": seed}, measure, TASKS[name], quality, seed)


def loading(args: argparse.Namespace) -> Iterator[dict]:
    rng = np.random.default_rng(0)
    count = 50 * args.rows
    frame = pd.DataFrame(rng.normal(size=(count, 7)), columns=[*"abcdef", "reward"])
    frame["episode"], frame["step"] = np.divmod(rng.permutation(count), 100)
    frame["town"] = rng.choice(["Oslo", "Rome", "Lima"], count)
    frame["action"] = rng.integers(5, size=count)
    began = time.perf_counter()
    HyperFQI().fit(frame, steps=0, verbose=False)
    yield {"rows": count, "seconds": time.perf_counter() - began}


PARTS = {"policies": policies, "values": values, "online": online, "loading": loading}


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=[0, 1, 2, 3, 4])
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS), help="default: all")
    add("--qualities", nargs="+", choices=QUALITIES, default=list(QUALITIES), help="default: all")
    add("--agents", nargs="+", choices=["HyperFQI", "logger", *PEERS], default=["HyperFQI", "logger"])
    add("--rows", type=at_least(100), default=20_000, help="in each log (default: %(default)s)")
    add("--updates", type=at_least(0), help="ours (default: that of `fit`)")
    add("--peer-updates", type=at_least(1), default=5000, help="d3rlpy's (default: %(default)s)")
    add("--episodes", type=at_least(1), default=20, help="for each return (default: %(default)s)")
    add("--logs", type=at_least(1), default=18, help="for each task's intervals (default: %(default)s)")
    args = parser.parse_args(argv)
    for part in args.only:
        table = pd.DataFrame(PARTS[part](args)).round(2)
        write_table(args.output / "logs" / f"{part}.csv", table)
        keys = [name for name in ("task", "log", "agent") if name in table]
        print((table.drop(columns="seed").groupby(keys).mean().round(2) if keys else table).to_string())


if __name__ == "__main__":
    main()
