"""`directory=`: the steps are on a disk, and all else is as in memory."""

import copy
import errno
import multiprocessing
import os
import pickle
import random
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import replaycore as rc
from buffer_model import Driver, Frames, Nested, assert_same
from checkpoints.support import add_steps, checked_steps
from disk.support import Worker, drawn_keys, go_to_disk, reprioritise, scratch_files
from memory.support import MIB, check_rows, rows, run_alone, status_bytes
from replaycore._store import addresses
from replaycore.selectors import Fifo, MaxHeap, Prioritized, Uniform
from views.model import STORAGE, Model, check_episodes, check_view, random_view

pytestmark = [
    pytest.mark.linux(reason="it looks in /proc"),
    pytest.mark.filterwarnings("ignore:most windows are cut short"),
]


@pytest.mark.parametrize("is_cold", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"sampler": Prioritized(0.7), "n_step": 3, "kind": Nested()},
        {"sequence_length": 5, "period": 2, "kind": Frames((21, 21), 4)},
        {"sampler": MaxHeap(), "remover": Uniform(), "max_times_sampled": 2},
        {"sampler": Fifo(), "max_times_sampled": 1, "kind": Frames(bounds=(-1.0, 1.0))},
        {"kind": Frames((70, 67), change=1), "buffer_options": {"max_bytes": 300_000}},
        {"buffer_options": {"shared": True, "mutable": ["reward", "obs"]}},
    ],
)
def test_it_agrees_with_the_model(tmp_path, options, is_cold):
    buffer_options = {"directory": tmp_path, **options.get("buffer_options", {})}
    driver = Driver(1, 80, **{**options, "buffer_options": buffer_options})
    if buffer_options.get("shared"):  # It would wait for ever where the model expects a refusal.
        driver.extend(), driver.end_episode()
    for _ in range(20):
        if is_cold:
            go_to_disk(tmp_path)
        driver.run(8, clears=not buffer_options.get("shared"))
    assert driver.rows_checked > 100


@pytest.mark.parametrize("seed", range(6))
def test_views_that_read_ahead_agree_with_the_model(tmp_path, seed):
    rng = random.Random(seed)
    model = Model(rc.ReplayBuffer(90, n_step=1 + seed % 3, storage=STORAGE, directory=tmp_path))
    checked = 0
    for _ in range(6):
        model.play(rng, 15)
        go_to_disk(tmp_path)
        check_episodes(model)
        reads, options = random_view(rng, model, 6)
        go_to_disk(tmp_path)
        checked += check_view(model, reads, **options)
    assert checked > 0


def test_the_draws_are_those_of_a_buffer_in_memory(tmp_path):
    buffers = [add_steps(rc.ReplayBuffer(500, seed=3, directory=d), 0, 700) for d in (None, tmp_path)]
    goal = {"obs": [-1, 0], "goal": rc.views.Read("obs", rc.views.Anywhere())}
    for draw in (lambda buffer: buffer.sample(300), lambda buffer: buffer.view(goal).sample(300)):
        go_to_disk(tmp_path)
        assert_same(*(tuple(draw(buffer)) for buffer in buffers))


def fill_and_measure(directory):
    before = status_bytes("RssAnon") + status_bytes("RssShmem")
    buffer = rc.ReplayBuffer(4000, directory=directory)
    for first in range(0, 4000, 50):
        buffer.extend(*rows(50, 2**15, first))
    check_rows(buffer)
    assert buffer.nbytes > 4000 * 2**15
    on_tmpfs = subprocess.check_output(["stat", "-f", "-c%T", directory]) == b"tmpfs\n"
    grown = status_bytes("RssAnon") + (0 if on_tmpfs else status_bytes("RssShmem")) - before
    assert grown < buffer.nbytes / 10
    (file,) = scratch_files(directory)
    assert 512 * file.st_blocks >= 4000 * 2**15
    buffer.clear()
    assert on_tmpfs or 512 * scratch_files(directory)[0].st_blocks < 32 * MIB
    buffer.close()
    assert not scratch_files(directory)


def test_steps_take_disk_and_not_memory_and_give_it_back(tmp_path):
    run_alone(fill_and_measure, str(tmp_path))


