"""Sampled frames on their way from a shard: each once, and as a patch where that is smaller."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from replaycore._base import core, nests
from replaycore._base.arrays import Array
from replaycore._schema.leaf import Leaf
from replaycore._schema.sample import ReplaySample

_LEAST_PICTURE_BYTES = 256
_MOST_SHARE = 0.8  # of the raw size. Anything larger is not worth unpacking.
_REPLIES_BETWEEN_TRIES = 16


@dataclasses.dataclass(eq=False)
class Packed:
    """The columns of a reply that hold one kind of picture."""

    picture_bytes: int
    data: Array

    def unpack(self, columns: dict[int, Array], places: Array) -> None:
        """Fills these rows of the arrays that are given for each PackedColumn's number."""
        arrays = [columns[number] for number in range(len(columns))]
        core.unpack_rows(arrays, len(arrays[0]), self.picture_bytes, self.data, places)


@dataclasses.dataclass
class PackedColumn:
    """Stands in for an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    packed: Packed
    number: int


class Packer:
    """Finds the fields that `storage=` keeps as frames by their shapes, so it serves views too."""

    def __init__(self, leaves: Iterable[Leaf]) -> None:
        self._picture_bytes: dict[tuple[np.dtype[Any], tuple[int, ...]], int] = {}
        for leaf in leaves:
            frames, options, *_ = leaf.coding
            size = math.prod(leaf.shape) * leaf.dtype.itemsize
            if frames and size >= _LEAST_PICTURE_BYTES:
                is_whole = options & core.FIELD_STACKED_LAST or size // frames < _LEAST_PICTURE_BYTES
                self._picture_bytes[leaf.dtype, leaf.shape] = size if is_whole else size // frames
        self._rest = dict.fromkeys(self._picture_bytes.values(), 0)  # replies to send raw, after one that was

    def pack(self, batch: ReplaySample) -> ReplaySample:
        if not self._picture_bytes:
            return batch
        kinds: dict[int, list[Array]] = {}
        nests.apply(lambda column: kinds.setdefault(self._kind_of(column), []).append(column), batch.data)
        stand_ins = {}
        for size, columns in kinds.items():
            if size and (packed := self._packed(size, columns)):
                for number, column in enumerate(columns):
                    stand_ins[id(column)] = PackedColumn(column.shape, column.dtype, packed, number)
        return ReplaySample(
            batch.info, nests.apply(lambda column: stand_ins.get(id(column), column), batch.data)
        )

    def _kind_of(self, column: Array | None) -> int:
        """The size of its pictures, or 0 if it has none."""
        if column is not None and column.size:
            for (dtype, shape), size in self._picture_bytes.items():
                if column.dtype == dtype and column.shape[1:][-len(shape) :] == shape:
                    return size
        return 0

    def _packed(self, size: int, columns: list[Array]) -> Packed | None:
        if self._rest[size]:
            self._rest[size] -= 1
            return None
        most = int(_MOST_SHARE * sum(column.nbytes for column in columns))
        room = np.empty(most + 2 * size, np.uint8)  # Only the pages that are used cost anything.
        if 0 < (used := core.pack_rows(columns, len(columns[0]), size, room)) <= most:
            return Packed(size, room[:used])
        self._rest[size] = _REPLIES_BETWEEN_TRIES
        return None
