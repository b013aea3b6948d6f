"""A feed is a mix's hold on one of its sources: one interface over the things that it can draw from."""

import collections
import contextlib
import functools
import math
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from replaycore import rate_limiters
from replaycore._base import arrays, core, nests
from replaycore._base.deadline import Deadline
from replaycore._base.pickling import PrivateError
from replaycore._buffer import ReplayBuffer, View, buffer_of, compiled, contents_of
from replaycore._mix.columns import Columns, specs_of
from replaycore._schema import protocols, queues
from replaycore._schema.sample import ReplaySample, SampleInfo
from replaycore._schema.settings import Limits
from replaycore._tables import DatasetRows, TrajectoryDataset
from replaycore.errors import DeadlineExceededError, ReverbError


class Rows(NamedTuple):
    """A run of rows in a source's batch."""

    batch: ReplaySample
    start: int
    stop: int


class EndedError(PrivateError, ReverbError):
    """A dataset or an iterator has no more batches."""


class Feed:
    """For any `protocols.Source` with `update_priorities`. It uses `__len__` and `options` if they are there.

    Rows that were drawn but not returned are held for the next call. Threads need no lock for that: each
    takes the rows that it uses out of the deque. A pickled or forked copy starts without them.
    """

    is_file = False
    has_batches = False
    is_consumed = True  # whether a draw may use something up: the item, or a rate limiter's allowance
    draws_ahead = True  # whether it may wait for a whole batch of its source, to give part of it

    def __init__(self, name: str, source: Any, ended: bool = False) -> None:
        self.name, self.source = name, source
        self.key_tags = protocols.key_tags(source)
        self.options: Mapping[str, Any] = getattr(source, "options", {})
        self.usual_timeout = math.inf if self.options.get("shared") else 0
        self.held = collections.deque[Rows]()
        limiter = self.options.get("rate_limiter")
        self._least = 1 if limiter is None else Limits.of(limiter).min_size_to_sample
        self._specs: dict[Any, Any] | None = None
        self._has_ended = ended
        _all_feeds.add(self)

    def pickled(self) -> dict[str, Any]:
        """The keywords of `feed_for` that carry on from here."""
        return {"source": self.source}

    def is_empty(self) -> bool:
        return not self.held and hasattr(self.source, "__len__") and len(self.source) < self._least

    def supply(self, most: int) -> int:
        """How many rows it can give before it runs out, up to `most`."""
        held = sum(rows.stop - rows.start for rows in self.held.copy()) if self.held else 0
        return most if held >= most else held + self._undrawn(most - held)

    def has_whole_batch(self, batch_size: int) -> bool:
        return self.supply(batch_size) == batch_size

    def can_give(self, rows: int) -> bool:
        """For a feed that the core draws from: whether it would have no need to wait."""
        return contents_of(self.source).engine.can_sample(0, rows)

    def specs(self) -> dict[Any, Any] | None:
        """None while they are unknown. The same object for as long as they stay the same."""
        return self._specs

    def await_specs(self, deadline: Deadline) -> None:
        if self._specs is None:
            rows = self._next_rows(1, deadline)
            self.held.appendleft(rows)
            self._specs = specs_of(rows.batch.data, self.label(deadline))

    def for_mixer(self, columns: Columns | None) -> tuple[core.RowReader | None, list[Any]]:
        """A reader whose buffer the core can update and, if it can draw into `columns`, its routes."""
        return None, []

    def take(self, count: int, deadline: Deadline) -> list[Rows]:
        """Exactly `count` rows. If it raises, none has been lost."""
        taken: list[Rows] = []
        try:
            while count > 0:
                batch, start, stop = self._next_rows(count, deadline)
                if stop - start > count:
                    self.held.appendleft(Rows(batch, start + count, stop))
                    stop = start + count
                taken.append(Rows(batch, start, stop))
                count -= stop - start
        except BaseException:
            self.put_back(taken)
            raise
        return taken

    def take_batch(self, batch_size: int | None, deadline: Deadline) -> Rows:
        """For a feed that `has_batches`."""
        return self._next_rows(1, deadline)

    def needs_batch_size(self) -> bool:
        return not self.has_batches

    def put_back(self, taken: list[Rows]) -> None:
        if self.is_consumed:
            self.held.extendleft(reversed(taken))

    def keep_part(self, worker: int, workers: int, has_share: bool) -> None:
        """Called on each of several workers' copies, so that between them they give what one would."""

    def check_update(self, keys: Any, priorities: Any) -> None:
        """Raises if `update` would, as far as that can be known beforehand."""

    def update(self, keys: Any, priorities: Any, timeout: float | None) -> int:
        return int(self.source.update_priorities(keys, priorities, **_keywords(timeout)))

    def label(self, deadline: Deadline) -> str:
        return f"{deadline.operation}: {self.name}"

    def _undrawn(self, most: int) -> int:
        source = self.source
        if not hasattr(source, "__len__"):
            return most
        if len(source) < self._least:
            return 0
        is_local = isinstance(source, ReplayBuffer)
        can_sample = functools.partial(contents_of(source).engine.can_sample, 0) if is_local else None
        return queues.supply(self.options, most, source.__len__, can_sample)

    def _draw(self, count: int, deadline: Deadline) -> Any:
        """A batch, of `count` rows if the source can be told."""
        return self.source.sample(count, **_keywords(deadline.timeout()))

    def _ended(self, deadline: Deadline, cause: str) -> EndedError:
        self._has_ended = True
        return EndedError(f"{self.label(deadline)} {cause}")

    def _next_rows(self, count: int, deadline: Deadline) -> Rows:
        with contextlib.suppress(IndexError):
            return self.held.popleft()
        with self._naming_timeouts(deadline):
            batch = self._draw(count, deadline)
        where = self.label(deadline)
        if not isinstance(batch, tuple) or len(batch) != 2 or not isinstance(batch[0], SampleInfo):
            raise TypeError(f"{where} must give ReplaySamples, got {type(batch).__name__}")
        keys = arrays.as_keys(batch[0].key, f"{where}: keys")
        if keys.ndim != 1 or len(keys) == 0:
            raise ValueError(f"{where} must give batches of rows, got keys of shape {keys.shape}")
        if int(keys.max()) >> core.KEY_BITS >= self.key_tags:
            raise ValueError(f"{where} must give keys below 2**{core.KEY_BITS}, got {keys.max()}")
        return Rows(ReplaySample(batch[0]._replace(key=keys), batch[1]), 0, len(keys))

    @contextlib.contextmanager
    def _naming_timeouts(self, deadline: Deadline) -> Iterator[None]:
        try:
            yield
        except DeadlineExceededError as error:
            error.args = (f"{self.label(deadline)}: {error}",)
            raise


