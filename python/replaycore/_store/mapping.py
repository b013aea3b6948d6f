"""A checkpoint's segments as an engine's heap, read where they lie."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from replaycore._base import core
from replaycore._base.arrays import Array
from replaycore._store import index, segments
from replaycore._store.folder import Folder, keep_while_mapped


class MappedSteps:
    """Maps the segments into an engine that is new, or that has just been attached to."""

    def __init__(self, engine: core.Engine, path: str, files: list[dict[str, Any]]) -> None:
        self.path, self.segments = path, files
        self._folder = Folder(Path(path))
        self._is_verified = False
        with contextlib.ExitStack() as last_file:

            def descriptor(number: int) -> int:
                last_file.close()
                file = last_file.enter_context(segments.opened(self._folder, files[number]))
                keep_while_mapped(file)
                return file.fileno()

            self.addresses = engine.map_files([segment["bytes"] for segment in files], descriptor)

    def verify(self) -> None:
        for segment in [] if self._is_verified else self.segments:
            with segments.Reader(self._folder, segment):
                pass
        self._is_verified = True

    def verify_before_copying(self, target: str) -> None:
        """A copy would give damaged bytes a sound checksum. Files that were deleted cannot be checked."""
        with contextlib.suppress(FileNotFoundError):
            is_there = all(self._folder.stamp(segment["name"]) for segment in self.segments)
            if is_there and not Path(self.path).samefile(target):
                self.verify()

    def locate(self, saving: core.Saving, pieces: int) -> Array:
        found = np.frombuffer(saving.piece_addresses(pieces), np.uint64)
        starts = np.array(self.addresses, np.uint64)
        locations = np.zeros(pieces, index.LOCATION)
        locations["segment"] = np.searchsorted(starts, found, side="right") - 1
        locations["offset"] = found - starts[locations["segment"]]
        return locations
