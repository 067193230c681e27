"""Simulated campaigns with rare clicks, beside Vowpal Wabbit and Thompson sampling with no context.

    regret   Regret, calibration, and the rows needed to learn before and after the offers trade places.
    logs     How often the 90% interval of `estimate_value` holds a policy's true value.
    size     Rows a second and memory with 2^18 hashed features, for 5 named arms and for 10,000 described ones.
             Each run ends after 30 seconds at most.

Finished regret runs are skipped. Vowpal Wabbit needs `pip install ".[benchmarks]"`.
"""

import argparse
import itertools
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy import sparse

from kerashyper import HyperBandit, LinearHyperBandit
from kerashyper.bandits import estimate_value
from kerashyper.tables import write_table
from recipes.helpers.campaign_peers import VW_SETTINGS, NoContext, VowpalWabbit
from recipes.helpers.options import make_parser
from recipes.helpers.study import Study
from recipes.tasks.campaigns import CAMPAIGNS, N_ARMS, Campaign, Stream, by_taste

OURS: dict[str, Callable] = {"HyperBandit": HyperBandit, "LinearHyperBandit": LinearHyperBandit}
OURS["never-forgets"] = partial(LinearHyperBandit, half_life=math.inf)
POLICIES = [*OURS, "no-context", *VW_SETTINGS]
METHODS = ("doubly_robust", "ips", "self_normalized")
LEARNT = 0.7  # Of the way from random choice to the best.
WINDOW = 1000  # The rows over which that is judged.
N_BINS = 5
MOST_SECONDS = 30
WIDE = 1 << 18
N_WORDS = 30
N_DESCRIBED = 10_000
N_KINDS = 5


def make_policy(name: str, arms: Any, seed: int, reward_unit: float = 1) -> Any:
    if name in VW_SETTINGS:
        return VowpalWabbit(arms, seed, VW_SETTINGS[name], reward_unit)
    return OURS[name](arms, random_state=seed) if name in OURS else NoContext(arms, seed)


def rows_to_learn(means: np.ndarray, earned: np.ndarray) -> float:
    gained, possible = (
        pd.Series(values - means.mean(axis=1)).rolling(WINDOW).sum() for values in (earned, means.max(1))
    )
    reached = np.flatnonzero(gained >= LEARNT * possible)
    return float(reached[0] + 1) if len(reached) else np.nan


def calibration_error(predicted: np.ndarray, true: np.ndarray) -> float:
    """The mean gap between predicted and true rates over bins of the predictions, as a share of the mean rate."""
    bins = np.array_split(predicted.argsort(), N_BINS)
    return float(np.mean([abs(predicted[rows].mean() - true[rows].mean()) for rows in bins]) / true.mean())


