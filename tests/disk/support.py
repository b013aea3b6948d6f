"""The page cache, and other processes."""

import multiprocessing
import os
import resource

import pytest
from memory.support import check_rows


def drop_from_cache(paths):
    """Pages that a process has mapped and touched stay."""
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def go_to_disk(folder):
    """Makes this thread read from the disk, after which its next few batches ask for their pages ahead."""
    path = folder / "evicted"
    if not path.exists():
        path.write_bytes(bytes(4096))
    drop_from_cache([path])
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
    path.read_bytes()
    if resource.getrusage(resource.RUSAGE_THREAD).ru_inblock == before:
        pytest.skip("the temporary folder is not on a disk whose reads are counted")


def scratch_files(folder):
    """The status of each file that this process has open there."""
    paths = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return [
        os.stat(path) for path in paths if os.path.exists(path) and os.readlink(path).startswith(f"{folder}/")
    ]


def _serve(connection, buffer):
    while (request := connection.recv()) is not None:
        try:
            connection.send(request[0](buffer, *request[1:]))
        except Exception as error:
            connection.send(error)


class Worker:
    """A process that was given the buffer, and calls functions on it."""

    def __init__(self, method, buffer):
        context = multiprocessing.get_context(method)
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, buffer), daemon=True)
        self._process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self._connection.send((function, *arguments))
        if isinstance(answer := self._connection.recv(), Exception):
            raise answer
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._connection.send(None)
        self._process.join()
        assert self._process.exitcode == 0


def drawn_keys(buffer):
    return buffer.sample(16).info.key.tolist()


def reprioritise(buffer, priority):
    keys = buffer.keys()
    return buffer.update_priorities(keys, [priority] * len(keys))


def threads_started_by_a_batch(buffer):
    before = set(os.listdir("/proc/self/task"))
    check_rows(buffer)
    return set(os.listdir("/proc/self/task")) - before
