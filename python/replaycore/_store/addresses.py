"""Finding another process's shared memory.

An arena is a memfd, which the kernel frees with its last user but which has no path of its own. It is found
by its name among the descriptors in /proc, where only processes of the same user can look.
"""

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Iterator

from replaycore._base import core
from replaycore.errors import ReverbError

CAN_SHARE = sys.platform == "linux"
_OPEN_FLAGS = os.O_RDWR | os.O_CLOEXEC | os.O_NONBLOCK | os.O_NOCTTY


def _pass_over(error: OSError) -> None:
    """A path may vanish or be another user's. A shortage here says nothing of what is there."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise ReverbError(f"cannot look for shared memory: {error.strerror}") from error


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError as error:
        _pass_over(error)
        return []


def _descriptor_paths(hint: str | None) -> Iterator[str]:
    if hint is not None:
        yield hint
    for process in filter(str.isdigit, _listing("/proc")):
        with contextlib.suppress(OSError):
            if os.stat(f"/proc/{process}").st_uid == os.geteuid():
                yield from (f"/proc/{process}/fd/{number}" for number in _listing(f"/proc/{process}/fd"))


def _open_beside(folder: str, opened: contextlib.ExitStack, device: int, inode: int) -> int:
    """The file of an arena's steps, which every process that has the arena has open too. Or else -1."""
    for number in _listing(folder):
        try:
            status = os.stat(f"{folder}/{number}")
            if (status.st_dev, status.st_ino) != (device, inode):
                continue
            descriptor = os.open(f"{folder}/{number}", _OPEN_FLAGS)
        except OSError as error:
            _pass_over(error)
            continue
        opened.callback(os.close, descriptor)
        return descriptor
    return -1


def hint_for(engine: core.Engine) -> str:
    """Where to look first, for as long as this process keeps the engine."""
    return f"/proc/{os.getpid()}/fd/{engine.descriptor()}"


def attach(name: str, hint: str | None = None, besides: core.Engine | None = None) -> core.Engine | None:
    """The running engine of this name, if there is one."""
    target = f"/memfd:{name} (deleted)"
    seen = set() if besides is None else {os.fstat(besides.descriptor()).st_ino}
    for path in _descriptor_paths(hint):
        try:
            if os.readlink(path) != target:
                continue
            descriptor = os.open(path, _OPEN_FLAGS)
        except OSError as error:
            _pass_over(error)
            continue
        try:
            inode = os.fstat(descriptor).st_ino
            # The other process may have reused the number since it was read.
            if inode not in seen and os.readlink(f"/proc/self/fd/{descriptor}") == target:
                seen.add(inode)
                with contextlib.ExitStack() as opened:
                    beside = functools.partial(_open_beside, os.path.dirname(path), opened)
                    return core.Engine.attach(descriptor, beside)
        except ReverbError:
            continue  # It has stopped, and only its clients keep it.
        finally:
            os.close(descriptor)
    return None
