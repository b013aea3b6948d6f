"""The actor around one native buffer. It runs one call at a time, and no call waits."""

import dataclasses
import itertools
import logging
import pickle
import secrets
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import ray

from replaycore._base import core, nests
from replaycore._buffer import ReplayBuffer, View, compiled, contents_of
from replaycore._ray.served import LEASE_SECONDS, Leases, Served
from replaycore._ray.sharded import registry
from replaycore._ray.sharded.packing import Packer
from replaycore._ray.sharded.reading import Reading, Supply
from replaycore._ray.sharded.rows import RowQueue, as_write, write_to
from replaycore._schema.sample import ReplaySample

_KEY_MASK = np.uint64(2**core.KEY_BITS - 1)
_MOST_PASSES = 64
_MOST_VIEWS = 64


class Status(NamedTuple):
    """Comes with every answer."""

    life: int  # new with each restart
    size: int
    mass: float
    inserts: int
    samples: int
    default_priority: tuple[int, float]  # how often it was set, so that a reset beats an older maximum


class Message(NamedTuple):
    """What one writer has gathered for one shard."""

    writer: str
    number: int  # rises with each message
    steps: bytes  # a pickled ReplayBuffer, which has stored each frame once
    streams: npt.NDArray[np.int64]  # for each step
    has_priority: npt.NDArray[np.bool_]
    episode_ends: list[tuple[int, int]]  # the steps that come before it, and the stream
    updates: list[tuple[npt.NDArray[np.uint64], npt.NDArray[np.float64]]]


@dataclasses.dataclass
class _Writer:
    number: int = -1  # of its last message
    applied: list[int] = dataclasses.field(default_factory=list)  # the answer to that
    streams: dict[int, int] = dataclasses.field(default_factory=dict)  # the buffer's number for each open one


