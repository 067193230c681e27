"""Train an agent on one Atari game. Run the same command again to resume.

Evaluations play whole games with sampled indices, and their scores are not clipped.
"""

from kerashyper.callbacks import Evaluation
from recipes.common import AGENTS, Run, make_parser


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--game", default="Pong", help="as in ALE/Pong-v5 (default: %(default)s)")
    parser.add_argument("--agent", choices=AGENTS, default="HyperFQI")
    parser.add_argument("--steps", type=int, default=2_000_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sticky", type=float, default=0.25, help="chance of a repeated action; the paper has 0")
    parser.add_argument("--evaluate-every", type=int, default=20_000, help="default: %(default)s steps")
    parser.add_argument("--episodes", type=int, default=30, help="games in an evaluation (default: %(default)s)")
    args = parser.parse_args(argv)

    env_kwargs = {"repeat_action_probability": args.sticky}
    agent = AGENTS[args.agent](f"ALE/{args.game}-v5", env_kwargs=env_kwargs, random_state=args.seed)
    run = Run(args, "atari", f"{args.game}-sticky{args.sticky:g}-{args.agent}-seed{args.seed}", agent)
    evaluation = Evaluation(
        every=args.evaluate_every,
        episodes=args.episodes,
        explore=args.agent == "HyperFQI",
        best_path=run.folder / "best.kh",
    )
    agent = run.train(args.steps, args.evaluate_every, [evaluation])
    for each in agent.evaluations_:
        print(f"step {each['step']:>9,}: mean score {each['return']:.1f}")
    print(f"The agent is in {run.checkpoint}. See the run with: mlflow ui --backend-store-uri {args.tracking_uri}")


if __name__ == "__main__":
    main()
