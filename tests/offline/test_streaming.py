"""Data that is larger than memory: `convert` to a checkpoint, `load(directory=)`, and commands that map."""

import collections
import errno
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import replaycore as rc
from memory.support import MIB, run_alone, status_bytes
from offline import robots
from offline.samples import assert_same, make_episodes
from replaycore import bc
from replaycore._cli import clone, main
from replaycore._store import Folder
from replaycore.offline import _limits, _survey, load, read, write


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Even these small data sets go by way of the disk."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_limits, "STREAMED_BYTES", 1)
    for slow in ("matplotlib", "tensorboard"):
        monkeypatch.setitem(sys.modules, slow, None)


def mapped(path="out.replay"):
    return rc.ReplayBuffer.load(path, mmap=True, verify=True)


def save_steps(name, obs, length=10):
    count = len(obs)
    flags = {"reward": np.ones(count), "truncated": np.arange(count) % length == length - 1}
    np.savez(name, obs=obs, action=np.arange(count) % 3, **flags)
    return name


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--resize", "20", "18", "--split", "test"], {"resize": (20, 18), "split": "test"}),
        (["--co", "obs=observation.state"], {"columns": {"obs": "observation.state"}}),
    ],
)
def test_a_converted_data_set_has_every_step_as_it_is_read(tmp_path, capsys, flags, options):
    pytest.importorskip("av")
    robots.save_lerobot("set", "v3.0")
    assert main(["convert", "set", "out.replay/", *flags]) == 0
    expected, found = list(read("set", **options)), list(mapped().episodes())
    assert_same(found, expected, dtypes=True)
    assert [episode.has_final_obs for episode in found] == [False] * len(expected)
    output = capsys.readouterr().out
    assert output.startswith(
        f"Wrote {sum(map(len, expected))} steps in {len(expected)} episodes to out.replay"
    )
    assert output.count("bytes a step") == (0 if "columns" in options else 2)
    assert sorted(os.listdir(tmp_path)) == ["out.replay", "set"]


