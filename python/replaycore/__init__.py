"""Experience replay for reinforcement learning."""

import importlib
import pathlib
from typing import TYPE_CHECKING, Any

from replaycore import _released, checkpointers, errors, rate_limiters, selectors, views
from replaycore import platform as platform  # Not in __all__, where it would hide the standard library's.
from replaycore._base import checks as _checks
from replaycore._base.pickling import publish as _publish
from replaycore._buffer import ReplayBuffer
from replaycore._core import MOST_THREADS as _MOST_THREADS
from replaycore._core import TrajectoryColumn
from replaycore._core import allow_threads as _allow_threads
from replaycore._mix import MixedInput, register_input
from replaycore._ray import hosted as _hosted  # noqa: F401 - it makes "ray:NAME" an address
from replaycore._schema.sample import ReplaySample, SampleInfo
from replaycore._schema.spec import Spec
from replaycore._schema.uint8 import UInt8
from replaycore._tables import Client, Server, Table, TableInfo, TrajectoryDataset, TrajectoryWriter
from replaycore.errors import DeadlineExceededError, ReverbError

if TYPE_CHECKING:
    from replaycore import bc as bc
    from replaycore import integrations as integrations
    from replaycore import offline as offline

__version__ = "0.1.0"

__all__ = [
    "Client",
    "DeadlineExceededError",
    "MixedInput",
    "ReplayBuffer",
    "ReplaySample",
    "ReverbError",
    "SampleInfo",
    "Server",
    "Spec",
    "Table",
    "TableInfo",
    "TrajectoryColumn",
    "TrajectoryDataset",
    "TrajectoryWriter",
    "UInt8",
    "checkpointers",
    "errors",
    "get_include",
    "rate_limiters",
    "register_input",
    "selectors",
    "set_num_threads",
    "views",
]


def get_include() -> str:
    """The folder of replaycore.h and replaycore.pxd, for a compiler's and Cython's include paths."""
    return str(pathlib.Path(__file__).with_name("include"))


def set_num_threads(num_threads: int) -> None:
    """Lets large samples and large `add_batch` calls use this many threads, the caller's among them.

    It holds for the whole process and its forked children, and starts at 1. The rows do not depend on it.
    """
    _allow_threads(_checks.integer("set_num_threads: num_threads", num_threads, 1, _MOST_THREADS))


if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.

    def __getattr__(name: str) -> Any:
        if name in ("bc", "integrations", "offline"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_publish(globals())
_released.answer_to_old_names()
