"""W2: stacks of real Atari frames, where memory bandwidth decides."""

from functools import partial

import numpy as np

from benchmarks.harness import OURS, PEERS, Contender, Figure, Target, Workload, per_call
from benchmarks.workloads import _atari
from benchmarks.workloads._floors import Copies, floor
from benchmarks.workloads._libraries import contender

GAME, BATCH = "ms_pacman", 32
BATCHES = (32, 256, 1024, 4096)
ADD, CYCLE = "add", "prioritised sample + update"
_BATCH_BYTES = 2 * BATCH * _atari.STACK * _atari.FRAME_BYTES
_STORE_BYTES = _atari.STEPS * _atari.FRAME_BYTES
_THREADED = f"{OURS}, 2 threads"
_record = partial(_atari.record, games=[GAME])


def _full(context, library, **options):
    recording = _atari.load(context, GAME)
    return recording, library.full(recording, len(recording), prioritised=True, **options)


def _fresh(steps):
    """An environment's stacks have just been written, so they are in cache."""
    for obs, action, reward, next_obs, terminated, truncated in steps:
        yield obs.copy(), action, reward, next_obs.copy(), terminated, truncated


def _operations(context, library, **options):
    recording, buffer = _full(context, library, **options)
    steps = _fresh(recording.transitions())
    while True:
        yield {ADD: buffer.time_add(steps, duration=0.02, max_block=8), CYCLE: buffer.time_sample(BATCH)}


def _batch_sizes(context, library, **options):
    _, buffer = _full(context, library, **options)
    while True:
        yield {f"{batch:,}": buffer.time_sample(batch, duration=0.05) for batch in BATCHES}


def _gather_frames(context):
    frames = _atari.load(context, GAME).frames.copy()
    rng = np.random.default_rng(0)

    def gather():
        rows = rng.integers(len(frames) - _atari.STACK, size=(BATCH, 1)) + np.arange(_atari.STACK)
        return frames.take(rows, axis=0), frames.take(rows + 1, axis=0)

    while True:
        yield {CYCLE: per_call(gather)}


# Name, settings, options. The first five also run at every batch size.
_ENTRIES = [
    (OURS, "`UInt8(stack_axis=0)`", {"frames": True}),
    ("numpy", "whole stacks read with `take`; uniform, so no weights and no update", {}),
    ("cpprb, whole stacks", "`next_of`", {}),
    (
        "cpprb, frames once",
        "`next_of`, `stack_compress`; it is handed stacks on the last axis",
        {"frames": True},
    ),
    ("Flashbax", "CPU, jitted; windows of five single frames, which may cross episodes", {"frames": True}),
    (f"{OURS}, uncompressed", "`compress=False`", {"frames": True, "compress": False}),
    ("Tianshou", "whole stacks, which it samples faster than with `stack_num`", {}),
    ("Stable-Baselines3", "`optimize_memory_usage`; uniform", {"optimize_memory_usage": True}),
    ("TorchRL", "`LazyTensorStorage`", {}),
]

WORKLOADS = [
    Workload(
        "w2",
        "Atari, 50,000 transitions of Ms. Pac-Man, batches of 32 with importance weights",
        dict.fromkeys([ADD, CYCLE], "µs"),
        [
            *(contender(name, _operations, settings, **options) for name, settings, options in _ENTRIES),
            Contender(
                "gather",
                _gather_frames,
                "numpy's `take` on raw single frames: no episodes, other fields or priorities",
                peer=False,
            ),
            Contender(
                "memcpy",
                floor(Copies.from_store, CYCLE, _STORE_BYTES, _BATCH_BYTES),
                "a batch's bytes, side by side, from a random place among the raw frames",
                peer=False,
            ),
            Contender(
                "memset", floor(Copies.fill, CYCLE, 0, _BATCH_BYTES), "only fills the output", peer=False
            ),
        ],
        [
            Target("sample: best peer / ours", Figure(CYCLE, PEERS), Figure(CYCLE), at_least=1.3, goal=2),
            Target("add: best peer / ours", Figure(ADD, PEERS), Figure(ADD)),
            *(
                Target(f"sample: ours / {name}", Figure(CYCLE), Figure(CYCLE, name))
                for name in ("gather", "memcpy", "memset")
            ),
        ],
        prepare=_record,
        chart=[CYCLE],
    ),
    Workload(
        "w2-batches",
        "Atari, prioritised sample + weights + update by batch size, beside the fastest peers",
        {f"{batch:,}": "µs" for batch in BATCHES},
        [
            *(contender(name, _batch_sizes, **options) for name, _, options in _ENTRIES[:5]),
            contender(_THREADED, _batch_sizes, frames=True, threads=2),
        ],
        [
            *(Target(f"{b:,}: best peer / ours", Figure(f"{b:,}", PEERS), Figure(f"{b:,}")) for b in BATCHES),
            *(
                Target(
                    f"{b:,}: best peer / ours with 2 threads",
                    Figure(f"{b:,}", PEERS),
                    Figure(f"{b:,}", _THREADED),
                    at_least=2 if b >= 256 else None,
                )
                for b in BATCHES
            ),
        ],
        repeats=5,
        prepare=_record,
    ),
]
