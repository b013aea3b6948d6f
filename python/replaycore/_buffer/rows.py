"""Rows that are chosen and not drawn, of a buffer or a view: passes, and reading and editing by key."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from replaycore._base import arrays, checks, core, nests
from replaycore._buffer.contents import Contents, Fields
from replaycore._schema.edits import Edit, Reach
from replaycore._schema.passes import Deal
from replaycore._schema.sample import ReplaySample, SampleInfo

ReaderOf = Callable[[Fields], core.RowReader]


def one_pass(
    contents: Callable[[], Contents], reader_of: ReaderOf, batch_size: int, deal: Deal | None
) -> Iterator[ReplaySample]:
    def reader() -> (
        core.RowReader
    ):  # It is not kept between batches, or it would keep a closed buffer's memory.
        return reader_of(contents().await_fields(1, 0))

    if contents().known_fields() is None or contents().engine.size(0) == 0:
        raise ValueError("epochs: the buffer is empty")
    if len(tickets := reader().tickets()) == 0:
        raise ValueError("epochs: there is no step that can be drawn")
    tickets = (deal or Deal(contents().engine.next_seed(0))).of(tickets, batch_size)
    while len(tickets):
        size = min(batch_size, len(tickets))
        batch, rows, used = reader().read("epochs", tickets, size, True)
        tickets = tickets[used:]
        if rows > 0:
            yield batch if rows == size else nests.rows(batch, slice(rows))


def by_key(
    contents: Contents, reader_of: ReaderOf, keys: Any, skip_missing: bool, missing: str
) -> ReplaySample:
    """`missing` says what is wrong with a key that gives no row."""
    keys = _vector_of(keys, "get")
    skip_missing = checks.flag("get: skip_missing", skip_missing)
    if (fields := contents.known_fields()) is None:
        batch: ReplaySample = ReplaySample(SampleInfo(keys[:0], *(np.empty(0, kind) for kind in "dqdi")), {})
    else:
        tickets = core.tickets_by_key(fields.native, keys)
        batch, rows, _ = reader_of(fields).read("get", tickets, len(keys), False)
        if rows < len(keys):
            batch = nests.rows(batch, slice(rows))
    if len(found := batch.info.key) < len(keys) and not skip_missing:
        first = keys[np.argmax(np.append(keys[: len(found)] != found, True))]
        raise KeyError(
            f"get: {len(keys) - len(found)} of the keys, first {first}, {missing}; "
            "skip_missing=True leaves them out"
        )
    return batch


def update(
    contents: Contents,
    keys: Any,
    edits_for: Callable[[Fields, int], list[Edit]],
    reach: Reach,
    timeout: float | None,
) -> int:
    keys = _vector_of(keys, "update")
    if (fields := contents.known_fields()) is None:
        return 0
    return core.update(fields.native, keys, edits_for(fields, len(keys)), reach, timeout)


def _vector_of(keys: Any, operation: str) -> arrays.Array:
    return np.array(
        arrays.as_keys(keys, f"{operation}: keys")
    ).ravel()  # a copy, which nobody else can change