class BufferFeed(Feed):
    """A ReplayBuffer in this process, which the core can read directly."""

    def __init__(self, name: str, source: ReplayBuffer, is_file: bool = False) -> None:
        super().__init__(name, source)
        self.is_file = is_file
        limits_samples = not isinstance(self.options["rate_limiter"], rate_limiters.MinSize)
        self.is_consumed = limits_samples or self.options["max_times_sampled"] > 0

    def pickled(self) -> dict[str, Any]:
        return {"source": self.source, "is_file": self.is_file}

    def specs(self) -> dict[Any, Any] | None:
        if self._specs is None and (fields := contents_of(self.source).known_fields()):
            self._specs = fields.schema.row_specs()
        return self._specs

    def await_specs(self, deadline: Deadline) -> None:
        if self._specs is None:
            with self._naming_timeouts(deadline):
                contents_of(self.source).await_fields(1, deadline.timeout())

    def for_mixer(self, columns: Columns | None) -> tuple[core.RowReader | None, list[Any]]:
        fields = contents_of(self.source).fields
        if fields is None:
            return None, []
        return fields.items, [] if columns is None or self.held else columns.routes(fields.schema)


class AnyViewFeed(Feed):
    """A view of any buffer, which waits and runs out as that does."""

    def __init__(self, name: str, source: View, buffer: Feed) -> None:
        super().__init__(name, source)
        self._buffer, self.usual_timeout = buffer, buffer.usual_timeout

    def is_empty(self) -> bool:
        return not self.held and self._undrawn(1) == 0

    def specs(self) -> dict[Any, Any] | None:
        if "source" in (self._specs or ()):
            raise ValueError(f"MixedInput: {self.name} has a read named 'source', which a mix uses itself")
        return self._specs

    def _undrawn(self, most: int) -> int:
        return self._buffer.supply(most) if len(self.source) else 0


class ViewFeed(AnyViewFeed):
    """A view of a ReplayBuffer in this process, which the core can read directly."""

    def __init__(self, name: str, source: View, is_file: bool = False) -> None:
        super().__init__(name, source, BufferFeed(name, buffer_of(source)))
        self.is_file, self.is_consumed = is_file, self._buffer.is_consumed

    def pickled(self) -> dict[str, Any]:
        return {"source": self.source, "is_file": self.is_file}

    def can_give(self, rows: int) -> bool:
        return self._buffer.can_give(rows) and self._undrawn(1) > 0

    def specs(self) -> dict[Any, Any] | None:
        if self._specs is None and (view := compiled(self.source)):
            self._specs = view.plan.row_specs()
        return super().specs()

    def await_specs(self, deadline: Deadline) -> None:
        if self._specs is None:
            self._buffer.await_specs(deadline)

    def for_mixer(self, columns: Columns | None) -> tuple[core.RowReader | None, list[Any]]:
        if (view := compiled(self.source)) is None:
            return None, []
        return view.reader, [] if columns is None or self.held else columns.routes(view.plan)

    def _undrawn(self, most: int) -> int:
        view = compiled(self.source)
        return self._buffer.supply(most) if view and view.reader.has_a_step() else 0


