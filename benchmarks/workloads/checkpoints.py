"""Saving and loading Atari buffers. Each round saves to an empty folder, and loads from the page cache."""

import re
import shutil
from functools import partial
from pathlib import Path

from benchmarks.harness import OURS, PEERS, Figure, Target, Workload, seconds
from benchmarks.workloads import _atari
from benchmarks.workloads._libraries import contender

GAME = "ms_pacman"
AGAIN, AGAIN_BYTES = "save again after 1% more steps", "written by that save"


def _written():
    """The bytes that this process has handed to write calls."""
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def _save_again(context, buffer, size, path):
    buffer.fill(_atari.load(context, GAME), size // 100)
    before = _written()
    return {AGAIN: seconds(lambda: buffer.save(path)), AGAIN_BYTES: (_written() - before) / 1e6}


def _rounds(context, buffer, size, *, incremental=False):
    folder = context.scratch / "saved"
    while True:
        folder.mkdir()
        save = seconds(lambda: buffer.save(folder / "buffer"))
        written = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        loaded = []  # Freeing the loaded buffer is no part of loading it.
        load = seconds(lambda keep=loaded.append: keep(buffer.load(folder / "buffer")))
        loaded.clear()
        again = _save_again(context, buffer, size, folder / "buffer") if incremental else {}
        shutil.rmtree(folder)
        yield again | {
            "save": 1e6 * save / size,
            "load": 1e6 * load / size,
            "file": written / size,
            "whole save": save,
            "whole load": load,
            "transitions": size,
        }


def _ours(context, library):
    buffer = _atari.million(context, library)
    yield from _rounds(context, buffer, len(buffer.buffer), incremental=True)


def _peer(context, library, size, **options):
    size = context.scaled(size)
    yield from _rounds(context, library.full(_atari.load(context, GAME), size, **options), size)


WORKLOADS = [
    Workload(
        "checkpoints",
        "Saving and loading Atari transitions",
        dict.fromkeys(["save", "load"], "µs per transition")
        | {"file": "bytes per transition", "whole save": "s", "whole load": "s", "transitions": "count"}
        | {AGAIN: "s", AGAIN_BYTES: "MB"},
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
