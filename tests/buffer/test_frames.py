"""What `compress="small"` and colour stacks cost, and that every way of reading them gives the same bytes."""

import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import replaycore as rc
from pictures import LAYOUTS, picture, stack
from public_data import DATA

SHAPE = (30, 41)


def filled(values, storage, size=20_000, **options):
    """One run of steps through `values`. Its size gives it chunks of the usual length."""
    buffer, count = rc.ReplayBuffer(size, storage={"obs": storage}, **options), len(values) - 1
    buffer.extend(values[:-1], np.arange(count), np.zeros(count), values[1:], False, False)
    return buffer


def check(buffer, values):
    data = buffer.get(buffer.keys()).data
    assert np.array_equal(data["obs"], values[data["action"]])
    assert np.array_equal(data["next_obs"], values[data["action"] + 1])
    return data["action"].tolist()


def bytes_a_step(values, **storage):
    buffer = filled(values, rc.UInt8(**storage))
    assert len(check(buffer, values)) == len(values) - 1
    return buffer.stats()["bytes"]["obs"] / len(values)


def stacks(layout, count=200, **options):
    return np.array([stack(layout, step, shape=SHAPE, **options) for step in range(count)])


@pytest.fixture(scope="module")
def panning():
    return stacks("(H, W, 9)")


def test_small_follows_a_camera_that_pans():
    values = np.array([picture(step, SHAPE) for step in range(200)])
    assert bytes_a_step(values) > 0.9 * values[0].size
    assert bytes_a_step(values, compress="small") < 0.3 * values[0].size


def test_small_keeps_noise_raw_and_recovers_after_it():
    noise = np.random.default_rng(0).integers(0, 256, (100, *SHAPE, 3), np.uint8)
    assert bytes_a_step(noise, compress="small") == noise[0].size + 10
    later = np.array([picture(step, SHAPE) for step in range(100)])
    assert bytes_a_step(np.concatenate([noise, later]), compress="small") < 0.7 * noise[0].size


@pytest.mark.parametrize(
    ("name", "most"), [("dmc_walker_walk", 7500), ("carracing", 3300), ("crafter", 3000)]
)
def test_small_on_real_frames(name, most):
    if not (recording := DATA / "frames" / f"{name}.npz").exists():
        pytest.skip("set REPLAYCORE_TEST_DATA to the public data sets")
    assert bytes_a_step(np.load(recording)["frames"], compress="small") < most - 150


@pytest.mark.parametrize("compress", [False, True, "small"])
@pytest.mark.parametrize(("layout", "like"), [("(9, H, W)", "(3, 3, H, W)"), ("(H, W, 9)", "(3, H, W, 3)")])
def test_channel_stacks_cost_what_stacks_of_pictures_do(layout, like, compress):
    ours, best = (
        bytes_a_step(
            stacks(each, pan=int(compress == "small")), stack_axis=LAYOUTS[each][1], compress=compress
        )
        for each in (layout, like)
    )
    # A record has six more references, which may bring on one more chunk and its first picture.
    assert ours <= 1.02 * best + 36 + picture(0, SHAPE).size / 200


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "slides", [[1], [3], [2], [3] * 70 + [1] * 130, [1] * 20 + [3], [1] * 99 + [3] * 101, [3, 3, 1], [6, 3]]
)
def test_a_stack_shares_its_frames_however_it_slides(slides, axis):
    rng = np.random.default_rng(0)
    starts = np.cumsum(np.resize(slides, 200))
    frames = rng.integers(0, 256, (starts[-1] + 12, 20, 50), np.uint8)
    values = np.array([np.moveaxis(frames[start : start + 12], 0, axis) for start in starts])
    assert bytes_a_step(values, stack_axis=axis) < 1.2 * frames.size / len(values)


@pytest.mark.parametrize("compress", [True, "small"])
def test_stats_count_the_bytes_that_a_checkpoint_has(compress, panning, tmp_path):
    buffer = filled(panning, rc.UInt8(stack_axis=-1, compress=compress))
    buffer.save(tmp_path)
    flags = 4 * len(panning)
    saved = sum(path.stat().st_size for path in tmp_path.glob("*.steps"))
    assert sum(buffer.stats()["bytes"].values()) + flags == saved


def test_max_bytes_holds_more_small_frames(panning):
    kept = {}
    for compress in (True, "small"):
        buffer = rc.ReplayBuffer(
            20_000, storage={"obs": rc.UInt8(stack_axis=-1, compress=compress)}, max_bytes=2**17
        )
        for step in range(len(panning) - 1):
            buffer.add(panning[step], step, 0, panning[step + 1], False, False)
            assert buffer.nbytes <= 2**17
        kept[compress] = check(buffer, panning)
        assert kept[compress] == list(range(kept[compress][0], len(panning) - 1))
    assert 2 * len(kept[True]) < len(kept["small"]) < len(panning) - 1


