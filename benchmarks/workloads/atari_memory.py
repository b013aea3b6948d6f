"""W2's memory: how much a process grows by holding a full prioritised buffer. The buffer is not asked."""

import itertools
import statistics
from functools import partial

from benchmarks.harness import OURS, PEERS, Figure, Target, Workload, resident_bytes
from benchmarks.workloads import _atari
from benchmarks.workloads._libraries import contender

GAME, PER_TRANSITION = "ms_pacman", "resident per transition"
WRAPS = 3
FIVE, OTHERS, NOISE, RAW_NOISE = "mean of the five", "mean of the other five", "noise", "noise, uncompressed"
TEN, TEN_GAMES = "mean of the ten", _atari.GAMES + _atari.OTHER_GAMES
GROWTH, OVERHEAD = "after three wraps / when first full", "noise, over one raw frame"


def _baseline(library, recording, **options):
    """The resident size once the library has paid its one-off costs, such as imports and compilation."""
    library.full(recording, 64, prioritised=True, **options).time_sample(1, duration=0.001)
    return resident_bytes()


def _per_transition(library, recording, *, size=None, wraps=0, **options):
    """Bytes per transition when first full, and after each wrap."""
    size = size or len(recording)
    before = _baseline(library, recording, **options)
    buffer = library(size, next(recording.transitions()), prioritised=True, **options)
    readings = []
    for _ in range(1 + wraps):
        buffer.fill(recording, size)
        readings.append((resident_bytes() - before) / size)
    return readings


def _one_game(context, library, size=_atari.STEPS, **options):
    (reading,) = _per_transition(library, _atari.load(context, GAME), size=context.scaled(size), **options)
    yield from itertools.repeat({PER_TRANSITION: reading})


def _every_game(context, library):
    read = partial(_per_transition, library, frames=True)
    wrapped = {game: read(_atari.load(context, game), wraps=WRAPS) for game in _atari.GAMES}
    five = {game: readings[-1] for game, readings in wrapped.items()}
    size = context.scaled(_atari.STEPS)
    others = {game: read(_atari.load(context, game), size=size)[0] for game in _atari.OTHER_GAMES}
    noise = _atari.noise(size)
    values = five | others | {NOISE: read(noise, wraps=WRAPS)[-1], RAW_NOISE: read(noise, compress=False)[0]}
    yield values | {
        FIVE: statistics.mean(five.values()),
        OTHERS: statistics.mean(others.values()),
        GROWTH: sum(five.values()) / sum(readings[0] for readings in wrapped.values()),
        OVERHEAD: 100 * (values[NOISE] / _atari.FRAME_BYTES - 1),
    }


def _every_game_small(context, library):
    read = partial(_per_transition, library, size=context.scaled(_atari.STEPS), frames=True, compress="small")
    values = {game: read(_atari.load(context, game))[0] for game in TEN_GAMES}
    yield values | {TEN: statistics.mean(values.values())}


def _million(context, library):
    before = _baseline(library, _atari.load(context, GAME), frames=True)
    buffer = _atari.million(context, library)
    buffer.time_sample(32)
    grown = resident_bytes() - before
    yield {"resident": grown / 1e6, "`nbytes`": buffer.buffer.nbytes / 1e6, "items": len(buffer.buffer)}


WORKLOADS = [
    Workload(
        "w2-memory",
        "Atari, 50,000 transitions of Ms. Pac-Man, each library at its smallest",
        {PER_TRANSITION: "bytes"},
        [
            contender(OURS, _one_game, "`UInt8(stack_axis=0)`", frames=True),
            contender("numpy", _one_game, "whole stacks; 10,000 transitions", size=10_000),
            contender("cpprb", _one_game, "`next_of`, `stack_compress`", frames=True),
            contender("Tianshou", _one_game, "`save_only_last_obs`, `ignore_obs_next`", frames=True),
            contender("Stable-Baselines3", _one_game, "`optimize_memory_usage`", optimize_memory_usage=True),
            contender(
                "TorchRL",
                _one_game,
                "`CompressedListStorage` of single frames and no other field; 20,000 transitions",
                size=20_000,
                compressed_frames=True,
            ),
            contender("Flashbax", _one_game, "single frames", frames=True),
            contender("Reverb", _one_game, "single frames in chunks of 64", frames=True, chunk_length=64),
        ],
        [Target("best peer / ours", Figure(PER_TRANSITION, PEERS), Figure(PER_TRANSITION))],
        repeats=1,
        warm_allocator=False,
        prepare=partial(_atari.record, games=[GAME]),
        chart=[PER_TRANSITION],
    ),
    Workload(
        "w2-memory-games",
        "Atari, resident memory per transition by game, in buffers of 50,000",
        dict.fromkeys([*_atari.GAMES, FIVE, *_atari.OTHER_GAMES, OTHERS, NOISE, RAW_NOISE], "bytes")
        | {GROWTH: "ratio", OVERHEAD: "%"},
        [
            contender(
                OURS,
                _every_game,
                "the first five and noise after three wraps; the others repeat 10,000 steps",
            )
        ],
        [
            Target(f"bytes, {FIVE}", Figure(FIVE), at_most=1500, goal=700),
            Target(GROWTH, Figure(GROWTH), at_most=1.05),
            Target(f"% for {OVERHEAD}, other fields and the index included", Figure(OVERHEAD), at_most=3),
            Target(f"{NOISE} / {RAW_NOISE}", Figure(NOISE), Figure(RAW_NOISE), at_most=1.03),
        ],
        repeats=1,
        interleaved=False,
        warm_allocator=False,
        prepare=partial(_atari.record, games=TEN_GAMES),
    ),
    Workload(
        "frames-atari-memory",
        'Atari with `compress="small"`, resident memory per transition by game, in buffers of 50,000',
        dict.fromkeys([*TEN_GAMES, TEN], "bytes"),
        [contender(OURS, _every_game_small, "the last five repeat 10,000 steps")],
        [Target(f"bytes, {TEN}", Figure(TEN), at_most=500)],
        repeats=1,
        interleaved=False,
        warm_allocator=False,
        prepare=partial(_atari.record, games=TEN_GAMES),
    ),
    Workload(
        "w2-memory-million",
        "Atari, a million transitions with priorities and 3-step returns",
        {"resident": "MB", "`nbytes`": "MB", "items": "count"},
        [contender(OURS, _million, "50,000 played steps of each of the five games, added four times over")],
        repeats=1,
        interleaved=False,
        warm_allocator=False,
        prepare=partial(_atari.record, games=_atari.GAMES),
    ),
]
