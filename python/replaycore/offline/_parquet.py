"""RLlib's Parquet files in column form: one row a step."""

from typing import IO, Any

from replaycore.offline import _arrow, _limits
from replaycore.offline._scan import Events, Gap, Scan
from replaycore.offline._steps import Steps

_MAX_BATCH_ROWS = 4096


def open_file(stream: IO[bytes]) -> Any:
    file = _arrow.pyarrow(".parquet").ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    if row_bytes(file) > _limits.RECORD_BYTES:
        raise ValueError(f"one step is larger than {_limits.size(_limits.RECORD_BYTES)}")
    return file


def row_bytes(file: Any) -> int:
    """An estimate from the footer. Values are counted too, since repeated ones take no room in the file."""
    largest = 1
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        values = sum(group.column(column).num_values for column in range(group.num_columns))
        largest = max(largest, max(group.total_byte_size, 4 * values) // max(1, group.num_rows))
    return largest


def read(stream: IO[bytes], name: str, scan: Scan) -> Events:
    scan.note_format("RLlib Parquet")
    try:
        file = open_file(stream)
        names = tuple(file.schema_arrow.names)
        if names == ("item",):
            raise ValueError(
                "holds RLlib's msgpack episodes, which are not supported. "
                "Record columns instead, with output_write_episodes=False"
            )
        if file.metadata.num_rows:
            scan.roles(names)
    except ValueError as error:
        yield scan.bad_record(name, error)
        return
    first_row = 1
    size = min(_MAX_BATCH_ROWS, max(1, _limits.CHUNK_BYTES // row_bytes(file)))
    for batch in file.iter_batches(batch_size=size, use_threads=False):
        if batch.num_rows:
            yield from _convert(batch, name, first_row, scan)
        first_row += batch.num_rows
    yield Gap.POSSIBLE


def _convert(batch: Any, name: str, first_row: int, scan: Scan) -> Events:
    def locate(index: int) -> str:
        return f"{name}, row {first_row + index}"

    def convert(start: int, stop: int) -> list[Steps]:
        part = batch.slice(start, stop - start)
        fields = zip(part.schema, part.columns, strict=True)
        return scan.steps(
            {field.name: _arrow.to_column(array, field) for field, array in fields}, locate(start)
        )

    return scan.bisecting(convert, locate, batch.num_rows)
