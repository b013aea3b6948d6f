"""`load(mmap=True)` gives the rows that `load` gives, from the checkpoint's own pages."""

import copy
import os
import pickle
import random
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import replaycore as rc
from buffer_model import Driver, Frames, Nested, assert_same, contents
from checkpoints.support import INDEX, add_steps, checked_steps, files_of, join_index, split_index
from disk.support import Worker, drawn_keys, drop_from_cache, reprioritise
from memory.support import check_rows, rows, run_alone, status_bytes
from replaycore._store import segments
from replaycore.selectors import Fifo, MaxHeap, Prioritized, Uniform
from views.model import STORAGE, Model, check_episodes, check_view, random_view

pytestmark = pytest.mark.filterwarnings("ignore:most windows are cut short")
needs_linux = pytest.mark.linux(reason="it uses /proc, fork or the page cache")
FIXTURES = Path(__file__).parents[1] / "checkpoints" / "fixtures"


def mapped(folder, **options):
    if hasattr(os, "posix_fadvise"):
        drop_from_cache(folder.iterdir())
    return rc.ReplayBuffer.load(folder, mmap=True, **options)


def saved_steps(folder, count=300, **options):
    add_steps(rc.ReplayBuffer(count, seed=1, **options), 0, count).save(folder)
    return folder


def assert_alike(first, second):
    assert (first.options, first.signature, len(first)) == (second.options, second.signature, len(second))
    assert first.stats() == second.stats()
    assert_same(*(tuple(each.get(each.keys())) for each in (first, second)))


