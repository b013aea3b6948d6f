"""Where a checkpoint's files go: a folder, or memory for a pickle."""

import contextlib
import errno
import fcntl
import io
import os
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from replaycore._base import checks, files
from replaycore._base.deadline import Deadline
from replaycore._store.index import ForeignFileError

INDEX = "replaycore.index"
SEGMENT = re.compile(r"replaycore-[0-9a-f]{16}\.steps")
_UNFINISHED = re.compile(r"replaycore-[0-9a-f]{16}\.unfinished")
_LOCK_POLL_SECONDS = 0.005


def new_segment_name() -> str:
    return f"replaycore-{secrets.token_hex(8)}.steps"


class Files(Protocol):
    name: str

    def open(self, name: str) -> BinaryIO:
        """Raises FileNotFoundError."""

    def stamp(self, name: str) -> list[int] | None:
        """Changes if the file does. None if it is not there."""

    def write_segment(self, name: str, parts: Iterable[Any]) -> None: ...

    def commit(self, index: Iterable[Any], segments: Collection[str]) -> None:
        """Replaces the index, atomically, with these parts, and removes other segments unless mapped."""

    def remove_all_but(self, segments: Collection[str]) -> None: ...


class Memory:
    name = "the pickled buffer"

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def open(self, name: str) -> BinaryIO:
        if name not in self.files:
            raise FileNotFoundError(name)
        return io.BytesIO(self.files[name])

    def stamp(self, name: str) -> list[int] | None:
        return None

    def write_segment(self, name: str, parts: Iterable[Any]) -> None:
        self.files[name] = b"".join(parts)

    def commit(self, index: Iterable[Any], segments: Collection[str]) -> None:
        self.files[INDEX] = b"".join(index)

    def remove_all_but(self, segments: Collection[str]) -> None:
        pass  # It is saved to only once.


class Folder:
    """Segments never change once written, and the index names them. So renaming the index is the commit."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._uncommitted: list[str] = []

    @classmethod
    @contextlib.contextmanager
    def for_saving(cls, path: str | os.PathLike[str], deadline: Deadline) -> Iterator["Folder"]:
        folder = checks.path("save: path", path)
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(
                errno.ENOTDIR, "a checkpoint is a folder, but this is a file", str(folder)
            )
        files.make_folder(folder)
        with _locked(folder, fcntl.LOCK_EX, deadline):
            target = cls(folder)
            try:
                yield target
            finally:
                target._remove(target._uncommitted)

    @classmethod
    @contextlib.contextmanager
    def for_loading(cls, path: str | os.PathLike[str]) -> Iterator["Folder"]:
        folder = checks.path("load: path", path)
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is not a replaycore checkpoint, which is a folder")
        with _locked(folder, fcntl.LOCK_SH, Deadline("load")):
            yield cls(folder)

    @staticmethod
    def has_checkpoint(path: str) -> bool:
        return Path(path, INDEX).exists()

    def open(self, name: str) -> BinaryIO:
        return files.open_regular(self._path / name, ForeignFileError)

    def stamp(self, name: str) -> list[int] | None:
        try:
            status = (self._path / name).stat()
        except FileNotFoundError:
            return None
        return [status.st_size, status.st_mtime_ns]

    def write_segment(self, name: str, parts: Iterable[Any]) -> None:
        self._write(name, parts)

    def commit(self, index: Iterable[Any], segments: Collection[str]) -> None:
        unfinished = f"replaycore-{secrets.token_hex(8)}.unfinished"
        self._write(unfinished, index)
        files.sync_folder(self._path)
        # From here on the segments must outlive any failure, Ctrl-C included.
        self._uncommitted = [unfinished]
        files.rename(self._path / unfinished, self._path / INDEX)
        self.remove_all_but(segments)

    def remove_all_but(self, segments: Collection[str]) -> None:
        ours = (
            name for name in os.listdir(self._path) if SEGMENT.fullmatch(name) or _UNFINISHED.fullmatch(name)
        )
        self._remove(name for name in set(ours) - set(segments) if not _is_mapped(self._path / name))

    def _write(self, name: str, parts: Iterable[Any]) -> None:
        self._uncommitted.append(name)
        try:
            with files.creating(self._path / name) as file:
                file.writelines(parts)
        except OSError as error:
            error.filename = str(self._path / name)  # A failed write does not say which disk is full.
            raise

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                (self._path / name).unlink()


def keep_while_mapped(file: BinaryIO) -> None:
    """A mapping holds this lock after the file is closed. Without its name, a worker could not map the file
    too, and on a network file system the mapping itself would fail."""
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


def _is_mapped(path: Path) -> bool:
    try:
        access = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY  # NFS locks only for a writer.
        descriptor = os.open(path, access | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _locked(folder: Path, kind: int, deadline: Deadline) -> Iterator[None]:
    with files.opened_folder(folder) as descriptor:
        while True:
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                deadline.pause("another save or load of this folder", _LOCK_POLL_SECONDS)
            except OSError:
                break  # Some network file systems have no locks.
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Closing would not unlock it for a child forked meanwhile.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
