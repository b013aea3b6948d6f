"""Rules for picking an item. Each can be a table's sampler or its remover."""

import dataclasses
from typing import Any

from replaycore._base import checks

__all__ = ["Fifo", "Lifo", "MaxHeap", "MinHeap", "Prioritized", "Selector", "Uniform"]


@dataclasses.dataclass(frozen=True)
class Selector:
    """The base of the six selectors, for annotations. It cannot be extended."""

    @property
    def is_deterministic(self) -> bool:
        """False for those that pick at random: `Uniform` and `Prioritized`."""
        return not isinstance(self, (Uniform, Prioritized))

    @property
    def _native(self) -> tuple[int, float]:
        return _KINDS.index(type(self)), getattr(self, "priority_exponent", 1.0)


@dataclasses.dataclass(frozen=True)
class Uniform(Selector):
    """Any item, with equal probability."""


@dataclasses.dataclass(frozen=True)
class Prioritized(Selector):
    """An item with probability proportional to `priority ** priority_exponent`.

    An item of priority zero is picked only when all are zero, and then uniformly. No epsilon is added.
    """

    priority_exponent: float

    def __post_init__(self) -> None:
        exponent = checks.real("Prioritized: priority_exponent", self.priority_exponent, 0, 1000)
        self.__dict__["priority_exponent"] = exponent


@dataclasses.dataclass(frozen=True)
class Fifo(Selector):
    """The oldest item."""


@dataclasses.dataclass(frozen=True)
class Lifo(Selector):
    """The newest item."""


@dataclasses.dataclass(frozen=True)
class MaxHeap(Selector):
    """The item of highest priority. Of equals, the one whose priority was set longest ago."""


@dataclasses.dataclass(frozen=True)
class MinHeap(Selector):
    """The item of lowest priority. Of equals, the one whose priority was set longest ago."""


_KINDS: tuple[Any, ...] = (Uniform, Prioritized, Fifo, Lifo, MaxHeap, MinHeap)  # in the core's order
