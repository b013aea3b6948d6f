"""How a workload is declared, and how the declarations are found."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

OURS = "replaycore"
PEERS = "the best peer"


@dataclass(frozen=True)
class Context:
    """What a contender is told about the run."""

    cache: Path  # Kept between runs.
    scratch: Path  # Empty, this contender's own, and removed afterwards.
    scale: float = 1.0

    def scaled(self, size: int) -> int:
        """`size`, or less in a trial run."""
        return max(1, round(size * self.scale))


@dataclass(frozen=True)
class Contender:
    """One library at one choice of settings. It runs in a process of its own."""

    name: str
    # A generator that sets up, then yields {measure: value} once per repeat. A string in place of a value
    # says why that measure cannot be taken.
    run: Callable[[Context], Iterator[Mapping[str, float | str]]]
    settings: str = ""
    packages: Sequence[str] = ()  # Distributions whose versions are recorded.
    environment: str | None = None  # A folder of CACHE/envs. Without it, the suite's own Python.
    loopback_only: bool = False  # It listens on every interface, so it gets a network namespace.
    peer: bool = True  # False for a floor, such as a plain copy.

    @property
    def is_peer(self) -> bool:
        return self.peer and not self.name.startswith(OURS)


@dataclass(frozen=True)
class Figure:
    """The median of one measure for one contender. PEERS picks the peer with the lowest."""

    measure: str
    contender: str = OURS


@dataclass(frozen=True)
class Target:
    """A figure, or a ratio of two, with the bound that it should keep. Without a bound it is only shown."""

    label: str
    numerator: Figure
    denominator: Figure | None = None
    at_least: float | None = None
    at_most: float | None = None
    goal: float | None = None  # A harder bound in the same direction.


@dataclass(frozen=True)
class Workload:
    """Contenders that are measured side by side."""

    name: str
    title: str
    measures: Mapping[str, str]  # Name to unit. Lower is better in every measure.
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    repeats: int = 9
    interleaved: bool = True  # False runs one contender after another, with no warm-up repeat.
    warm_allocator: bool = True  # False leaves malloc at its defaults, for measuring memory.
    prepare: Callable[[Context], None] | None = None  # Fills the cache, once, in the suite's own process.
    chart: Sequence[str] = ()  # Measures that get a panel in the chart.


def discover(package: str) -> dict[str, tuple[str, Workload]]:
    """Maps the name of each workload in `package` to its module's name and itself."""
    found: dict[str, tuple[str, Workload]] = {}
    for entry in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if entry.name.startswith("_"):
            continue
        module = importlib.import_module(f"{package}.{entry.name}")
        for workload in module.WORKLOADS:
            if workload.name in found:
                raise ValueError(f"{module.__name__} repeats the workload name {workload.name!r}")
            found[workload.name] = (module.__name__, workload)
    return dict(sorted(found.items()))