def test_nothing_is_there_while_it_runs_or_after_a_kill(tmp_path):
    program = f"""import os, replaycore as rc
buffer = rc.ReplayBuffer(9, directory={str(tmp_path)!r})
buffer.add(0, 0, 0, 1, False, False)
assert not os.listdir({str(tmp_path)!r})
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("directory", "error"),
    [("missing", FileNotFoundError), ("file", NotADirectoryError), ("", ValueError), (3, TypeError)],
)
def test_a_bad_directory_is_named(tmp_path, monkeypatch, directory, error):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(error, match="directory must"):
        rc.ReplayBuffer(9, directory=directory)


def test_a_checkpoint_does_not_name_it_and_any_can_be_loaded_into_one(tmp_path):
    buffer = add_steps(rc.ReplayBuffer(50, directory=tmp_path), 0, 70)
    assert buffer.options["directory"] == str(tmp_path)
    buffer.save(tmp_path / "saved")
    buffer.close()
    loaded = rc.ReplayBuffer.load(tmp_path / "saved")
    assert "directory" not in loaded.options
    assert not scratch_files(tmp_path)
    on_disk = rc.ReplayBuffer.load(tmp_path / "saved", directory=tmp_path)
    assert len(scratch_files(tmp_path)) == 1
    assert checked_steps(loaded) == checked_steps(on_disk) == list(range(20, 70))
    assert checked_steps(add_steps(on_disk, 70, 75)) == list(range(25, 75))


def test_a_pickle_is_a_copy_that_needs_no_directory(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    buffer = add_steps(rc.ReplayBuffer(50, directory=folder), 0, 9)
    twin, stored = copy.deepcopy(buffer), pickle.dumps(buffer)
    assert twin.options == buffer.options
    add_steps(twin, 9, 12)
    assert (len(buffer), len(twin)) == (9, 12)
    folder.rmdir()
    loaded = pickle.loads(stored)
    assert checked_steps(loaded) == list(range(9))
    assert "directory" not in loaded.options


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_samples_the_buffer_as_it_is_overwritten(tmp_path, method):
    buffer, twin = (add_steps(rc.ReplayBuffer(300, seed=1, directory=d), 0, 300) for d in (tmp_path, None))
    with Worker(method, buffer) as worker:
        assert worker(checked_steps) == list(range(300))
        assert worker(drawn_keys) != worker(drawn_keys)
        if method == "fork":  # Sending it takes a seed from the buffer.
            assert drawn_keys(buffer) == drawn_keys(twin)
        add_steps(buffer, 300, 20_000)
        assert worker(checked_steps) == list(range(19_700, 20_000))
        for change in [(add_steps, 0, 1), (reprioritise, 2)]:
            with pytest.raises(RuntimeError, match=r"only be sampled here.*shared=True"):
                worker(*change)
        buffer.close()
        assert len(worker(checked_steps)) == 300


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_shared_one_takes_any_process_s_steps(tmp_path, method):
    buffer = rc.ReplayBuffer(30_000, directory=tmp_path, shared=True)
    with Worker(method, buffer) as worker:
        assert worker(add_steps, 0, 20_000).options == buffer.options
        assert (
            checked_steps(add_steps(buffer, 20_000, 25_000)) == worker(checked_steps) == list(range(25_000))
        )


def made_in(directory):
    return add_steps(rc.ReplayBuffer(50, directory=directory), 0, 9)


def test_a_worker_s_result_outlives_it(tmp_path):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        buffer = pool.apply(made_in, (tmp_path,))
    assert checked_steps(add_steps(buffer, 9, 11)) == list(range(11))


def test_without_shared_memory_a_forked_child_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(addresses, "CAN_SHARE", False)
    buffer = made_in(tmp_path)
    with Worker("fork", buffer) as worker, pytest.raises(rc.ReverbError, match="only on Linux"):
        worker(drawn_keys)
    assert checked_steps(buffer) == list(range(9))


def test_an_empty_one_does_not_wait(tmp_path):
    with pytest.raises(rc.DeadlineExceededError):
        rc.ReplayBuffer(9, directory=tmp_path).sample(1)


def fill_until_refused(directory, expected):
    buffer = rc.ReplayBuffer(10**6, directory=directory)
    size = 30_000
    with pytest.raises(OSError, match="add: no room for more steps") as raised:  # noqa: PT012
        for step in range(10**4):
            buffer.add(*(column[0] for column in rows(1, size, step)))
    assert raised.value.errno == expected
    assert len(buffer) == step > 300
    with pytest.raises(OSError, match="no room") as raised:
        buffer.extend(*rows(2000, size, step))
    assert len(buffer) == step + raised.value.rows_stored
    for batch in buffer.epochs(100, num_epochs=1):
        assert (batch.data["action"].astype(np.uint8) == batch.data["obs"].T).all()
    return buffer


def fill_a_file_system(directory):
    ballast = os.path.join(directory, "ballast")
    with open(ballast, "wb") as file:
        file.write(bytes(16 * MIB))
    buffer = fill_until_refused(directory, errno.ENOSPC)
    with pytest.raises(OSError, match="No space"), open(ballast, "ab", buffering=0) as file:  # noqa: PT012
        while True:
            file.write(bytes(4096))
    os.sync()
    held = len(buffer)
    buffer.update_priorities(buffer.keys(), np.ones(held))
    check_rows(buffer)
    os.unlink(ballast)
    os.sync()
    buffer.extend(*rows(100, 30_000, held))
    check_rows(buffer)
    buffer.clear()
    buffer.extend(*rows(held, 30_000))
    check_rows(buffer)


@pytest.mark.parametrize("kind", ["tmpfs", "ext4", "ext2"])
def test_a_full_disk_is_an_error_and_the_buffer_goes_on(tmp_path, kind):
    """On a real file system, in a mount namespace of its own. ext2 cannot reserve room without writing."""
    (folder := tmp_path / "small").mkdir()
    mount = 'mount -t tmpfs -o size=48m none "$0"'
    if kind != "tmpfs":
        mount = f'mkfs.{kind} -qF -b 4096 -m 0 "$0.image" 56m >/dev/null && mount -o loop "$0.image" "$0"'
    apart = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"]), "sh", "-c"]
    try:
        subprocess.run([*apart, mount, folder], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this user cannot mount a {kind} here")
    run_alone(fill_a_file_system, str(folder), through=[*apart, mount + ' && exec "$@"', folder])


def fill_under_a_limit(directory):
    resource.setrlimit(resource.RLIMIT_FSIZE, (200 * MIB, 200 * MIB))
    check_rows(fill_until_refused(directory, errno.EFBIG))


def test_a_limit_on_file_size_is_an_error_too(tmp_path):
    run_alone(fill_under_a_limit, str(tmp_path))
