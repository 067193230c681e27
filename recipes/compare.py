"""Compare the agents of a sweep in an MLflow store, in tables and plots.

Scores are normalised for each env, from its worst trial (0) to its best (1), before they are pooled.
"""

import argparse
import sys
from pathlib import Path

from kerashyper.experiments import Comparison, read_curves, read_trials

HEADINGS = {
    "by_env": "Raw figures",
    "aggregates": "Normalised, with 95% intervals",
    "improvements": "Probability of improvement",
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep", help="the sweep's name")
    parser.add_argument("--experiment", help="default: the sweep's name")
    parser.add_argument("--tracking-uri", default="sqlite:///mlflow.db", help="MLflow store (default: %(default)s)")
    parser.add_argument("--metric", default="score", help="the final figure to compare (default: %(default)s)")
    parser.add_argument("--lower-is-better", action="store_true")
    parser.add_argument("--curve", help="the metric to plot by step (default: evaluation_return, or else return)")
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png", help="of the figures")
    parser.add_argument("--baseline", help="the agent to improve on (default: the first)")
    parser.add_argument("--output", type=Path, default=Path("runs/comparison"), help="default: %(default)s")
    args = parser.parse_args(argv)

    try:
        trials = read_trials(args.sweep, args.tracking_uri, experiment=args.experiment)
        for row in trials[trials.state != "finished"].itertuples():
            print(f"{row.agent} / {row.env} / {row.seed}: {row.state}. {row.error}")
        comparison = Comparison(trials, args.metric, lower_is_better=args.lower_is_better)
        curves = read_curves(trials, args.tracking_uri, metric=args.curve)
        tables = comparison.write(args.output, curves, baseline=args.baseline, figure_format=args.format)
    except (FileNotFoundError, ValueError) as error:
        sys.exit(str(error))
    print(f"Protocol: {', '.join(trials.protocol.unique())}")
    for name, heading in HEADINGS.items():
        if len(tables[name]):
            print(f"\n{heading}\n{tables[name].to_string(index=False, float_format='{:.4g}'.format)}")
    if left_out := [env for env in trials.env.unique() if env not in comparison.envs]:
        print(f"\nNot pooled, because an agent has no finished trial there: {', '.join(left_out)}")
    print(f"\nThe tables and plots are in {args.output}")


if __name__ == "__main__":
    main()
