"""Opens, lists and replaces files, on disk or behind an fsspec URL."""

import contextlib
import dataclasses
import errno
import glob
import os
import pathlib
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, cast

from replaycore._base import extras, files
from replaycore.offline import _remote

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class _Disk:
    """The calls that we make of an fsspec file system, so that local files need no extra."""

    isdir = staticmethod(os.path.isdir)

    def glob(self, pattern: str) -> list[str]:
        """Python's `glob` passes over a folder that it cannot read, so those on the way are tried first."""
        parts = pattern.split("/")
        for count, part in enumerate(parts):
            lead = "".join(f"{name}/" for name in parts[:count])
            folders = glob.glob(lead, recursive=True) if glob.has_magic(lead) else [lead or "./"]
            for folder in folders + (glob.glob(f"{lead}**/", recursive=True) if part == "**" else []):
                if glob.has_magic(part):
                    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                        os.scandir(folder).close()
                elif part:
                    self.exists(folder + part)
        return glob.glob(pattern, recursive=True)

    def exists(self, path: str) -> bool:
        """`os.path.exists` would say no where a folder is closed to us, or the disk fails."""
        try:
            os.stat(path)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return False
        except ValueError:  # a null byte
            return False
        return True

    def find(self, folder: str) -> list[str]:
        def fail(error: OSError) -> None:
            raise error

        found, seen = [], set()
        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            if os.path.realpath(parent) in seen:  # a link back to a folder that was walked
                folders.clear()
                continue
            seen.add(os.path.realpath(parent))
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found += [posixpath.join(parent, name) for name in names]
        return found

    def unstrip_protocol(self, path: str) -> str:
        return path


@dataclasses.dataclass(frozen=True)
class File:
    fs: Any
    path: str

    def __str__(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, _Disk)

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb")
        return cast(IO[bytes], _remote.Stream(self.fs, self.path, str(self)))

    def beside(self, name: str, *, levels_up: int = 0) -> "File":
        """A file in this one's folder, or in a folder above."""
        folder = posixpath.dirname(os.path.abspath(self.path) if self.is_local else self.path)
        for _ in range(levels_up):
            folder = posixpath.dirname(folder)
        return File(self.fs, posixpath.join(folder, name))

    def within(self, name: str) -> "File":
        """The file of this folder that a data set's metadata names."""
        is_odd = re.search(r"[\\\0]" if self.is_local else r"[\\\0?#%]|::|://", name)
        if is_odd or name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"the path {name[:200]!r} could lead out of the data set, and is not followed")
        return File(self.fs, posixpath.join(self.path, name))

    def exists(self) -> bool:
        """Raises OSError if that cannot be told. fsspec's `exists` would say no."""
        if self.is_local:
            return bool(self.fs.exists(self.path))
        try:
            with self._accessing():
                return bool(self.fs.exists(self.path) or self.fs.info(self.path))
        except FileNotFoundError:
            return False

    def is_file(self) -> bool:
        """On disk it must be a regular one, since opening a pipe would wait for ever."""
        return self.exists() and (not self.is_local or os.path.isfile(self.path))

    def is_folder(self) -> bool:
        with self._accessing():
            try:
                return bool(self.fs.isdir(self.path))
            except PermissionError:  # S3 may let an object be read, but nothing be listed.
                if self.fs.info(self.path)["type"] == "file":
                    return False
                raise

    def paths_within(self) -> list[str]:
        with self._accessing():
            return _remote.walk(self.fs, self.path) if _remote.is_http(self.fs) else self.fs.find(self.path)

    def matches(self) -> list["File"]:
        with self._accessing():
            paths = _remote.glob(self.fs, self.path) if _remote.is_http(self.fs) else self.fs.glob(self.path)
            return [File(self.fs, path) for path in paths]

    def _accessing(self) -> contextlib.AbstractContextManager[None]:
        if self.is_local:
            return contextlib.nullcontext()
        return _remote.accessing(self.fs, str(self))


def resolve(path: Path, storage_options: Mapping[str, Any] | None) -> File:
    text = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
    if not isinstance(text, str):
        raise TypeError(f"expected a path, a glob or a URL, got {type(path).__name__}")
    if not _URL.match(text):
        return File(_Disk(), os.path.expanduser(text))
    if text.startswith(("s3://", "s3a://")):
        extras.require("s3fs", extra="s3", purpose="An s3:// URL")
    fsspec = extras.require("fsspec", extra="offline", purpose="A URL")
    fs, inner = fsspec.core.url_to_fs(text, **(storage_options or {}))
    if "file" in fs.protocol and text.startswith("file://"):
        return File(_Disk(), inner)
    fs.invalidate_cache()  # fsspec shares instances, and their listings would hide newer files.
    return File(fs, inner)


@contextlib.contextmanager
def replacing(path: Path, overwrite: bool, storage_options: Mapping[str, Any] | None) -> Iterator[IO[bytes]]:
    """Yields a file whose content appears at `path`, whole, only if the block succeeds."""
    target = resolve(path, storage_options)
    if not overwrite and target.exists():
        raise FileExistsError(f"{target}: the file exists")
    if not target.is_local:
        with tempfile.TemporaryFile() as staged:
            yield staged
            staged.seek(0)
            _upload(staged, target)
        return
    final = pathlib.Path(os.path.realpath(target.path))
    if not os.path.isdir(final.parent):
        raise FileNotFoundError(f"{target}: its folder does not exist")
    with files.replacing(final) as handle:
        yield handle


def _upload(staged: IO[bytes], target: File) -> None:
    remote = target.fs.open(target.path, "wb", autocommit=False)
    try:
        with remote:
            shutil.copyfileobj(staged, remote)
        remote.commit()
    except BaseException:
        with contextlib.suppress(Exception):  # The first error is the one to report.
            remote.discard()
        raise
    target.fs.invalidate_cache()
