"""A checkpoint's segments as an engine's heap, read where they lie."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from replaycore._base import core
from replaycore._base.arrays import Array
from replaycore._store import index, segments
from replaycore._store.folder import Folder, keep_while_mapped


class MappedSteps:
    """Maps the segments into an engine that is new, or that has just been attached to."""

    def __init__(self, engine: core.Engine, path: str, files: list[dict[str, Any]]) -> None:
        self.path, self.segments = path, files
        self._engine, self._verified = engine, set[int]()
        with contextlib.ExitStack() as last_file:

            def descriptor(number: int) -> int:
                last_file.close()
                file = last_file.enter_context(segments.opened(Folder(Path(path)), files[number]))
                keep_while_mapped(file)
                return file.fileno()

            self.addresses = engine.map_files([segment["bytes"] for segment in files], descriptor)

    def verify(self, numbers: Iterable[int]) -> None:
        """Checks these segments as they are mapped, so even if their files have been deleted."""
        for number in sorted(set(numbers) - self._verified):
            segment = self.segments[number]
            checksum = crc32(self._engine.mapped_bytes(self.addresses[number], segment["bytes"]))
            segments.check_checksum(self.path, segment, checksum)
            self._verified.add(number)

    def locate(self, saving: core.Saving, pieces: int) -> Array:
        found = np.frombuffer(saving.piece_addresses(pieces), np.uint64)
        starts = np.array(self.addresses, np.uint64)
        locations = np.zeros(pieces, index.LOCATION)
        locations["segment"] = np.searchsorted(starts, found, side="right") - 1
        locations["offset"] = found - starts[locations["segment"]]
        return locations
