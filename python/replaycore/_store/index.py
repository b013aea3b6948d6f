"""The index file: a header, a JSON manifest, sections of binary rows, and a checksum of it all."""

import json
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from replaycore._base.arrays import Array
from replaycore._base.pickling import PrivateError

VERSION = 2
_MAGIC = b"\x89REPLAYCORE\r\n\x1a\n\x00"
_HEADER = struct.Struct("<16sIQ")  # magic, version, the manifest's length
_CHECKSUM = struct.Struct("<I")
_LARGEST_MANIFEST = 2**28
_READ_BYTES = 2**22

# As in the core's rows, such as those of csrc/engine/entries.h.
ITEM_BYTES = 48
EPISODE_BYTES = STREAM_BYTES = 40
CHUNK = np.dtype(
    [
        ("serial", "<u8"),
        *((name, "<u4") for name in ("stride", "records", "blobs", "capacity", "continues", "reach")),
    ]
)
COUNTERS = (
    "inserts",
    "samples",
    "departed_sampled",
    "extent",
    "seed",
    "streams",
    "default_priority",
    "unflagged_breaks",
    "episodes_begun",
)
SERIAL = np.dtype("<u8")
LOCATION = np.dtype([("segment", "<u8"), ("offset", "<u8")])


class CheckpointError(PrivateError, ValueError):
    """Its message says which checkpoint is at fault."""


class ForeignFileError(CheckpointError):
    """A file that this version must not overwrite: not a checkpoint, or a newer one."""


def damaged(where: str, cause: str) -> CheckpointError:
    return CheckpointError(f"{where} is a damaged checkpoint: {cause}")


class Pieces(NamedTuple):
    """What segments hold: each chunk, and after those, if `split` has any, each chunk's mutable values."""

    serials: Array
    sizes: Array

    @classmethod
    def of(cls, chunks: Array, edit_serials: Array, split: list[tuple[int, int]]) -> "Pieces":
        sizes = chunks["stride"].astype(np.uint64) * chunks["records"] + chunks["blobs"]
        if not split:
            return cls(chunks["serial"], sizes)
        values = chunks["records"].astype(np.uint64) * np.uint64(sum(size for _, size in split))
        return cls(np.concatenate([chunks["serial"], edit_serials]), np.concatenate([sizes - values, values]))


def encode(manifest: dict[str, Any], sections: Iterable[Any]) -> Iterator[Any]:
    text = json.dumps(manifest).encode()
    head = _HEADER.pack(_MAGIC, VERSION, len(text)) + text
    checksum = crc32(head)
    yield head
    for section in sections:
        checksum = crc32(section, checksum)
        yield section
    yield _CHECKSUM.pack(checksum)


class Index:
    """Reads the sections in order. Nothing is parsed or allocated before the checksum has passed."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        self._file, self._where = file, where
        self._end = file.seek(0, os.SEEK_END) - _CHECKSUM.size
        file.seek(0)
        header = file.read(_HEADER.size)
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise ForeignFileError(f"{where} is not a replaycore checkpoint")
        if self._end < _HEADER.size:
            raise damaged(self._where, "its index is cut short")
        _, version, length = _HEADER.unpack(header)
        checksum = crc32(header)
        for start in range(_HEADER.size, self._end, _READ_BYTES):
            checksum = crc32(file.read(min(_READ_BYTES, self._end - start)), checksum)
        if file.read() != _CHECKSUM.pack(checksum):
            raise damaged(self._where, "its index is cut short or fails its checksum")
        if version > VERSION:
            raise ForeignFileError(
                f"{where} has checkpoint format version {version}, "
                f"and this replaycore reads up to {VERSION}; upgrade it"
            )
        if version < 1 or length > _LARGEST_MANIFEST:
            raise damaged(self._where, "its index has an impossible header")
        self.version: int = version
        file.seek(_HEADER.size)
        try:
            self.manifest = json.loads(self.read(length))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            raise damaged(where, "its manifest is not JSON") from None

    def read(self, size: int) -> bytes:
        if type(size) is not int or not 0 <= size <= self._end - self._file.tell():
            raise damaged(self._where, "its index is shorter than its manifest says")
        return self._file.read(size)

    def check_finished(self) -> None:
        if self._file.tell() != self._end:
            raise damaged(self._where, "its index is longer than its manifest says")

    def rows(self, dtype: np.dtype[Any], count: int) -> Array:
        return np.frombuffer(self.read(dtype.itemsize * int(count)), dtype)
