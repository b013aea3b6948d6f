"""LeRobot data sets, and the ways in which real ones bend the rules."""

import json
import shutil
import sys

import numpy as np
import pytest
import replaycore as rc
from offline import robots
from offline.robots import TOP, WRIST, assert_steps, save_lerobot
from replaycore._cli import main
from replaycore.offline import _limits, load, read
from replaycore.offline._formats import _video

pytest.importorskip("av")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def videos(root, key=TOP):
    return sorted(path for path in root.rglob("*.mp4") if key in path.parts)


def filmed(root, key=TOP):
    """Each episode's frames, as PyAV alone decodes them."""
    return np.split(
        np.concatenate(list(map(robots.decoded, videos(root, key)))), np.cumsum(robots.LENGTHS)[:-1]
    )


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
@pytest.mark.parametrize("kind", ["video", "image"])
def test_steps_frames_and_tasks(tmp_path, monkeypatch, version, kind):
    monkeypatch.setattr(_limits, "CHUNK_BYTES", 300)  # Episodes cross batches of rows.
    reader = read(save_lerobot(tmp_path, version, kind))
    assert (reader.tasks, reader.files) == (["push", "tirer à soi"], [str(tmp_path)])
    episodes = list(reader)
    assert_steps(episodes, ["state"])
    assert robots.ends(episodes) == ["terminated", "truncated", "terminated"]
    assert reader.formats == [f"LeRobot {version}"]
    for number, episode in enumerate(episodes):
        assert (episode.id, set(episode.extras["task_index"])) == (number, {number % 2})
        assert episode.reward.tolist() == list(range(len(episode)))
        for name, key in {"top": TOP, "wrist": WRIST}.items():
            expected = filmed(tmp_path, key)[number] if kind == "video" else robots.frames(number, key)
            np.testing.assert_array_equal(episode.obs["images"][name][:-1], expected, strict=True)
            assert np.abs(expected - robots.frames(number, key).astype(int)).max() < 8


@VERSIONS
def test_a_late_clock_and_no_frame_index_or_reward(tmp_path, version):
    def change(columns):
        kept = {name: column for name, column in columns.items() if name[:5] not in ("next.", "frame")}
        return kept | {
            "timestamp": columns["timestamp"].astype(float) + 1 / robots.FPS,
            "note": ["a"] * len(kept["action"]),
        }

    edit_info(save_lerobot(tmp_path, version, change=change), fps=10.0, total_episodes=99)
    episodes = list(read(tmp_path))
    assert robots.ends(episodes) == ["truncated"] * 3
    for episode, expected in zip(episodes, filmed(tmp_path), strict=True):
        np.testing.assert_array_equal(episode.obs["images"]["top"][:-1], expected)
        assert not episode.reward.any()


@VERSIONS
def test_rows_that_were_thinned_and_shuffled_find_their_frames_by_time(tmp_path, version):
    kept = [3, 0, 2]
    save_lerobot(
        tmp_path, version, change=lambda columns: {k: [v[i] for i in kept] for k, v in columns.items()}
    )
    with pytest.warns(UserWarning, match="frame_index skips|has 3 rows, but the metadata says 5") as caught:
        episodes = list(read(tmp_path))
    assert len(caught) == 2
    for episode, expected in zip(episodes, filmed(tmp_path), strict=True):
        np.testing.assert_array_equal(episode.obs["images"]["top"][:-1], expected[sorted(kept)])


@VERSIONS
@pytest.mark.parametrize("far", [0.2, 30])
def test_a_split_starts_within_a_video(tmp_path, monkeypatch, version, far):
    monkeypatch.setattr(_video, "_FAR", far)
    episodes = list(read(save_lerobot(tmp_path, version), split="test"))
    assert_steps(episodes, ["state"], numbers=(1, 2))
    np.testing.assert_array_equal(episodes[0].obs["images"]["top"][:-1], filmed(tmp_path)[1])
    with pytest.raises(ValueError, match="has no split 'valid'; found 'train', 'test'"):
        list(read(tmp_path, split="valid", on_bad_record="skip"))


@VERSIONS
def test_what_is_missing_is_a_warning(tmp_path, version):
    save_lerobot(tmp_path, version)
    for path in videos(tmp_path, WRIST):
        path.unlink()
    with pytest.warns(UserWarning, match="camera 'observation.images.wrist' has no videos"):
        assert [list(episode.obs["images"]) for episode in read(tmp_path)] == [["top"]] * 3
    columns = {"obs": {"state": "observation.state", "top": TOP}}
    videos(tmp_path)[-1].unlink()
    with pytest.warns(
        UserWarning, match="1 of the 3 episodes .* video of 'observation.images.top' is missing"
    ):
        assert_steps(list(read(tmp_path, columns=columns)), ["state"], numbers=(0, 1))
    last = max(tmp_path.glob("data/*/*"))
    last.rename(last.with_name("other.parquet"))
    with pytest.warns(
        UserWarning, match="their rows are missing. The first is episode 2|does not list"
    ) as caught:
        assert len(list(read(tmp_path, columns=columns))) == 2
    assert len(caught) == 2


@VERSIONS
@pytest.mark.parametrize("fault", ["short", "damaged", "playlist"])
def test_a_bad_video_is_a_bad_record(tmp_path, version, fault):
    path = videos(save_lerobot(tmp_path, version))[-1]
    if fault == "short":
        robots.save_video(path, robots.frames(2)[:4])
    elif fault == "playlist":
        shutil.copy(path, path.with_name("whole.mp4"))
        path.write_text("ffconcat version 1.0\nfile whole.mp4\n")
    else:
        path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=f"episode 2: videos/.*{path.name}: (it has|the video is damaged)"):
        list(read(tmp_path))
    with pytest.warns(UserWarning, match="skipped 1 bad record") as caught:
        assert len(load(tmp_path, on_bad_record="skip", keep_last_step=True)) == 12
    assert len(caught) == 1


