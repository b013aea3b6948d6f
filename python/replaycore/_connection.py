"""From a server's address to its tables."""

import json
import re
import weakref
from typing import Any

from replaycore import _addresses, _core
from replaycore._table import Table
from replaycore.errors import ReverbError

_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\]):([0-9]{1,5})")

# By port. The users of a server within one process share one mapping.
_connections: "weakref.WeakValueDictionary[int, Connection]" = weakref.WeakValueDictionary()


def shared_name(port: int) -> str:
    return f"replaycore:server:{port}"


def port_of(address: Any) -> int:
    match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if match is None:
        raise ValueError(
            f"server_address must be 'localhost:PORT', for a server on this machine, got {address!r}"
        )
    return int(match[1])


class Connection:
    """A running server's engine, and what it was declared with."""

    def __init__(self, engine: _core.Engine, port: int) -> None:
        self.engine = engine
        described = json.loads(engine.texts()[0])["server"]
        self.checkpoint_path: str | None = described["checkpoint_path"]
        self.tables = [Table._from_json(table) for table in described["tables"]]
        self.numbers = {table.name: number for number, table in enumerate(self.tables)}
        _connections[port] = self

    def is_running(self) -> bool:
        try:
            self.engine.check_host()
        except ReverbError:
            return False
        return True

    def number_of(self, operation: str, table: Any, error: type[Exception] = ValueError) -> int:
        if not isinstance(table, str) or table not in self.numbers:
            raise error(f"{operation}: unknown table {table!r}; the server has {list(self.numbers)}")
        return self.numbers[table]


def find_here(port: int) -> Connection | None:
    known = _connections.get(port)
    return known if known is not None and known.is_running() else None


def connect(address: str) -> Connection:
    port = port_of(address)
    known = find_here(port)
    if known is not None:
        return known
    engine = _addresses.attach(shared_name(port))
    if engine is None:
        raise ReverbError(
            f"no server of this user is running at {address}: it has stopped, or not yet started"
        )
    return Connection(engine, port)
