"""W9: camera frames on a disk, with the page cache warm and with it dropped."""

import ctypes
import mmap
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, per_call, resident_bytes, seconds
from benchmarks.workloads._vectors import ACTION

IMAGE, EPISODE, EPISODES = (96, 96, 3), 1024, 354  # 10 GB
SHAPES = {"windows": (16, 64), "frames": (256, 1)}  # rows, and steps in each
ROUNDS, COLD_BATCHES = 5, 10
OPEN, ANONYMOUS = "open or load", "anonymous memory"
MEMORY, MAPPED, DIRECTORY = (f"{OURS}, {where}" for where in ("in memory", "mapped", "directory"))


def _episodes(context):
    """Yields each one's observations, the final one included, and actions."""
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=(EPISODE + 1, *IMAGE), dtype=np.uint8)
    for number in range(context.scaled(EPISODES)):
        yield noise ^ np.uint8(number % 256), rng.random((EPISODE, ACTION), np.float32)


def _steps(context):
    return context.scaled(EPISODES) * EPISODE


def _drop_page_cache(folder):
    """Of the files there, named or not. Pages that are mapped would stay, so they are unmapped first."""
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text().splitlines():
        if f"{folder}/" in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
    nameless = [link for link in Path("/proc/self/fd").iterdir() if f"{folder}/" in os.path.realpath(link)]
    for path in filter(Path.is_file, [*folder.rglob("*"), *nameless]):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _rounds(context, sampler, read_all, *, is_on_disk=True, timer=per_call):
    """`sampler(rows, steps)` gives a function that draws a batch."""
    samplers = {name: sampler(*shape) for name, shape in SHAPES.items()}
    os.sync()
    read_all()
    warm = [
        {f"warm {name}": timer(sample, duration=0.3) / 1e3 for name, sample in samplers.items()}
        for _ in range(ROUNDS)
    ]
    for values in warm:  # Warming it again after each cold round would take too long.
        for name, sample in samplers.items():
            values[f"cold {name}"] = _cold(context, sample) if is_on_disk else "it has no file"
        yield values


def _cold(context, sample):
    _drop_page_cache(context.scratch)
    return 1e3 * np.mean([seconds(sample) for _ in range(COLD_BATCHES)])


def _filled(context, **options):
    import replaycore as rc

    buffer, ends = rc.ReplayBuffer(_steps(context), **options), np.arange(EPISODE) == EPISODE - 1
    for obs, action in _episodes(context):
        buffer.extend(obs[:-1], action, np.zeros(EPISODE), obs[1:], ends, False)
    return buffer


def _ours(context, where):
    import replaycore as rc

    before, opening = resident_bytes(), {OPEN: "it is filled, not opened"}
    if where == DIRECTORY:
        buffer = _filled(context, directory=context.scratch)
    else:
        with _filled(context) as buffer:
            buffer.save(context.scratch)
        opened = []
        opening[OPEN] = seconds(
            lambda: opened.append(rc.ReplayBuffer.load(context.scratch, mmap=where == MAPPED))
        )
        (buffer,) = opened

    def sampler(rows, steps):
        return partial(buffer.view(dict.fromkeys(["obs", "action"], range(steps)), edge="fit").sample, rows)

    def read_all():
        if where == MEMORY:
            _drop_page_cache(context.scratch)
        for _ in buffer.episodes():
            pass

    for values in _rounds(context, sampler, read_all, is_on_disk=where != MEMORY):
        shared = 1024 * int(Path("/proc/self/status").read_text().partition("RssShmem:")[2].split()[0])
        anonymous = 100 * (resident_bytes() + shared - before) / (_steps(context) * np.prod(IMAGE))
        yield values | opening | {ANONYMOUS: anonymous}


def _starts(context, rows, steps, rng):
    return EPISODE * rng.integers(context.scaled(EPISODES), size=rows) + rng.integers(
        EPISODE - steps + 1, size=rows
    )


def _fill(context, obs, action):
    for number, (frames, actions) in enumerate(_episodes(context)):
        where = slice(number * EPISODE, (number + 1) * EPISODE)
        obs[where], action[where] = frames[:-1], actions


def _read_through(frames):
    for start in range(0, len(frames), EPISODE):
        np.array(frames[start : start + EPISODE])


def _memmap(context, advice):
    obs = np.memmap(context.scratch / "obs", np.uint8, "w+", shape=(_steps(context), *IMAGE))
    action, rng = np.empty((len(obs), ACTION), np.float32), np.random.default_rng(0)
    _fill(context, obs, action)
    obs.base.madvise(advice)
    obs = np.asarray(obs)

    def sample(rows, steps):
        index = _starts(context, rows, steps, rng)[:, None] + np.arange(steps)
        return obs.take(index, axis=0), action.take(index, axis=0)

    return _rounds(context, lambda *shape: partial(sample, *shape), partial(_read_through, obs))


