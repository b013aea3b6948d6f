"""The actor around one native buffer. It runs one call at a time, and no call waits."""

import collections
import itertools
import logging
import pickle
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import optree
import ray

import replaycore as rc
from replaycore.integrations.ray import _registry
from replaycore.integrations.ray._rows import KEY, KEY_BITS, STEP_FIELDS, RowQueue, Rows

_KEY_MASK = np.uint64(2**KEY_BITS - 1)
_IDLE_SECONDS = 600  # after which a writer counts as gone; far longer than it would retry
_MOST_PASSES = 64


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


class _Writer:
    def __init__(self) -> None:
        self.number = -1
        self.applied: list[int] = []  # the answer to that message
        self.streams: dict[int, int] = {}  # its open ones, and their numbers in the buffer
        self.last_heard = 0.0


class Shard:
    def __init__(self, token: str, index: int, options: dict[str, Any], path: str | None) -> None:
        self._checkpoint_key = f"{token}/checkpoint/{index}"
        # Added to every key, so that those of an earlier life name nothing.
        self._life = secrets.randbits(KEY_BITS)
        self._tag = np.uint64(index << KEY_BITS)
        self._priority_resets = 0
        self._writers: collections.OrderedDict[str, _Writer] = collections.OrderedDict()
        self._free_streams: list[int] = []
        self._new_streams = itertools.count()
        self._passes: dict[str, tuple[Iterator[rc.ReplaySample], RowQueue]] = {}
        self._saver = ThreadPoolExecutor(1)
        self._saves: dict[str, Future[None]] = {}
        self._failure: Exception | None = None
        try:
            self._buffer = self._open(token, index, options, _registry.get(self._checkpoint_key) or path)
        except Exception as error:
            self._failure = error

    def call(self, default_priority: tuple[int, float], method: str, *arguments: Any) -> tuple[Any, Any]:
        """Returns a Status and the result. An error is a result, since Ray would change its type."""
        if self._failure is not None:
            return None, self._failure
        buffer = self._buffer
        if default_priority > (self._priority_resets, buffer.default_priority):
            self._priority_resets, buffer.default_priority = default_priority
        try:
            result = getattr(self, f"_{method}")(*arguments)
        except Exception as error:
            result = error
        engine: Any = buffer._engine
        mass, (inserts, samples) = engine.mass(0), engine.counts(0)
        return Status(
            self._life, len(buffer), mass, inserts, samples, (self._priority_resets, buffer.default_priority)
        ), result

    @staticmethod
    def _open(token: str, index: int, options: dict[str, Any], path: str | None) -> rc.ReplayBuffer:
        if path is None:
            return rc.ReplayBuffer(**options)
        try:
            return rc.ReplayBuffer.load(path, **options)
        except (OSError, ValueError):
            if not ray.get_runtime_context().was_current_actor_reconstructed:
                raise
            logging.getLogger(__name__).exception("Shard %d cannot read %s, and restarts empty", index, path)
            return rc.ReplayBuffer(**_registry.get(f"{token}/config").for_shard(index))

    def _status(self) -> None:
        pass

    def _attribute(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def _min_probability(self) -> float | None:
        return self._buffer.min_probability() if len(self._buffer) else None

    def _clear(self) -> None:
        self._buffer.clear()

    def _sample(self, count: int, uses_items_up: bool) -> Rows | None:
        size = len(self._buffer)
        count = min(count, size) if uses_items_up or size == 0 else count
        return self._tagged(Rows.of(self._buffer.sample(count))) if count else None

    def _tagged(self, rows: Rows) -> Rows:
        rows.columns[KEY] = (rows.columns[KEY] + np.uint64(self._life)) & _KEY_MASK | self._tag
        return rows

    def _begin_pass(self, name: str, batch_size: int) -> None:
        if len(self._passes) == _MOST_PASSES:
            del self._passes[next(iter(self._passes))]
        batches = self._buffer.epochs(batch_size, num_epochs=1) if len(self._buffer) else iter(())
        queue = RowQueue()
        for batch in itertools.islice(batches, 1):  # The first batch fixes which items the pass covers.
            queue.put(Rows.of(batch))
        self._passes[name] = (batches, queue)

    def _continue_pass(self, name: str, count: int) -> Rows | None:
        batches, queue = self._passes.get(name) or (iter(()), RowQueue())
        while queue.size < count and (batch := next(batches, None)) is not None:
            queue.put(Rows.of(batch))
        return self._tagged(queue.take(min(count, queue.size))) if count and queue.size else None

    def _end_pass(self, name: str) -> None:
        self._passes.pop(name, None)

    def _save(self, name: str, path: str) -> bool:
        """Starts the save of this name, if it is new, and says whether it is over."""

        def save() -> None:
            self._buffer.save(path)
            _registry.put(self._checkpoint_key, path)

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
        writer = self._writer(message.writer)
        if message.number > writer.number:
            writer.number, writer.applied = message.number, [0] * len(message.updates)
            self._store(writer, message)
            writer.applied = [
                self._buffer.update_priorities((keys - np.uint64(self._life)) & _KEY_MASK, priorities)
                for keys, priorities in message.updates
            ]
        return writer.applied

    def _writer(self, name: str) -> _Writer:
        writer = self._writers.setdefault(name, _Writer())
        self._writers.move_to_end(name)
        writer.last_heard = time.monotonic()
        while next(iter(self._writers.values())).last_heard < writer.last_heard - _IDLE_SECONDS:
            _, gone = self._writers.popitem(last=False)
            for stream in list(gone.streams):
                self._end_stream(gone, stream)
        return writer

    def _store(self, writer: _Writer, message: Message) -> None:
        count = len(message.streams)
        steps = pickle.loads(message.steps).sample(count) if count else None
        done = 0
        for position, ended in [*message.episode_ends, (count, None)]:
            rows = done + np.argsort(message.streams[done:position], kind="stable")
            changes = (np.diff(message.streams[rows]) != 0) | np.diff(message.has_priority[rows])
            for run in np.split(rows, np.flatnonzero(changes) + 1) if len(rows) else ():
                self._extend(writer, message, steps, run)
            if ended is not None:
                self._end_stream(writer, ended)
            done = position

    def _extend(self, writer: _Writer, message: Message, steps: Any, run: npt.NDArray[np.intp]) -> None:
        """Adds consecutive steps of one stream."""
        stream = int(message.streams[run[0]])
        if stream not in writer.streams:
            writer.streams[stream] = (
                self._free_streams.pop() if self._free_streams else next(self._new_streams)
            )
        rows = slice(run[0], run[-1] + 1) if run[-1] - run[0] + 1 == len(run) else run
        data = optree.tree_map(lambda column: column[rows], steps.data)
        self._buffer.extend(
            *(data[name] for name in STEP_FIELDS),
            priority=steps.info.priority[rows] if message.has_priority[run[0]] else None,
            extras=data.get("extras"),
            stream=writer.streams[stream],
        )
        if data["terminated"][-1] or data["truncated"][-1]:
            self._free_streams.append(writer.streams.pop(stream))

    def _end_stream(self, writer: _Writer, stream: int) -> None:
        if stream in writer.streams:
            self._buffer.end_episode(writer.streams[stream])
            self._free_streams.append(writer.streams.pop(stream))
