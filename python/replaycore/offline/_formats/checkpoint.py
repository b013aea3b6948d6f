"""The folder that `ReplayBuffer.save` writes."""

import contextlib
import os

from replaycore._buffer import ReplayBuffer
from replaycore.offline import _finding, _given
from replaycore.offline._formats._open_file import OpenFile
from replaycore.offline._formats._scan import LocatedError, Scan
from replaycore.offline._steps import Events

SUFFIXES = ()


def recognises(opened: OpenFile, scan: Scan) -> bool:
    return _finding.is_marked(opened.file.path, _finding.CHECKPOINT_MARK)


def read(opened: OpenFile, scan: Scan) -> Events:
    """A checkpoint is mapped once it has all been verified, so nothing in it is a bad record."""
    scan.note_format("checkpoint")
    where = _finding.shown(opened.file)
    if not opened.file.is_local:
        raise LocatedError(f"{where}: a checkpoint is read only from a local folder. Copy it to one")
    if scan.options.columns or scan.options.layout not in (None, "steps"):
        raise LocatedError(f"{where}: a checkpoint holds episodes, so it has no columns or layout to choose")
    if not scan.wants_policy(None):
        return
    try:
        folder = os.path.dirname(opened.file.path) or "."
        with contextlib.closing(ReplayBuffer.load(folder, mmap=True, verify=True, shared=False)) as buffer:
            for episode in buffer.episodes():
                yield scan.resizer.episode(_given.without_lists(episode))
    except ValueError as error:
        raise LocatedError(str(error) if where in str(error) else f"{where}: {error}") from None