def _h5py(context):
    import h5py

    with h5py.File(context.scratch / "steps.hdf5", "w") as file:
        obs = file.create_dataset("obs", (_steps(context), *IMAGE), np.uint8)
        action = np.empty((len(obs), ACTION), np.float32)
        _fill(context, obs, action)
    rng = np.random.default_rng(0)
    with h5py.File(context.scratch / "steps.hdf5") as file:
        obs = file["obs"]

        def sample(rows, steps):
            starts, frames = _starts(context, rows, steps, rng), np.empty((rows, steps, *IMAGE), np.uint8)
            for row, start in enumerate(starts.tolist()):
                frames[row] = obs[start : start + steps]
            return frames, action.take(starts[:, None] + np.arange(steps), axis=0)

        yield from _rounds(context, lambda *shape: partial(sample, *shape), partial(_read_through, obs))


def _torchrl(context):
    import torch
    from tensordict import TensorDict
    from torchrl import data

    from benchmarks.workloads._libraries._torch import TorchLibrary

    storage, rng = (
        data.LazyMemmapStorage(_steps(context), scratch_dir=context.scratch),
        np.random.default_rng(0),
    )
    buffer = data.ReplayBuffer(storage=storage)
    for obs, action in _episodes(context):
        buffer.extend(TensorDict({"obs": obs[:-1], "action": action}, [EPISODE]))

    def sample(rows, steps):
        return storage.get(
            torch.from_numpy((_starts(context, rows, steps, rng)[:, None] + np.arange(steps)).ravel())
        )

    def read_all():
        for start in range(0, len(buffer), EPISODE):
            storage.get(torch.arange(start, start + EPISODE))

    return _rounds(context, lambda *shape: partial(sample, *shape), read_all, timer=TorchLibrary.time_batches)


def _disk(context):
    with (context.scratch / "obs").open("wb") as file:
        file.writelines(obs[:-1].data for obs, _ in _episodes(context))
    descriptor, rng = os.open(context.scratch / "obs", os.O_RDONLY | os.O_DIRECT), np.random.default_rng(0)
    size = int(np.prod(SHAPES["windows"]) * np.prod(IMAGE))
    out, batches = mmap.mmap(-1, size), os.fstat(descriptor).st_size // size
    os.sync()
    for _ in range(ROUNDS):
        reads = (
            partial(os.preadv, descriptor, [out], size * n)
            for n in rng.integers(batches, size=COLD_BATCHES).tolist()
        )
        yield {"cold windows": 1e3 * np.mean([seconds(read) for read in reads])}


_PEERS = [
    Contender("np.memmap", partial(_memmap, advice=mmap.MADV_NORMAL), "`take`; actions in memory"),
    Contender("np.memmap, random", partial(_memmap, advice=mmap.MADV_RANDOM), "the same, with `MADV_RANDOM`"),
    Contender("h5py", _h5py, "one contiguous data set, and a read for each row; actions in memory", ["h5py"]),
    Contender("TorchRL", _torchrl, "`LazyMemmapStorage.get`, with numpy's draws", ["torchrl"], "torchrl"),
]


def _targets():
    for ours in (MAPPED, DIRECTORY):
        name = ours.partition(", ")[2]
        for shape in SHAPES:
            warm, cold = Figure(f"warm {shape}", ours), Figure(f"cold {shape}", ours)
            yield Target(f"warm {shape}: {name} / in memory", warm, Figure(warm.measure, MEMORY), at_most=1.3)
            for peer in _PEERS:
                least = None if peer.name == "TorchRL" else 2
                yield Target(
                    f"cold {shape}: {peer.name} / {name}", Figure(cold.measure, peer.name), cold, least
                )
        yield Target(
            f"cold windows: {name} / the disk",
            Figure("cold windows", ours),
            Figure("cold windows", "the disk"),
        )
        yield Target(f"{name}: anonymous memory, % of the data", Figure(ANONYMOUS, ours), at_most=10)
    yield Target("open / load", Figure(OPEN, MAPPED), Figure(OPEN, MEMORY), at_most=0.1)


WORKLOADS = [
    Workload(
        "w9",
        "Beyond memory, 10 GB of 96 x 96 x 3 noise: 16 windows of 64, and 256 single frames",
        {f"{cache} {shape}": "ms" for cache in ("warm", "cold") for shape in SHAPES}
        | {OPEN: "s", ANONYMOUS: "% of the data"},
        [
            *(
                Contender(name, partial(_ours, where=name), "a view", [OURS])
                for name in (MEMORY, MAPPED, DIRECTORY)
            ),
            *_PEERS,
            Contender("the disk", _disk, "a batch's bytes in one piece, with no page cache", peer=False),
        ],
        list(_targets()),
        repeats=ROUNDS,
        interleaved=False,
    )
]
