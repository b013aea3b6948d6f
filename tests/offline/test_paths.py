"""Finding the files, and checking the options."""

import errno
import os
import pickle
import sys
import zipfile

import pytest
import replaycore as rc
from offline.samples import assert_same, line, make_episodes, save_lines, table
from replaycore.offline import read, write

EPISODES = make_episodes()


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Three data files among the things that collect in a real folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/z/.ipynb_checkpoints").mkdir(parents=True)
    for name, episode in zip(["2.json", "10.json", "z/1.jsonl"], EPISODES, strict=True):
        save_lines(tmp_path / "runs" / name, [line(table([episode]))])
    for name in ["notes.txt", "._2.json", "_SUCCESS", "z/.ipynb_checkpoints/1.json"]:
        (tmp_path / "runs" / name).write_text("not data")
    (tmp_path / "runs/z/loop").symlink_to(tmp_path / "runs")
    return tmp_path / "runs"


@pytest.mark.parametrize(
    ("path", "numbers"),
    [
        ("runs", [0, 1, 2]),
        ("./runs/", [0, 1, 2]),
        (".", [0, 1, 2]),
        ("runs/*.json", [0, 1]),
        ("runs/10.json", [1]),
        (["runs/z/*.jsonl", "runs/2.json"], [2, 0]),
        ("file://{runs}/*.json", [0, 1]),
        ("~/*.json", [0, 1]),
    ],
)
def test_files_folders_globs_and_lists(runs, monkeypatch, path, numbers):
    monkeypatch.setenv("HOME", str(runs))
    path = path.format(runs=runs) if isinstance(path, str) else path
    assert_same(read(path), [EPISODES[number] for number in numbers])


def test_a_recursive_glob_gives_each_file_once(runs):
    assert_same(read("runs/**/*.json*"), EPISODES)


def test_a_name_that_looks_like_a_glob(tmp_path):
    assert_same(read(save_lines(tmp_path / "run[1].json", [line(table(EPISODES))])), EPISODES)


def test_an_archive_beside_its_extracted_copy_counts_once(runs):
    with zipfile.ZipFile(runs / "2.zip", "w") as archive:
        archive.write(runs / "2.json", "2.json")
    assert_same(read(runs), EPISODES)


def test_any_fsspec_file_system(tmp_path):
    write(EPISODES, f"memory://{tmp_path.name}/data.parquet")
    assert_same(read(f"memory://{tmp_path.name}"), EPISODES)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent.json", "absent.json: no such file"),
        ("runs/*.npz", r"runs/\*.npz: the pattern matches no data files"),
        (["runs", "absent/*"], r"absent/\*: the pattern matches no"),
        ("empty", "empty: the folder holds no data files"),
    ],
)
def test_a_path_that_gives_no_file_raises_at_once(runs, path, cause):
    (runs.parent / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match=cause):
        read(path)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"path": 3}, TypeError, "expected a path, a glob or a URL, got int"),
        ({"path": []}, ValueError, "list of paths is empty"),
        ({"on_bad_record": "ignore"}, ValueError, "'raise' or 'skip'"),
        ({"columns": {"sensors": "obs"}}, ValueError, "the keys are obs, action"),
        ({"columns": {"reward": 3}}, TypeError, "must be a column's name"),
        ({"max_episode_steps": 0}, ValueError, "at least 1"),
        ({"policy_id": 0}, TypeError, "must be a string"),
    ],
)
def test_bad_options_raise_at_once(runs, options, error, cause):
    with pytest.raises(error, match=cause):
        read(**{"path": runs, **options})


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"needs pyarrow.*pip install '\.\[offline\]'"):
        write(EPISODES, tmp_path / "data.parquet")


def test_public_names_report_their_public_module(runs):
    reader = read(runs)
    for named in (read, rc.offline.load, rc.offline.write, rc.offline.Episode, type(reader)):
        assert named.__module__ == "replaycore.offline"
    assert b"offline._" not in pickle.dumps(next(reader))
    reader.close()


@pytest.mark.parametrize(
    "path",
    ["runs", "runs/z/1.jsonl", "runs/z/*", "runs/*/*.jsonl", "*/*/1.jsonl", "runs/**/1*", "**/1*", "runs/**"],
)
def test_a_folder_that_cannot_be_read_is_named(runs, monkeypatch, path):
    def refusing(call, depth):  # Modes would not stop root.
        def refused(name=".", **options):
            if os.fspath(name).rstrip("/").split("/")[depth:][:1] == ["z"]:
                raise PermissionError(errno.EACCES, "Permission denied", name)
            return call(name, **options)

        return refused

    (runs / "z/loop").unlink()
    with monkeypatch.context() as patch:
        for name, depth in {"scandir": -1, "stat": -2, "lstat": -2}.items():
            patch.setattr(os, name, refusing(getattr(os, name), depth))
        with pytest.raises(PermissionError, match="runs/z"):
            read(path)
        assert len(read("runs/*.json").files) == 2  # This has no need of it.
