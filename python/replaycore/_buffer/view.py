"""View: another way to read a buffer's steps."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from replaycore._base import core
from replaycore._base.pickling import Rebuilt
from replaycore._buffer import rows
from replaycore._buffer.contents import Contents, Fields
from replaycore._schema.edits import Reach
from replaycore._schema.passes import Passes
from replaycore._schema.sample import ReplaySample
from replaycore._schema.view_plan import Plan, Request


class _Viewed(Protocol):
    _contents: Contents

    def update_priorities(self, keys: Any, priorities: Any, *, timeout: float | None = None) -> int: ...


class Compiled(NamedTuple):
    plan: Plan
    reader: core.ViewReader


class View(Rebuilt):
    """Says what to read around each drawn step. `ReplayBuffer.view` makes one. Thread-safe.

    `len(view)` is the number of steps that it can draw now.
    """

    _OWN_ATTRIBUTES = ("_buffer", "_request")

    def __init__(self, buffer: _Viewed, request: Request) -> None:
        self._buffer, self._request = buffer, request
        if fields := buffer._contents.known_fields():
            self._compiled(fields)

    def sample(self, batch_size: int, *, timeout: float | None = None, out: Any = None) -> ReplaySample:
        """Draws steps as the buffer would, but for those that it cannot read. `data` has the reads' names."""
        contents = self._buffer._contents
        fields = contents.fields or contents.await_fields(
            core.check_batch_size("sample", batch_size), timeout
        )
        return self._compiled(fields).reader.sample(batch_size, timeout, out)

    def get(self, keys: Any, *, skip_missing: bool = False) -> ReplaySample:
        """The rows of these steps, in order. One that has gone or cannot be drawn is a KeyError."""
        missing = "are not in the buffer, or cannot be drawn by this view"
        return rows.by_key(self._buffer._contents, self._reader, keys, skip_missing, missing)

    def epochs(self, batch_size: int, *, num_epochs: int | None = None) -> Iterator[ReplaySample]:
        """Yields shuffled passes over the steps that it can draw, as a buffer's `epochs` does."""
        one_pass = functools.partial(rows.one_pass, lambda: self._buffer._contents, self._reader)
        passes = Passes(self, one_pass, batch_size, num_epochs)
        passes.is_seeded = self._buffer._contents.options.table.seed is not None
        return passes

    def update_priorities(self, keys: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """The same as the buffer's `update_priorities`: a row's key is that of its drawn step."""
        return self._buffer.update_priorities(keys, priorities, timeout=timeout)

    def update(self, keys: Any, values: Mapping[Any, Any], *, timeout: float | None = None) -> int:
        """Writes values that are shaped like the reads of their names, where those read.

        Returns how many rows it applied. Evicted keys and steps, and padded positions, are passed over.
        """
        reach = Reach.STREAM if self._request.edge == "cross" else Reach.EPISODE
        return rows.update(
            self._buffer._contents,
            keys,
            lambda fields, count: self._compiled(fields).plan.read_edits(values, count),
            reach,
            timeout,
        )

    def __len__(self) -> int:
        fields = self._buffer._contents.known_fields()
        return self._compiled(fields).reader.size() if fields else 0

    def __repr__(self) -> str:
        return f"<View of {list(self._request.reads)}, edge={self._request.edge!r}, on {self._buffer!r}>"

    def _compiled(self, fields: Fields) -> Compiled:
        """The buffer keeps it, so that closing the buffer frees its memory."""
        compiled: Compiled | None = fields.views.get(self)
        if compiled is None:
            plan = Plan(self._request, fields.schema)
            compiled = fields.views.setdefault(self, Compiled(plan, core.ViewReader(fields.native, plan)))
        return compiled

    def _reader(self, fields: Fields) -> core.RowReader:
        return self._compiled(fields).reader

    def _pickled(self) -> dict[str, Any]:
        return {"buffer": self._buffer, **self._request.arguments()}

    def _unpickle(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        self._buffer = arguments.pop("buffer")
        self._request = Request.checked(None, **arguments)


def buffer_of(view: View) -> Any:
    return view._buffer


def compiled(view: View) -> Compiled | None:
    """None while the buffer's fields are unknown. Keep nothing of it, or `close` cannot free the memory."""
    fields = view._buffer._contents.known_fields()
    return view._compiled(fields) if fields else None


def same_view_of(view: View, other: _Viewed) -> View:
    """With the same reads, as far as the other buffer has their extras."""
    schema = other._contents.await_fields(1, 0).schema
    return View(other, view._request.for_other_data(schema))
