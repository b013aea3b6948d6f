"""The methods that a ReplayBuffer and a sharded one have word for word in common."""

import abc
import functools
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

from replaycore._buffer.contents import Write
from replaycore._schema import paths
from replaycore._schema.passes import Deal, Passes
from replaycore._schema.sample import ReplaySample

_OPTIONS = frozenset(
    [
        "sampler",
        "remover",
        "storage",
        "n_step",
        "gamma",
        "sequence_length",
        "period",
        "rate_limiter",
        "max_times_sampled",
        "max_bytes",
        "shared",
        "seed",
        "mutable",
        "directory",
    ]
)

_Self = TypeVar("_Self", bound="BufferBase")


class BufferBase:
    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        priority: Any = None,
        extras: Any = None,
        stream: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Adds consecutive steps of one stream. Every array has a leading axis of steps.

        It is all or nothing if it fits. Otherwise an error's `rows_stored` says where to carry on.
        """
        write = Write(obs, action, reward, next_obs, terminated, truncated, priority, extras, stream, timeout)
        self._write("extend", write)

    def add_batch(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        priority: Any = None,
        extras: Any = None,
        mask: Any = None,
        timeout: float | None = None,
    ) -> None:
        """Adds one step from each of several environments: row i to stream i, unless `mask[i]` is False."""
        write = Write(obs, action, reward, next_obs, terminated, truncated, priority, extras, mask, timeout)
        self._write("add_batch", write)

    def epochs(
        self, batch_size: int, *, num_epochs: int | None = None, fields: Any = None
    ) -> Iterator[ReplaySample]:
        """Yields shuffled passes without replacement, for ever by default. They do not count as sampling.

        A pass covers the items that were there when it began and still are. Its last batch may be smaller.
        `fields` is as for `sample`.
        """
        wanted: dict[str, Any] = {} if fields is None else {"fields": paths.as_key(fields, "epochs: fields")}
        return Passes(self, functools.partial(self._one_epoch, **wanted), batch_size, num_epochs, **wanted)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _OPTIONS and not hasattr(type(self), name):
            _warn_unless_same(self, name, value)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _write(self, operation: str, write: Write) -> None: ...

    @abc.abstractmethod
    def _one_epoch(
        self, batch_size: int, deal: Deal | None, fields: Any = None
    ) -> Iterator[ReplaySample]: ...


def _warn_unless_same(buffer: Any, name: str, value: Any) -> None:
    try:
        option = {"mutable": None, "directory": None, **buffer.options}[name]
        is_same = value is None or bool(option == value)
    except (AttributeError, KeyError, ValueError):  # A subclass may set it before the constructor has run.
        return
    if not is_same:
        advice = f"Pass {name}= to sample() for one call, or make" if name in ("n_step", "gamma") else "Make"
        refill = f": rc.offline.load(buffer, {name}=...) fills one with these episodes"
        warnings.warn(
            f"setting {name} does not change the buffer, whose {name} stays {option!r}. {advice} a new "
            f"buffer{refill if hasattr(buffer, 'episodes') else ''}",
            stacklevel=3,
        )