def test_the_layout_applies_and_a_last_step_is_kept_with_no_flag():
    np.savez("rows.npz", obs=np.arange(8.0), action=np.arange(8), reward=np.ones(8), trial=np.arange(8) // 4)
    assert main(["convert", "rows.npz", "out.replay", "--column", "episode_id=trial"]) == 0
    assert mapped().episode_table()["length"].tolist() == [4, 4]
    assert (
        main(["convert", "rows.npz", "b.replay", "--column", "episode_id=trial", "--layout", "dreamer"]) == 0
    )
    assert [episode.action.tolist() for episode in mapped("b.replay").episodes()] == [[1, 2, 3], [5, 6, 7]]


@pytest.mark.parametrize(
    ("flag", "compress"), [(None, True), ("fast", True), ("small", "small"), ("none", None)]
)
def test_cameras_are_compressed_as_asked(flag, compress):
    frames = np.zeros((40, 48, 48, 3), np.uint8)
    frames[np.arange(40), np.arange(40), 5] = 255
    save_steps("a.npz", frames, 40)
    assert main(["convert", "a.npz", "out.replay", *(["--compress", flag] if flag else [])]) == 0
    buffer = mapped()
    assert buffer.options["storage"] == ({"obs": rc.UInt8(compress=compress)} if compress else {})
    assert (buffer.stats()["bytes"]["obs"] < frames.nbytes / 3) == bool(compress)
    np.testing.assert_array_equal(buffer.get(buffer.keys()).data["obs"], frames)


@pytest.mark.parametrize(("axis", "channels"), [(0, 1), (-1, 1), (0, 3), (-1, 3)])
def test_stacked_frames_are_stored_once(axis, channels):
    noise = np.random.default_rng(0).integers(0, 256, (62, channels, 32, 32), np.uint8)
    stacks = np.concatenate([noise[:-2], noise[1:-1], noise[2:]], axis=1)
    stacks = stacks if axis == 0 else np.moveaxis(stacks, 1, -1).copy()
    assert main(["convert", save_steps("a.npz", stacks, 60), "out.replay"]) == 0
    buffer = mapped()
    assert buffer.options["storage"]["obs"].stack_axis == axis
    assert buffer.stats()["bytes"]["obs"] < 0.7 * stacks.nbytes
    np.testing.assert_array_equal(buffer.get(buffer.keys()).data["obs"], stacks)


def test_a_checkpoint_is_replaced_only_by_force_even_from_itself(capsys):
    write(make_episodes(), "a.json")
    Path("file.replay").touch()
    assert main(["convert", "a.json", "out.replay"]) == 0
    reader = mapped()
    for name in ("out.replay", "file.replay"):
        assert main(["convert", "out.replay", name, "--max-episode-steps", "1"]) == 1
        assert "Pass --force" in capsys.readouterr().err
        assert main(["convert", "out.replay", name, "--max-episode-steps", "1", "--force"]) == 0
        assert mapped(name).stats()["episodes"] == 15
    assert_same(reader.episodes(), make_episodes())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.json mine.replay --force", "a folder of other files"),
        ("a.json absent/out.replay", "its folder does not exist"),
        ("a.json memory://out.replay", "only to a local folder"),
        ("a.json out.npz --compress small", "ends in .replay"),
        ("a.json broken.json out.replay", "broken.json, line 1"),
        ("two.json out.replay", "Choose one with --policy-id"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(tmp_path, capsys, arguments, message):
    write(make_episodes(), "a.json")
    write([replace(episode, policy_id=str(i)) for i, episode in enumerate(make_episodes())], "two.json")
    Path("broken.json").write_text("{oops")
    Path("mine.replay").mkdir()
    Path("mine.replay/notes.txt").touch()
    before = sorted(tmp_path.rglob("*"))
    assert main(["convert", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("has_older", [False, True])
def test_a_failed_save_leaves_things_as_they_were(tmp_path, monkeypatch, capsys, fault, has_older):
    def fail(*_):
        raise fault

    write(make_episodes(), "a.json")
    if has_older:
        load(make_episodes([3])).save("out.replay")
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(Folder, "commit", fail)
    assert main(["convert", "a.json", "out.replay", "--force"]) in (1, 130)
    assert ("twice the result" if isinstance(fault, OSError) else "interrupted") in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


def test_what_a_killed_conversion_left_is_cleared_by_the_next(tmp_path):
    Path(".out.replay.partial").mkdir()
    Path(f".out.replay.partial/replaycore-{'0' * 16}.steps").write_text("half")
    write(make_episodes(), "a.json")
    assert main(["convert", "a.json", "out.replay"]) == 0
    assert sorted(os.listdir(tmp_path)) == ["a.json", "out.replay"]
    assert len(os.listdir("out.replay")) == 2


def test_scratch_files_lie_beside_the_result_and_not_in_the_usual_place(tmp_path, monkeypatch):
    save_steps("a.npz", np.zeros((40, 2)))
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert main(["convert", "a.npz", "out.replay"]) == main(["convert", "a.npz", "out.npz"]) == 0
    assert main(["clone", "a.npz", "--out", "deep/out", "--steps", "1"]) == 0
    assert_same(load(iter(make_episodes()), directory=tmp_path).episodes(), make_episodes())
    assert tempfile.tempdir == str(tmp_path / "absent")


def test_a_bad_directory_is_refused_before_the_data_is_read():
    with pytest.raises(FileNotFoundError, match="directory must be a writable folder"):
        load((pytest.fail("it was read") for _ in range(1)), directory="absent")


def cloned(data, *options):
    assert main(["clone", data, "--out", "clone", "--steps", "3", "--hidden", "4", *options]) == 0
    return Path("clone/saved_policy/weights.npz").read_bytes()


@pytest.mark.parametrize("options", [(), ("--network", "gru", "--sequence-length", "4")])
def test_a_checkpoint_is_cloned_where_it_lies_as_its_data_would_be(monkeypatch, options):
    save_steps("a.npz", np.random.default_rng(0).integers(0, 256, (60, 6, 6, 3), np.uint8))
    assert main(["convert", "a.npz", "out.replay"]) == 0
    expected = cloned("a.npz", *options)
    monkeypatch.setattr(_survey.Survey, "add", lambda *_: pytest.fail("it was copied"))
    assert cloned("out.replay", *options) == expected


def test_episodes_that_streams_have_mingled_are_cloned_whole():
    buffer, obs = rc.ReplayBuffer(100), np.random.default_rng(0).normal(size=(11, 3, 2))
    for t in range(10):
        buffer.add_batch(obs[t], np.arange(3), np.ones(3), obs[t + 1], np.full(3, t == 9), np.zeros(3, bool))
    buffer.save("replay")
    write(buffer, "a.npz")
    assert cloned("replay") == cloned("a.npz")


def test_a_buffer_that_has_wrapped_and_holds_named_tuples_is_converted_and_cloned(capsys):
    seen = collections.namedtuple("Seen", "arm camera")
    buffer, frames = rc.ReplayBuffer(25), np.arange(41, dtype=np.uint8).repeat(108).reshape(41, 6, 6, 3)
    obs = seen(np.arange(41.0), frames)
    before, after = (seen(*(leaf[rows] for leaf in obs)) for rows in (slice(-1), slice(1, None)))
    buffer.extend(before, np.arange(40) % 2, np.ones(40), after, np.arange(40) % 10 == 9, np.zeros(40, bool))
    buffer.save("replay")
    assert main(["convert", "replay", "out.replay"]) == 0
    assert "obs/camera [6, 6, 3]" in capsys.readouterr().out
    assert cloned("replay") == cloned("out.replay")
    assert capsys.readouterr().out.count("25 steps in 3 episodes (1 held out), mean return 8.3") == 2


@pytest.mark.filterwarnings("error")
def test_cloning_takes_several_policies_any_rewards_and_unfinished_episodes(capsys):
    first, second, third = make_episodes()
    unflagged = dict.fromkeys(("terminated", "truncated"), np.zeros(len(third), bool))
    episodes = [
        replace(first, policy_id="a", reward=np.r_[1e40, np.zeros(len(first) - 1)]),
        replace(second, policy_id="b", reward=np.r_[-1e40, np.zeros(len(second) - 1)]),
        replace(third, policy_id="b", reward=np.full(len(third), np.nan), **unflagged),
    ]
    write(episodes, "a.json")
    cloned("a.json")
    assert "15 steps in 3 episodes (1 held out), mean return 0.0" in capsys.readouterr().out


@pytest.mark.parametrize("command", [["inspect"], ["clone", "--out", "clone"]])
def test_a_changed_byte_of_a_mapped_checkpoint_is_noticed(capsys, command):
    assert main(["convert", save_steps("a.npz", np.zeros((40, 2))), "out.replay"]) == 0
    segment = next(Path("out.replay").glob("*.steps"))
    segment.write_bytes(segment.read_bytes()[:-1] + b"?")
    assert main([*command, "out.replay"]) == 1
    assert "checksum" in capsys.readouterr().err


STEPS, LENGTH, SHAPE = 1200, 50, (64, 80, 3)  # 18 MiB, which is more than a save holds at once


def save_noise(kind, steps):
    """Frames that cannot be compressed, in one file or store."""
    frames = np.resize(np.random.default_rng(0).integers(0, 256, (LENGTH, *SHAPE), np.uint8), (steps, *SHAPE))
    if kind == "zarr":
        root = Path(f"{steps}.zarr")
        arrays = {"data/img": frames, "data/action": np.zeros(steps)}
        for name, array in (arrays | {"meta/episode_ends": np.arange(LENGTH, steps + 1, LENGTH)}).items():
            (root / name).mkdir(parents=True)
            described = {"shape": array.shape, "chunks": (24, *array.shape[1:]), "dtype": array.dtype.str}
            (root / name / ".zarray").write_text(json.dumps({"zarr_format": 2, **described}))
            for index, chunk in enumerate(np.split(array, len(array) // 24)):
                chunk.tofile(root / name / (str(index) + ".0" * (array.ndim - 1)))
        return str(root)
    name = save_steps(f"{steps}.npz", frames, LENGTH)
    if kind == "h5":
        with np.load(name) as columns, h5py.File(f"{steps}.h5", "w") as file:
            file.update(columns)
    elif kind == "replay":
        assert main(["convert", name, f"{steps}.replay"]) == 0
    return f"{steps}.{kind}"


def compare_peaks(folder, command, *paths):
    """Memory that no file backs is noted whenever an episode, a batch or a part of a checkpoint goes by."""
    os.chdir(folder)
    sys.modules["matplotlib"] = sys.modules["tensorboard"] = None
    _limits.STREAMED_BYTES, clone._PROBE_STEPS, peaks = 4 * MIB, 64, []

    def watch(owner, name):
        call = getattr(owner, name)

        def watched(*arguments, **options):
            peaks[-1] = max(peaks[-1], status_bytes("RssAnon") + status_bytes("RssShmem"))
            return call(*arguments, **options)

        setattr(owner, name, watched)

    watch(rc.offline.Episode, "__len__")
    watch(Folder, "write_segment")
    watch(bc.Agent, "train")
    for path in paths:
        peaks.append(0)
        if command == "load":
            load(read(path), directory=".", keep_last_step=True).close()
        else:
            assert main(command.format(path).split()) == 0
    extra = 3 * STEPS * np.prod(SHAPE)
    assert 0 < peaks[1] < peaks[0] + extra / 3, [peak // MIB for peak in peaks]


@pytest.mark.linux(reason="it reads /proc")
@pytest.mark.parametrize(
    ("command", "kind"),
    [
        *(("convert {0} {0}.replay", kind) for kind in ("npz", "h5", "zarr")),
        ("load", "npz"),
        ("inspect {}", "replay"),
        *(("clone {} --out clone --steps 1 --hidden 2 --validation 0", kind) for kind in ("npz", "replay")),
    ],
)
def test_four_times_the_data_takes_no_more_memory(tmp_path, command, kind):
    run_alone(compare_peaks, str(tmp_path), command, *(save_noise(kind, n * STEPS) for n in (1, 4)))
