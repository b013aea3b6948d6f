"""Batches as flat columns, for cutting up and putting together."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import optree

import replaycore as rc

KEY_BITS = 54  # A shard's number goes above these, as a mix's tag does.
STEP_FIELDS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
KEY, PROBABILITY, TABLE_SIZE = range(3)  # Columns begin with SampleInfo's fields.


class Rows(NamedTuple):
    structure: Any
    columns: list[npt.NDArray[Any]]

    @classmethod
    def of(cls, sample: Any) -> "Rows":
        columns, structure = optree.tree_flatten(sample)
        return cls(structure, columns)

    @property
    def size(self) -> int:
        return len(self.columns[KEY])

    def cut(self, start: int, stop: int | None) -> "Rows":
        return Rows(self.structure, [column[start:stop] for column in self.columns])

    def sample(self) -> rc.ReplaySample:
        sample: rc.ReplaySample = self.structure.unflatten(self.columns)
        return sample


class RowQueue:
    """Takes batches of any size, and gives batches of any other."""

    def __init__(self) -> None:
        self.size = 0
        self._parts = collections.deque[Rows]()

    def put(self, rows: Rows) -> None:
        self._parts.append(rows)
        self.size += rows.size

    def take(self, count: int) -> Rows:
        """There must be that many, and at least one."""
        self.size -= count
        taken = []
        while count > 0:
            rows = self._parts.popleft()
            if rows.size > count:
                self._parts.appendleft(rows.cut(count, None))
                rows = rows.cut(0, count)
            taken.append(rows)
            count -= rows.size
        if len(taken) == 1:
            return taken[0]
        columns = zip(*(rows.columns for rows in taken), strict=True)
        return Rows(taken[0].structure, [np.concatenate(parts) for parts in columns])


def interleave(parts: Mapping[int, Rows], random: np.random.Generator) -> tuple[Rows, npt.NDArray[np.intp]]:
    """Copies the shards' rows into one batch, in random order. Returns it with each row's shard."""
    order = random.permutation(sum(rows.size for rows in parts.values()))
    first = next(iter(parts.values()))
    columns = [np.empty((len(order), *column.shape[1:]), column.dtype) for column in first.columns]
    shards, start = np.empty(len(order), np.intp), 0
    for shard, rows in parts.items():
        positions, start = order[start : start + rows.size], start + rows.size
        shards[positions] = shard
        for column, part in zip(columns, rows.columns, strict=True):
            column[positions] = part
    return Rows(first.structure, columns), shards
