"""Experience replay for reinforcement learning."""

from replaycore import errors
from replaycore._spec import Spec
from replaycore.errors import DeadlineExceededError, ReverbError

__all__ = ["DeadlineExceededError", "ReverbError", "Spec", "errors"]
