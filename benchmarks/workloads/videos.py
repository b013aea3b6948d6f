"""Reading a LeRobot data set, against decoding its videos alone, and at ten times the episodes."""

import json
import os
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, peak_bytes

DECODING = "PyAV alone"
LARGE = f"{OURS}, ten times the episodes"
CAMERA = "observation.images.top"
FPS = 30


def write_lerobot(root, episodes, steps, shape):
    """Version 2.1. Every episode has the same video of a drifting pattern."""
    import av
    import pyarrow as pa
    import pyarrow.parquet as pq

    for folder in ("meta", "data", "videos"):
        (root / folder).mkdir(parents=True)
    rng = np.random.default_rng(0)
    pattern = rng.integers(0, 256, (shape[0] // 8, shape[1] // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(root / "video.mp4", "w") as file:
        stream = file.add_stream("mpeg4", FPS, options={"g": "2"})
        stream.height, stream.width = shape
        for step in range(steps):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pattern, step, 1), "rgb24")))
        file.mux(stream.encode())
    info = {
        "codebase_version": "v2.1",
        "fps": FPS,
        "features": {CAMERA: {"dtype": "video"}},
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{episode_index}.mp4",
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    with (root / "meta/episodes.jsonl").open("w") as listed:
        for number in range(episodes):
            state, action = rng.standard_normal((2, steps, 26), np.float32)
            columns = {"observation.state": list(state), "action": list(action), "frame_index": range(steps)}
            pq.write_table(pa.table(columns), root / f"data/{number}.parquet")
            os.link(root / "video.mp4", root / f"videos/{number}.mp4")
            print(json.dumps({"episode_index": number, "length": steps}), file=listed)
    return root


def _read(root):
    from replaycore import offline

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A real data set may be a part of a larger one.
        return sum(len(episode) for episode in offline.read(root))  # As in a loop, one is held meanwhile.


def _decode(root):
    import av

    frames = 0
    for path in sorted((root / "videos").rglob("*.mp4")):
        with av.open(path) as file:
            file.streams.video[0].thread_type = "AUTO"
            frames += sum(frame.to_ndarray(format="rgb24") is not None for frame in file.decode(video=0))
    return frames


def _times(call, root):
    """Microseconds a step: on the clock, and of CPU time in all threads."""
    start = time.perf_counter(), time.process_time()
    steps = call(root)
    spent = time.perf_counter() - start[0], time.process_time() - start[1]
    return {"time a step": 1e6 * spent[0] / steps, "CPU time a step": 1e6 * spent[1] / steps}


def _speed(call):
    def run(context):
        given = os.environ.get("REPLAYCORE_LEROBOT")
        root = (
            Path(given)
            if given
            else write_lerobot(context.scratch / "set", 3, context.scaled(300), (480, 640))
        )
        while True:
            yield _times(call, root)

    return run


def _growth(factor):
    def run(context):
        root = write_lerobot(
            context.scratch / "set", context.scaled(30) * factor, context.scaled(100), (96, 128)
        )
        while True:
            peak_bytes(reset=True)
            yield {**_times(_read, root), "peak memory": peak_bytes()}

    return run


TIMES = {"time a step": "µs", "CPU time a step": "µs"}
WORKLOADS = [
    Workload(
        "video",
        "Reading a LeRobot data set with one camera: REPLAYCORE_LEROBOT or 900 generated frames of 480 x 640",
        TIMES,
        [
            Contender(OURS, _speed(_read), packages=["replaycore", "av"]),
            Contender(DECODING, _speed(_decode), "to RGB arrays, keeping none", ["av"], peer=False),
        ],
        [Target(f"{m}: ours / decoding", Figure(m), Figure(m, DECODING), at_most=1.3) for m in TIMES],
        repeats=5,
        warm_allocator=False,
    ),
    Workload(
        "video-growth",
        "Reading 30 and 300 LeRobot episodes of 100 frames of 96 x 128",
        {**TIMES, "peak memory": "B"},
        [
            Contender(OURS, _growth(1), packages=["replaycore", "av"]),
            Contender(LARGE, _growth(10), packages=["replaycore", "av"]),
        ],
        [
            Target(f"{measure}: large / small", Figure(measure, LARGE), Figure(measure), at_most=1.25)
            for measure in (*TIMES, "peak memory")
        ],
        repeats=3,
        warm_allocator=False,
    ),
]
