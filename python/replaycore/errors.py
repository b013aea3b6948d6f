"""The library's own exceptions. Bad input raises the usual ValueError or TypeError."""

__all__ = ["DeadlineExceededError", "ReverbError"]


class ReverbError(Exception):
    """A table could not serve a call. The name is Reverb's, so that its users' handlers still match."""


class DeadlineExceededError(ReverbError, TimeoutError):
    """A call could not proceed within its timeout. It is a `ReverbError` and a `TimeoutError`.

    Attributes:
        waiting_for: What held it up, which the message says too.
        rows_stored: How many of its rows an `extend` had stored.
    """

    waiting_for: str = ""
    rows_stored: int = 0
