"""Recorded experience from robots and simulators, in the usual file formats, local or remote."""

from replaycore._base.pickling import publish as _publish
from replaycore.offline._cameras import picture_of as _picture_of  # noqa: F401  (for `inspect`)
from replaycore.offline._compacting import compact as _compact  # noqa: F401  (for `convert` and `clone`)
from replaycore.offline._episode import Episode
from replaycore.offline._episode import with_last_step as _with_last_step  # noqa: F401  (for `convert`)
from replaycore.offline._load import load
from replaycore.offline._read import layouts_met as _layouts_met  # noqa: F401  (for `inspect`)
from replaycore.offline._read import read
from replaycore.offline._statistics import Tally as _Tally  # noqa: F401  (for `inspect`)
from replaycore.offline._statistics import statistics
from replaycore.offline._write import write

__all__ = ["Episode", "load", "read", "statistics", "write"]

_publish(globals())
