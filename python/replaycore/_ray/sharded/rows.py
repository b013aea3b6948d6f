"""Cutting batches up, and putting them together."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore._buffer import Write
from replaycore._ray.sharded.packing import Packed, PackedColumn
from replaycore._schema.sample import ReplaySample


def write_to(buffer: Any, operation: str, write: Write, **route: Any) -> None:
    """`route` has the stream or the mask, in place of the write's own. It never waits."""
    getattr(buffer, operation)(*write[:6], priority=write.priority, extras=write.extras, **route)


def as_write(steps: ReplaySample, has_priority: bool) -> Write:
    """The write that would add these one-step transitions again."""
    info, data = steps
    values = {name: data.get(name) for name in Write._fields}
    return Write(**values)._replace(priority=info.priority if has_priority else None)


def row_bytes(batch: ReplaySample) -> int:
    """What one row takes once it is unpacked."""
    columns = (column for column in nests.leaves(batch) if column is not None)
    return sum(math.prod(column.shape[1:]) * column.dtype.itemsize for column in columns)


class RowQueue:
    """Takes batches of any size, and gives batches of any other."""

    def __init__(self) -> None:
        self.size = 0
        self._batches = collections.deque[ReplaySample]()
        self._given = 0  # rows of the first batch

    def put(self, batch: ReplaySample) -> None:
        self._batches.append(batch)
        self.size += len(batch.info.key)

    def take(self, count: int) -> ReplaySample:
        """There must be that many, and at least one."""
        self.size -= count
        parts: list[ReplaySample] = []
        while count > 0:
            parts.append(nests.rows(self._batches[0], slice(self._given, self._given + count)))
            count -= len(parts[-1].info.key)
            self._given += len(parts[-1].info.key)
            if self._given == len(self._batches[0].info.key):
                self._batches.popleft()
                self._given = 0
        return parts[0] if len(parts) == 1 else ReplaySample(*nests.join(parts))


def interleave(parts: Mapping[int, ReplaySample], random: np.random.Generator) -> tuple[ReplaySample, Array]:
    """Copies the shards' rows into one batch, in random order. Returns it with each row's shard."""
    sizes = [len(part.info.key) for part in parts.values()]
    places = np.split(random.permutation(sum(sizes)), np.cumsum(sizes[:-1], dtype=np.intp))
    to_unpack: dict[Packed, tuple[dict[int, Array], Array]] = {}

    def merge(*columns: Any) -> Any:
        if columns[0] is None:  # A part of a tuple that `fields=` left out
            return None
        merged = np.empty((sum(sizes), *columns[0].shape[1:]), columns[0].dtype)
        for own, column in zip(places, columns, strict=True):
            if isinstance(column, PackedColumn):
                to_unpack.setdefault(column.packed, ({}, own))[0][column.number] = merged
            else:
                merged[own] = column
        return merged

    block = nests.apply(merge, *parts.values())
    for packed, (columns, own) in to_unpack.items():
        packed.unpack(columns, own)
    return block, merge(*map(np.full, sizes, parts))
