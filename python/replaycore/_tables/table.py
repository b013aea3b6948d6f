"""A server's table, as it is declared and as it is reported."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from replaycore import rate_limiters, selectors
from replaycore._base import checks, core
from replaycore._base.pickling import Rebuilt
from replaycore._schema.settings import Limits, TableSettings
from replaycore._schema.spec import as_specs
from replaycore._tables.connection import Connection
from replaycore._tables.description import TableDescription
from replaycore.rate_limiters import CallStats, RateLimiterInfo


@dataclasses.dataclass(frozen=True)
class TableInfo:
    """A table's settings and counters, from `client.server_info()` or `table.info`.

    Attributes:
        sampler_options, remover_options: The selectors.
        rate_limiter_info: The limiter's settings, and its counts of inserts and samples.
        current_size: The items that it holds.
        num_unique_samples: The distinct items drawn since a reset.
    """

    name: str
    sampler_options: selectors.Selector
    remover_options: selectors.Selector
    max_size: int
    max_times_sampled: int
    rate_limiter_info: RateLimiterInfo
    signature: Any
    current_size: int
    num_unique_samples: int


def table_info(table: TableDescription, inserts: int, samples: int, size: int, unique: int) -> TableInfo:
    settings = table.settings
    limiter = RateLimiterInfo(*Limits.of(settings.rate_limiter), CallStats(inserts), CallStats(samples))
    return TableInfo(
        table.name,
        settings.sampler,
        settings.remover,
        settings.max_size,
        settings.max_times_sampled,
        limiter,
        table.signature,
        size,
        unique,
    )


class Table(Rebuilt):
    """Declares one of a Server's tables.

    Args:
        name: What clients call it.
        sampler: Which item a draw picks.
        remover: Which item goes when an insert takes the size above `max_size`. It may be the new one.
        max_size: The most items it holds.
        rate_limiter: When sampling and inserting may proceed.
        max_times_sampled: Removes an item after this many draws. Below 1, never.
        extensions: Must be empty. It is here for Reverb's signature.
        signature: A nest of `rc.Spec` that every item must match, time axis included, leaf by leaf.
        seed: Makes the draws repeatable.
    """

    _OWN_ATTRIBUTES = ("_described", "_home")

    def __init__(
        self,
        name: str,
        sampler: selectors.Selector,
        remover: selectors.Selector,
        max_size: int,
        rate_limiter: rate_limiters.RateLimiter,
        max_times_sampled: int = 0,
        extensions: Sequence[Any] = (),
        signature: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"Table: name must be a non-empty string, got {name!r}")
        if extensions:
            raise ValueError("Table: extensions are not supported")
        settings = TableSettings(
            sampler, remover, max_size, rate_limiter, max_times_sampled, seed, allows_negative=True
        )
        try:
            signature = None if signature is None else as_specs(signature, "Table: signature")
        except TypeError as error:
            raise ValueError(str(error)) from None
        self._described = TableDescription(name, settings, signature)
        self._home: tuple[Connection, int] | None = None

    @classmethod
    def queue(
        cls, name: str, max_size: int, extensions: Sequence[Any] = (), signature: Any = None
    ) -> "Table":
        """Delivers each item once, oldest first. When it is full, inserts wait."""
        limiter = rate_limiters.Queue(max_size)
        return cls(name, selectors.Fifo(), selectors.Fifo(), max_size, limiter, 1, extensions, signature)

    @classmethod
    def stack(
        cls, name: str, max_size: int, extensions: Sequence[Any] = (), signature: Any = None
    ) -> "Table":
        """Delivers each item once, newest first. When it is full, inserts wait."""
        limiter = rate_limiters.Stack(max_size)
        return cls(name, selectors.Lifo(), selectors.Lifo(), max_size, limiter, 1, extensions, signature)

    @property
    def name(self) -> str:
        """What clients call it."""
        return self._described.name

    @property
    def info(self) -> TableInfo:
        """Its settings and present counters. Until a server has it, it answers as an empty table."""
        counters = (0, 0, 0, 0) if self._home is None else self._home[0].counters(self._home[1], math.inf)
        return table_info(self._described, *counters)

    def can_sample(self, num_samples: int) -> bool:
        """Whether this many draws could proceed now."""
        home, number = self._live()
        return home.can_sample(number, checks.integer("can_sample: num_samples", num_samples, 1, 2**53))

    def can_insert(self, num_inserts: int) -> bool:
        """Whether this many inserts could proceed now."""
        home, number = self._live()
        return home.can_insert(number, checks.integer("can_insert: num_inserts", num_inserts, 1, 2**53))

    def replace(self, **overrides: Any) -> "Table":
        """A new, empty table with these of the constructor's arguments changed."""
        return Table(**{**self._described.arguments(), **overrides})

    def __repr__(self) -> str:
        return (
            f"Table({', '.join(f'{name}={value!r}' for name, value in self._described.arguments().items())})"
        )

    def _pickled(self) -> dict[str, Any]:
        return self._described.arguments()

    def _unpickle(self, state: dict[str, Any]) -> None:
        Table.__init__(self, **state)

    def _live(self) -> tuple[Connection | core.Engine, int]:
        """Until a server has it, it answers as an empty table."""
        return self._home or (core.Engine([self._described.settings], "", "", 0, False), 0)
