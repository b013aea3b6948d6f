"""RLlib's JSON records: batches in column form, multi-agent batches, and single steps."""

import dataclasses
import io
import itertools
from typing import Any

from replaycore.offline import _json_text, _limits, _packed, _values
from replaycore.offline._scan import Events, Scan
from replaycore.offline._steps import Steps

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


def read(stream: io.BufferedReader, name: str, scan: Scan) -> Events:
    scan.note_format("RLlib JSON")
    group: list[_Record] = []
    rows = size = 0
    for line, length, value in _json_text.records(stream):
        try:
            record: _Record | ValueError = (
                value if isinstance(value, ValueError) else _record(line, value, scan)
            )
        except ValueError as error:
            record = error
        joins = (
            isinstance(record, _Record) and record.form is not None and group and record.form == group[0].form
        )
        if group and (not joins or rows >= _GROUP_ROWS or size >= _GROUP_BYTES):
            yield from _convert(group, name, scan)
            group, rows, size = [], 0, 0
        if isinstance(record, ValueError):
            yield scan.bad_record(f"{name}, line {line}", record)
        else:
            group.append(record)
            rows, size = rows + record.rows, size + length
    if group:
        yield from _convert(group, name, scan)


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


def _as_batch(table: dict[str, Any], scan: Scan) -> tuple[int, list[bool] | None]:
    """Puts a table in column form. Returns its rows, and which columns are packed if it can join others."""
    names = scan.roles(tuple(table)).names
    # A column that holds one scalar a step tells a batch from a single step, and gives its length.
    scalars = (table.get(names.get(role, "")) for role in ("done", "terminated", "episode_id", "reward"))
    probe = next((value for value in scalars if value is not None and not _packed.is_packed(value)), None)
    if probe is None:
        return _GROUP_ROWS, None
    if not isinstance(probe, (list, dict)):
        for name, value in table.items():
            table[name] = [value]
        return 1, []
    count = len(probe)
    packed = [_packed.is_packed(value) for value in table.values()]
    is_regular = True
    for (name, value), is_packed in zip(table.items(), packed, strict=True):
        if not is_packed and (type(value) is not list or len(value) != count):
            is_regular = False
            if name in (names.get("obs"), names.get("next_obs"), names.get("action")):
                table[name] = _with_tuples(value, count)
    return count, packed if is_regular and count else None


def _with_tuples(value: Any, count: int, depth: int = 0) -> Any:
    """A Tuple space is a list of columns, which only its length tells from a list of steps."""
    if depth > _limits.NESTING:
        return value
    if isinstance(value, dict):
        return {key: _with_tuples(child, count, depth + 1) for key, child in value.items()}
    if isinstance(value, list) and value and len(value) != count:
        members = tuple(_with_tuples(member, count, depth + 1) for member in value)
        if all(_has_rows(member, count) for member in members):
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
                table = tables[0] if len(tables) == 1 else _joined(tables, scan)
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
    for name, first in tables[0].items():
        if type(first) is list:
            joined[name] = list(itertools.chain.from_iterable(table[name] for table in tables))
        else:
            joined[name] = _values.join_packed([table[name] for table in tables], counts, scan.unpacker)
    return joined