@VERSIONS
def test_load_decodes_each_frame_once_and_shows_it(tmp_path, monkeypatch, capsys, version):
    save_lerobot(tmp_path, version)
    monkeypatch.setattr(_limits, "KEPT_BYTES", 0)
    advance, decoded = _video.Video._advance, []
    monkeypatch.setattr(
        _video.Video, "_advance", lambda video: (decoded.append(video.name), advance(video))[1]
    )
    data = next(load(tmp_path, keep_last_step=True, progress=True).epochs(18)).data
    assert len(decoded) == 2 * 18
    order = np.argsort(data["obs"]["state"][:, 2])
    np.testing.assert_array_equal(data["obs"]["images"]["top"][order], np.concatenate(filmed(tmp_path)))
    assert "Decoding" in capsys.readouterr().err


def test_memory_is_used_again_only_once_no_view_of_it_is_left(tmp_path):
    def address(frames):
        return frames.__array_interface__["data"][0]

    reader = read(save_lerobot(tmp_path, "v2.1"), split="test")
    first = next(reader).obs["images"]
    kept, freed = first["top"][0, ::2], address(first["wrist"])
    del first
    second = next(reader).obs["images"]
    assert address(second["wrist"]) == freed
    np.testing.assert_array_equal(kept, filmed(tmp_path)[1][0, ::2])
    np.testing.assert_array_equal(second["wrist"][:-1], filmed(tmp_path, WRIST)[2])


def test_only_videos_need_pyav(tmp_path, monkeypatch):
    save_lerobot(tmp_path, "v2.1")
    monkeypatch.setitem(sys.modules, "av", None)
    assert_steps(list(read(tmp_path, columns={"obs": "observation.state"})), [])
    with pytest.raises(ImportError, match=r"pip install '\.\[video\]'"):
        list(read(tmp_path, on_bad_record="skip"))


def test_depth_keeps_its_bits(tmp_path):
    depths = np.random.default_rng(0).integers(0, 4096, (18, 16, 24), np.uint16)
    for path, part in zip(videos(save_lerobot(tmp_path, "v3.0")), np.split(depths, [12]), strict=True):
        robots.save_video(path, part, "ffv1", ("gray12le", "gray12le"))
    found = np.concatenate([episode.obs["images"]["top"][:-1] for episode in read(tmp_path)])
    np.testing.assert_array_equal(found, depths[..., None], strict=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data_path": "../other/{episode_index}.parquet"}, "could lead out"),
        ({"video_path": "/elsewhere/{video_key}.mp4"}, "could lead out"),
        ({"features": {"../../top": {"dtype": "video"}}}, "could lead out"),
        ({"data_path": "{episode_index.__class__}"}, "not a plain template"),
        ({"data_path": "{episode_index:9999999999d}"}, "not a plain template"),
        ({"data_path": "{chunk}"}, "unknown field 'chunk'"),
        ({"codebase_version": "v1.6"}, "expected version v2.0, v2.1 or v3.0, got 'v1.6'"),
        ({"fps": "fast"}, "expected 'fps' to be float, got 'fast'"),
    ],
)
def test_bad_metadata_is_never_skipped(tmp_path, changes, cause):
    edit_info(save_lerobot(tmp_path, "v2.1", "image"), **{"features": {TOP: {"dtype": "video"}}} | changes)
    with pytest.raises(ValueError, match=cause):
        list(read(tmp_path, on_bad_record="skip"))


def test_other_names_and_parts(tmp_path):
    def change(columns):
        state = columns["observation.state"]
        parts = {
            "action.arm": columns["action"],
            "action.grip": columns["timestamp"],
            "observation.state.arm": state,
        }
        return {name: column for name, column in columns.items() if name != "action"} | parts

    episode = next(read(save_lerobot(tmp_path, "v3.0", "image", change)))
    assert (sorted(episode.obs), sorted(episode.action)) == (
        ["images", "state", "state.arm"],
        ["arm", "grip"],
    )
    with pytest.raises(ValueError, match="Pass the data set's root"):
        list(read(tmp_path / "data"))


def test_several_data_sets_share_one_list_of_tasks(tmp_path):
    save_lerobot(tmp_path / "a", "v2.1", "image", tasks=("push", "pull"))
    save_lerobot(tmp_path / "b", "v3.0", "image", tasks=("lift", "push"))
    reader = read(tmp_path)
    tasks = [reader.tasks[episode.extras["task_index"][0]] for episode in reader]
    assert tasks == ["push", "pull", "push", "lift", "push", "lift"]


def test_commands_and_mixes_take_it(tmp_path, capsys):
    root = str(save_lerobot(tmp_path / "set", "v3.0"))
    options = ["--resize", "8", "12", "--split", "test"]
    assert main(["inspect", root, "--json", *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["steps"], report["fields"]["obs/images/top"]["shape"]) == (13, [8, 12, 3])
    assert main(["convert", root, out := str(tmp_path / "out.npz"), "--keep-last-step", *options]) == 0
    assert [(len(e), e.obs["images"]["top"].shape[1:]) for e in read(out)] == [
        (7, (8, 12, 3)),
        (6, (8, 12, 3)),
    ]
    assert (
        main(
            [
                "clone",
                root,
                "--out",
                str(tmp_path / "policy"),
                "--steps",
                "2",
                "--column",
                "obs=observation.state",
                "--split",
                "test",
            ]
        )
        == 0
    )
    assert rc.MixedInput({root: 1.0}).sample(4).data["obs"]["images"]["wrist"].shape == (4, 16, 24, 3)
