"""TrajectoryDataset: a table's items as a plain Python iterable."""

import contextlib
import copy
import math
import numbers
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from replaycore._base import checks, core, nests
from replaycore._base.deadline import Deadline
from replaycore._base.dtypes import of as dtype_of
from replaycore._base.pickling import Rebuilt
from replaycore._schema import queues
from replaycore._schema.items import Form, ItemSchema, Reading, check_columns
from replaycore._schema.sample import ReplaySample, SampleInfo
from replaycore._schema.settings import Limits
from replaycore._schema.spec import Spec
from replaycore._tables.client import Client
from replaycore._tables.connection import Connection
from replaycore.errors import DeadlineExceededError

_INFO_DTYPES = (np.uint64, np.float64, np.int64, np.float64, np.int32)

_Self = TypeVar("_Self", bound="TrajectoryDataset")


class _Query(NamedTuple):
    """What a dataset reads, and how. Pickles hold these names."""

    client: Client
    table: str
    numbered: Any  # the structure of samples, if it was given
    expected: list[tuple[Any, Any]] | None  # a shape and a dtype for each leaf
    seconds: float
    max_samples: int
    batch_size: int | None = None
    drops_remainder: bool = False
    pads: bool = False

    def most_rows(self) -> float:
        return math.inf if self.max_samples == -1 else self.max_samples

    def rows_due(self, wanted: int, left: float) -> int:
        """How many to draw next, or 0 at the end."""
        return wanted if left >= wanted else 0 if self.drops_remainder else int(left)


def _positive_or_default(name: str, value: Any) -> int:
    number = checks.integer(f"TrajectoryDataset: {name}", value, -checks.LARGEST)
    if number < 1 and number != -1:
        raise ValueError(f"TrajectoryDataset: {name} must be a positive integer or -1, got {number}")
    return number


def _is_shape(value: Any) -> bool:
    is_plain = isinstance(value, (tuple, list)) and not nests.is_named_tuple(value)
    return is_plain and all(length is None or isinstance(length, numbers.Integral) for length in value)


def _as_shape(value: Any) -> tuple[int | None, ...]:
    try:
        return tuple(None if length is None else checks.integer("a length", length, 0) for length in value)
    except (TypeError, ValueError):
        raise ValueError(
            f"TrajectoryDataset: each of shapes must be a tuple of lengths or None, got {value!r}"
        ) from None


