"""What Windows, odd folders, redirected output and lean installs ask of the package, as far as Linux can show it."""

import os
import sys
from pathlib import Path

import pytest

from kerashyper import TabularHyperFQI, load
from kerashyper.callbacks import MLflowLogger
from kerashyper.runtime import archive, progress
from kerashyper.tracking import mlflow_store
from tests.support import collector, run_python


@pytest.fixture
def windows_renaming(monkeypatch):
    """Windows refuses to rename a file that is open, or to rename another over it."""
    import psutil

    def replace(path, target):
        if {os.path.realpath(path), os.path.realpath(target)} & {each.path for each in psutil.Process().open_files()}:
            raise PermissionError("The process cannot access the file")
        os.replace(path, target)

    monkeypatch.setattr(Path, "replace", replace)


def test_a_save_waits_for_a_reader_and_otherwise_leaves_the_old_file(windows_renaming, monkeypatch):
    collector(steps=1).save("agent.kh")
    newer = collector(steps=2)
    with open("agent.kh", "rb") as reader:
        with pytest.raises(PermissionError):
            newer.save("agent.kh")
        assert (os.listdir(), load("agent.kh").n_steps_) == (["agent.kh"], 1)
        monkeypatch.setattr(archive, "SECONDS_TO_REPLACE", 30)
        monkeypatch.setattr(archive.time, "sleep", lambda _: reader.close())
        newer.save("agent.kh")
    assert load("agent.kh").n_steps_ == 2


@pytest.mark.slow
def test_a_store_is_made_in_a_folder_whose_name_needs_escaping(windows_renaming, monkeypatch):
    from mlflow import MlflowClient

    (folder := Path("étude (1) 50%25 #2").resolve()).mkdir()
    monkeypatch.chdir(folder)
    uris = {mlflow_store.resolve_uri(each) for each in ("sqlite:///mlflow.db", "mlflow.db", folder / "mlflow.db")}
    (uri,) = uris
    assert mlflow_store.resolve_uri(uri) == uri
    TabularHyperFQI("FrozenLake-v1").fit(steps=50, callbacks=[logger := MLflowLogger(None, uri)], verbose=False)
    assert MlflowClient(uri).get_run(logger.run_id).info.status == "FINISHED"
    assert [path.relative_to(folder).parts[0] for path in folder.rglob("agent.kh")] == ["mlruns"]
    assert os.listdir(folder.parent) == [folder.name]


@pytest.mark.parametrize("uri", ["sqlite:///C%3A/My%20runs/mlflow.db", "sqlite:///C:/My runs/mlflow.db?timeout=9"])
def test_a_windows_path_is_read_from_its_uri(uri):
    pytest.importorskip("sqlalchemy", "2.1")  # Earlier ones escape nothing.
    assert mlflow_store.path_of(uri).as_posix() == "C:/My runs/mlflow.db"


def test_a_search_needs_no_symbolic_link(monkeypatch):
    pytest.importorskip("optuna")
    from kerashyper.experiments.tuning import Search

    monkeypatch.delattr(os, "symlink")
    search = Search(None, None, None, None, 1, 1, Path("study.journal"))
    search.study().optimize(lambda trial: 3.0, n_trials=1)
    assert search.study().best_value == 3


def test_output_to_a_file_is_a_line_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_A_DRAWING", 0)
    TabularHyperFQI("FrozenLake-v1").fit(steps=300)
    first, last = capsys.readouterr().err.split("\n")[:-1]
    assert ("0/300" in first, "300/300" in last, "return" in last, "\r" in first + last) == (True, True, True, False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    TabularHyperFQI("FrozenLake-v1").fit(steps=300)
    assert capsys.readouterr().err.count("\r") > 20


@pytest.mark.slow
def test_pong_needs_no_mlflow_opencv_arrow_or_skops():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["mlflow", "cv2", "pyarrow", "skops", "sqlalchemy"]))
        import recipes.check_device
        from kerashyper import HyperFQI, load

        HyperFQI(env="ALE/Pong-v5").fit(steps=40).save("pong.kh")
        print(load("pong.kh").make_env().reset()[0].shape)
    """
    assert "(4, 84, 84)" in run_python(code)
