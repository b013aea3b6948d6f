"""Files behind a URL, read so that a failure of the server or the network cannot pass for bad data."""

import contextlib
import errno
import fnmatch
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any, cast

_ERRNOS: dict[type[OSError], int] = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    TimeoutError: errno.ETIMEDOUT,
    ConnectionError: errno.EIO,
}
_COPIED_BYTES = 16 << 20  # at a time
_BY_STATUS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}


def is_http(fs: Any) -> bool:
    return "http" in getattr(fs, "protocol", ())


@contextlib.contextmanager
def accessing(fs: Any, name: str) -> Iterator[None]:
    """Raises whatever a file system does as an OSError that names the file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        # fsspec reports any failed HTTP request as a missing file, with the real error as its cause.
        is_masked = isinstance(error, FileNotFoundError) and is_http(fs)
        cause = (error.__cause__ or error) if is_masked else error
        usual = next((kind for kind in _ERRNOS if isinstance(cause, kind)), OSError)
        kind = _BY_STATUS.get(getattr(cause, "status", 0), usual)
        failure = kind(f"{name}: cannot be read: {str(cause) or type(cause).__name__}")
        failure.errno = _ERRNOS.get(kind, errno.EIO)  # What libraries raise for a damaged file has none.
        raise failure from error


def walk(fs: Any, folder: str) -> list[str]:
    """The files under an HTTP index page. fsspec's `find` passes over a page that it cannot reach."""
    found: list[str] = []
    pending, seen = [folder], set()
    while pending:
        if (page := pending.pop().rstrip("/")) not in seen:
            seen.add(page)
            for entry in fs.ls(page, detail=True):
                (pending if entry["type"] == "directory" else found).append(entry["name"])
    return found


def glob(fs: Any, pattern: str) -> list[str]:
    """Matches under HTTP index pages. fsspec's `glob` passes over a page that it cannot reach."""
    parts = re.fullmatch(r"([^/]+//[^/]+(?:/[^/*\[]*)*)/([^/]*[*\[].*)", pattern)
    if parts is None:
        return list(fs.glob(pattern))
    found: set[str] = set()
    pending, seen = [(parts[1], tuple(parts[2].strip("/").split("/")))], set()
    while pending:
        if (task := pending.pop()) in seen:
            continue
        seen.add(task)
        page, (first, *rest) = task
        if first == "**" and rest:
            pending.append((page, tuple(rest)))
        for entry in fs.ls(page, detail=True):
            path, is_folder = entry["name"].rstrip("/"), entry["type"] == "directory"
            if first == "**" and is_folder:
                pending.append((path, task[1]))
            elif fnmatch.fnmatchcase(path.rpartition("/")[2], first.replace("?", "[?]")):
                if not rest:
                    found.add(path)
                elif is_folder:
                    pending.append((path, tuple(rest)))
    return sorted(found)


class Stream(io.RawIOBase):
    """A seekable file that gives every byte asked for, or raises OSError.

    Attributes:
        failure: The first such error. zipfile, h5py and pyarrow turn it into errors of their own.
    """

    def __init__(self, fs: Any, path: str, name: str) -> None:
        self._fs, self._path, self._name = fs, path, name
        self._opened = contextlib.ExitStack()
        self._position = 0
        self._is_copy = False
        self.failure: OSError | None = None
        with self._watching():
            self._handle = self._opened.enter_context(fs.open(path, "rb"))
            if getattr(self._handle, "size", 0) is None or not self._handle.seekable():
                self._copy(self._handle)
            self._handle.seek(0, io.SEEK_END)
            self._size: int = self._handle.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:  # A damaged file asks for this, so it is no failure of the stream.
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        count = left if size is None or size < 0 else min(size, left)
        if count <= 0:
            return b""
        with self._watching():
            data = self._fetch(self._position, count)
        self._position += count
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def local_copy(self) -> IO[bytes]:
        """The whole file on disk, for as long as this stream is open. It is copied at most once."""
        with self._watching():
            if not self._is_copy:
                copy = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                for start in range(0, self._size, _COPIED_BYTES):
                    data = self._fetch(start, min(_COPIED_BYTES, self._size - start))
                    if self._is_copy:  # The server ignores ranges, so that fetched it all.
                        copy.close()
                        break
                    copy.write(data)
                else:
                    self._handle, self._is_copy = copy, True
        return cast(IO[bytes], self._handle)

    def close(self) -> None:
        self._opened.close()
        super().close()

    def _fetch(self, start: int, count: int) -> bytes:
        try:
            return self._range(start, count)
        except ValueError:  # This is how fsspec says that a server ignores ranges.
            if self._is_copy or not is_http(self._fs):
                raise
            with self._fs.open(self._path, "rb", block_size=0) as whole:
                self._copy(whole)
            if self._handle.tell() != self._size:
                raise OSError(f"it had {self._size:,} bytes, and then {self._handle.tell():,}") from None
            return self._range(start, count)

    def _range(self, start: int, count: int) -> bytes:
        self._handle.seek(start)
        data: bytes = self._handle.read(count)
        while len(data) < count and (more := self._handle.read(count - len(data))):
            data += more
        if len(data) != count:
            raise OSError(f"it ended after {start + len(data):,} of {self._size:,} bytes")
        return data

    def _copy(self, source: Any) -> None:
        """Most formats need to seek, so what can only be read in order goes to a temporary file."""
        self._handle = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._is_copy = True
        shutil.copyfileobj(source, self._handle, _COPIED_BYTES)

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            with accessing(self._fs, self._name):
                yield
        except OSError as error:
            self.failure = self.failure or error
            raise
