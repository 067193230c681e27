"""Two public logs, as their authors published them.

--obd FOLDER   The Open Bandit Dataset's sample (Saito and others; ZOZO): `random_men.csv.gz` and `bts_men.csv.gz`.
               Estimates each policy's click rate from the other's log, and checks predictions on held-out rows.
--buses FILE   Rust's (1987) bus engines, with the columns Bus_ID, period, state and decision.
               Learns at what mileage to replace an engine, beside value iteration on the same costs.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from kerashyper import HyperFQI, LinearHyperBandit, Log
from kerashyper.bandits import estimate_value
from kerashyper.callbacks import MLflowLogger
from kerashyper.tables import write_table
from recipes.helpers.options import at_least, make_parser

N_BINS = 5
# Rust's published estimates for group 4, with linear costs. A state is 5,000 miles.
REPLACEMENT_COST = 10.075
COST_A_STATE = 0.002293
MILES_A_STATE = 5000
WEARS = (1, 4, 8)  # Multiply the cost of mileage. At 1, the best rule waits longer than any logged engine ran.
GAMMA = 0.99
N_STATES = 120
MONTHS = 1200


def estimates(logs: dict[str, pd.DataFrame]) -> Iterator[dict]:
    """Neither policy reads the context. Each is taken to be its own log's share of items, by day and position."""
    for (name, own), other in zip(logs.items(), reversed(logs.values()), strict=True):
        keys = [[pd.to_datetime(log.timestamp, format="ISO8601").dt.date, log.position] for log in (own, other)]
        shares = pd.crosstab(keys[0], own.item_id, normalize="index")
        if own.propensity_score.nunique() == 1:
            shares[:] = 1 / shares.shape[1]
        chances = shares.loc[list(zip(*keys[1], strict=True))].reset_index(drop=True)
        for method in ("doubly_robust", "ips"):
            with warnings.catch_warnings(record=True, action="always") as caught:
                log = _contexts(other), other.item_id, other.click, other.propensity_score
                estimate = estimate_value(chances, *log, method=method)
            row = {"policy": name, "method": method, "own_rate": own.click.mean(), "warned": bool(caught)}
            yield row | estimate._asdict()


def calibration(logs: dict[str, pd.DataFrame], seed: int) -> Iterator[dict]:
    for name, log in logs.items():
        contexts = _contexts(log)
        items = pd.Index(sorted(log.item_id.unique()))
        predicted = np.empty(len(log))
        for known, held_out in KFold(5, shuffle=True, random_state=seed).split(log):
            bandit = LinearHyperBandit(items.tolist(), random_state=seed)
            bandit.fit(contexts.iloc[known], log.item_id.iloc[known], log.click.iloc[known])
            means, _ = bandit.q_values(contexts.iloc[held_out])
            predicted[held_out] = means[np.arange(len(means)), items.get_indexer(log.item_id.iloc[held_out])]
        for number, rows in enumerate(np.array_split(predicted.argsort(), N_BINS), 1):
            clicks = {"predicted": predicted[rows].sum(), "clicks": log.click.iloc[rows].sum()}
            yield {"log": name, "seed": seed, "fifth": number} | clicks


def _contexts(log: pd.DataFrame) -> pd.DataFrame:
    return log.filter(regex="^user|^position").astype({"position": "category"})


def monthly_cost(replaces: np.ndarray, moves: np.ndarray, cost_a_state: float) -> float:
    """The mean over a century, for a new engine that gains 0, 1, ... states a month with the chances `moves`.

    `replaces` is the chance of a new engine in each state.
    """
    shares = np.eye(N_STATES)[0]
    total = 0.0
    for _ in range(MONTHS):
        total += shares @ (replaces * REPLACEMENT_COST + (1 - replaces) * cost_a_state * np.arange(N_STATES))
        kept = shares * (1 - replaces)
        kept[0] += shares @ replaces
        spread = np.convolve(kept, moves)
        shares = np.append(spread[: N_STATES - 1], spread[N_STATES - 1 :].sum())
    return total / MONTHS


def best_rule(moves: np.ndarray, cost_a_state: float) -> np.ndarray:
    values = np.zeros(N_STATES)
    states = np.arange(N_STATES)
    for _ in range(2000):
        following = GAMMA * values[np.minimum(states[:, None] + np.arange(len(moves)), N_STATES - 1)] @ moves
        keeping = following - cost_a_state * states
        replacing = following[0] - REPLACEMENT_COST
        values = np.maximum(keeping, replacing)
    return replacing > keeping


def buses(table: pd.DataFrame, wear: float, args: argparse.Namespace) -> Iterator[dict]:
    table = table.sort_values(["Bus_ID", "period"])
    gains = table.groupby("Bus_ID").state.shift(-1) - table.state * (1 - table.decision)
    moves = np.bincount(gains.dropna().astype(int)) / gains.count()
    cost = wear * COST_A_STATE
    table = table.assign(reward=-np.where(table.decision, REPLACEMENT_COST, cost * table.state), terminated=False)
    log = Log(table, episode="Bus_ID", step="period", action="decision", observation="state")

    def row(name: str, seed: int | None, replaces: np.ndarray) -> dict:
        miles = MILES_A_STATE * replaces.argmax() if replaces.any() else np.nan
        return {"wear": wear, "rule": name, "seed": seed, "miles": miles, "cost": monthly_cost(replaces, moves, cost)}

    yield row("value iteration", None, best_rule(moves, cost))
    chances = table.groupby("state").decision.mean().reindex(range(N_STATES), fill_value=1)
    yield row("the log's", None, chances.to_numpy()) | {
        "miles": MILES_A_STATE * table.state[table.decision == 1].median()
    }
    yield row("never", None, np.zeros(N_STATES, bool))
    for seed in args.seeds:
        logger = MLflowLogger("real_logs", args.tracking_uri, run_name=f"buses / {wear:g} / {seed}")
        agent = HyperFQI(gamma=GAMMA, random_state=seed)
        agent.fit(log, steps=args.updates, callbacks=[logger], verbose=False)
        yield row("HyperFQI", seed, agent.predict(pd.DataFrame({"state": range(N_STATES)})) == 1)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=[0, 1, 2, 3, 4])
    parser.add_argument("--obd", type=Path, metavar="FOLDER")
    parser.add_argument("--buses", type=Path, metavar="FILE")
    parser.add_argument("--updates", type=at_least(0), help="for the buses (default: that of `fit`)")
    args = parser.parse_args(argv)
    if not (args.obd or args.buses):
        parser.error("Give --obd, --buses or both.")
    try:
        logs = {name: pd.read_csv(args.obd / f"{name}_men.csv.gz") for name in ("random", "bts") if args.obd}
        engines = pd.read_csv(args.buses, usecols=["Bus_ID", "period", "state", "decision"]) if args.buses else None
    except (OSError, ValueError) as error:
        parser.error(str(error))
    parts: dict[str, list[dict]] = {}
    if logs:
        parts["estimates"] = list(estimates(logs))
        parts["calibration"] = [row for seed in args.seeds for row in calibration(logs, seed)]
    if engines is not None:
        parts["buses"] = [row for wear in WEARS for row in buses(engines, wear, args)]
    for name, rows in parts.items():
        table = pd.DataFrame(rows).round(4)
        write_table(args.output / "real_logs" / f"{name}.csv", table)
        if name == "calibration":
            table = table.drop(columns="seed").groupby(["log", "fifth"], as_index=False).mean().round(1)
        print(table.to_string(index=False))


if __name__ == "__main__":
    main()
