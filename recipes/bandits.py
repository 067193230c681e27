"""Turn a labelled table into a bandit, and plot regret beside the usual linear policies.

Each round shows one row. The arms are the classes, and the right one pays 1. Rows come in shuffled passes.
The kerashyper bandits get the numbers as they are; the others get them standardized, with a constant added.

    python -m recipes.bandits                              scikit-learn's digits
    python -m recipes.bandits plants.csv --label species
    python -m recipes.bandits --synthetic                  regret against index dimension, on a linear problem
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import datasets

from kerashyper import HyperBandit, LinearHyperBandit
from kerashyper.tables import plain_form, write_table
from recipes.helpers import bandit_peers as peers
from recipes.helpers import tables
from recipes.helpers.options import at_least, make_parser
from recipes.helpers.study import Study

POLICIES: dict[str, Callable] = {
    "HyperBandit": lambda arms, width, seed: HyperBandit(arms, random_state=seed),
    "LinearHyperBandit": lambda arms, width, seed: LinearHyperBandit(arms, random_state=seed),
    "LinearHyperBandit-0.1": lambda arms, width, seed: LinearHyperBandit(
        arms, noise_scale=peers.NOISE_SCALE, random_state=seed
    ),
    "exact-TS": partial(peers.LinearPolicy, noise_scale=peers.NOISE_SCALE),
    "LinUCB": partial(peers.LinearPolicy, ucb_width=peers.UCB_WIDTH),
    "greedy": peers.LinearPolicy,
    "epsilon-greedy": partial(peers.LinearPolicy, epsilon=peers.EPSILON),
    "MABWiser-LinTS": peers.Mabwiser,
}
BUNDLED = ("digits", "wine", "breast_cancer", "iris")
MAX_CLASSES = 200
MAX_CATEGORIES = 1000
N_POINTS = 100
SYNTHETIC_WIDTH = 20
SYNTHETIC_ARMS = 50
SYNTHETIC_NOISE = 1.0


def load_table(args: argparse.Namespace) -> tuple[pd.DataFrame, np.ndarray]:
    """The features, and each row's class as a number."""
    if args.table is None:
        features, labels = getattr(datasets, f"load_{args.bundled}")(return_X_y=True, as_frame=True)
        return features, labels.to_numpy()
    table = tables.read_table(args.table, args)
    table = table.drop(columns=[tables.find_column(table, name, "--drop") for name in args.drop])
    if table.shape[1] < 2:
        raise tables.TableError("--drop leaves no features.")
    labels = tables.filled(table.pop(tables.find_column(table, args.label or table.columns[-1], "--label")))
    codes, classes = pd.factorize(labels)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise tables.TableError(
            f"The column {labels.name!r} has {len(classes):,} classes, and 2 to {MAX_CLASSES} are needed. See --label."
        )
    # 1, 1. and 1.0 are one class too.
    spellings = pd.Series([plain_form(name.removesuffix(".0").removesuffix(".")) for name in classes], classes)
    if len(alike := spellings.index[spellings.duplicated(keep=False)]):
        raise tables.TableError(f"The column {labels.name!r} spells a class in more than one way: {alike.tolist()}.")
    print(f"The classes are in the column {labels.name!a}.")
    categorical = [tables.find_column(table, name, "--categorical") for name in args.categorical]
    for name, column in table.items():
        is_coded = name in categorical
        table[name] = (
            tables.filled(column).astype("category") if is_coded else tables.numbers_or_categories(column, args.decimal)
        )
        if table[name].dtype == "category" and column.nunique() > MAX_CATEGORIES:
            raise tables.TableError(f"The column {name!r} has over {MAX_CATEGORIES:,} categories. See --drop.")
    return table, codes


