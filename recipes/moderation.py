"""Replay a CSV of labelled posts as a stream, in which only a post that is published gets its label.

Blocking pays 0.5. Publishing pays 1 for a harmless post and -0.5 for a harmful one. A quarter of the posts are held
out, and each policy's decisions on them are plotted against the labels that it has spent.

    python -m recipes.moderation posts.csv --text body --label verdict --harmful spam
"""

import argparse
import pkgutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kerashyper.tables import write_table
from kerashyper.text import GPT2, CachedEncoder
from recipes.helpers import tables
from recipes.helpers.moderation_policies import (
    BLOCKED,
    HARMFUL,
    HARMLESS,
    RULES,
    Moderator,
    TfIdf,
    condense,
    make_bandit,
    rewards_of,
)
from recipes.helpers.options import at_least, make_parser
from recipes.helpers.study import Study

POLICIES = [*RULES, "TF-IDF"]
MODELS = {"linear": "LinearHyperBandit", "neural": "HyperBandit"}
COMPONENTS = {"linear": 160, "neural": 0}
HELD_OUT = 0.25
N_POINTS = 40
TOLERANCE = 0.01


def load_posts(args: argparse.Namespace) -> pd.DataFrame:
    """Each post's `text`, whether it `is_harmful`, and the number of its `group`."""
    table = tables.read_table(args.table, args)
    texts = tables.filled(table[tables.find_column(table, args.text, "--text")]).str.replace("\r\n", "\n")
    labels = tables.filled(table[tables.find_column(table, args.label, "--label")])
    folded = labels.str.casefold()
    counts = folded.value_counts()
    if len(counts) > 2:
        row = (folded == counts.index[-1]).idxmax()
        raise tables.TableError(
            f"The column {labels.name!r} must have two labels, but besides {counts.index[:2].tolist()!r:.100} it has "
            f"a third: {labels[row]!r:.60}, in row {row}."
        )
    if len(counts) < 2:
        raise tables.TableError(
            f"The column {labels.name!r} must have two labels, but has only {labels.iloc[0]!r:.60}."
        )
    if (harmful := (args.harmful or "").strip().casefold()) not in counts:
        raise tables.TableError(f"Say which label is to be blocked: --harmful must be one of {counts.index.tolist()}.")
    # Copies of one post must not be on both sides of the split.
    groups = texts if args.group is None else tables.filled(table[tables.find_column(table, args.group, "--group")])
    return pd.DataFrame({"text": texts, "is_harmful": folded == harmful, "group": pd.factorize(groups)[0]})