def play(name: str, campaign: Campaign, stream: Stream, seed: int) -> dict[str, float]:
    (contexts, means, rewards) = stream
    rows = np.arange(len(stream.means))
    policy = make_policy(name, N_ARMS, seed, 50 if campaign.pays_revenue else 1)
    chosen = np.empty(len(rows), int)
    began = time.process_time()
    for batch in np.split(rows, rows[campaign.batch :: campaign.batch]):
        chosen[batch] = policy.act(contexts[batch])
        policy.partial_fit(contexts[batch], chosen[batch], rewards[batch, chosen[batch]])
    earned = means[rows, chosen]
    half = len(rows) // 2
    result = {"regret": (means.max(axis=1) - earned).sum(), "rows_per_s": len(rows) / (time.process_time() - began)}
    if campaign.swaps:
        result["rows_to_learn"] = rows_to_learn(means[:half], earned[:half])
        result["rows_to_recover"] = rows_to_learn(means[half:], earned[half:])
    if name in OURS:
        result["changes"] = len(policy.changes_)
        late = rows[-len(rows) // 4 :]
        predicted = policy.q_values(contexts[late])[0][np.arange(len(late)), chosen[late]]
        result["calibration_error"] = calibration_error(predicted, earned[late])
    return result


def regrets(args: argparse.Namespace) -> Iterator[dict]:
    def measure(campaign: Campaign, name: str, seed: int) -> dict:
        return play(name, campaign, campaign.stream(seed, args.fraction), seed)

    study = Study(args, "campaigns", f"runs-{args.fraction:g}")
    for task, name, seed in itertools.product(args.campaigns, args.policies, args.seeds):
        keys = {"campaign": task, "policy": name, "seed": seed}
        study.add(keys, measure, CAMPAIGNS[task], name, seed)
    yield from study.rows()


def logs(args: argparse.Namespace) -> Iterator[dict]:
    """The logging policy leans to offers of its own, and gives each at least 4%. The new one is the best."""
    tasks = {"clicks": Campaign(by_taste), "revenue": Campaign(by_taste, pays_revenue=True)}
    for (task, campaign), n_rows in itertools.product(tasks.items(), (2000, 20_000)):
        held = dict.fromkeys(METHODS, 0)
        n_logs = max(int(400 * args.fraction), 1)
        widths = dict.fromkeys(METHODS, 0.0)
        for seed in range(n_logs):
            rng = np.random.default_rng(seed)
            contexts, means, rewards = campaign.stream(seed, n_rows / campaign.rows)
            leaning = np.exp(contexts @ rng.normal(0, 0.5, (contexts.shape[1], N_ARMS)))
            chances = 0.04 + 0.8 * leaning / leaning.sum(axis=1, keepdims=True)
            taken = np.arange(n_rows), (chances.cumsum(axis=1)[:, :-1] < rng.random((n_rows, 1))).sum(axis=1)
            log = (contexts, taken[1], rewards[taken], chances[taken])
            truth = means.max(axis=1).mean()
            for method in METHODS:
                with warnings.catch_warnings(action="ignore"):
                    estimate = estimate_value(means.argmax(axis=1), *log, method=method)
                held[method] += estimate.low <= truth <= estimate.high
                widths[method] += (estimate.high - estimate.low) / truth
        for method in METHODS:
            figures = {"held": held[method] / n_logs, "relative_width": widths[method] / n_logs}
            yield {"rewards": task, "rows": n_rows, "method": method} | figures


def _words(rng: np.random.Generator, kinds: np.ndarray, n_words: int) -> sparse.csr_array:
    """Each row has one feature that tells its kind, and the rest at random."""
    columns = np.column_stack([kinds, rng.integers(N_KINDS, WIDE, size=(len(kinds), n_words - 1))])
    starts = np.arange(len(kinds) + 1) * n_words
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (len(kinds), WIDE))


def size_of(name: str, n_arms: int, n_rows: int) -> dict:
    """An arm is clicked 30% of the time by visitors of its own kind, and 5% by others."""
    rng = np.random.default_rng(0)
    process = psutil.Process()
    kinds = rng.integers(N_KINDS, size=n_rows)
    arm_kinds = np.arange(n_arms) % N_KINDS
    contexts = _words(rng, kinds, N_WORDS)
    described = _words(rng, arm_kinds, 3) if n_arms > N_KINDS else None
    options = {"arm_features": described} if described is not None and name in OURS else {}
    memory = process.memory_info().rss
    began = time.process_time()
    most = 0
    matches = []
    policy = make_policy(name, None if options else n_arms if described is None else described, 0)
    size = 100 if described is None else 10
    for start in range(0, n_rows, size):
        batch = contexts[start : start + size]
        arms = policy.act(batch, **options)
        is_match = arm_kinds[arms] == kinds[start : start + size]
        matches += is_match.tolist()
        policy.partial_fit(batch, arms, (rng.random(len(arms)) < 0.05 + 0.25 * is_match).astype(float), **options)
        most = max(most, process.memory_info().rss - memory)
        if time.process_time() - began > MOST_SECONDS:
            n_rows = len(matches)
            break
    figures = {"rows_per_s": n_rows / (time.process_time() - began), "megabytes": most / 1e6}
    return {"arms": n_arms, "rows": n_rows, "policy": name, "best_late": np.mean(matches[-n_rows // 4 :])} | figures


def sizes(args: argparse.Namespace) -> Iterator[dict]:
    for (n_arms, n_rows), name in itertools.product([(N_KINDS, 20_000), (N_DESCRIBED, 5000)], args.policies):
        if name not in ("no-context", "never-forgets"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as own_process:
                yield own_process.submit(size_of, name, n_arms, max(int(n_rows * args.fraction), 4)).result()


PARTS = {"regret": regrets, "logs": logs, "size": sizes}


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=[0, 1, 2, 3, 4])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    parser.add_argument("--campaigns", nargs="+", choices=CAMPAIGNS, default=list(CAMPAIGNS), help="default: all")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES, help="default: all")
    parser.add_argument("--fraction", type=float, default=1.0, help="use this share of the rows, or of the logs")
    args = parser.parse_args(argv)
    for part in args.only:
        table = pd.DataFrame(PARTS[part](args)).round(3)
        write_table(args.output / "campaigns" / f"{part}.csv", table)
        summary = table.drop(columns="seed").groupby(["campaign", "policy"]).mean() if part == "regret" else table
        print(summary.round(2).to_string())


if __name__ == "__main__":
    main()
