"""Server: a set of tables in shared memory, which other processes of this user can find by a port number."""

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from replaycore import checkpointers
from replaycore._base import checks
from replaycore._tables.client import Client
from replaycore._tables.connection import Connection, parse
from replaycore._tables.description import ServerDescription
from replaycore._tables.table import Table
from replaycore.errors import DeadlineExceededError, ReverbError

_MOST_NAMED = 5


class Server:
    """Hosts tables until `stop()`, or until this object or its process ends. It opens no socket.

    Args:
        tables: At least one, with distinct names.
        port: The number in its address, "localhost:PORT". By default, a free one.
        checkpointer: Where `client.checkpoint()` saves. What is there already is restored now.
        max_bytes: A limit on the memory of all the tables together, at which their removers evict.
        ray_actor: Hosts the tables in a Ray actor of this name, so that the whole cluster reaches them at
            "ray:NAME". `port` and the checkpointer's folder are then on the actor's machine.
        ray_options: Ray's options for that actor, such as `resources`, `max_restarts` or `lifetime`.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        port: int | None = None,
        checkpointer: checkpointers.DefaultCheckpointer | None = None,
        *,
        max_bytes: int | None = None,
        ray_actor: str | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(tables, Sequence) or not all(isinstance(table, Table) for table in tables):
            raise TypeError(f"Server: tables must be a list of rc.Table, got {tables!r}")
        names = [table.name for table in tables]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"Server: expected at least one table, and no name twice, got {names}")
        if checkpointer is not None:
            kind = checkpointers.DefaultCheckpointer
            checks.instance("Server: checkpointer", checkpointer, kind, "one of rc.checkpointers")
        limit = 0 if max_bytes is None else checks.integer("Server: max_bytes", max_bytes, 1)
        port = None if port is None else checks.strict_integer("Server: port", port, 1, 65535)
        path = None if checkpointer is None else checkpointer.path
        description = ServerDescription([table._described for table in tables], path).to_text()
        self._actor: Any = None  # Ray ends the actor when this handle goes, unless it is detached.
        if ray_actor is not None:
            checks.instance("Server: ray_actor", ray_actor, str, "a name")
            self._address = f"ray:{ray_actor}"
            self._actor, connection = Connection.over_ray.start_in_actor(
                parse(self._address), ray_options, description, port, checkpointer, limit
            )
        elif ray_options is not None:
            raise ValueError("Server: ray_options needs ray_actor, the name of the actor")
        else:
            connection = Connection.start_here(description, port, checkpointer, limit)
            self._address = f"localhost:{connection.port}"
        self._port: int = connection.port
        self._host = os.getpid()
        self._connection: Connection | None = connection
        for number, table in enumerate(tables):
            table._home = (connection, number)
        if inside := connection.checkpoints_passed_over():
            more = f" and {len(inside) - _MOST_NAMED} more" if len(inside) > _MOST_NAMED else ""
            warnings.warn(
                f"Server: nothing was restored from {path}, which is not a checkpoint but contains "
                f"{', '.join(inside[:_MOST_NAMED])}{more}. Give the checkpointer the very path that "
                "checkpoint() returned, not its parent",
                stacklevel=2,
            )

    @property
    def port(self) -> int:
        """The number in "localhost:PORT". It is only a name: nothing listens there."""
        return self._port

    def localhost_client(self) -> Client:
        """A client, which keeps this server running. Its `server_address` serves other processes."""
        client = Client(self._address)
        client._keeps_alive = self
        return client

    def stop(self) -> None:
        """Ends the server for every process. Calls that are waiting raise `ReverbError`."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.stop()

    def wait(self) -> None:
        """Returns when the server has stopped, and Ray will not restart it. Ctrl-C interrupts it."""
        while (connection := self._connection) is not None and connection.is_running():
            time.sleep(0.05 if self._actor is None else 0.5)
            try:
                connection.can_insert(0, 1)  # Only a call finds out that an actor has died.
            except DeadlineExceededError:
                pass
            except ReverbError:
                if self._connection is not None and connection.is_running():
                    raise  # It has restarted, and cannot restore its tables.

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __del__(self) -> None:
        # A forked child only drops its copy.
        if hasattr(self, "_connection") and self._host == os.getpid() and self._actor is None:
            self.stop()

    def __reduce__(self) -> str:
        raise TypeError("a Server cannot be pickled; pass server.localhost_client() to other processes")

    def __repr__(self) -> str:
        return f"<Server at {self._address}{'' if self._connection else ', stopped'}>"