def as_arrays(features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The contexts as they are, and as the textbook policies need them. Categories are one-hot in both."""
    raw = pd.get_dummies(features).to_numpy(float)
    n_numeric = features.select_dtypes("number").shape[1]
    numbers = raw[:, :n_numeric]
    standardized = (numbers - numbers.mean(axis=0)) / np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), 1)
    return np.ascontiguousarray(raw), np.column_stack([standardized, raw[:, n_numeric:], np.ones(len(raw))])


def play(one_round: Callable[[int], float], rounds: int) -> pd.DataFrame:
    """The regret and the time so far, at up to `N_POINTS` rounds."""
    points = []
    regret = 0.0
    done = 0
    cpu = time.process_time()
    wall = time.perf_counter()
    for end in np.unique(np.ceil(np.linspace(0, rounds, N_POINTS + 1)[1:]).astype(int)):
        regret = regret + sum(map(one_round, range(done, end)))
        done = end
        points.append((end, regret, time.process_time() - cpu, time.perf_counter() - wall))
    return pd.DataFrame(points, columns=["round", "regret", "cpu_seconds", "seconds"])


def play_table(policy: Any, contexts: np.ndarray, classes: np.ndarray, rounds: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(len(classes)) for _ in range(rounds // len(classes) + 1)])

    def one_round(number: int) -> float:
        context = contexts[order[number], None]
        arms = policy.act(context)
        rewards = (arms == classes[order[number]]).astype(float)
        policy.partial_fit(context, arms, rewards)
        return 1 - rewards[0]

    return play(one_round, rounds)


def play_synthetic(policy: Any, rounds: int, seed: int) -> pd.DataFrame:
    """Each round offers new arms, which are unit vectors x. One pays θᵀx plus noise, for θ drawn from N(0, I)."""
    rng = np.random.default_rng(seed)
    weights = rng.standard_normal(SYNTHETIC_WIDTH)

    def one_round(number: int) -> float:
        offer = rng.standard_normal((SYNTHETIC_ARMS, SYNTHETIC_WIDTH))
        offer /= np.linalg.norm(offer, axis=1, keepdims=True)
        values = offer @ weights
        arms = policy.act(None, arm_features=offer)
        policy.partial_fit(None, arms, values[arms] + SYNTHETIC_NOISE * rng.standard_normal(), arm_features=offer)
        return values.max() - values[arms[0]]

    return play(one_round, rounds)


def table_games(args: argparse.Namespace) -> dict[str, Callable]:
    features, classes = load_table(args)
    raw, prepared = as_arrays(features)
    print(f"{len(raw):,} rows, {raw.shape[1]:,} features and {classes.max() + 1} arms.")
    if find_spec("mabwiser") is None and "MABWiser-LinTS" in args.policies:
        print('MABWiser is left out. To compare with it, run `pip install ".[benchmarks]"`.')
        args.policies = [name for name in args.policies if name != "MABWiser-LinTS"]

    def game(name: str) -> Callable:
        contexts = raw if "HyperBandit" in name else prepared
        sizes = int(classes.max()) + 1, contexts.shape[1]
        return lambda seed: play_table(POLICIES[name](*sizes, seed), contexts, classes, args.rounds or 10_000, seed)

    return {name: game(name) for name in args.policies}


def synthetic_games(args: argparse.Namespace) -> dict[str, Callable]:
    # These settings give the closed form the same prior and likelihood as exact Thompson sampling.
    known: dict[str, Any] = {"noise_scale": SYNTHETIC_NOISE, "l2": SYNTHETIC_NOISE**2}
    known |= {"fit_intercept": False, "scale_contexts": False}

    def game(make: Callable) -> Callable:
        return lambda seed: play_synthetic(make(seed), args.rounds or 1000, seed)

    def closed_form(**settings: Any) -> Callable:
        return game(lambda seed: LinearHyperBandit(random_state=seed, **known | settings))

    return {
        "exact-TS": game(lambda seed: peers.SharedThompson(SYNTHETIC_WIDTH, SYNTHETIC_NOISE, seed)),
        **{f"M={index_dim}": closed_form(index_dim=index_dim) for index_dim in args.index_dims},
    }


def summarize(curves: pd.DataFrame) -> pd.DataFrame:
    """One row a run. The early speed is over the second of its points, after any compiling, and the late the last."""
    rows = []
    for (policy, seed), curve in curves.groupby(["policy", "seed"], sort=False):
        last = curve.iloc[-1]
        steps = curve[["round", "cpu_seconds"]].diff()
        speeds = steps["round"] / steps["cpu_seconds"]
        rates = [last["round"] / last["seconds"], last["round"] / last["cpu_seconds"]]
        rates += [speeds.iloc[min(1, len(speeds) - 1)], speeds.iloc[-1]]
        rows.append((policy, seed, last["round"], last["regret"], *np.round(rates)))
    names = ["rounds_per_s", "rounds_per_cpu_s", "early_per_cpu_s", "late_per_cpu_s"]
    return pd.DataFrame(rows, columns=["policy", "seed", "rounds", "regret", *names])


def draw(curves: pd.DataFrame, title: str, path: Path, by_index_dim: bool) -> None:
    figure = Figure(figsize=(10 if by_index_dim else 7.5, 3.8), layout="constrained")
    axes = figure.subplots(1, 1 + by_index_dim, squeeze=False)[0]
    for policy, runs in curves.groupby("policy", sort=False):
        regret = runs.groupby("round")["regret"].agg(["mean", "sem"]).fillna(0)
        style = "-" if "HyperBandit" in str(policy) or "M=" in str(policy) else "--"
        (line,) = axes[0].plot(regret["mean"], style, label=policy)
        low = regret["mean"] - regret["sem"]
        high = regret["mean"] + regret["sem"]
        axes[0].fill_between(regret.index, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes[0].set(xlabel="Round", ylabel="Regret (mean ± standard error)", ylim=(0, None))
    if by_index_dim:
        final = curves[curves["round"] == curves["round"].max()].groupby("policy", sort=False)["regret"]
        means = final.mean()
        errors = final.sem().fillna(0)
        exact = means.pop("exact-TS")
        error = errors.pop("exact-TS")
        dims = [int(name.removeprefix("M=")) for name in means.index]
        axes[1].axhspan(exact - error, exact + error, alpha=0.15, linewidth=0)
        axes[1].axhline(exact, linestyle="--")
        axes[1].errorbar(dims, means, errors, color="black", marker="o")
        axes[1].set_xscale("log", base=2)
        axes[1].set_xticks(dims, map(str, dims))
        axes[1].set(xlabel="Index dimension M", ylabel="Final regret (dashed: exact)")
    figure.legend(loc="outside right center", frameon=False)
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=90)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, seeds=[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("table", nargs="?", type=Path, help="a CSV with one row an example")
    source.add_argument("--bundled", choices=BUNDLED, default="digits", help="one of scikit-learn's tables")
    source.add_argument("--synthetic", action="store_true", help="compare index dimensions with exact sampling")
    parser.add_argument("--label", help="the column of classes (default: the last)")
    parser.add_argument("--drop", nargs="+", default=[], metavar="COLUMN", help="columns to leave out, such as ids")
    parser.add_argument("--categorical", nargs="+", default=[], metavar="COLUMN", help="columns of numeric codes")
    parser.add_argument("--decimal", choices=[".", ","], default=".", help="the decimal mark")
    parser.add_argument("--rounds", type=at_least(1), help="default: 10,000, or 1,000 with --synthetic")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--index-dims", nargs="+", type=at_least(1), default=[1, 2, 4, 8, 16, 32])
    tables.add_table_options(parser)
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    name = "synthetic" if args.synthetic else args.bundled if args.table is None else args.table.stem
    try:
        games = synthetic_games(args) if args.synthetic else table_games(args)
    except tables.TableError as error:
        sys.exit(str(error))
    runs = []
    seeds = list(dict.fromkeys(args.seeds))
    for policy, game in games.items():
        runs.append(pd.concat([game(seed).assign(policy=policy, seed=seed) for seed in seeds]))
        means = summarize(runs[-1]).mean(numeric_only=True)
        print(
            f"{policy:22} regret {means['regret']:8,.1f} {means['rounds_per_cpu_s']:8,.0f} rounds a CPU second",
            flush=True,
        )
    if not runs:
        sys.exit("No policy is left to run.")
    curves = pd.concat(runs)
    files = [args.output / "bandits" / f"{name}.{suffix}" for suffix in ("csv", "png")]
    write_table(files[0], summarize(curves))
    draw(curves, f"{name}, {len(seeds)} seed{'s' * (len(seeds) > 1)}", files[1], args.synthetic)
    print(f"The figures are in {files[0]}, and the picture is {files[1]}")
    Study(args, "bandits").add_curves(name, curves, "round", files)


if __name__ == "__main__":
    main()
