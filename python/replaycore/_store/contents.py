"""Filling an engine from a checkpoint's files."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from replaycore._base import core
from replaycore._base.arrays import Array
from replaycore._base.dtypes import UnknownDtypeError
from replaycore._store import index, segments
from replaycore._store.folder import INDEX, SEGMENT, Files
from replaycore._store.mapping import MappedSteps

_NOT_IN_VERSION_1 = {"unflagged_breaks": 0, "episodes_begun": 0}
_MALFORMED = (LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Checkpoint:
    """A checkpoint's index, checked, from which an engine can be filled."""

    def __init__(self, files: Files) -> None:
        self._files = files
        with self._opened() as saved, self.reading():
            self._manifest = saved.manifest
            self.texts: list[str] = [str.__str__(text) for text in self._manifest["texts"]]
            self.segments: list[dict[str, Any]] = self._manifest["segments"]
            self.chunks = saved.rows(index.CHUNK, self._manifest["chunks"])
            self.split = [
                (offset, size) for offset, size in (self._manifest["mutable"] if saved.version > 1 else [])
            ]
            edit_serials = saved.rows(index.SERIAL, len(self.chunks) if self.split else 0)
            self.pieces = index.Pieces.of(self.chunks, edit_serials, self.split)
            self.locations = saved.rows(index.LOCATION, len(self.pieces.sizes))
            self._check_locations()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[index.Index]:
        try:
            file = self._files.open(INDEX)
        except FileNotFoundError:
            raise FileNotFoundError(f"{self._files.name} holds no replaycore checkpoint") from None
        with file:
            yield index.Index(file, self._files.name)

    @contextlib.contextmanager
    def reading(self, kind: str | None = None) -> Iterator[None]:
        """Reports a manifest that makes no sense, or one that is not of this `kind`, as a ValueError."""
        try:
            if kind is not None and kind not in json.loads(self.texts[0]):
                other = "a server's" if kind == "buffer" else "a ReplayBuffer's"
                raise index.CheckpointError(f"{self._files.name} is {other} checkpoint, not a {kind}'s")
            yield
        except _MALFORMED as error:
            raise self._damaged(f"its manifest makes no sense ({type(error).__name__}: {error})") from None
        except (index.CheckpointError, UnknownDtypeError):
            raise
        except ValueError as error:
            raise self._damaged(str(error)) from None

    def _damaged(self, cause: str) -> ValueError:
        return index.damaged(self._files.name, cause)

    def _check_locations(self) -> None:
        """Chunks may not overlap, so what is loaded is never much larger than the files."""
        if not all(SEGMENT.fullmatch(segment["name"]) and "stamp" in segment for segment in self.segments):
            raise self._damaged("it names a file that is not a checkpoint's")
        if len({segment["name"] for segment in self.segments}) < len(self.segments):
            raise self._damaged("it names a file twice")
        if np.any(self.locations["segment"] >= len(self.segments)):
            raise self._damaged("a chunk is in no file")
        sizes = self.pieces.sizes.astype(np.float64)
        used = np.bincount(self.locations["segment"].astype(np.int64), sizes, len(self.segments))
        if any(total > segment["bytes"] for total, segment in zip(used.tolist(), self.segments, strict=True)):
            raise self._damaged("its chunks are larger than their files")

    def _fill(self, loading: core.Loading, mapped: MappedSteps | None) -> None:
        offsets, sizes = self.locations["offset"], self.pieces.sizes
        order = np.lexsort((offsets, self.locations["segment"]))
        bounds = np.searchsorted(self.locations["segment"][order], np.arange(len(self.segments) + 1))
        for number, segment in enumerate(self.segments):
            pieces: Array = order[bounds[number] : bounds[number + 1]]
            if mapped is not None:
                file = mapped.addresses[number]
                loading.map_pieces(pieces.tolist(), offsets[pieces].tolist(), file, segment["bytes"])
                continue
            with segments.Reader(self._files, segment) as reader:
                for part in segments.grouped(pieces, offsets[pieces], segments.READ_BYTES):
                    start = offsets[part[0]]
                    data = reader.read(int(start), int(np.max(offsets[part] + sizes[part])))
                    loading.load_pieces(part.tolist(), (offsets[part] - start).tolist(), data)

    def restore_buffer(
        self,
        engine: core.Engine,
        buffer: core.Buffer | None,
        seed: int | None,
        was_shared: bool,
        mapped: MappedSteps | None,
    ) -> None:
        if buffer is None and len(self.chunks):
            raise self._damaged("it has steps but no fields")
        self.restore(engine, [0], buffer, seed, was_shared, mapped)

    def restore(
        self,
        engine: core.Engine,
        tables: Sequence[int],
        buffer: core.Buffer | None = None,
        seed: int | None = None,
        was_shared: bool = False,
        mapped: MappedSteps | None = None,
    ) -> None:
        """Fills a new engine. `tables` has its number for each saved table, and `seed` replaces theirs."""
        with self._opened() as saved, self.reading():
            if saved.manifest != self._manifest or len(tables) != len(self._manifest["tables"]):
                raise self._damaged(
                    "it changed while it was being read, or its tables are not those of its settings"
                )
            episodes = int(self._manifest["episodes"]) if saved.version > 1 else None
            loading = core.Loading(engine, buffer, saved.read(self.chunks.nbytes), self.split)
            saved.read(
                index.SERIAL.itemsize * (len(self.locations) - len(self.chunks)) + self.locations.nbytes
            )
            for number, table in zip(tables, self._manifest["tables"], strict=True):
                loading.reserve_table(number, table["extent"], table["items"], episodes)
            self._fill(loading, mapped)
            for number, table in zip(tables, self._manifest["tables"], strict=True):
                items = saved.read(index.ITEM_BYTES * int(table["items"]))
                counters = (
                    table
                    | (_NOT_IN_VERSION_1 if saved.version == 1 else {})
                    | ({} if seed is None else {"seed": seed})
                )
                loading.load_table(number, tuple(counters[name] for name in index.COUNTERS), items)
            rows = None
            if episodes is not None:
                rows = (
                    saved.read(index.EPISODE_BYTES * episodes),
                    saved.read(index.STREAM_BYTES * int(self._manifest["streams"])),
                )
            if buffer is not None:
                runs = [(run["stream"], saved.read(run["bytes"])) for run in self._manifest["runs"]]
                core.load_streams(buffer, runs, rows, self.split, was_shared)
            loading.finish()
            saved.check_finished()
