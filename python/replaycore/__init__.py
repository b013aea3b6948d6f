"""Experience replay for reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

from replaycore import checkpointers, errors, rate_limiters, selectors
from replaycore._buffer import ReplayBuffer
from replaycore._client import Client
from replaycore._core import TrajectoryColumn
from replaycore._dataset import TrajectoryDataset
from replaycore._include import get_include
from replaycore._mix import MixedInput
from replaycore._mix_keys import register_input
from replaycore._sample import ReplaySample, SampleInfo
from replaycore._server import Server
from replaycore._spec import Spec
from replaycore._table import Table, TableInfo
from replaycore._trajectory_writer import TrajectoryWriter
from replaycore._uint8 import UInt8
from replaycore.errors import DeadlineExceededError, ReverbError

if TYPE_CHECKING:
    from replaycore import bc, integrations, offline  # noqa: F401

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
]


def __getattr__(name: str) -> Any:
    if name in ("bc", "integrations", "offline"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
