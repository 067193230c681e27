from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image

from kerashyper import HyperFQI, Preset, load
from kerashyper.envs.source import EnvSource
from recipes import atari
from recipes.helpers import atari_published, atari_record, atari_report


def test_the_papers_table_gives_the_papers_mean_and_median():
    table = atari_report.published_aggregates(list(atari_published.RANDOM_AND_HUMAN))
    assert table.loc["HyperFQI", ["games", "mean", "median"]].tolist() == pytest.approx([26, 1.97, 1.07], abs=0.005)
    # The published IQM is over all 26, so it does not stand beside fewer.
    assert atari_report.published_aggregates(["Pong"]).IQM.isna().all()


def test_relative_improvement_by_hand():
    baselines = pd.DataFrame({"weak": [0.0], "superhuman": [40.0]}, ["Freeway"])
    improvement = atari_report.relative_improvement(pd.Series({"Freeway": 14.8}), baselines)
    assert improvement.loc["Freeway"].tolist() == pytest.approx([14.8 / 29.6, -25.2 / 40])


def test_the_summary_of_records_by_hand():
    """Pong ends at twice a human's level and Hero at once, from random play. Venture is not among the paper's 26."""
    records = [
        {"agent": "HyperFQI", "game": game, "steps": 1_000_000, "core_minutes": minutes}
        | {"scores": dict(zip(("500000", "1000000"), scores, strict=True))}
        for game, minutes, scores in [
            ("Pong", 30, (-20.7, 49.9)),
            ("Hero", 90, (1027, 30826.4)),
            ("Venture", 1, (0, 0)),
        ]
    ]
    halfway, last = atari_record.summary(records).drop(columns="agent").to_numpy()
    mrq = ((15 + 20.7) / 35.3 + (8391.6 - 1027) / 29799.4) / 2
    assert halfway[:5] == pytest.approx([500_000, 2, 0.5, 0, 0])
    assert last == pytest.approx([1_000_000, 2, 1, 1.5, 1, mrq])
    assert atari_record.plot_cost(records).axes[0].lines[0].get_xydata().round(6).tolist() == [[0.5, 0], [1, 1.5]]


def test_each_run_stands_beside_what_is_published_for_its_own_game():
    records = [
        {"agent": "HyperFQI", "game": game, "seed": 0, "core_minutes": 9, "scores": scores}
        for game, scores in [("Venture", {"1000000": 5}), ("Pong", {"500000": -3, "1000000": 7}), ("Tennis", {})]
    ]
    table = atari_record.by_game(records).set_index("game").loc[:, 500_000:]
    nan = np.nan
    np.testing.assert_array_equal(table, [[nan, 5, 19, nan, 74], [-3, 7, 17.5, 20.5, nan], [nan] * 5])


@pytest.mark.parametrize(("name", "count"), [("paper", 26), ("hard", 8), ("all", 31), ("Tennis", 1)])
def test_game_sets(name, count):
    assert len(atari.parse(["--games", name]).games) == count


def test_a_result_is_named_for_a_protocol_only_if_it_follows_it():
    def name(*options):
        return atari.make_protocol(atari.parse(list(options))).name

    assert name("--protocol", "paper") == "paper: sticky 0, best in hindsight, 200 games"
    assert name() == "modern: sticky 0.25, final policy, 30 games"
    assert name("--sticky", "0").startswith("custom")
    assert name("--protocol", "paper", "--final-episodes", "5").startswith("custom")


def test_every_game_starts_and_moves():
    for game in atari_published.RANDOM_AND_HUMAN:
        with EnvSource(f"ALE/{game}-v5").open() as env:
            first, _ = env.reset(seed=0)
            env.action_space.seed(0)
            assert any((env.step(env.action_space.sample())[0] != first).any() for _ in range(100)), game


def test_a_race_ends_on_time_and_tracks_the_peers_too():
    options = ["--games", "Breakout", "--episodes", "1", "--video-steps", "0", "--tracking-uri", "store.db"]
    atari.main([*options, "--agents", "SB3-DQN", "--steps", "700"])
    client = MlflowClient(f"sqlite:///{Path.cwd()}/store.db")
    (peer,) = client.search_runs([client.get_experiment_by_name("atari").experiment_id])
    assert peer.data.metrics["steps"] == 700
    assert 2 <= peer.data.metrics["games"] < 7  # Whole games, not lives.
    atari.main([*options, "--minutes", "1e-9"])
    (trial,) = pd.read_csv("runs/atari/report/trials.csv").itertuples()
    assert (trial.steps, trial.state) == (2, "finished")  # The limit sees each step's CPU time at the next.


def test_a_study_reports_and_keeps_a_record_that_it_does_not_run_again(capsys, monkeypatch):
    # Random play scores, where an untrained policy may stand still.
    monkeypatch.setattr(atari.AtariProtocol, "explores", lambda *_: True)
    monkeypatch.setitem(atari.AGENTS, "HyperFQI", HyperFQI(preset=Preset(epsilon=1)))
    options = ["--game", "Qbert", "--sticky", "0", "--evaluate-every", "20", "--episodes", "1", "--steps", "40"]
    atari.main([*options, "--video-steps", "50", "--record", "kept", "--tracking-uri", "store.db"])
    printed = capsys.readouterr().out
    assert printed.index("GB of memory") < printed.index("HyperFQI (published)")

    agent = load(next(Path("runs").glob("custom*/*/checkpoint.kh")))
    assert [each["step"] for each in agent.evaluations_] == [20, 40]
    (trial,) = pd.read_csv("runs/atari/report/trials.csv").itertuples()
    # Every reward in Qbert is a multiple of 25, which a clipped score would not be.
    assert (trial.score > 0, trial.score % 25, trial.protocol) == (True, 0, "custom: sticky 0, final policy, 1 games")
    assert (
        trial.trained_parameters
        == (3 * 3 * 4 + 1) * 16 + (4 * 4 * 16 + 1) * 32 + (28 * 16 + 21 * 32 + 1) * 256 + 256 * 6 * 5 + 257
    )
    iqm = pd.read_csv("runs/atari/report/aggregates.csv").estimate[2]
    assert iqm == pytest.approx((trial.score - 163.9) / (13455.0 - 163.9))
    client = MlflowClient(f"sqlite:///{Path.cwd()}/store.db")
    with Image.open(client.download_artifacts(trial.run_id, "game.gif", ".")) as video:
        assert video.n_frames > 5
        assert np.asarray(video.convert("RGB"))[:, :320].std() > 10

    atari.main([*options, "--report", "--tracking-uri", "store.db"])
    report = capsys.readouterr().out
    assert "HyperFQI (published)" in report
    assert report in printed

    (record,) = atari_record.read(Path("kept"), trial.protocol)
    assert (record["game"], list(record["scores"]), record["scores"]["40"]) == ("Qbert", ["20", "40"], trial.score)
    atari.main([*options, "--record", "kept", "--tracking-uri", "other.db"])
    assert not Path("other.db").exists()
    assert f"{iqm:.2f}".rstrip("0") in capsys.readouterr().out
    with pytest.raises(SystemExit, match="its own folder"):
        atari.main(["--record", "kept"])