class Shard(Served):
    def _open(self, token: str, index: int, options: dict[str, Any], path: str | None) -> None:
        self._last_save = f"{token}/checkpoint/{index}"
        # Added to every key, so that those of an earlier life name nothing.
        self._life = secrets.randbits(core.KEY_BITS)
        self._tag = np.uint64(index << core.KEY_BITS)
        self._priority_resets = 0
        self._writers = Leases[_Writer](seconds=LEASE_SECONDS, on_end=self._end_streams)
        self._free_streams: list[int] = []
        self._new_streams = itertools.count()
        self._passes = Leases[tuple[Iterator[ReplaySample], RowQueue]](most=_MOST_PASSES)
        self._views = Leases[View](most=_MOST_VIEWS)
        self._forget_supplies()
        self._packer: Packer | None = None
        self._saver = ThreadPoolExecutor(1)
        self._saves: dict[str, Future[None]] = {}
        path = registry.get(self._last_save) or path
        try:
            self._buffer = ReplayBuffer(**options) if path is None else ReplayBuffer.load(path, **options)
        except (OSError, ValueError):
            if path is None or not ray.get_runtime_context().was_current_actor_reconstructed:
                raise
            logging.getLogger(__name__).exception("Shard %d cannot read %s, and restarts empty", index, path)
            self._buffer = ReplayBuffer(**registry.get(f"{token}/config").for_shard(index))

    def _with_status(self, default_priority: tuple[int, float], *call: Any) -> tuple[Status, Any]:
        """Makes another call. Its error, if any, stands in for its result."""
        buffer, engine = self._buffer, contents_of(self._buffer).engine
        if default_priority > (self._priority_resets, buffer.default_priority):
            self._priority_resets, buffer.default_priority = default_priority
        result, error = self.call(*call)
        priority = self._priority_resets, buffer.default_priority
        return Status(self._life, len(buffer), engine.mass(0), *engine.counts(0), priority), error or result

    def _attribute(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def _min_probability(self) -> float | None:
        return self._buffer.min_probability() if len(self._buffer) else None

    def _clear(self) -> None:
        self._forget_supplies()
        self._buffer.clear()

    def _source(self, reading: Reading) -> ReplayBuffer | View:
        if (arguments := reading.view) is None:
            return self._buffer
        return self._views.renew(reading.name, lambda: self._buffer.view(**arguments))

    def _supply(self, reading: Reading) -> Supply:
        source = self._source(reading)
        if not isinstance(source, View):
            return Supply(len(source), contents_of(source).engine.mass(0))
        return self._supplies.renew(
            reading.name, lambda: Supply(len(source), view.reader.mass() if (view := compiled(source)) else 0)
        )

    def _forget_supplies(self) -> None:
        """A view's is kept until the buffer changes, since with priorities it takes a scan."""
        self._supplies = Leases[Supply](most=_MOST_VIEWS)

    def _sample(
        self, reading: Reading, count: int, uses_items_up: bool
    ) -> tuple[Supply, ReplaySample | None]:
        """Returns what is left to draw from, and the rows."""
        size = self._supply(reading).size
        count = min(count, size) if uses_items_up or size == 0 else count
        rows = self._as_reply(self._source(reading).sample(count, **reading.keywords)) if count else None
        return self._supply(reading), rows

    def _as_reply(self, batch: ReplaySample) -> ReplaySample:
        batch.info.key[:] = (batch.info.key + np.uint64(self._life)) & _KEY_MASK | self._tag
        if self._packer is None and (fields := contents_of(self._buffer).fields):
            self._packer = Packer(fields.schema.leaves)
        return self._packer.pack(batch) if self._packer else batch

    def _begin_pass(self, reading: Reading, name: str, batch_size: int) -> int:
        """Returns how many rows it has."""
        size = len(source := self._source(reading))
        batches = source.epochs(batch_size, num_epochs=1, **reading.keywords) if size else iter(())
        _, queue = self._passes.renew(name, lambda: (batches, RowQueue()))
        for batch in itertools.islice(batches, 1):  # The first batch fixes which items the pass covers.
            queue.put(batch)
        return size

    def _continue_pass(self, name: str, count: int) -> ReplaySample | None:
        batches, queue = self._passes.renew(name, lambda: (iter(()), RowQueue()))
        while queue.size < count and (batch := next(batches, None)) is not None:
            queue.put(batch)
        return self._as_reply(queue.take(min(count, queue.size))) if count and queue.size else None

    def _end_pass(self, name: str) -> None:
        self._passes.drop(name)

    def _save(self, name: str, path: str) -> bool:
        """Starts the save of this name, if it is new, and says whether it is over."""

        def save() -> None:
            self._buffer.save(path)
            registry.put(self._last_save, path)

        if name not in self._saves:
            self._saves[name] = self._saver.submit(save)
        if not self._saves[name].done():
            return False
        self._saves.pop(name).result()
        return True

    def _write(self, message: Message, first_sent_to: int | None) -> list[int]:
        """Returns how many keys each update found. A retry names the life that may have had it already."""
        if first_sent_to not in (None, self._life):  # It could be in the checkpoint.
            return [0] * len(message.updates)
        self._forget_supplies()
        writer = self._writers.renew(message.writer, _Writer)
        if message.number > writer.number:
            writer.number, writer.applied = message.number, [0] * len(message.updates)
            self._store(writer, message)
            writer.applied = [
                self._buffer.update_priorities((keys - np.uint64(self._life)) & _KEY_MASK, priorities)
                for keys, priorities in message.updates
            ]
        return writer.applied

    def _store(self, writer: _Writer, message: Message) -> None:
        count = len(message.streams)
        steps = self._unpack(message.steps, count) if count else None
        done = 0
        for position, ended in [*message.episode_ends, (count, None)]:
            rows = done + np.argsort(message.streams[done:position], kind="stable")
            changes = (np.diff(message.streams[rows]) != 0) | np.diff(message.has_priority[rows])
            for run in np.split(rows, np.flatnonzero(changes) + 1) if len(rows) else ():
                self._extend(writer, message, steps, run)
            if ended is not None:
                self._end_stream(writer, ended)
            done = position

    def _unpack(self, pickled: bytes, count: int) -> ReplaySample:
        staging: ReplayBuffer = pickle.loads(pickled)
        if (contents := contents_of(self._buffer)).fields is None and (signature := staging.signature):
            contents.fix_fields(
                signature
            )  # The steps alone would not tell a reward of shape (1,) from a scalar.
        return staging.sample(count)

    def _extend(self, writer: _Writer, message: Message, steps: Any, run: npt.NDArray[np.intp]) -> None:
        """Adds consecutive steps of one stream."""
        stream = int(message.streams[run[0]])
        if stream not in writer.streams:
            writer.streams[stream] = (
                self._free_streams.pop() if self._free_streams else next(self._new_streams)
            )
        rows = slice(run[0], run[-1] + 1) if run[-1] - run[0] + 1 == len(run) else run
        write = as_write(nests.rows(steps, rows), message.has_priority[run[0]])
        write_to(self._buffer, "extend", write, stream=writer.streams[stream])
        if write.terminated[-1] or write.truncated[-1]:
            self._free_streams.append(writer.streams.pop(stream))

    def _end_streams(self, writer: _Writer) -> None:
        for stream in list(writer.streams):
            self._end_stream(writer, stream)

    def _end_stream(self, writer: _Writer, stream: int) -> None:
        if stream in writer.streams:
            self._buffer.end_episode(writer.streams[stream])
            self._free_streams.append(writer.streams.pop(stream))
