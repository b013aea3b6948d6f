"""Reading a checkpoint's segments, in parts, with their sizes and checksums checked."""

import os
from typing import Any, BinaryIO

import numpy as np
from zlib_ng.zlib_ng import crc32

from replaycore._base.arrays import Array
from replaycore._store import index
from replaycore._store.folder import Files

PART_BYTES = 2**24
READ_BYTES = 2**20  # Stays in the processor's cache from being read to being checked and copied.


def grouped(numbers: Array, starts: Array, size: int = PART_BYTES) -> list[Array]:
    """Splits pieces wherever their rising `starts` pass a multiple of `size`."""
    return np.split(numbers, np.flatnonzero(np.diff(starts // size)) + 1) if len(numbers) else []


def opened(files: Files, segment: dict[str, Any]) -> BinaryIO:
    try:
        file = files.open(segment["name"])
    except FileNotFoundError:
        raise index.damaged(files.name, f"{segment['name']} is missing") from None
    if (size := file.seek(0, os.SEEK_END)) != segment["bytes"]:
        file.close()
        raise index.damaged(
            files.name, f"{segment['name']} should have {segment['bytes']} bytes and has {size}"
        )
    file.seek(0)
    return file


def check_checksum(where: str, segment: dict[str, Any], found: int) -> None:
    if found != segment["crc32"]:
        raise index.damaged(where, f"{segment['name']} fails its checksum")


class Reader:
    """Reads from front to back. What it gave can be trusted only once the `with` block has ended."""

    def __init__(self, files: Files, segment: dict[str, Any]) -> None:
        self._file, self._where, self._segment = opened(files, segment), files.name, segment
        self._checksum = 0

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        with self._file:
            if kind is not None:
                return
            self._pass_to(self._segment["bytes"])
        check_checksum(self._where, self._segment, self._checksum)

    def read(self, start: int, end: int) -> bytes:
        if not self._file.tell() <= start <= end <= self._segment["bytes"]:
            raise index.damaged(self._where, "it has a chunk outside its file, or two in one place")
        self._pass_to(start)
        return self._take(end - start)

    def _pass_to(self, offset: int) -> None:
        for start in range(self._file.tell(), offset, READ_BYTES):
            self._take(min(READ_BYTES, offset - start))

    def _take(self, size: int) -> bytes:
        data = self._file.read(size)
        self._checksum = crc32(data, self._checksum)
        return data
