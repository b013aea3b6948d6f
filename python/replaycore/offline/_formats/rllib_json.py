"""RLlib's JSON records: batches in column form, multi-agent batches, and single steps."""

import dataclasses
import gzip
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from replaycore._base import nests
from replaycore.offline import _limits, _roles
from replaycore.offline._columns import Nest
from replaycore.offline._episode import Episode
from replaycore.offline._formats import _episode_rows, _json_text, _packed, _rllib, _values
from replaycore.offline._formats._scan import Scan
from replaycore.offline._steps import Events, Steps

SUFFIXES = (".json", ".jsonl", ".ndjson")
# Converting costs much the same for one row as for hundreds, so short records are converted together.
_GROUP_ROWS = 1024
_GROUP_BYTES = 1 << 19


@dataclasses.dataclass
class _Record:
    """One line's tables by policy. Records with equal `form`, other than None, can be joined."""

    line: int
    tables: dict[str | None, dict[str, Any]]
    form: Any
    rows: int


def read(handle: io.BufferedReader, name: str, scan: Scan) -> Events:
    group: list[_Record] = []
    rows = size = 0
    episodes = _episode_rows.Reader(name, scan, may_be_batches=True)
    for line, length, value in _previewed(_json_text.records(handle), episodes):
        if episodes.takes(value):
            if group:
                yield from _convert(group, name, scan)
                group, rows, size = [], 0, 0
            scan.note_format("JSON of episodes")
            yield from episodes.read(value, f"{name}, line {line}")
            continue
        scan.note_format("RLlib JSON")
        try:
            record: _Record | ValueError = (
                value if isinstance(value, ValueError) else _record(line, value, scan)
            )
        except ValueError as error:
            record = error
        joins = (
            isinstance(record, _Record) and record.form is not None and group and record.form == group[0].form
        )
        if group and (not joins or rows >= _GROUP_ROWS or size + length > _GROUP_BYTES):
            yield from _convert(group, name, scan)
            group, rows, size = [], 0, 0
        if isinstance(record, ValueError):
            yield scan.bad_record(f"{name}, line {line}", record)
        else:
            group.append(record)
            rows, size = rows + record.rows, size + length
    if group:
        yield from _convert(group, name, scan)
    episodes.finish()


def _previewed(records: Iterator[Any], episodes: _episode_rows.Reader) -> Iterator[Any]:
    first = []
    for record in records:
        first.append(record)
        if not episodes.previews(record[-1]):
            break
    while first:
        yield first.pop(0)
    yield from records


def _record(line: int, value: Any, scan: Scan) -> _Record:
    if isinstance(value, dict) and value.keys() == {"value"}:  # Ray's DatasetWriter, for a while in 2023
        value = value["value"]
    if not isinstance(value, dict):
        raise ValueError(f"expected an object of columns, got {_values.brief(value)}")
    kind = value.pop("type", None)
    if kind == "MultiAgentBatch" or (kind is None and "policy_batches" in value):
        batches = value.get("policy_batches")
        if not isinstance(batches, dict) or not all(isinstance(batch, dict) for batch in batches.values()):
            raise ValueError(
                "a MultiAgentBatch needs 'policy_batches', with an object of columns for each policy"
            )
        tables = {policy: batch for policy, batch in batches.items() if batch and scan.wants_policy(policy)}
    elif kind == "SampleBatch" or kind is None:
        tables = {None: value}
    else:
        raise ValueError(f"expected the type 'SampleBatch' or 'MultiAgentBatch', got {_values.brief(kind)}")
    form: list[Any] | None = []
    rows = 0
    for policy, table in tables.items():
        count, shapes = _as_batch(table, scan)
        rows += count
        form = None if form is None or shapes is None else [*form, policy, tuple(table), shapes]
    return _Record(line, tables, form, rows)


def _scalar_column(table: dict[str, Any], scan: Scan) -> Any:
    """A plain column of one scalar a step. It tells a batch from a single step, and gives its length."""
    names = scan.roles(tuple(table)).names
    for role in ("done", "terminated", "episode_id", "reward"):
        value = table.get(names.get(role, ""))
        if value is not None and not _packed.is_packed(value):
            return value
    return None


