"""HDF5 groups as flat tables, with no link followed."""

import contextlib
import math
from collections.abc import Iterator
from typing import IO, Any

from replaycore._base import extras
from replaycore.offline import _limits, _remote
from replaycore.offline._formats import _values


def library() -> Any:
    return extras.require("h5py", extra="offline", purpose="HDF5 data")


@contextlib.contextmanager
def open_file(handle: IO[bytes]) -> Iterator[Any]:
    """A remote file is copied first.

    h5py holds its one lock while it reads. If it waited for fsspec's thread, and that thread's garbage
    collection came upon any h5py object, which takes the same lock, both would wait for ever.
    """
    h5py = library()
    with h5py.File(handle.local_copy() if isinstance(handle, _remote.Stream) else handle, "r") as file:
        yield file


class Dataset:
    """One array of the file, read as it is sliced."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.dtype = dataset, dataset.dtype
        self.shape: tuple[int, ...] = dataset.shape or ()
        self.is_text = library().check_string_dtype(dataset.dtype) is not None
        self.chunk_rows = dataset.chunks[0] if dataset.chunks else 1

    def __getitem__(self, rows: Any) -> Any:
        dataset = self._dataset
        if dataset.is_virtual or dataset.external:
            raise ValueError(f"column {dataset.name!r}: its data lies in other files, which are not followed")
        if dataset.size and not dataset.id.get_storage_size():
            raise ValueError(f"column {dataset.name!r}: it was created but never written")
        if dataset.chunks:
            chunk_bytes = math.prod(dataset.chunks) * self.dtype.itemsize
            _limits.check_size(f"column {dataset.name!r}: a chunk", chunk_bytes, _limits.RECORD_BYTES)
        if self.is_text and len(self.shape) == 1:
            return _values.text_array(dataset.asstr(errors="replace")[rows].tolist())
        return dataset[rows]


def names_in(group: Any) -> list[str]:
    names = list(group)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"a name in the group {group.name!r} is not UTF-8")
    return names


def group_at(parent: Any, name: str) -> Any:
    """None if that is anything else, or a link."""
    h5py = library()
    is_own = isinstance(parent.get(name, getlink=True), h5py.HardLink)
    return parent[name] if is_own and isinstance(parent[name], h5py.Group) else None


def table(group: Any, names: list[str]) -> dict[str, Any]:
    h5py = library()
    allowance: Iterator[int] = iter(range(_limits.FIELDS))  # Links can make a small file a huge tree.

    def member(parent: Any, name: str, depth: int) -> Any:
        _limits.check_depth("groups are", depth)
        if next(allowance, None) is None:
            raise ValueError(f"holds more than {_limits.FIELDS:,} arrays and groups")
        if not isinstance(parent.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name!r} is a link, which could lead to another file and is not followed")
        node = parent[name]
        if isinstance(node, h5py.Dataset):
            try:
                return Dataset(node)
            except TypeError as error:  # numpy has no such type
                raise ValueError(f"column {name!r}: {error}") from None
        keys = names_in(node) if isinstance(node, h5py.Group) else []
        return _values.tuple_if_indexed({key: member(node, key, depth + 1) for key in keys})

    return {name: member(group, name, 0) for name in names}
