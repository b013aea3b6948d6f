"""Episodes that wait for a second pass, on disk once they are many."""

import os
import pickle
import tempfile
from collections.abc import Iterator

from replaycore.offline import _files, _limits
from replaycore.offline._episode import Episode


class Spool:
    """With a `directory` they wait there, and few in memory."""

    def __init__(self, directory: _files.Path | None = None) -> None:
        self.memory_bytes = _limits.KEPT_BYTES if directory is None else _limits.STREAMED_BYTES
        folder = None if directory is None else os.fspath(directory)
        self._file = tempfile.SpooledTemporaryFile(self.memory_bytes, dir=folder)  # noqa: SIM115
        self._count = 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, episode: Episode) -> None:
        pickle.dump(episode, self._file, protocol=5)
        self._count += 1

    def __iter__(self) -> Iterator[Episode]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))
