"""W10: batches of 2 observations and 16 actions from a converted robot data set, mapped from disk."""

import functools
import itertools
import os
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, per_call, resident_bytes, seconds
from benchmarks.workloads.videos import write_lerobot

BATCH, SIZE = 64, (224, 224)
READS = {"obs": range(-1, 1), "action": range(-1, 15)}
SMALL, NUMPY, SEEKING = f"{OURS}, small", "numpy", "PyAV seeking"
MEASURES = {"batch": "µs", "memory a step": "B", "converting": "s", "on disk": "B"}


def _video(context):
    """The data's path, and the options that it is read with."""
    given = os.environ.get("REPLAYCORE_LEROBOT")
    path = given or write_lerobot(context.scratch / "set", 3, context.scaled(300), (480, 640))
    return path, {"resize": SIZE}


def _pusht(context):
    options = {"columns": {"obs": {"img": "img", "state": "state"}}}
    if given := os.environ.get("REPLAYCORE_PUSHT"):
        return given, options
    rng, steps = np.random.default_rng(0), context.scaled(25_000) + 1
    state = 40 + 40 * np.sin(rng.standard_normal((steps, 5)).cumsum(axis=0) / 30).astype(np.float32)
    img = np.full((steps, 96, 96, 3), 255, np.uint8)
    for frame, (top, left) in zip(img, state[:, :2].astype(int), strict=True):
        frame[top : top + 12, left : left + 12] = 119, 136, 153
    ends = {"reward": np.zeros(steps), "truncated": np.arange(steps) % 125 == 124}
    np.savez(path := context.scratch / "set.npz", img=img, state=state, action=state[:, :2], **ends)
    return path, options


def ours(context, data, compress):
    import replaycore as rc
    from replaycore._cli import main

    (path, options), out = data(context), context.scratch / "set.replay"
    flags = [f"--column=obs={name}" for name in options.get("columns", {}).get("obs", ())]
    flags += ["--resize", *map(str, SIZE)] if "resize" in options else []

    def convert(out):
        if main(["convert", str(path), str(out), *flags, *compress]):
            raise RuntimeError(f"{path} could not be converted")

    convert(out)
    on_disk, before = sum(file.stat().st_size for file in out.iterdir()), resident_bytes()
    buffer = rc.ReplayBuffer.load(out, mmap=True)
    view = buffer.view(READS)
    view.sample(1)
    memory = (on_disk + max(0, resident_bytes() - before)) / len(buffer)  # with every page in the cache
    figures = {"memory a step": memory, "on disk": on_disk}
    for repeat in itertools.count():
        if repeat == 1:  # Until now the other contenders were setting up.
            figures["converting"] = seconds(lambda: convert(context.scratch / "again.replay"))
        yield {"batch": per_call(lambda: view.sample(BATCH)), **figures}


def _leaves(nest):
    return [leaf for part in nest.values() for leaf in _leaves(part)] if isinstance(nest, dict) else [nest]


def _arrays(path, options):
    """All steps end to end: the arrays of each read, and for each step the rows that the read takes."""
    from replaycore import offline

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A real data set may be a part of a larger one.
        episodes = [(_leaves(e.obs), e.action) for e in offline.read(path, **options)]
    obs = zip(*(leaves for leaves, _ in episodes), strict=True)
    arrays = {
        "obs": [np.concatenate([part[:-1] for part in parts]) for parts in obs],
        "action": [np.concatenate([action for _, action in episodes])],
    }
    edges = list(itertools.pairwise(np.cumsum([0, *(len(action) for _, action in episodes)])))
    rows = {
        name: np.concatenate([np.add.outer(np.arange(a, b), at).clip(a, b - 1) for a, b in edges])
        for name, at in READS.items()
    }
    return arrays, rows


def _batches(arrays, rows, take_frames, frame_bytes):
    """`take_frames(number, rows)` stands in for each camera among the arrays, which take `frame_bytes`."""
    rng, steps = np.random.default_rng(0), len(rows["obs"])
    small = {name: [leaf for leaf in leaves if leaf.ndim < 4] for name, leaves in arrays.items()}
    cameras = len(arrays["obs"]) - len(small["obs"])
    memory = (frame_bytes + sum(leaf.nbytes for leaves in small.values() for leaf in leaves)) / steps
    arrays.clear()

    def sample():
        drawn = rng.integers(steps, size=BATCH)
        at = {name: table.take(drawn, 0) for name, table in rows.items()}
        vectors = [leaf.take(at[name], 0) for name, leaves in small.items() for leaf in leaves]
        return vectors, [take_frames(number, at["obs"]) for number in range(cameras)]

    while True:
        yield {"batch": per_call(sample), "memory a step": memory}