class TrajectoryDataset(Rebuilt):
    """Yields a ReplaySample for each item, drawing it only when it is asked for. It pickles.

    Args:
        server_address, table: Where the items are.
        dtypes, shapes: Nests that every item must match, leaf by leaf, with None for a length that varies. If
            given, samples take their structure. Lists come back as tuples.
        rate_limiter_timeout_ms: Iteration ends, without an error, when no item comes for this long. -1 waits.
        max_samples: Each iteration ends after this many items. -1 never does.

    `max_in_flight_samples_per_worker`, `num_workers_per_iterator`, `max_samples_per_stream` and
    `flexible_batch_size` are checked as in Reverb. They tune prefetching, of which there is none here.
    """

    _OWN_ATTRIBUTES = ("_query", "_idle", "_process")

    def __init__(
        self,
        server_address: str,
        table: str,
        dtypes: Any = None,
        shapes: Any = None,
        max_in_flight_samples_per_worker: int = 1,
        num_workers_per_iterator: int = -1,
        max_samples_per_stream: int = -1,
        rate_limiter_timeout_ms: float = -1,
        max_samples: int = -1,
        *,
        flexible_batch_size: int = -1,
    ) -> None:
        checks.integer(
            "TrajectoryDataset: max_in_flight_samples_per_worker", max_in_flight_samples_per_worker, 1
        )
        _positive_or_default("num_workers_per_iterator", num_workers_per_iterator)
        _positive_or_default("max_samples_per_stream", max_samples_per_stream)
        _positive_or_default("flexible_batch_size", flexible_batch_size)
        checks.instance("TrajectoryDataset: table", table, str, "a table's name")
        self._adopt(
            _Query(
                Client(server_address),
                table,
                *_expectations(dtypes, shapes),
                checks.seconds_from_ms("TrajectoryDataset: rate_limiter_timeout_ms", rate_limiter_timeout_ms),
                _positive_or_default("max_samples", max_samples),
            )
        )

    @classmethod
    def from_table_signature(
        cls,
        server_address: str,
        table: str,
        max_in_flight_samples_per_worker: int = 1,
        num_workers_per_iterator: int = -1,
        max_samples_per_stream: int = -1,
        rate_limiter_timeout_ms: float = -1,
        get_signature_timeout_secs: float | None = None,
        max_samples: int = -1,
        *,
        flexible_batch_size: int = -1,
    ) -> "TrajectoryDataset":
        """Takes `dtypes` and `shapes` from the table's signature."""
        timeout = get_signature_timeout_secs
        deadline = None if timeout is None else Deadline("from_table_signature", timeout)
        connection = Client(server_address)._connect(deadline)
        signature = connection.tables[connection.number_of("from_table_signature", table)].signature
        if signature is None:
            raise ValueError(f"from_table_signature: table {table!r} has no signature")
        return cls(
            server_address,
            table,
            nests.apply(lambda spec: spec.dtype, signature),
            nests.apply(lambda spec: spec.shape, signature),
            max_in_flight_samples_per_worker,
            num_workers_per_iterator,
            max_samples_per_stream,
            rate_limiter_timeout_ms,
            max_samples,
            flexible_batch_size=flexible_batch_size,
        )

    def batch(self, batch_size: int, drop_remainder: bool = False, *, pad: bool = False) -> "BatchedDataset":
        """A dataset of stacked items, each batch from one native call.

        Unequal lengths raise unless `pad` is set, which gives `{"data": nest, "length": nest of int32[B]}`.
        A batch that a timeout leaves part-filled is completed by the next iteration. With `drop_remainder`,
        the items that `max_samples` would leave for a smaller last batch are not drawn.
        """
        if self._query.batch_size is not None:
            raise ValueError("batch: this dataset is already batched")
        batched = copy.copy(self)
        batched._query = self._query._replace(
            batch_size=core.check_batch_size("batch", batch_size),
            drops_remainder=checks.flag("batch: drop_remainder", drop_remainder),
            pads=checks.flag("batch: pad", pad),
        )
        return cast("BatchedDataset", batched)

    def take(self: _Self, count: int) -> _Self:
        """A dataset whose iterations end after this many items, or batches if it is batched. -1 takes all."""
        count = checks.integer("take: count", count, -1)
        taken, query = copy.copy(self), self._query
        if count != -1:
            rows = min(count * (query.batch_size or 1), query.most_rows())
            taken._query = query._replace(max_samples=int(rows))
        return taken

    @property
    def element_spec(self) -> ReplaySample[Any, Any]:
        """A sample of `rc.Spec`s, from `dtypes` and `shapes` or else the table's signature."""
        query = self._query
        rows = () if query.batch_size is None else (query.batch_size if query.drops_remainder else None,)
        data = nests.apply(lambda spec: Spec((*rows, *spec.shape), spec.dtype), _item_specs(query))
        if query.pads:
            data = {"data": data, "length": nests.apply(lambda _: Spec(rows, np.int32), data)}
        return ReplaySample(SampleInfo._make(Spec(rows, dtype) for dtype in _INFO_DTYPES), data)

    def as_numpy_iterator(self) -> Iterator[ReplaySample[Any, Any]]:
        """The same as `iter(dataset)`."""
        return iter(self)

    def __iter__(self) -> Iterator[ReplaySample[Any, Any]]:
        return self._samples(*self._take_reader())

    def _pickled(self) -> dict[str, Any]:
        return self._query._asdict()

    def _unpickle(self, state: dict[str, Any]) -> None:
        self._adopt(_Query(**state))

    def _adopt(self, query: _Query) -> None:
        self._query, self._process = query, os.getpid()
        # Readers that iterations have finished with, and any part-filled batch that they hold.
        self._idle: list[tuple[Connection, core.Reader]] = []

    def _samples(self, connection: Connection, reader: core.Reader) -> Iterator[ReplaySample]:
        query = self._query
        size, left = query.batch_size or 1, query.most_rows()
        try:
            while rows := query.rows_due(size, left):
                try:
                    sample = reader.next(rows, query.seconds)
                except DeadlineExceededError:
                    return
                left -= 1 if query.batch_size is None else len(sample.info.key)
                yield sample
        finally:
            self._idle.append((connection, reader))

    def _take_reader(self) -> tuple[Connection, core.Reader]:
        query = self._query
        connection = query.client._connect()
        if self._process != os.getpid():  # A forked child must not deliver its parent's rows again.
            self._adopt(query)
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while True:
                used, reader = self._idle.pop()
                if used is connection:
                    return connection, reader
        number = connection.number_of("TrajectoryDataset", query.table)
        expected = None if query.expected is None else [Form(*pair) for pair in query.expected]
        if expected is not None and (declared := connection.tables[number].columns) is not None:
            _check_signature(query.table, declared, expected)

        def arrange(schema: ItemSchema) -> Any:
            return nests.with_tuples(schema.numbered) if expected is None else query.numbered

        reading = Reading(expected, is_batched=query.batch_size is not None, pads=query.pads)
        return connection, connection.open_reader(number, reading, arrange)


if TYPE_CHECKING:

    class BatchedDataset(TrajectoryDataset):
        """Tells a type checker that `info` holds arrays, where a single item's holds scalars."""

        def as_numpy_iterator(self) -> Iterator[ReplaySample[SampleInfo, Any]]: ...

        def __iter__(self) -> Iterator[ReplaySample[SampleInfo, Any]]: ...

else:
    BatchedDataset = TrajectoryDataset


