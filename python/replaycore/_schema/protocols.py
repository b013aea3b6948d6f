"""What the library asks of an object that it samples from or writes to. Any class that has it will do."""

from typing import Any, Protocol, runtime_checkable

from replaycore._schema.sample import ReplaySample


@runtime_checkable
class Source(Protocol):
    """A buffer, a mix or a user's own sampler. A keyword is passed only when it has a value."""

    def sample(
        self, batch_size: int, *, timeout: float | None = None, out: Any = None
    ) -> ReplaySample[Any, Any]: ...


def key_tags(source: Any) -> int:
    """How many values the bits above `KEY_BITS` take in its keys. One that uses them has `_key_tags`."""
    return getattr(source, "_key_tags", 1)


@runtime_checkable
class Buffer(Source, Protocol):
    """A source that also takes steps, with the arguments of ReplayBuffer's methods."""

    def add(self, *step: Any, **options: Any) -> None: ...

    def extend(self, *steps: Any, **options: Any) -> None: ...

    def add_batch(self, *steps: Any, **options: Any) -> None: ...

    def end_episode(self, stream: int | None = None, *, timeout: float | None = None) -> None: ...
