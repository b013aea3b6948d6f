"""Turns a column of parsed values into arrays, with none of numpy's guessing."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore.offline import _columns, _limits
from replaycore.offline._columns import Nest
from replaycore.offline._formats import _packed


class NotNumbersError(ValueError):
    """A column is not a regular array of numbers. That matters only if the column is needed."""


def as_column(value: Any, unpacker: _packed.Unpacker, *, text: bool = False, depth: int = 0) -> Nest:
    """Returns arrays with a leading time axis, nested in dicts and tuples as the values are.

    `value` is a list of steps, an array, a packed value, or a dict or tuple of those.
    Arrays of strings pass only if `text` is set.
    """
    _limits.check_depth("", depth)
    if isinstance(value, np.ndarray):
        return _checked(value, text)
    if _packed.is_packed(value):
        value = unpacker.unpack(value)
        return as_column(value, unpacker, text=text, depth=depth + 1)
    if isinstance(value, dict) and value:
        return {
            str(key): as_column(child, unpacker, text=text, depth=depth + 1) for key, child in value.items()
        }
    if isinstance(value, tuple) and value:
        return tuple(as_column(child, unpacker, text=text, depth=depth + 1) for child in value)
    if not isinstance(value, list):
        raise NotNumbersError(f"expected one value for each step, got {brief(value)}")
    if value and _packed.is_packed(value[0]):
        if not all(map(_packed.is_packed, value)):
            raise ValueError("only some of the steps are packed")
        return as_column([unpacker.unpack(cell) for cell in value], unpacker, text=text, depth=depth + 1)
    if value and isinstance(value[0], (dict, tuple)):
        return as_column(by_member(value), unpacker, text=text, depth=depth + 1)
    if value and isinstance(value[0], np.ndarray):
        return _checked(_stacked(value), text)
    return _numbers(value)


def brief(value: Any) -> str:
    """Shows a value from a file in a message, however large it is."""
    if isinstance(value, str):
        return repr(value[:40]) + "..." * (len(value) > 40)
    return repr(value) if value is None or isinstance(value, (bool, float)) else type(value).__name__


def _checked(array: Array, text: bool) -> Array:
    if array.ndim == 0:
        raise NotNumbersError("expected one value for each step, got a single value")
    if array.dtype.kind not in ("biufU" if text else "biuf"):
        raise NotNumbersError(f"expected numbers, got {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def by_member(steps: list[Any]) -> Any:
    """Turns a list of dicts into a dict of lists, and likewise for tuples."""
    first = steps[0]
    if len(set(map(type, steps))) > 1 or len(set(map(len, steps))) > 1:
        raise NotNumbersError("the steps differ in their fields")
    if isinstance(first, tuple):
        return tuple(list(member) for member in zip(*steps, strict=True))
    try:
        return {key: [step[key] for step in steps] for key in first}
    except KeyError as error:
        raise NotNumbersError(f"only some of the steps have the field {brief(error.args[0])}") from None


def _stacked(steps: list[Any]) -> Array:
    if any(not isinstance(step, np.ndarray) or _differs(step, steps[0]) for step in steps):
        raise NotNumbersError("the steps differ in shape or type")
    return np.array(steps)


def _differs(a: Array, b: Array) -> bool:
    return a.shape != b.shape or (a.dtype != b.dtype and "U" in (a.dtype.kind, b.dtype.kind))


def concatenated(lists: Iterable[list[Any]]) -> list[Any]:
    """`+=` copies a list at a time, where `itertools.chain` goes item by item."""
    return functools.reduce(operator.iadd, lists, [])


def _numbers(flat: list[Any]) -> Array:
    """Flattens level by level. `np.array` alone would turn a stray string into an array of text."""
    shape = [len(flat)]
    while (kinds := set(map(type, flat))) == {list}:
        lengths = set(map(len, flat))
        if len(lengths) > 1:
            raise NotNumbersError(
                f"the steps differ in shape: lists of {min(lengths)} and {max(lengths)} values"
            )
        shape.append(lengths.pop())
        _limits.check_depth("", len(shape))
        flat = concatenated(flat)
    if not kinds <= {bool, int, float}:
        stray = next(item for item in flat if type(item) not in (bool, int, float))
        raise NotNumbersError(f"expected numbers, got {brief(stray)}")
    dtypes: tuple[Any, ...] = (np.int64, np.uint64)
    if float in kinds or not kinds:
        dtypes = (np.float64,)
    elif kinds == {bool}:
        dtypes = (np.bool_,)
    for dtype in dtypes:
        try:
            if dtype is not np.uint64 or min(flat) >= 0:
                return np.fromiter(flat, dtype, len(flat)).reshape(shape)
        except OverflowError:
            continue
    raise NotNumbersError("holds an integer that does not fit in 64 bits")


def join_packed(texts: Sequence[str], counts: list[int], unpacker: _packed.Unpacker) -> Nest:
    """Joins one packed column of several records, which must agree in form and have `counts` rows."""
    parts = [unpacker.unpack(text) for text in texts]
    kinds = set(map(type, parts))
    if kinds == {np.ndarray} and len({part.dtype for part in parts}) == 1:
        if [part.shape[:1] for part in parts] == [(count,) for count in counts]:
            return np.concatenate(parts)
    elif kinds == {list}:
        if list(map(len, parts)) == counts:
            return concatenated(parts)
    else:
        parts = [as_column(part, unpacker, text=True) for part in parts]
        first, lengths = _columns.layout(parts[0]), [_columns.length("", part) for part in parts]
        if lengths == counts and all(_columns.layout(part) == first for part in parts):
            return nests.join(parts)
    raise ValueError("the records differ")


def as_shape(value: Any) -> tuple[int, ...] | None:
    """None unless it is a list or tuple of lengths."""
    is_shape = isinstance(value, (list, tuple)) and all(type(size) is int and size >= 0 for size in value)
    return tuple(value) if is_shape else None


def text_array(cells: list[str]) -> Array:
    nbytes = 4 * len(cells) * max(map(len, cells), default=0)
    _limits.check_size("a column of text", nbytes, _limits.RECORD_BYTES)
    return np.array(cells, dtype=str)


def tuple_if_indexed(members: dict[str, Any]) -> Any:
    """Minari spells a tuple's members `_index_0`, `_index_1` and so on, as do our .npz files."""
    in_order = [f"_index_{i}" for i in range(len(members))]
    return tuple(members[key] for key in in_order) if members and members.keys() == set(in_order) else members


def nested(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """Names such as `obs/arm` make a nest."""
    root: dict[str, Any] = {}
    for name, leaf in leaves.items():
        *parents, last = name.split("/")
        _limits.check_depth("a column is", len(parents))
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
            if not isinstance(node, dict):
                break
        if not isinstance(node, dict) or last in node:
            raise ValueError(f"the column {name!r} clashes with another's name")
        node[last] = leaf
    return {name: _with_tuples(node) for name, node in root.items()}


def _with_tuples(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return tuple_if_indexed({key: _with_tuples(child) for key, child in node.items()})