def _cameras(arrays):
    return [leaf for leaf in arrays["obs"] if leaf.ndim == 4]


def numpy_arrays(context, data):
    arrays, rows = _arrays(*data(context))
    cameras = _cameras(arrays)
    nbytes = sum(frames.nbytes for frames in cameras)
    yield from _batches(arrays, rows, lambda number, at: cameras[number].take(at, 0), nbytes)


def zarr_arrays(context, data):
    import zarr

    arrays, rows = _arrays(*data(context))
    chunks, codec = {}, zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="noshuffle")
    stored = [
        zarr.create_array(
            chunks, name=str(number), data=frames, chunks=(1, *frames.shape[1:]), compressors=codec
        )
        for number, frames in enumerate(_cameras(arrays))
    ]

    def take(number, at):
        # A slice for each row is five times as fast as one call of `oindex`.
        return np.stack([stored[number][row[0] : row[-1] + 1][row - row[0]] for row in at])

    yield from _batches(arrays, rows, take, sum(map(len, chunks.values())))


def seeking(context):
    """As LeRobot's loader does it, but with the files kept open."""
    import av

    path, options = _video(context)
    arrays, rows = _arrays(path, options)
    files = sorted((Path(path) / "videos").rglob("*.mp4"))
    streams = [av.open(file).streams.video[0] for file in files]
    firsts = np.cumsum([0, *(stream.frames for stream in streams)])
    if firsts[-1] != len(rows["obs"]) or len(_cameras(arrays)) != 1:
        raise RuntimeError(f"{path}: expected one camera, with one video for each episode")
    for stream in streams:
        stream.thread_count = 1
    scaler = av.video.reformatter.VideoReformatter()

    def take(_, at):
        out = np.empty((*at.shape, *SIZE, 3), np.uint8)
        for row, wanted in zip(out, at, strict=True):
            number = np.searchsorted(firsts, wanted[0], side="right") - 1
            stream, wanted = streams[number], wanted - firsts[number]
            period = 1 / (stream.average_rate * stream.time_base)
            stream.container.seek(int(int(wanted[0]) * period), stream=stream)
            for frame in stream.container.decode(stream):
                if (index := round(frame.pts / period)) >= wanted[0]:
                    row[wanted == index] = scaler.reformat(
                        frame, *SIZE[::-1], "rgb24", threads=1
                    ).to_ndarray()
                if index >= wanted[-1]:
                    break
        return out

    yield from _batches(arrays, rows, take, sum(file.stat().st_size for file in files))


def _contenders(data):
    def bound(run, **options):
        return functools.partial(run, data=data, **options)

    return [
        Contender(OURS, bound(ours, compress=[]), "convert, load(mmap=True), a view", ["replaycore"]),
        Contender(SMALL, bound(ours, compress=["--compress", "small"]), "--compress small", ["replaycore"]),
        Contender(NUMPY, bound(numpy_arrays), "uint8 arrays in memory, with take", ["numpy"]),
        Contender("zarr", bound(zarr_arrays), "in memory, one frame a chunk, Blosc with LZ4", ["zarr"]),
    ]


def _against(peer, measure, contender=OURS, **bound):
    label = f"{measure}: {peer} / {'ours' if contender == OURS else 'ours, small'}"
    return Target(label, Figure(measure, peer), Figure(measure, contender), **bound)


WORKLOADS = [
    Workload(
        "w10-video",
        f"{BATCH} rows of 2 frames of 224 x 224 and 16 actions: REPLAYCORE_LEROBOT or 900 generated frames",
        MEASURES,
        [*_contenders(_video), Contender(SEEKING, seeking, "one thread, files kept open", ["av"])],
        [
            _against(SEEKING, "batch", at_least=50),
            _against(SEEKING, "batch", SMALL),
            _against("zarr", "batch"),
            _against(NUMPY, "batch"),
        ],
        repeats=5,
    ),
    Workload(
        "w10-pusht",
        f"{BATCH} rows of 2 frames of 96 x 96 and 16 actions: REPLAYCORE_PUSHT or 25,000 generated frames",
        MEASURES,
        _contenders(_pusht),
        [
            _against(NUMPY, "batch", at_least=1),
            _against(NUMPY, "memory a step", at_least=20),
            _against(NUMPY, "batch", SMALL),
            _against(NUMPY, "memory a step", SMALL),
            _against("zarr", "batch"),
        ],
        repeats=5,
    ),
]
