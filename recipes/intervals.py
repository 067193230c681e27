"""How often the 90% intervals of `estimate_return` and `estimate_value` hold the truth, on logs of many kinds.

A customer's interest drifts, and an offer raises it and keeps them from leaving, at a cost. The logger makes offers at
random, and the policy that is judged makes them while interest is low. Each family changes the rewards or the columns.
"""

import itertools
import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kerashyper import Log, estimate_return
from kerashyper.bandits import estimate_value
from recipes.helpers.options import make_parser
from recipes.helpers.study import Study

LENGTH = 10
TRUTH_EPISODES = 400_000
SIZES = {"few": 100, "many": 1500}  # Episodes.


class Family(NamedTuple):
    noise: str = "normal"
    n_irrelevant: int = 0
    has_clock: bool = False  # A column that counts the steps, and one that drifts with them.
    pays_at_end: bool = False  # Nobody leaves, and the only reward comes on the last step.


TUNED_ON = {
    "tidy": Family(),
    "rare": Family("rare"),
    "heavy-tailed": Family("heavy"),
    "irrelevant columns": Family(n_irrelevant=10),
    "time-dependent columns": Family(has_clock=True),
    "fixed end": Family(pays_at_end=True),
}
HELD_OUT = {
    "rare, irrelevant columns": Family("rare", n_irrelevant=5),
    "heavy-tailed, fixed end": Family("heavy", pays_at_end=True),
    "fixed end, all kinds of column": Family(n_irrelevant=5, has_clock=True, pays_at_end=True),
}
FAMILIES = TUNED_ON | HELD_OUT


def offers(interest: Any) -> Any:
    return 1 * (interest < 0.5)


def play(family: Family, n_episodes: int, rng: np.random.Generator, is_logger: bool) -> pd.DataFrame:
    """`expected` is the reward without its noise."""
    episodes = np.arange(n_episodes)
    interest = rng.standard_normal(n_episodes)
    steps = []
    traits = rng.standard_normal((family.n_irrelevant, n_episodes))
    for step in range(LENGTH):
        count = len(episodes)
        action = rng.integers(2, size=count) if is_logger else offers(interest)
        expected = 1 + 0.6 * np.tanh(interest) - 0.2 * action
        leaves = rng.random(count) < np.where(action, 0.04, 0.15)
        if family.pays_at_end:
            leaves = np.full(count, step == LENGTH - 1)
            expected = LENGTH * expected * leaves
        factors = {
            "normal": rng.normal(1, 0.5, count),
            "rare": 200.0 * (rng.random(count) < expected / 200) / np.maximum(expected, 1e-9),
            "heavy": rng.lognormal(-1.125, 1.5, count),
        }
        columns = {"episode": episodes, "step": step, "interest": interest}
        columns |= {f"trait_{number}": trait[episodes] for number, trait in enumerate(traits)}
        if family.has_clock:
            columns |= {"month": step, "tenure": step + rng.standard_normal(count)}
        outcome = {"reward": (expected * factors[family.noise]).round(6), "expected": expected, "terminated": leaves}
        steps.append(pd.DataFrame(columns | {"action": action} | outcome))
        interest = (0.7 * interest + action - 0.5 + rng.normal(0, 0.5, count))[~leaves]
        episodes = episodes[~leaves]
    return pd.concat(steps, ignore_index=True)


@cache
def true_return(family: Family) -> float:
    plain = Family(pays_at_end=family.pays_at_end)
    return play(plain, TRUTH_EPISODES, np.random.default_rng(0), is_logger=False).expected.sum() / TRUTH_EPISODES


def intervals(family: Family, n_episodes: int, seed: int) -> dict[str, float]:
    table = play(family, n_episodes, np.random.default_rng([seed, n_episodes]), is_logger=True)
    # As a bandit's log, each row is a decision of its own. Its truth is the mean over these same contexts.
    contexts = table.drop(columns=["episode", "step", "action", "reward", "expected", "terminated"])
    pays = LENGTH * (table.step == LENGTH - 1) if family.pays_at_end else 1
    true_value = np.mean(pays * (1 + 0.6 * np.tanh(table.interest) - 0.2 * offers(table.interest)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        log = Log(table.drop(columns="expected"))
        of_return = estimate_return(lambda seen: offers(seen["interest"]), log, horizon=LENGTH)
        of_value = estimate_value(offers(table.interest), contexts, table.action, table.reward, [0.5] * len(table))
    figures: dict[str, float] = {}
    for name, estimate, truth in (("return", of_return, true_return(family)), ("value", of_value, true_value)):
        figures[f"{name}_held"] = int(estimate.low <= truth <= estimate.high)
        figures[f"{name}_width"] = float((estimate.high - estimate.low) / truth)
        figures[f"{name}_error"] = float(estimate.value / truth - 1)
    return figures


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, seeds=range(15))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    args = parser.parse_args(argv)

    study = Study(args, "intervals")
    for seed, name, size in itertools.product(args.seeds, args.families, SIZES):
        keys = {"family": name, "rows": size, "seed": seed}
        study.add(keys, intervals, FAMILIES[name], SIZES[size], seed)
    rows = pd.DataFrame(study.rows()).round(4)
    rows.to_csv(study.folder / "results.csv", index=False)
    print(rows.drop(columns="seed").groupby(["family", "rows"]).mean().round(2).to_string())


if __name__ == "__main__":
    main()
