"""`compress="small"` on cameras that move, and colour frames stacked along their channels.

REPLAYCORE_FRAMES names a folder of .npz files, each with uint8[T, H, W, 3] `frames` and bool[T] `is_first`.
"""

import itertools
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, per_call, resident_bytes
from benchmarks.workloads import _atari
from benchmarks.workloads._libraries import contender

# The most bytes that a transition should take.
RECORDINGS = {"dmc_walker_walk": 7500, "dmc_cheetah_run": None, "carracing": 3300, "crafter": 3000}
STEPS, BATCH = 20_000, 32
BYTES, ADD, SAMPLE, DECODE = "resident per transition", "add", "sample", "decoding a MB"
MEASURES = {BYTES: "bytes", ADD: "µs", SAMPLE: "µs", DECODE: "µs"}

# How a stack is made of uint8[3, H, W, 3], and its stack_axis.
LAYOUTS = {
    "(3, 3, H, W)": (lambda frames: frames.transpose(0, 3, 1, 2), 0),
    "(3, H, W, 3)": (lambda frames: frames, 0),
    "(9, H, W)": (lambda frames: np.concatenate(frames.transpose(0, 3, 1, 2)), 0),
    "(H, W, 9)": (lambda frames: np.concatenate(frames, -1), -1),
}


def _transitions(path, layout):
    """The recording's steps, over and over. A stack starts as its episode's first frame, repeated."""
    with np.load(path) as file:
        episodes = np.split(file["frames"], np.flatnonzero(file["is_first"])[1:])
    steps = []
    for frames in episodes:
        values = frames
        if layout is not None:
            windows = np.maximum(np.arange(len(frames))[:, None] + np.arange(-2, 1), 0)
            values = [np.ascontiguousarray(LAYOUTS[layout][0](frames[window])) for window in windows]
        steps += [
            (values[t - 1], 0, 0.0, values[t], t == len(frames) - 1, False) for t in range(1, len(frames))
        ]
    return itertools.cycle(steps)


def _camera(context, name, compress, layout=None):
    import replaycore as rc

    folder = os.environ.get("REPLAYCORE_FRAMES")
    if not folder or not (path := Path(folder, f"{name}.npz")).exists():
        yield from itertools.repeat(
            dict.fromkeys(MEASURES, f"REPLAYCORE_FRAMES names no folder with {name}.npz")
        )
    storage = {"obs": rc.UInt8(stack_axis=LAYOUTS[layout][1] if layout else None, compress=compress)}
    steps = _transitions(path, layout)

    def full(size):
        buffer = rc.ReplayBuffer(size, storage=storage)
        for step in itertools.islice(steps, size):
            buffer.add(*step)
        return buffer

    full(64).sample(1)  # pays what is paid only once
    before = resident_bytes()
    buffer = full(context.scaled(STEPS))
    grown = (resident_bytes() - before) / len(buffer)
    megabytes = buffer.sample(BATCH).data["obs"].nbytes / 1e6
    while True:
        yield {
            BYTES: grown,
            ADD: per_call(buffer.add, steps, duration=0.1),
            SAMPLE: per_call(lambda: buffer.sample(BATCH), duration=0.1),
            DECODE: per_call(lambda: buffer.sample(BATCH, fields=["obs"]), duration=0.1) / megabytes,
        }


def _ours(label, settings, name, compress, layout=None):
    run = partial(_camera, name=name, compress=compress, layout=layout)
    return Contender(f"{OURS}, {label}", run, settings, ["replaycore"])


def _atari_sample(context, library, size, **options):
    buffer = library.full(_atari.load(context, "ms_pacman"), context.scaled(size), **options)
    while True:
        yield {SAMPLE: buffer.time_sample(BATCH)}


def _channels(name, compress):
    def figure(measure, layout):
        return Figure(measure, f"{OURS}, {layout}")

    return Workload(
        name,
        f"Stacks of three CarRacing frames with `compress={compress!r}`, in batches of {BATCH}",
        MEASURES,
        [_ours(layout, "", "carracing", compress, layout) for layout in LAYOUTS],
        [
            Target(
                f"{measure}: {layout} / (3, 3, H, W)",
                figure(measure, layout),
                figure(measure, "(3, 3, H, W)"),
                at_most=1.1,
            )
            for layout in ("(9, H, W)", "(H, W, 9)")
            for measure in (BYTES, ADD, SAMPLE)
        ],
        repeats=5,
    )


WORKLOADS = [
    Workload(
        "frames-cameras",
        f"Single frames from REPLAYCORE_FRAMES, repeated to {STEPS:,} transitions, in batches of {BATCH}",
        MEASURES,
        [
            *(
                _ours(name, '`compress="small"`; decoding is `obs` alone', name, "small")
                for name in RECORDINGS
            ),
            *(_ours(f"{name}, patches", "`compress=True`", name, True) for name in RECORDINGS),
        ],
        [
            Target(f"{name}: {measure}", Figure(measure, f"{OURS}, {name}"), at_most=bound)
            for name, most in RECORDINGS.items()
            for measure, bound in ((BYTES, most), (DECODE, 1000))
        ],
        repeats=5,
    ),
    Workload(
        "frames-atari",
        f"Ms. Pac-Man from compressed storage, in uniform batches of {BATCH}",
        {SAMPLE: "µs"},
        [
            contender(
                OURS,
                _atari_sample,
                '`compress="small"`; a row has two stacks of four frames',
                size=_atari.STEPS,
                frames=True,
                compress="small",
            ),
            contender(
                "TorchRL",
                _atari_sample,
                "`CompressedListStorage`, a tenth the size; a row has one frame and nothing else",
                size=_atari.STEPS // 10,
                compressed_frames=True,
            ),
        ],
        [Target("TorchRL / ours", Figure(SAMPLE, "TorchRL"), Figure(SAMPLE), at_least=1)],
        repeats=5,
        prepare=partial(_atari.record, games=["ms_pacman"]),
    ),
    _channels("frames-channels", True),
    _channels("frames-channels-small", "small"),
]
