"""Saving an engine's contents to a checkpoint's files."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from replaycore._base import core
from replaycore._base.arrays import Array
from replaycore._base.deadline import Deadline
from replaycore._store import index, segments
from replaycore._store.contents import Checkpoint
from replaycore._store.folder import Files, Memory, new_segment_name
from replaycore._store.mapping import MappedSteps

# A process can map only some 65,000 files, so a large buffer's segments are larger.
_USUAL_SEGMENTS = 1024
_LARGEST_SEGMENT = 2**29
_ITEMS_AT_ONCE = 2**16


def save(
    engine: core.Engine,
    buffer: Callable[[], core.Buffer | None],
    target: Files,
    deadline: Deadline,
    mapped: MappedSteps | None = None,
) -> None:
    """`buffer()` gives the writer whose open runs are saved too. `mapped` steps are left out of a pickle."""
    previous = _previous(target)
    saving = core.Saving(engine, buffer(), deadline.seconds)
    try:
        chunks = np.frombuffer(saving.chunks(), index.CHUNK)
        split, edit_serials = saving.split(), np.frombuffer(saving.edit_serials(), index.SERIAL)
        pieces = index.Pieces.of(chunks, edit_serials, split)
        if mapped is not None and isinstance(target, Memory):
            files, locations = mapped.segments, mapped.locate(saving, len(pieces.sizes))
        else:
            files, locations = _write_pieces(saving, pieces, previous, target, mapped)
        tables = range(engine.table_count())
        runs, episodes, streams = saving.runs(), saving.episodes(), saving.streams()
        manifest = {
            "texts": engine.texts(),
            "segments": files,
            "chunks": len(chunks),
            "mutable": split,
            "tables": [
                {
                    "items": saving.item_count(table),
                    **dict(zip(index.COUNTERS, saving.counters(table), strict=True)),
                }
                for table in tables
            ],
            "episodes": len(episodes) // index.EPISODE_BYTES,
            "streams": len(streams) // index.STREAM_BYTES,
            "runs": [{"stream": stream, "bytes": len(run)} for stream, run in runs],
        }
        items = (
            saving.items(table, first, _ITEMS_AT_ONCE)
            for table in tables
            for first in range(0, saving.item_count(table), _ITEMS_AT_ONCE)
        )
        sections = itertools.chain(
            [chunks.tobytes(), edit_serials.tobytes(), locations.tobytes()],
            items,
            [episodes, streams],
            (run for _, run in runs),
        )
        target.commit(index.encode(manifest, sections), [segment["name"] for segment in files])
    finally:
        saving.finish()


def _previous(target: Files) -> Checkpoint | None:
    try:
        previous = Checkpoint(target)
    except index.ForeignFileError:
        raise
    except FileNotFoundError:
        previous = None
    except ValueError:
        return None  # A damaged one is simply replaced.
    # What killed saves left may be filling the disk.
    target.remove_all_but([segment["name"] for segment in previous.segments] if previous else [])
    return previous


def _write_pieces(
    saving: core.Saving,
    pieces: index.Pieces,
    previous: Checkpoint | None,
    target: Files,
    mapped: MappedSteps | None,
) -> tuple[list[dict[str, Any]], Array]:
    sizes = pieces.sizes.astype(np.int64)
    locations = np.zeros(len(sizes), index.LOCATION)
    is_saved = np.zeros(len(sizes), bool)
    files: list[dict[str, Any]] = []
    if previous is not None and previous.split == saving.split():
        _, now, before = np.intersect1d(pieces.serials, previous.pieces.serials, return_indices=True)
        same = (pieces.serials[now] != 0) & (pieces.sizes[now] == previous.pieces.sizes[before])
        now, old = now[same], previous.locations[before[same]]
        old_segments = old["segment"].astype(np.int64)
        live_bytes = np.bincount(old_segments, sizes[now], len(previous.segments))
        # A segment that is mostly dead is rewritten, which keeps the folder within twice the live steps.
        keep = np.array(
            [
                2 * live >= segment["bytes"] and target.stamp(segment["name"]) == segment["stamp"]
                for segment, live in zip(previous.segments, live_bytes, strict=True)
            ],
            bool,
        )
        files = list(itertools.compress(previous.segments, keep))
        is_saved[now] = keep[old_segments]
        locations["segment"][now] = (np.cumsum(keep) - 1)[old_segments]
        locations["offset"][now] = old["offset"]

    unsaved = np.flatnonzero(~is_saved)
    if mapped is not None:  # A copy would give damaged bytes a sound checksum.
        mapped.verify(mapped.locate(saving, len(sizes))["segment"][unsaved].tolist())
    starts = np.cumsum(sizes[unsaved]) - sizes[unsaved]
    segment_bytes = np.clip(sizes.sum() // _USUAL_SEGMENTS, segments.PART_BYTES, _LARGEST_SEGMENT)
    for numbers in segments.grouped(unsaved, starts, int(segment_bytes)):
        offsets = np.cumsum(sizes[numbers]) - sizes[numbers]
        locations["segment"][numbers], locations["offset"][numbers] = len(files), offsets
        files.append(_write_segment(saving, segments.grouped(numbers, offsets), target))
    return files, locations


def _write_segment(saving: core.Saving, parts: list[Array], target: Files) -> dict[str, Any]:
    segment: dict[str, Any] = {"name": new_segment_name(), "bytes": 0, "crc32": 0}

    def contents() -> Iterator[Array]:
        for numbers in parts:
            data = saving.piece_contents(numbers.tolist())
            segment["bytes"] += len(data)
            segment["crc32"] = crc32(data.data, segment["crc32"])
            yield data

    target.write_segment(segment["name"], contents())
    return {**segment, "stamp": target.stamp(segment["name"])}
