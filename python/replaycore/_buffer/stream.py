"""A stream that belongs to an object, and not to a thread."""

from typing import Any

from replaycore._base import core
from replaycore._schema.protocols import Buffer
from replaycore.errors import ReverbError


class Stream:
    """What `ReplayBuffer.stream` returns: one environment's steps. Any thread may use it, one at a time."""

    __module__ = "replaycore"  # Users meet it in reprs and errors.

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._handle: Any = core.StreamHandle()

    def add(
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
        timeout: float | None = None,
    ) -> None:
        """As `ReplayBuffer.add`, to this stream."""
        step = obs, action, reward, next_obs, terminated, truncated
        self._buffer.add(*step, priority=priority, extras=extras, stream=self._open(), timeout=timeout)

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
        timeout: float | None = None,
    ) -> None:
        """As `ReplayBuffer.extend`, to this stream."""
        steps = obs, action, reward, next_obs, terminated, truncated
        self._buffer.extend(*steps, priority=priority, extras=extras, stream=self._open(), timeout=timeout)

    def end_episode(self, *, timeout: float | None = None) -> None:
        """Completes this stream's open windows."""
        self._buffer.end_episode(self._open(), timeout=timeout)

    def close(self, *, timeout: float | None = None) -> None:
        """Ends its episode. If that times out, it stays open."""
        if self._handle is None:
            return
        try:
            self.end_episode(timeout=timeout)
        except ReverbError as error:
            if type(error) is not ReverbError:  # That one means that the buffer was closed first.
                raise
        self._handle = None

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a stream cannot be pickled or copied; send the buffer, and call stream() there")

    def _open(self) -> Any:
        if self._handle is None:
            raise ReverbError("the stream is closed")
        return self._handle