class DatasetFeed(Feed):
    """The mix is one iteration of the dataset."""

    def __init__(self, name: str, source: TrajectoryDataset, **progress: Any) -> None:
        super().__init__(name, source, progress.get("ended", False))
        self._rows = DatasetRows(source, progress.get("left"))
        self.has_batches = progress.get("has_batches", self._rows.batch_size is not None)
        self.usual_timeout = self._rows.usual_timeout
        self._is_part = False

    def pickled(self) -> dict[str, Any]:
        return super().pickled() | {
            "left": self._rows.left,
            "has_batches": self.has_batches,
            "ended": self._has_ended,
        }

    def is_empty(self) -> bool:
        return self._has_ended or (not self.held and self._rows.is_empty())

    def has_whole_batch(self, batch_size: int) -> bool:
        if not self.has_batches:
            return super().has_whole_batch(batch_size)
        size = self._rows.batch_size or 1
        return bool(self.held) or self._undrawn(size) == size

    def keep_part(self, worker: int, workers: int, has_share: bool) -> None:
        if not self._is_part:  # A persistent worker asks at each iteration.
            self._rows.keep_part(worker, workers)
            self._is_part = True

    def update(self, keys: Any, priorities: Any, timeout: float | None) -> int:
        return self._rows.update_priorities(keys, priorities, timeout)

    def _undrawn(self, most: int) -> int:
        if self._has_ended or self._rows.is_empty():
            return 0
        needed = int(min(most, self._rows.left))  # At `max_samples`, a draw finds that it has ended.
        has = self._rows.supply(needed) if needed else 0
        return most if has == needed else has

    def _draw(self, count: int, deadline: Deadline) -> ReplaySample:
        size = (self.has_batches and self._rows.batch_size) or count
        if not self.draws_ahead and size > 1 and self.has_batches:
            size = self._undrawn(size) or 1
        batch = self._rows.next(size, deadline.timeout())
        if batch is None:
            raise self._ended(deadline, "has reached its max_samples")
        return batch


class ReaderFeed(Feed):
    """An iterable of batches, or an object with RLlib's `next()`. Its rows have no priorities to update."""

    has_batches = True

    def __init__(self, name: str, source: Any, rows_read: int = 0, ended: bool = False) -> None:
        super().__init__(name, source if hasattr(source, "next") else iter(source), ended)
        self._rows_read = rows_read

    def pickled(self) -> dict[str, Any]:
        return {"source": self.source, "rows_read": self._rows_read, "ended": self._has_ended}

    def is_empty(self) -> bool:
        return self._has_ended

    def has_whole_batch(self, batch_size: int) -> bool:
        return self.supply(1) == 1

    def keep_part(self, worker: int, workers: int, has_share: bool) -> None:
        if has_share and not self._has_ended:
            warnings.warn(  # Only the iterator knows whether its copies differ.
                f"Dataset: each worker has its own copy of {self.name} in the mix, so unless that is random "
                "they repeat its batches. Use at most one worker, or a path, a buffer or a TrajectoryDataset",
                stacklevel=1,
            )

    def update(self, keys: Any, priorities: Any, timeout: float | None) -> int:
        return 0

    def _undrawn(self, most: int) -> int:
        return 0 if self._has_ended else most

    def _draw(self, count: int, deadline: Deadline) -> Any:
        where = self.label(deadline)
        try:
            batch = self.source.next() if hasattr(self.source, "next") else next(self.source)
        except StopIteration:
            raise self._ended(deadline, "has no more batches") from None
        if not isinstance(batch, Mapping):
            return batch
        data = {
            name: arrays.as_array(value, f"{where}: {name}") if isinstance(value, list) else value
            for name, value in batch.items()
            if name != "infos"  # RLlib keeps Python objects there.
        }
        leaves = nests.number(data, f"{where}: data")[1]
        rows = len(np.atleast_1d(leaves[0][1])) if leaves else 0
        self._rows_read += rows
        keys = np.arange(self._rows_read - rows, self._rows_read, dtype=np.uint64)
        ones: arrays.Array = np.ones(rows, np.int32)
        return ReplaySample(SampleInfo(keys, ones, ones, ones, ones), data)


def _keywords(timeout: float | None) -> dict[str, float]:
    return {} if timeout is None else {"timeout": timeout}


def _drop_held_rows() -> None:
    for feed in _all_feeds:
        feed.held.clear()


_all_feeds: "weakref.WeakSet[Feed]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_drop_held_rows)


def feed_for(name: str, source: Any, **progress: Any) -> Feed:
    if isinstance(source, ReplayBuffer) and all(
        getattr(type(source), method) is getattr(ReplayBuffer, method)
        for method in ("sample", "update_priorities")
    ):
        return BufferFeed(name, source, **progress)
    if type(source) is View:
        return ViewFeed(name, source, **progress)
    if isinstance(source, View):
        return AnyViewFeed(name, source, Feed(name, buffer_of(source)))
    if isinstance(source, TrajectoryDataset):
        return DatasetFeed(name, source, **progress)
    if hasattr(source, "sample") and hasattr(source, "update_priorities"):
        return Feed(name, source)
    if hasattr(source, "next") or (isinstance(source, Iterable) and not isinstance(source, (bytes, Mapping))):
        return ReaderFeed(name, source, **progress)
    raise TypeError(
        f"MixedInput: {name} must be a path, a buffer, a view, a dataset, a mix or an iterator of batches, "
        f"got {type(source).__name__}"
    )