def _as_batch(table: dict[str, Any], scan: Scan) -> tuple[int, list[bool] | None]:
    """Puts a table in column form. Returns its rows, and which columns are packed if it can join others."""
    scalars = _scalar_column(table, scan)
    if scalars is None:
        return _GROUP_ROWS, None
    if not isinstance(scalars, (list, dict)):
        for name, value in table.items():
            table[name] = [value]
        return 1, []
    count = len(scalars)
    packed = [type(value) is not list or len(value) != count for value in table.values()]
    is_regular = all(map(_packed.is_packed, itertools.compress(table.values(), packed)))
    return count, packed if is_regular and count else None


def _restore_tuples(table: dict[str, Any], policy: str | None, scan: Scan) -> dict[str, Any]:
    """A Tuple space is a list of columns. Its length, or earlier records, tell it from a list of steps."""
    names, scalars = scan.roles(tuple(table)).names, _scalar_column(table, scan)
    for role in _roles.NESTED:
        if isinstance(name := names.get(role), str) and name in table and isinstance(scalars, list):
            table[name] = _with_tuples(table[name], len(scalars), scan.first_forms(policy).get(role), 0)
    return table


def _with_tuples(value: Any, count: int, form: Any, depth: int) -> Any:
    if depth > _limits.NESTING:
        return value
    if isinstance(value, dict):
        forms = form if isinstance(form, dict) else {}
        return {key: _with_tuples(child, count, forms.get(key), depth + 1) for key, child in value.items()}
    if isinstance(value, list) and value and not isinstance(form, np.ndarray):
        is_known = isinstance(form, tuple) and len(form) == len(value)
        if is_known or len(value) != count:
            pairs = zip(value, form if is_known else itertools.repeat(None), strict=False)
            members = tuple(_with_tuples(member, count, inner, depth + 1) for member, inner in pairs)
            if _has_rows(members, count):
                return members
    return value


def _has_rows(value: Any, count: int) -> bool:
    if isinstance(value, (dict, tuple)):
        return all(
            _has_rows(child, count) for child in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, list) and len(value) == count


def _convert(group: list[_Record], name: str, scan: Scan) -> Events:
    def locate(index: int) -> str:
        return f"{name}, line {group[index].line}"

    def convert(start: int, stop: int) -> list[Steps]:
        parts = []
        for policy in group[start].tables:
            tables = [record.tables[policy] for record in group[start:stop]]
            try:
                table = (
                    _restore_tuples(tables[0], policy, scan) if len(tables) == 1 else _joined(tables, scan)
                )
                parts += scan.steps(table, locate(start), policy=policy)
            except ValueError as error:
                raise error if policy is None else ValueError(f"policy {policy!r}: {error}") from None
        return parts

    return scan.bisecting(convert, locate, len(group))


def _joined(tables: list[dict[str, Any]], scan: Scan) -> dict[str, Any]:
    """Raises ValueError if the tables differ, after which they are tried in smaller groups."""
    plain = next(name for name, value in tables[0].items() if type(value) is list)
    counts = [len(table[plain]) for table in tables]
    scan.unpacker.begin_record()
    joined: dict[str, Any] = {}
    for name, parts in zip(tables[0], zip(*map(dict.values, tables), strict=True), strict=True):
        if type(parts[0]) is list:
            joined[name] = _values.concatenated(parts)
        else:
            joined[name] = _values.join_packed(parts, counts, scan.unpacker)
    return joined


def write(episodes: Iterable[Episode], handle: IO[bytes], name: str) -> int:
    if not name.lower().endswith(".gz"):
        return _write_lines(episodes, handle, name)
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=handle, mtime=0) as compressed:
        return _write_lines(episodes, compressed, name)


def _write_lines(episodes: Iterable[Episode], handle: Any, file_name: str) -> int:
    steps = 0
    for piece, policy_id in _rllib.pieces(episodes, file_name):
        count = len(piece["rewards"])
        batch = {name: _json_column(name, column, count) for name, column in piece.items()}
        record = {"type": "SampleBatch", **batch}
        if policy_id is not None:
            record = {"type": "MultiAgentBatch", "count": count, "policy_batches": {policy_id: batch}}
        # Python's writer keeps NaN and Infinity, as RLlib's does. The faster ones turn them into null.
        handle.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
        steps += count
    return steps


def _json_column(name: str, column: Nest, count: int) -> Any:
    if name == "infos" and isinstance(column, dict):  # RLlib expects one dict a step.
        return [nests.apply(np.ndarray.tolist, info) for info in _rllib.each_step(column, count)]
    return (
        column.tolist()
        if _rllib.is_vector(column) and name not in _rllib.OBSERVATIONS
        else _packed.pack(column)
    )