@pytest.mark.parametrize("way", ["load", "pickle", "mmap"])
def test_small_frames_are_saved_and_the_run_goes_on(way, panning, tmp_path):
    buffer = filled(panning[:101], rc.UInt8(stack_axis=-1, compress="small"))
    buffer.save(tmp_path)
    copy = (
        pickle.loads(pickle.dumps(buffer))
        if way == "pickle"
        else rc.ReplayBuffer.load(tmp_path, mmap=way == "mmap")
    )
    assert copy.options["storage"]["obs"].compress == "small"
    assert check(copy, panning) == list(range(100))
    if way != "mmap":
        for each in (buffer, copy):
            each.extend(panning[100:-1], np.arange(100, 199), np.zeros(99), panning[101:], False, False)
        assert check(copy, panning) == list(range(199))
        assert copy.stats()["episodes"] == 1
        assert copy.stats()["bytes"]["obs"] < 1.1 * buffer.stats()["bytes"]["obs"]


def test_views_and_episodes_read_small_frames(panning):
    buffer = filled(panning, rc.UInt8(stack_axis=-1, compress="small"), seed=0)
    offsets = [-40, -1, 0, 0, 1, 2, 30]
    data = buffer.view({"obs": offsets, "action": 0}, edge="repeat").sample(50).data
    assert np.array_equal(
        data["obs"], panning[np.clip(data["action"][:, None] + offsets, 0, len(panning) - 1)]
    )
    (episode,) = buffer.episodes()
    assert np.array_equal(episode.obs, panning)


def _write(buffer):
    values = stacks("(H, W, 9)", 60)
    for step in list(range(59)) * 10:
        buffer.add(values[step], step, 0, values[step + 1], step == 58, False)


@pytest.mark.linux(reason="shared buffers")
def test_another_process_overwrites_small_frames_while_they_are_sampled(panning):
    with filled(panning[:30], rc.UInt8(stack_axis=-1, compress="small"), 25, shared=True) as buffer:
        writer = multiprocessing.get_context("spawn").Process(target=_write, args=(buffer,))
        writer.start()
        while writer.is_alive():
            data = buffer.sample(16).data
            assert np.array_equal(data["obs"], panning[data["action"]])
        assert writer.exitcode == 0
        assert check(buffer, panning) == list(range(34, 59))


def test_the_portable_code_stores_and_reads_the_same_bytes(panning, tmp_path):
    np.save(tmp_path / "values.npy", panning)
    filled(panning, rc.UInt8(stack_axis=-1, compress="small")).save(tmp_path / "ours")
    script = """if True:
        import numpy as np, replaycore as rc
        values, ours = np.load("values.npy"), rc.ReplayBuffer.load("ours")
        data = ours.get(ours.keys()).data
        assert np.array_equal(data["obs"], values[:-1])
        copy = rc.ReplayBuffer(**ours.options)
        copy.extend(values[:-1], data["action"], data["reward"], values[1:], False, False)
        copy.save("portable")"""
    environment = os.environ | {"REPLAYCORE_PORTABLE": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    ours, portable = (next((tmp_path / name).glob("*.steps")).read_bytes() for name in ("ours", "portable"))
    assert ours == portable


@pytest.mark.parametrize("compress", ["Small", "zstd", "", b"small", 1, None])
def test_compress_takes_nothing_else(compress):
    with pytest.raises(TypeError, match=r"UInt8: compress must be True, False or 'small', got"):
        rc.UInt8(compress=compress)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_batch_that_overflows_the_cache_has_the_rows_of_small_ones(axis):
    frames = np.random.default_rng(0).integers(256, size=(54, 81, 83), dtype=np.uint8)
    stacks = np.moveaxis(frames[np.arange(51)[:, None] + np.arange(4)], 1, 1 if axis == 0 else -1)
    buffer, steps = rc.ReplayBuffer(50, storage={"obs": rc.UInt8(stack_axis=axis)}), np.arange(50)
    buffer.extend(stacks[:-1], steps, steps, stacks[1:], False, steps == 49)
    data = buffer.sample(600).data
    assert np.array_equal(data["obs"], stacks[data["action"]])
    assert np.array_equal(data["next_obs"], stacks[data["action"] + 1])
    data = buffer.view({"obs": [-1, 0], "action": 0}, edge="zeros").sample(600).data
    padded = np.concatenate([np.zeros_like(stacks[:1]), stacks])
    assert np.array_equal(data["obs"], padded[data["action"][:, None] + [0, 1]])
