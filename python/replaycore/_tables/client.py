"""Client: a handle to a Server's tables."""

import functools
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from replaycore._base import arrays, checks, core, nests
from replaycore._base.deadline import Deadline
from replaycore._schema.items import Form, Reading, check_columns
from replaycore._schema.sample import ReplaySample, SampleInfo
from replaycore._tables.connection import Connection, parse
from replaycore._tables.description import TableDescription
from replaycore._tables.table import TableInfo, table_info
from replaycore._tables.writer import TrajectoryWriter
from replaycore.errors import ReverbError

_MOST_INSERT_WRITERS = 16


class Client:
    """Reaches a server: "localhost:PORT" from any process of its user, or "ray:NAME" from its cluster.

    It pickles, and is thread-safe. Calls wait for ever unless they are given a `timeout`, in seconds. If no
    server is running, they raise `ReverbError`.
    """

    def __init__(self, server_address: str) -> None:
        parse(server_address)
        self._address = server_address
        self._connection: Connection | None = None
        self._local = threading.local()
        self._keeps_alive: object = None

    @property
    def server_address(self) -> str:
        """What another `Client` or a `TrajectoryDataset` needs to reach the same server."""
        return self._address

    def trajectory_writer(
        self, num_keep_alive_refs: int, *, validate_items: bool = True, storage: Any = None
    ) -> TrajectoryWriter:
        """A writer whose items can reach back `num_keep_alive_refs` steps.

        `storage` marks the columns to keep as bytes, such as `{"obs": rc.UInt8(stack_axis=0)}`.
        """
        return TrajectoryWriter(self._connect(), num_keep_alive_refs, validate_items, storage)

    def insert(self, data: Any, priorities: Mapping[str, float], *, timeout: float | None = None) -> None:
        """Stores one step, and makes an item of length 1 in each table that `priorities` names.

        After a timeout, the tables whose rate limiters had room keep their items.
        """
        if not isinstance(priorities, Mapping) or not priorities:
            raise ValueError(
                f"insert: priorities must map at least one table to a priority, got {priorities!r}"
            )
        seconds = checks.seconds("insert: timeout", timeout)
        connection = self._connect()
        numbered, parts = nests.number(data, "insert: data")
        values = [arrays.as_array(value, nests.path_name("insert: data", path)) for path, value in parts]
        if not values:
            raise ValueError("insert: data has no arrays")
        for table, priority in priorities.items():
            number = connection.number_of("insert", table)
            connection.engine.check_priority(number, "insert", checks.real("insert: priority", priority))
            _check_step(connection.tables[number], values)
        # Storing the step may evict, so the limiters are asked first.
        connection.engine.await_room([connection.numbers[table] for table in priorities], seconds)

        # Writers are kept, since each new one would start a chunk of its own.
        if getattr(self._local, "owner", None) != (os.getpid(), connection):
            self._local.owner, self._local.writers = (os.getpid(), connection), {}
        writers, kind = self._local.writers, tuple((array.shape, array.dtype) for array in values)
        writer = writers.pop(kind, None) or TrajectoryWriter(connection, 1, False, None)
        writer.append(values, timeout=seconds)
        trajectory = nests.fill(numbered, [column[-1:] for column in writer.history])
        for table, priority in priorities.items():
            writer.create_item(table, priority, trajectory, timeout=seconds)
        try:
            writer._native.flush("insert", 0, seconds)
        except BaseException:
            writer.close()
            raise
        writers[kind] = writer
        if len(writers) > _MOST_INSERT_WRITERS:
            del writers[next(iter(writers))]

    def sample(
        self,
        table: str,
        num_samples: int = 1,
        *,
        emit_timesteps: bool = True,
        unpack_as_table_signature: bool = False,
        timeout: float | None = None,
    ) -> Iterator[Any]:
        """Yields items one at a time, drawn when asked for. `TrajectoryDataset.batch` is far faster.

        Each is a list with a ReplaySample for every step, or without `emit_timesteps` one ReplaySample of
        whole columns. `data` is a flat list, unless it is unpacked as the table's signature.
        """
        count = checks.integer("sample: num_samples", num_samples, 1)
        connection, number, seconds = self._find("sample", table, timeout)
        signature = connection.tables[number].signature if unpack_as_table_signature else None
        pack = (
            list
            if signature is None
            else functools.partial(nests.fill, nests.number(signature, "signature")[0])
        )

        def draw(reader: core.Reader) -> Any:
            scalars, columns = reader.next(1, seconds)
            info = SampleInfo._make(value.item() for value in scalars)
            if not emit_timesteps:
                return ReplaySample(info, pack(columns))
            lengths = [len(column) for column in columns]
            if len(set(lengths)) > 1:
                raise ValueError(
                    f"sample: columns of lengths {lengths} have no common steps; pass emit_timesteps=False"
                )
            return [
                ReplaySample(info, pack([column[step, ...] for column in columns]))
                for step in range(lengths[0])
            ]

        reading = Reading(squeezes=not emit_timesteps)
        reader = connection.open_reader(number, reading, lambda schema: list(range(len(schema.columns))))
        return (draw(reader) for _ in range(count))

    def mutate_priorities(
        self,
        table: str,
        updates: Mapping[Any, Any] | None = None,
        deletes: Iterable[Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Sets priorities and then deletes items, all or nothing. Unknown keys are ignored."""
        connection, number, seconds = self._find("mutate_priorities", table, timeout)
        updates, deletes = {} if updates is None else updates, [] if deletes is None else deletes
        checks.instance("mutate_priorities: updates", updates, Mapping, "a dict from keys to priorities")
        checks.instance("mutate_priorities: deletes", deletes, Iterable, "a list of keys")
        keys, priorities = arrays.as_updates(
            connection.plain_keys(list(updates)), list(updates.values()), "mutate_priorities"
        )
        deleted = arrays.as_keys(connection.plain_keys(list(deletes)), "mutate_priorities: deletes")
        connection.mutate(number, keys, priorities, deleted.ravel(), seconds)

    def update_priorities(
        self, table: str, keys: Any, priorities: Any, *, timeout: float | None = None
    ) -> int:
        """Sets priorities from arrays, with no Python loop, and returns how many keys it found."""
        connection, number, seconds = self._find("update_priorities", table, timeout)
        keys, priorities = arrays.as_updates(connection.plain_keys(keys), priorities, "update_priorities")
        return connection.mutate(number, keys, priorities, None, seconds)

    def reset(self, table: str, *, timeout: float | None = None) -> None:
        """Drops the table's items and zeroes its counters."""
        connection, number, seconds = self._find("reset", table, timeout)
        connection.reset(number, seconds)

    def server_info(self, timeout: float | None = None) -> dict[str, TableInfo]:
        """Each table's settings and counters. With a `timeout`, it waits for the server to start."""
        seconds = checks.seconds("server_info: timeout", timeout)
        connection = self._connect(None if timeout is None else Deadline("server_info", timeout))
        return {
            table.name: table_info(table, *connection.counters(number, seconds))
            for number, table in enumerate(connection.tables)
        }

    def checkpoint(self, *, timeout: float | None = None) -> str:
        """Saves every table at one instant. Returns the checkpointer's folder, or a temporary one."""
        seconds = checks.seconds("checkpoint: timeout", timeout)
        return self._connect().checkpoint(seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._address,)

    def __repr__(self) -> str:
        return f"Client({self._address!r})"

    def _connect(self, deadline: Deadline | None = None) -> Connection:
        """With a deadline, it waits for the server to start."""
        while (connection := self._connection) is None or not connection.is_running():
            try:
                self._connection = Connection.to(self._address, deadline.left() if deadline else math.inf)
            except ReverbError:
                self._connection = None
                if deadline is None:
                    raise
                deadline.pause(f"a server at {self._address}")
        return connection

    def _find(self, operation: str, table: str, timeout: float | None) -> tuple[Connection, int, float]:
        """Returns the table's number and the timeout's seconds. The type of error is Reverb's."""
        seconds, connection = checks.seconds(f"{operation}: timeout", timeout), self._connect()
        return connection, connection.number_of(operation, table, RuntimeError), seconds


def _check_step(table: TableDescription, values: list[arrays.Array]) -> None:
    """Reverb checks an inserted step against a signature with no time axis, so both forms pass."""
    if table.columns is not None:
        ranks = {position: len(spec.shape) for position, spec in enumerate(table.columns)}
        found = [
            (
                f"column {i}",
                Form((1, *value.shape) if ranks.get(i) == value.ndim + 1 else value.shape, value.dtype),
            )
            for i, value in enumerate(values)
        ]
        check_columns(f"insert: the signature of table {table.name!r}", table.columns, "data", found)
