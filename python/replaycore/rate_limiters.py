"""Rules for when a table may be sampled and written.

All keep `inserts * samples_per_insert - samples` between `min_diff` and `max_diff`, and allow no
sampling while there are fewer than `min_size_to_sample` items. Below that size, inserts always proceed.
"""

import dataclasses
import math
import sys
import warnings

from replaycore._base import checks

__all__ = ["MinSize", "Queue", "RateLimiter", "SampleToInsertRatio", "Stack"]


def _bound(name: str, value: object) -> float:
    """An infinite bound is no bound."""
    if isinstance(value, float) and math.isinf(value):
        return math.copysign(sys.float_info.max, value)
    return checks.real(name, value)


class RateLimiter:
    """The general limiter, of which the others are cases. One holds only settings, so tables can share it.

    Give all four numbers. Nothing checks that samplers and writers cannot each wait for the other.
    """

    _native: tuple[float, int, float, float]  # samples_per_insert, min_size_to_sample, min_diff, max_diff
    _arguments: tuple[object, ...] = ()

    def __init__(
        self,
        samples_per_insert: float | None = None,
        min_size_to_sample: int | None = None,
        min_diff: float | None = None,
        max_diff: float | None = None,
    ) -> None:
        if all(each is None for each in (samples_per_insert, min_size_to_sample, min_diff, max_diff)):
            return  # 0.1.0 allowed this call. No table takes the result.
        ratio = checks.real("RateLimiter: samples_per_insert", samples_per_insert, above=0)
        size = checks.integer("RateLimiter: min_size_to_sample", min_size_to_sample, 1)
        low, high = _bound("RateLimiter: min_diff", min_diff), _bound("RateLimiter: max_diff", max_diff)
        if low > high:
            raise ValueError(f"RateLimiter: min_diff must be at most max_diff, {high}, got {low}")
        self._native = self._arguments = (ratio, size, low, high)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RateLimiter) and self._native == other._native

    def __hash__(self) -> int:
        return hash(self._native)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._arguments))})"


class MinSize(RateLimiter):
    """Sampling waits until the table has this many items. Inserts never wait."""

    def __init__(self, min_size_to_sample: int) -> None:
        size = checks.integer("MinSize: min_size_to_sample", min_size_to_sample, 1)
        self._native = (1.0, size, -sys.float_info.max, sys.float_info.max)
        self._arguments = (size,)


class SampleToInsertRatio(RateLimiter):
    """Holds samples and inserts to a ratio, by making whichever is ahead wait.

    Args:
        samples_per_insert: How often each item is sampled, on average.
        min_size_to_sample: Sampling waits for this many items.
        error_buffer: How far the balance may stray from `samples_per_insert * min_size_to_sample`, or a pair
            `(min_diff, max_diff)`. A whole batch and a whole write must fit in that range together.
    """

    def __init__(
        self, samples_per_insert: float, min_size_to_sample: int, error_buffer: float | tuple[float, float]
    ) -> None:
        name = "SampleToInsertRatio"
        ratio = checks.real(f"{name}: samples_per_insert", samples_per_insert)
        if ratio <= 0:
            raise ValueError(f"{name}: samples_per_insert must be above 0, got {ratio}")
        size = checks.integer(f"{name}: min_size_to_sample", min_size_to_sample, 1)
        if isinstance(error_buffer, (tuple, list)) and len(error_buffer) == 2:
            low, high = (_bound(f"{name}: error_buffer", bound) for bound in error_buffer)
        else:
            error = _bound(f"{name}: error_buffer", error_buffer)
            low, high = (_bound(name, ratio * size + sign * error) for sign in (-1, 1))
        if not high - low >= 2 * max(1.0, ratio):
            raise ValueError(
                f"{name}: error_buffer must span at least {2 * max(1.0, ratio)}, got {high - low}; "
                "in a narrower range, samplers and writers could each wait for the other"
            )
        if low > ratio * size:
            raise ValueError(
                f"{name}: min_diff must be at most samples_per_insert * min_size_to_sample, "
                f"{ratio * size}, got {low}"
            )
        if high < ratio * size:
            warnings.warn(
                f"{name}: max_diff is below samples_per_insert * min_size_to_sample, so writers will wait "
                "as soon as sampling may start",
                stacklevel=2,
            )
        self._native = (ratio, size, low, high)
        self._arguments = (ratio, size, (low, high))


class Queue(RateLimiter):
    """Inserts wait while `size` items are unsampled, and samples wait while none is."""

    def __init__(self, size: int) -> None:
        size = checks.integer(f"{type(self).__name__}: size", size, 1)
        self._native = (1.0, 1, 0.0, float(size))
        self._arguments = (size,)


class Stack(Queue):
    """The same limits as Queue. The order comes from the table's selectors."""


@dataclasses.dataclass(frozen=True)
class CallStats:
    """How many inserts, or samples, a limiter has let through."""

    completed: int


@dataclasses.dataclass(frozen=True)
class RateLimiterInfo:
    """A limiter's numbers and counters, as a `TableInfo` reports them."""

    samples_per_insert: float
    min_size_to_sample: int
    min_diff: float
    max_diff: float
    insert_stats: CallStats
    sample_stats: CallStats