def split(posts: pd.DataFrame, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The stream, in the order of arrival, and the held-out posts. No group is in both."""
    rng = np.random.default_rng(seed)
    groups = posts["group"].to_numpy()
    n_groups = groups.max() + 1
    is_held_out = rng.permutation(n_groups)[groups] < HELD_OUT * n_groups
    if any(posts["is_harmful"][side].nunique() < 2 for side in (is_held_out, ~is_held_out)):
        raise tables.TableError(
            f"With seed {seed}, the stream or the held-out posts have only one label. More posts or groups are needed."
        )
    return rng.permutation(np.flatnonzero(~is_held_out)), np.flatnonzero(is_held_out)


def encode(texts: list[str], args: argparse.Namespace) -> np.ndarray:
    try:
        if args.function:
            encoder: Any = CachedEncoder(pkgutil.resolve_name(args.function))
        else:
            encoder = GPT2(args.encoder, cache=args.cache or args.output / "moderation" / "cache")
    except (ImportError, AttributeError, OSError, ValueError) as error:
        sys.exit(f"The encoder {args.function or args.encoder} cannot be loaded: {error}")
    print(f"Encoding {len(texts):,} posts.", flush=True)
    return encoder(texts).reshape(len(texts), -1)


def balanced_accuracy(blocked: np.ndarray, is_harmful: np.ndarray) -> float:
    return (blocked[is_harmful].mean() + 1 - blocked[~is_harmful].mean()) / 2


def replay(policy: Any, is_harmful: np.ndarray, stream: np.ndarray, held_out: np.ndarray, batch: int) -> pd.DataFrame:
    """Labels come back after each batch. Every policy publishes the first, so that greedy has something to go on."""
    starts = range(0, len(stream), batch)
    truth = is_harmful[held_out]
    measured = set(np.ceil(np.linspace(0, len(starts), N_POINTS + 1)[1:]).astype(int) - 1)
    points = []
    labels = 0
    reward = 0.0
    for number, start in enumerate(starts):
        posts = stream[start : start + batch]
        published = policy.publishes(posts) if start else np.ones(len(posts), bool)
        rewards = rewards_of(published, is_harmful[posts])
        policy.learn(posts, published, rewards)
        labels = labels + published.sum()
        reward = reward + (rewards - BLOCKED).sum()
        if number in measured:
            values = policy.values(held_out)
            blocked = values <= BLOCKED
            more_likely_harmful = values <= (HARMFUL + HARMLESS) / 2
            scores = [balanced_accuracy(decisions, truth) for decisions in (blocked, more_likely_harmful)]
            points.append((start + len(posts), labels, reward, (blocked == truth).mean(), *scores))
    return pd.DataFrame(points, columns=["posts", "labels", "reward", "accuracy", "balanced", "balanced_at_half"])


def mean_curve(runs: pd.DataFrame) -> pd.DataFrame:
    """The mean over seeds at each point of the stream. Streams differ in length, so points count from the end."""
    from_end = runs.groupby("seed").cumcount(ascending=False)
    shared = from_end < runs.groupby("seed").size().min()
    return runs[shared].groupby(-from_end[shared]).mean(numeric_only=True).drop(columns="seed")


def labels_to_stay_above(curve: pd.DataFrame, level: float) -> float | None:
    stays = (curve["balanced"] >= level)[::-1].cummin()[::-1]
    return curve["labels"][stays].iloc[0] if stays.any() else None


def report(means: dict[str, pd.DataFrame]) -> None:
    final = pd.DataFrame({policy: curve.iloc[-1] for policy, curve in means.items()}).T.drop(columns="posts")
    print(final.round({"labels": 0, "reward": 1}).round(3).to_string())
    if "everything" in means:
        level = final.at["everything", "balanced"] - TOLERANCE
        total = final.at["everything", "labels"]
        print(f"Labels after which balanced accuracy stays within a point of labelling all {total:,.0f} posts:")
        for policy, curve in means.items():
            labels = labels_to_stay_above(curve, level)
            print(f"  {policy:18}", "never" if labels is None else f"{labels:,.0f} ({total / labels:.1f} times fewer)")


def draw(means: dict[str, pd.DataFrame], title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = {
        "accuracy": "Held-out accuracy",
        "balanced": "Held-out balanced accuracy",
        "reward": "Reward above always blocking",
    }
    for axes, (column, name) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for policy, curve in means.items():
            width = 2.5 if policy in MODELS.values() else 1.2
            axes.plot(curve["labels"], curve[column], "o-", markevery=[-1], linewidth=width, label=policy)
        axes.set(title=name, xlabel="Labels spent", xscale="log")
    # The policies that publish blindly lose so much that a linear axis would flatten the rest.
    axes.set_yscale("symlog", linthresh=100)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(means), frameon=False)
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=90)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, seeds=[0, 1, 2, 3, 4])
    parser.add_argument("table", type=Path, help="a CSV with one post a row")
    parser.add_argument("--text", default="text", help="the column of posts (default: %(default)s)")
    parser.add_argument("--label", default="label", help="the column of labels (default: %(default)s)")
    parser.add_argument("--harmful", help="the one of its two labels that should be blocked")
    parser.add_argument("--group", help="a column, such as a template or an author, that the split keeps together")
    parser.add_argument("--model", choices=MODELS, default="linear", help="every policy's learner (default: linear)")
    parser.add_argument("--components", type=at_least(0), help="principal ones; 0 is all (default: 160 if linear)")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--batch", type=at_least(1), default=16, help="posts between updates (default: %(default)s)")
    parser.add_argument("--encoder", default="openai-community/gpt2", help="a GPT-2's name or folder")
    parser.add_argument("--function", metavar="MODULE:NAME", help="your own function from texts to vectors instead")
    parser.add_argument("--cache", type=Path, help="folder for GPT-2's features (default: in the output)")
    tables.add_table_options(parser)
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    try:
        posts = load_posts(args)
        splits = {seed: split(posts, seed) for seed in args.seeds}
    except tables.TableError as error:
        sys.exit(str(error))
    encoded = encode(posts["text"].tolist(), args)
    is_harmful = posts["is_harmful"].to_numpy()
    components = COMPONENTS[args.model] if args.components is None else args.components
    name = f"{args.table.stem}-{args.model}-{components or 'all'}"
    folder = args.output / "moderation"

    runs = []
    for seed, (stream, held_out) in splits.items():
        features = condense(encoded, stream, components)
        for rule in dict.fromkeys(args.policies):
            if rule == "TF-IDF":
                policy: Any = TfIdf(posts["text"].to_numpy())
            else:
                bandit = make_bandit(args.model, features.shape[1], seed, explores=rule == "bandit")
                policy = Moderator(bandit, features, RULES[rule], seed)
            curve = replay(policy, is_harmful, stream, held_out, args.batch)
            runs.append(curve.assign(policy=MODELS[args.model] if rule == "bandit" else rule, seed=seed))
            if rule == "bandit" and seed == args.seeds[0]:
                # The posts stay on this computer: this file is not logged.
                values = policy.values(held_out)
                decisions = posts.iloc[held_out, :2].assign(blocked=values <= BLOCKED, publishing_value=values)
                write_table(folder / f"{name}-decisions.csv", decisions)
        print(f"Seed {seed} is done.", flush=True)

    curves = pd.concat(runs, ignore_index=True)
    means = {str(policy): mean_curve(curve) for policy, curve in curves.groupby("policy", sort=False)}
    report(means)
    files = [folder / f"{name}.{suffix}" for suffix in ("csv", "png")]
    write_table(files[0], curves.groupby(["policy", "seed"], sort=False).last().reset_index())
    draw(means, f"{args.table.stem}, mean of {len(splits)} seed{'s' * (len(splits) > 1)}", files[1])
    print(f"The figures are in {files[0]}, and the picture is {files[1]}")
    Study(args, "moderation").add_curves(name, curves, "posts", files)


if __name__ == "__main__":
    main()
