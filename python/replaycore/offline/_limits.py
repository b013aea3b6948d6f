"""The limits that docs/offline.md states. Modules read them at call time, as `_limits.NAME`."""

from replaycore._base import nests

GIB = 1 << 30

NESTING = nests.MAX_NESTING  # levels of containers, and dimensions of an array
FIELDS = 10_000  # arrays in one HDF5 file or episode, and columns in a CSV file
LINE_BYTES = 1 * GIB  # one JSON line, after decompression
RECORD_BYTES = 2 * GIB  # what the packed columns of one record unpack to; also one row of an array
PICKLE_OBJECTS = 2_000_000  # instructions, and objects, in one packed value
EPISODE_BYTES = 8 * GIB
METADATA_BYTES = GIB // 4  # one file that describes a data set
CELL_BYTES = GIB // 16  # one cell of a CSV file
PIXELS = 1 << 26  # in one encoded picture or video frame
TASKS = 1_000_000
OPEN_EPISODES = 4096  # unfinished episodes that wait for more steps...
OPEN_BYTES = 1 * GIB  # ...and what they may hold
SAMPLE_ROWS = 64  # rows that may wait, within OPEN_BYTES, until the step of `t` is known
SAMPLE_EPISODES = 32  # episodes that may wait until their layout is known...
SAMPLE_BYTES = GIB // 4  # ...and what they may hold, apart from the last
QUANTILE_VALUES = 1 << 23  # of one field, beyond which its quantiles come from a sample
CHUNK_BYTES = 4 << 20  # how much of a flat file is read at a time
PIECE_BYTES = 32 << 20  # a longer episode is written as several lines or row groups
KEPT_BYTES = GIB // 2  # `load` and `write` keep this much in memory between their two passes...
STREAMED_BYTES = 32 << 20  # ...or this much, where they have a directory for scratch files


def size(count: int) -> str:
    """Spells a limit in bytes for a message."""
    return f"{count // GIB} GiB" if count % GIB == 0 else f"{count:,} bytes"


def check_size(what: str, nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise ValueError(f"{what} is larger than {size(limit)}")


def check_depth(what: str, depth: int, limit: int = NESTING) -> None:
    if depth > limit:
        raise ValueError(f"{what} nested more than {limit} levels deep".lstrip())
