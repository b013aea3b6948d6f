"""Finding shared memory, and checkpoints, whose format is in docs/checkpoint-format.md."""

from replaycore._store import addresses
from replaycore._store.contents import Checkpoint
from replaycore._store.folder import Files, Folder, Memory
from replaycore._store.mapping import MappedSteps
from replaycore._store.saving import save

__all__ = ["Checkpoint", "Files", "Folder", "MappedSteps", "Memory", "addresses", "save"]
