"""Draws batches from any source, in the caller's thread or ahead of it."""

import dataclasses
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from replaycore._base import checks
from replaycore._mix import MixedInput, keep_part
from replaycore._schema.sample import ReplaySample, SampleInfo
from replaycore._tables import Client, TrajectoryDataset, part_of
from replaycore.errors import DeadlineExceededError

_MOST_AHEAD = 1024
_STOP_SECONDS = 2


class Batches:
    """Those of a `Source`, which is sampled, or of a dataset or other iterable, which is iterated."""

    def __init__(self, operation: str, source: Any, batch_size: int | None, timeout: float | None) -> None:
        self.is_sampled = callable(getattr(source, "sample", None)) and not isinstance(source, Client)
        # Whether copies of it in several processes yield different batches.
        self.is_random = self.is_sampled or isinstance(source, TrajectoryDataset)
        kind = type(source).__name__
        if not self.is_sampled and not isinstance(source, Iterable):
            raise TypeError(
                f"{operation}: source must be a buffer, a mix, a dataset or an iterable, got {kind}"
            )
        if self.is_sampled or batch_size is not None:
            batch_size = checks.integer(f"{operation}: batch_size", batch_size, 1)
        if not self.is_random and batch_size is not None:
            raise ValueError(f"{operation}: a {kind} has batches of its own; leave batch_size out")
        if not self.is_sampled and timeout is not None:
            raise ValueError(
                f"{operation}: timeout cannot apply to a {kind}; a dataset takes rate_limiter_timeout_ms"
            )
        if not self.is_sampled and batch_size is not None:
            source = source.batch(batch_size)
        self._source, self._batch_size = source, batch_size
        self._options = {} if timeout is None else {"timeout": timeout}

    @property
    def source(self) -> Any:
        return self._source

    def arguments(self) -> dict[str, Any]:
        """Those after `operation` that give the same batches. A dataset is batched already."""
        batch_size = self._batch_size if self.is_sampled else None
        return {"source": self._source, "batch_size": batch_size, **self._options}

    def start(self, worker: int = 0, workers: int = 1) -> Callable[..., ReplaySample]:
        """A function that gives the next batch or raises StopIteration. If `is_sampled`, it takes `out=`."""
        if isinstance(self._source, MixedInput) and workers > 1:
            keep_part(self._source, worker, workers)
        if self.is_sampled:
            return lambda **out: self._source.sample(self._batch_size, **self._options, **out)
        is_dataset = isinstance(self._source, TrajectoryDataset)
        batches: Iterator[ReplaySample] = iter(
            part_of(self._source, worker, workers) if is_dataset else self._source
        )
        return batches.__next__


@dataclasses.dataclass
class _Failure:
    error: BaseException
    when: float


class _Worker:
    """It has no reference to its Prefetcher, so dropping that stops it."""

    def __init__(self, produce: Callable[[], Any], size: int) -> None:
        self.results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.room = threading.Semaphore(size)
        self.stopped = False
        self.thread: threading.Thread | None = None
        self._produce = produce

    def start(self) -> None:
        self.thread = threading.Thread(target=self._run, name="replaycore-prefetch", daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self.stopped = True
        self.room.release()
        self.results.put(_Failure(StopIteration(), time.monotonic()))
        thread = self.thread
        if thread is not None and thread is not threading.current_thread():
            thread.join(_STOP_SECONDS)  # It may be waiting for a source that stays empty.

    def _run(self) -> None:
        try:
            while self.room.acquire() and not self.stopped:
                self.results.put(self._produce())
        except BaseException as error:
            self.results.put(_Failure(error, time.monotonic()))


class Prefetcher(Iterator[ReplaySample[SampleInfo, Any]]):
    """What `prefetch` returns: an iterator of samples, and a context manager that closes it.

    It keeps up to `size` batches ready, from the first `next` on. After an error, `next` tries again.
    """

    __module__ = "replaycore.integrations"  # Users meet it in reprs and errors.

    def __init__(
        self, produce: Callable[[], Any], size: int, receive: Callable[[Any], None] | None = None
    ) -> None:
        """`produce` runs in the background, and `receive` in the caller's thread."""
        self._worker = _Worker(produce, checks.integer("prefetch: size", size, 1, _MOST_AHEAD))
        self._receive = receive
        self._stop = weakref.finalize(self, self._worker.stop)

    def __next__(self) -> ReplaySample[SampleInfo, Any]:
        worker, asked = self._worker, time.monotonic()
        while not worker.stopped:
            if worker.thread is None:
                worker.start()
            result = worker.results.get()
            worker.room.release()
            if not isinstance(result, _Failure):
                if self._receive is not None:
                    self._receive(result)
                return result  # type: ignore[no-any-return]
            worker.thread = None
            # A wait that expired before the caller asked says nothing about now.
            if not (isinstance(result.error, DeadlineExceededError) and result.when < asked):
                raise result.error
        raise StopIteration

    def close(self) -> None:
        """Stops the thread. Batches that it has drawn are lost."""
        self._stop()

    def __enter__(self) -> "Prefetcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
