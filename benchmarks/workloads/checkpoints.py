"""Saving and loading Atari buffers. Every save is a first save, and every load reads the page cache."""

import shutil
from functools import partial

from benchmarks.harness import OURS, PEERS, Figure, Target, Workload, seconds
from benchmarks.workloads import _atari
from benchmarks.workloads._libraries import contender


def _rounds(context, buffer, size):
    folder = context.scratch / "saved"
    while True:
        folder.mkdir()
        save = seconds(lambda: buffer.save(folder / "buffer"))
        written = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        loaded = []  # Freeing the loaded buffer is no part of loading it.
        load = seconds(lambda keep=loaded.append: keep(buffer.load(folder / "buffer")))
        loaded.clear()
        shutil.rmtree(folder)
        yield {
            "save": 1e6 * save / size,
            "load": 1e6 * load / size,
            "file": written / size,
            "whole save": save,
            "whole load": load,
            "transitions": size,
        }


def _ours(context, library):
    buffer = _atari.million(context, library)
    yield from _rounds(context, buffer, len(buffer.buffer))


def _peer(context, library, size, **options):
    size = context.scaled(size)
    yield from _rounds(context, library.full(_atari.load(context, "ms_pacman"), size, **options), size)


WORKLOADS = [
    Workload(
        "checkpoints",
        "Saving and loading Atari transitions",
        dict.fromkeys(["save", "load"], "µs per transition")
        | {"file": "bytes per transition", "whole save": "s", "whole load": "s", "transitions": "count"},
        [
            contender(OURS, _ours, "priorities and 3-step returns; checksummed and synced to disk"),
            contender(
                "cpprb",
                _peer,
                "`next_of`, `stack_compress`, `save_transitions(safe=False)`; not synced",
                size=5_000,
                frames=True,
            ),
            contender(
                "Stable-Baselines3",
                _peer,
                "`optimize_memory_usage`, pickled; not synced",
                size=20_000,
                optimize_memory_usage=True,
            ),
        ],
        [Target(f"{m}: best peer / ours", Figure(m, PEERS), Figure(m), at_least=5) for m in ("save", "load")],
        repeats=3,
        prepare=partial(_atari.record, games=_atari.GAMES),
    )
]