class DatasetRows:
    """One iteration of a dataset, in which each call has a timeout of its own: what a mix draws from."""

    def __init__(self, dataset: TrajectoryDataset, left: float | None = None) -> None:
        self.batch_size = dataset._query.batch_size
        self._dataset = dataset if self.batch_size else dataset.batch(1)
        self._query = self._dataset._query
        self.usual_timeout = self._query.seconds
        self.left = self._query.most_rows() if left is None else left

    def next(self, wanted: int, timeout: float | None) -> ReplaySample | None:
        """None at `max_samples`."""
        if not (rows := self._query.rows_due(wanted, self.left)):
            return None
        connection, reader = self._dataset._take_reader()
        try:
            batch = reader.next(rows, self.usual_timeout if timeout is None else timeout)
        finally:
            self._dataset._idle.append((connection, reader))
        self.left -= len(batch.info.key)
        return batch

    def keep_part(self, worker: int, workers: int) -> None:
        """Leaves it one worker's part of what remains of `max_samples`."""
        if self.left != math.inf:
            self.left = _rows_of(worker, workers, int(self.left), self.batch_size or 1)

    def supply(self, most: int) -> int:
        """As a feed's."""
        connection = self._query.client._connect()
        number = connection.number_of("MixedInput", self._query.table)
        settings = connection.tables[number].settings
        return queues.supply(
            settings.arguments(),
            most,
            lambda: connection.counters(number, math.inf)[2],
            lambda count: connection.can_sample(number, count),
        )

    def is_empty(self) -> bool:
        connection = self._query.client._connect()
        number = connection.number_of("MixedInput", self._query.table)
        least = Limits.of(connection.tables[number].settings.rate_limiter).min_size_to_sample
        # The counters cost a scan of the table, so they are the second question.
        return not connection.can_sample(number, 1) and connection.counters(number, math.inf)[2] < least

    def update_priorities(self, keys: Any, priorities: Any, timeout: float | None) -> int:
        return self._query.client.update_priorities(self._query.table, keys, priorities, timeout=timeout)


def part_of(dataset: TrajectoryDataset, worker: int, workers: int) -> TrajectoryDataset:
    """For one of several workers, which take the batches within `max_samples` in turn."""
    query = dataset._query
    if query.max_samples == -1 or workers == 1:
        return dataset
    part = copy.copy(dataset)
    part._query = query._replace(
        max_samples=_rows_of(worker, workers, query.max_samples, query.batch_size or 1)
    )
    return part


def _rows_of(worker: int, workers: int, rows: int, batch_size: int) -> int:
    whole, rest = divmod(rows, batch_size)
    return batch_size * len(range(worker, whole, workers)) + (rest if whole % workers == worker else 0)


def _item_specs(query: _Query) -> Any:
    given = query.expected
    if given is not None and all(shape is not None and dtype is not None for shape, dtype in given):
        return nests.fill(query.numbered, [Spec(*pair) for pair in given])
    connection = query.client._connect()
    signature = connection.tables[connection.number_of("element_spec", query.table)].signature
    if signature is None:
        raise AttributeError(
            f"element_spec: table {query.table!r} has no signature, so the dataset needs dtypes and shapes"
        )
    if given is None:
        return nests.with_tuples(signature)
    declared = nests.leaves(signature)
    _check_signature(query.table, declared, [Form(*pair) for pair in given])
    pairs = zip(given, declared, strict=True)
    specs = [Spec(spec.shape if shape is None else shape, spec.dtype) for (shape, _), spec in pairs]
    return nests.fill(query.numbered, specs)


def _check_signature(table: str, declared: Sequence[Form | Spec], expected: list[Form]) -> None:
    given = [(f"column {position}", form) for position, form in enumerate(expected)]
    check_columns(f"TrajectoryDataset: the signature of table {table!r}", declared, "the dataset", given)


def _expectations(dtypes: Any, shapes: Any) -> tuple[Any, list[tuple[Any, Any]] | None]:
    """The structure of samples, and a (shape, dtype) for each leaf."""
    if dtypes is None and shapes is None:
        return None, None
    if dtypes is None:
        numbered, parts = nests.number(shapes, "TrajectoryDataset: shapes", _is_shape)
        return nests.with_tuples(numbered), [(_as_shape(shape), None) for _, shape in parts]
    numbered, parts = nests.number(dtypes, "TrajectoryDataset: dtypes")
    if shapes is not None:
        try:
            shapes = nests.conform(shapes, numbered, "TrajectoryDataset: shapes, to be like dtypes,")
        except TypeError as error:
            raise ValueError(str(error)) from None
    expected = []
    for path, number in nests.flatten(numbered):
        shape, dtype = None if shapes is None else nests.at(shapes, path), parts[number][1]
        dtype = None if dtype is None else dtype_of(getattr(dtype, "as_numpy_dtype", dtype))
        expected.append((None if shape is None else _as_shape(shape), dtype))
    return nests.with_tuples(numbered), expected
