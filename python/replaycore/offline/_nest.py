"""Nests of columns: dicts and tuples whose leaves share a leading time axis."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import optree

Array = npt.NDArray[Any]
Nest = Any


def map_leaves(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    if type(nest) is np.ndarray:  # Most columns are bare arrays.
        return function(nest, *others)
    return optree.tree_map(function, nest, *others)


def named_leaves(nest: Nest, name: str) -> Iterator[tuple[str, Any]]:
    """Yields each leaf with a name such as `obs/arm/0`, the spelling that `columns=` takes."""
    if isinstance(nest, dict):
        for key, child in nest.items():
            yield from named_leaves(child, f"{name}/{key}")
    elif isinstance(nest, (tuple, list)):
        for index, child in enumerate(nest):
            yield from named_leaves(child, f"{name}/{index}")
    else:
        yield name, nest


def rows(nest: Nest, index: slice | Array) -> Nest:
    return nest[index] if type(nest) is np.ndarray else optree.tree_map(lambda leaf: leaf[index], nest)


def join(parts: Sequence[Nest]) -> Nest:
    """Concatenates nests of one structure along time, always into fresh arrays."""
    return map_leaves(lambda *leaves: np.concatenate(leaves), *parts)


def nbytes(nest: Nest) -> int:
    return sum(leaf.nbytes for leaf in optree.tree_leaves(nest))


def layout(nest: Nest) -> Any:
    """What two columns must share to be joined: structure, the shape of a row, and text or numbers."""
    if isinstance(nest, dict):
        return {key: layout(child) for key, child in nest.items()}
    if isinstance(nest, (tuple, list)):
        return [layout(child) for child in nest]
    return nest.shape[1:], nest.dtype.kind == "U"


def describe(nest: Nest, name: str) -> str:
    return ", ".join(f"{path} {leaf.dtype}{list(leaf.shape[1:])}" for path, leaf in named_leaves(nest, name))


def shared_columns(tables: Sequence[dict[str, Nest]]) -> list[str]:
    """The names of the columns that every table has, with one layout."""
    layouts = {name: layout(column) for name, column in tables[0].items()}
    for table in tables[1:]:
        layouts = {
            name: want for name, want in layouts.items() if name in table and layout(table[name]) == want
        }
    return list(layouts)
