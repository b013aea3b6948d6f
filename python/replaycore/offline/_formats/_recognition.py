"""Chooses a file's format: by its content for reading, and by its name for writing."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from replaycore.offline import _files, _finding, _unread
from replaycore.offline._episode import Episode
from replaycore.offline._formats import (
    _arrow,
    _damage,
    aloha,
    arrow,
    checkpoint,
    csv,
    d3rlpy,
    d4rl,
    diffusion_policy,
    lerobot,
    minari,
    npz,
    rllib_json,
    rllib_parquet,
    robomimic,
)
from replaycore.offline._formats._open_file import OpenFile, opening
from replaycore.offline._formats._scan import Scan
from replaycore.offline._steps import Events, Gap

# The first that recognises a file reads it. Any other file is taken for text, plain or compressed.
_FORMATS = (
    checkpoint,
    lerobot,
    diffusion_policy,
    npz,
    minari,
    d3rlpy,
    robomimic,
    aloha,
    d4rl,
    rllib_parquet,
    arrow,
)
_WRITERS = {
    **dict.fromkeys((".json", ".jsonl", ".json.gz", ".jsonl.gz"), rllib_json.write),
    ".parquet": rllib_parquet.write,
    ".npz": npz.write,
}
_SUPPORTED = "JSON, CSV, Parquet, Arrow, HDF5, .npz, or the folder of a LeRobot or zarr data set"
_REFUSED = {
    b"version https://git-lfs": "is a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    b"\x93NUMPY": "is a single array. Save the columns together with np.savez",
    b"\x80": "is a pickle, which could run code. Save the columns with np.savez",
}
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": lambda handle: gzip.GzipFile(fileobj=handle),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": lambda handle: _arrow.pyarrow().CompressedInputStream(handle, "zstd"),
}


def find_files(path: _files.Paths, storage_options: Mapping[str, Any] | None) -> list[_files.File]:
    suffixes = [*rllib_json.SUFFIXES, ".gz", ".zip", *(end for module in _FORMATS for end in module.SUFFIXES)]
    return _finding.find(path, storage_options, tuple(dict.fromkeys(suffixes)))


def writer_for(name: str) -> Callable[[Iterable[Episode], IO[bytes], str], int]:
    for suffix, write in _WRITERS.items():
        if name.lower().endswith(suffix):
            return write
    raise ValueError(
        f"write: the name must end in one of {', '.join(_WRITERS)}, got {name!r}. "
        "`replaycore convert` also writes .replay"
    )


def read_files(scan: Scan) -> Events:
    for file in scan.files:
        with scan.open(file) as handle:
            yield from _damage.contained(_read(file, handle, scan), str(file), scan)


def _read(file: _files.File, handle: IO[bytes], scan: Scan) -> Events:
    with opening(file, handle) as opened:
        found = next((module for module in _FORMATS if module.recognises(opened, scan)), None)
        if not getattr(found, "HAS_SPLITS", False):
            scan.chosen_split((), opened.name)
        yield from _read_texts(opened, scan) if found is None else found.read(opened, scan)


def _read_texts(opened: OpenFile, scan: Scan) -> Events:
    name = opened.name
    if opened.archive is not None:
        names = opened.archive.namelist()
        members = _finding.data_among(names, rllib_json.SUFFIXES) or _finding.data_among(names, csv.SUFFIXES)
        if any(_finding.is_marked(member, _finding.LEROBOT_MARK) for member in members):
            yield scan.bad_record(name, "the archive holds a LeRobot data set. Extract it")
            return
        if not members:
            known = _unread.by_file_names(names)
            yield scan.bad_record(
                name, f"the archive holds {known or 'no .json, .jsonl, .csv or .npy files'}"
            )
        for member in sorted(members, key=_finding.natural_order):
            with opened.archive.open(member) as inner:
                yield from _read_text(inner, f"{name}/{member}", scan)
    elif unpack := next(
        (unpack for magic, unpack in _UNPACKERS.items() if opened.head.startswith(magic)), None
    ):
        with unpack(opened.handle) as inner:
            yield from _read_text(inner, name, scan)
    else:
        yield from _read_text(opened.handle, name, scan)


class _Raw(io.RawIOBase):
    """Lets BufferedReader split the lines of any file, in C. fsspec's own `readline` takes no limit."""

    def __init__(self, handle: Any) -> None:
        self._read = getattr(handle, "read1", handle.read)  # `read1` gives up what came before any damage.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _read_text(handle: Any, name: str, scan: Scan) -> Events:
    buffered: Any = io.BufferedReader(_Raw(handle), 1 << 18)
    start = buffered.peek(64)
    head = start[:64]
    cause = next((cause for magic, cause in _REFUSED.items() if head.startswith(magic)), None)
    if known := _unread.by_content(head):
        cause = f"holds {known}"
    if cause is None and b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
        cause = f"is not in a known format ({_SUPPORTED})"
    if cause is not None:
        yield scan.bad_record(name, cause)
    elif head:
        yield from (csv if csv.recognises(start, name) else rllib_json).read(buffered, name, scan)
    yield Gap.POSSIBLE