@pytest.mark.parametrize(
    "mutable", [None, ["reward"], ["extras"], ["action", "reward"], ["obs", "action", "extras", "reward"]]
)
@pytest.mark.parametrize(
    "options",
    [
        {"sampler": Prioritized(0.7), "n_step": 3, "kind": Nested()},
        {"sequence_length": 5, "period": 2, "kind": Frames((21, 21), 4)},
        {"sampler": MaxHeap(), "remover": Uniform(), "max_times_sampled": 2},
        {"sampler": Fifo(), "max_times_sampled": 1},
        {"n_step": 2},
    ],
)
def test_it_agrees_with_the_model_and_so_do_its_copies(tmp_path, options, mutable):
    if mutable and "kind" in options:
        mutable = [path for path in mutable if path != "obs"]
    driver = Driver(2, 70, **options, buffer_options={"mutable": mutable})
    for _ in range(20):
        driver.extend(), driver.add_batch()
    driver.buffer.save(tmp_path / "first")
    driver.buffer = mapped(tmp_path / "first")
    assert_alike(driver.buffer, rc.ReplayBuffer.load(tmp_path / "first"))
    for _ in range(2):
        driver.check_contents()
        for _ in range(4):
            driver.sample(), driver.update()
        driver.buffer = pickle.loads(pickle.dumps(driver.buffer))
    driver.buffer.save(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    driver.buffer = rc.ReplayBuffer.load(tmp_path / "second")
    driver.run(30, clears=False)


@pytest.mark.parametrize("seed", range(8))
def test_views_and_episodes(tmp_path, seed):
    rng = random.Random(seed)
    options = {"storage": STORAGE} if seed % 2 else {"mutable": ["reward", "action"]}
    model = Model(rc.ReplayBuffer(120, n_step=1 + seed % 3, **options))
    model.play(rng, 70)
    model.buffer.save(tmp_path)
    checked = 0
    for _ in range(5):
        model.buffer = mapped(tmp_path)
        reads, options = random_view(rng, model, 6)
        checked += check_view(model, reads, **options)
    check_episodes(model)
    assert checked > 0


def test_edited_values_and_vector_rewards(tmp_path):
    buffer = rc.ReplayBuffer(500, n_step=2, gamma=0.5, mutable=["reward"])
    steps = np.arange(400)
    buffer.extend(steps, steps, np.ones((400, 3)), steps + 1, False, steps % 50 == 49)
    buffer.update(buffer.keys(), {"reward": np.arange(1200).reshape(400, 3)})
    buffer.save(tmp_path)
    assert_alike(mapped(tmp_path), buffer)
    assert_same(mapped(tmp_path).episode_table(), buffer.episode_table())


@pytest.mark.parametrize(
    "folder",
    [path.parent for path in sorted(FIXTURES.glob(f"*/*/{INDEX}")) if b'{\\"buffer' in path.read_bytes()],
    ids=lambda folder: f"{folder.parent.name} {folder.name}",
)
def test_every_stored_version(tmp_path, folder):
    before = files_of(folder)
    buffer, loaded = rc.ReplayBuffer.load(folder, mmap=True, verify=True), rc.ReplayBuffer.load(folder)
    assert_alike(buffer, loaded)
    assert_alike(copy.deepcopy(buffer), loaded)
    assert_same(tuple(buffer.sample(20)), tuple(loaded.sample(20)))
    buffer.save(tmp_path)
    assert_alike(rc.ReplayBuffer.load(tmp_path), loaded)
    assert files_of(folder) == before


def test_a_copy_of_version_1_shows_no_old_bytes(tmp_path):
    folder = FIXTURES / "v1" / "wrapped"
    rc.ReplayBuffer.load(folder, mmap=True).save(tmp_path)
    loaded = [rc.ReplayBuffer.load(each, mutable=["action", "reward"]) for each in (folder, tmp_path)]
    views = [each.view({"action": range(3), "reward": range(3)}, edge="cross") for each in loaded]
    assert_same(*(view.get(loaded[0].keys(), skip_missing=True).data for view in views))


def test_it_takes_no_steps_and_no_edits(tmp_path):
    buffer = mapped(saved_steps(tmp_path, mutable=["reward"]))
    step, keys = rows(1, 256), buffer.keys()[:1]
    changes = [
        lambda: buffer.add(*(column[0] for column in step)),
        lambda: buffer.extend(*step),
        lambda: buffer.add_batch(*step),
        lambda: buffer.add_episode(next(buffer.episodes())),
        lambda: buffer.stream().extend(*step),
        lambda: buffer.update(keys, {"reward": [1.0]}),
        lambda: buffer.view({"reward": 0}).update(keys, {"reward": [1.0]}),
        buffer.end_episode,
        buffer.clear,
    ]
    for change in changes:
        with pytest.raises(RuntimeError, match="Load it without mmap"):
            change()
    assert checked_steps(buffer) == list(range(300))


def test_an_empty_checkpoint(tmp_path):
    rc.ReplayBuffer(5).save(tmp_path)
    buffer = pickle.loads(pickle.dumps(mapped(tmp_path)))
    with pytest.raises(RuntimeError, match="without mmap"):
        buffer.add(0, 0, 0, 1, False, False)
    assert (len(buffer), buffer.signature) == (0, None)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"directory": "."}, ValueError, "leave out directory"),
        ({"mutable": ["reward"]}, ValueError, "leave out mutable"),
        ({"verify": "yes"}, TypeError, "verify"),
    ],
)
def test_options_that_contradict_it(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        mapped(saved_steps(tmp_path), **options)


def test_opening_checks_sizes_and_verify_or_a_copy_checks_every_byte(tmp_path):
    (segment,) = saved_steps(tmp_path / "first").glob("*.steps")
    whole = segment.read_bytes()
    segment.write_bytes(whole[:-1])
    with pytest.raises(ValueError, match="should have"):
        mapped(tmp_path / "first")
    segment.write_bytes(whole[:99] + bytes([whole[99] ^ 1]) + whole[100:])
    with pytest.raises(ValueError, match="fails its checksum"):
        mapped(tmp_path / "first", verify=True)
    buffer = mapped(tmp_path / "first")
    with pytest.raises(ValueError, match="fails its checksum"):
        buffer.save(tmp_path / "first")
    segment.unlink()
    with pytest.raises(ValueError, match="fails its checksum"):
        buffer.save(tmp_path / "second")
    with pytest.raises(ValueError, match="is missing"):
        mapped(tmp_path / "first")


@needs_linux
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_saving_over_it_disturbs_neither_it_nor_its_later_workers(tmp_path, method):
    buffer = mapped(saved_steps(tmp_path))
    (segment,) = tmp_path.glob("*.steps")
    other = add_steps(rc.ReplayBuffer(50), 1000, 1050)
    other.save(tmp_path)
    assert checked_steps(mapped(tmp_path)) == list(range(1000, 1050))
    with Worker(method, buffer) as worker:
        assert worker(checked_steps) == checked_steps(buffer) == list(range(300))
        assert worker(drawn_keys) != drawn_keys(buffer)
    stored = pickle.dumps(buffer)
    assert len(stored) < 300 * 100
    buffer.close()
    other.save(tmp_path)
    assert not segment.exists()
    with pytest.raises(ValueError, match="is missing"):
        pickle.loads(stored)


def test_it_outlives_its_folder_and_can_be_saved_to_its_own(tmp_path):
    buffer = mapped(saved_steps(tmp_path / "first", sampler=Prioritized(1)))
    reprioritise(buffer, 7)
    buffer.save(tmp_path / "first")
    assert set(contents(rc.ReplayBuffer.load(tmp_path / "first")).info.priority) == {7}
    shutil.rmtree(tmp_path / "first")
    buffer.save(tmp_path / "second")
    assert checked_steps(rc.ReplayBuffer.load(tmp_path / "second")) == list(range(300))


@needs_linux
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_shared_priorities(tmp_path, method):
    buffer = mapped(saved_steps(tmp_path, sampler=Prioritized(1), mutable=["reward"]), shared=True)
    with Worker(method, buffer) as worker:
        assert worker(reprioritise, 5) == 300
        assert set(buffer.sample(9).info.priority) == {5}
        assert worker(checked_steps) == list(range(300))
        with pytest.raises(RuntimeError, match="without mmap"):
            worker(add_steps, 0, 1)


@needs_linux
@pytest.mark.parametrize("on_disk", ["mapped", "directory"])
def test_in_a_mix_and_a_data_loader(tmp_path, on_disk):
    torch = pytest.importorskip("torch")
    from replaycore.integrations.torch import Dataset

    options = {"mmap": True} if on_disk == "mapped" else {"directory": tmp_path}
    buffer = rc.ReplayBuffer.load(saved_steps(tmp_path / "saved"), **options)
    mix = rc.MixedInput({buffer: 0.5, add_steps(rc.ReplayBuffer(50), 1000, 1050): 0.5})
    assert np.sum(mix.sample(20).data["action"] < 300) == 10
    passes = Dataset(buffer.view({"action": [0, 1]}, edge="fit").epochs(32, num_epochs=1))
    loader = torch.utils.data.DataLoader(passes, batch_size=None, num_workers=2)
    pairs = torch.cat([batch.data["action"] for batch in loader])
    assert sorted(pairs.tolist()) == [[step, step + 1] for step in range(299)]


def open_and_measure(folder):
    before = status_bytes("RssAnon"), status_bytes("RssFile")
    buffer = rc.ReplayBuffer.load(folder, mmap=True)
    data = 2000 * 2**15
    assert status_bytes("RssFile") - before[1] < data / 10
    for _ in range(40):
        check_rows(buffer)
    assert max(buffer.nbytes, status_bytes("RssAnon") - before[0] - 2 * 64 * 2**15) < data / 10


@needs_linux
def test_opening_reads_no_step_and_sampling_keeps_none(tmp_path):
    buffer = rc.ReplayBuffer(2000)
    buffer.extend(*rows(2000, 2**15))
    buffer.save(tmp_path)
    run_alone(open_and_measure, str(tmp_path))


def test_segments_grow_with_the_buffer_and_are_written_and_read_in_parts(tmp_path, monkeypatch):
    grouped = segments.grouped
    monkeypatch.setattr(segments, "PART_BYTES", 4096)
    monkeypatch.setattr(segments, "READ_BYTES", 4096)
    monkeypatch.setattr(
        segments, "grouped", lambda numbers, starts, size=4096: grouped(numbers, starts, size)
    )
    monkeypatch.setattr("replaycore._store.saving._USUAL_SEGMENTS", 4)
    buffer = add_steps(rc.ReplayBuffer(3000), 0, 3000)
    buffer.save(tmp_path)
    assert len(list(tmp_path.glob("*.steps"))) in (4, 5)
    add_steps(buffer, 3000, 3300).save(tmp_path)  # The first segment now starts with dead pieces.
    for loaded in (rc.ReplayBuffer.load(tmp_path), mapped(tmp_path, verify=True)):
        assert checked_steps(loaded) == list(range(300, 3300))


@needs_linux
def test_steps_beyond_the_first_terabyte(tmp_path):
    """Sparse files come first, in which no chunk lies."""
    manifest, body = split_index((saved_steps(tmp_path) / INDEX).read_bytes())
    empty = [
        {"name": f"replaycore-{i:016x}.steps", "bytes": 2**32 - 2**23, "stamp": None} for i in range(300)
    ]
    for segment in empty:
        with (tmp_path / segment["name"]).open("wb") as file:
            file.truncate(segment["bytes"])
    body = bytearray(body)
    for chunk in range(manifest["chunks"]):
        struct.pack_into("<Q", body, 32 * manifest["chunks"] + 16 * chunk, len(empty))
    (tmp_path / INDEX).write_bytes(join_index(manifest | {"segments": empty + manifest["segments"]}, body))
    buffer = rc.ReplayBuffer.load(tmp_path, mmap=True)
    for segment in empty:
        (tmp_path / segment["name"]).unlink()
    assert checked_steps(buffer) == list(range(300))
    actions = buffer.view({"action": [0, 1]}, edge="fit").sample(99).data["action"]
    assert np.array_equal(actions[:, 0] + 1, actions[:, 1])
