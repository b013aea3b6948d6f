"""Loads data of any size for the commands: every step, with cameras compressed, on disk if it is large."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore._buffer import ReplayBuffer
from replaycore._schema import paths
from replaycore._schema.uint8 import UInt8
from replaycore.offline import _cameras, _columns, _files, _limits, _load
from replaycore.offline._episode import Episode, with_last_step
from replaycore.offline._options import Options
from replaycore.offline._source import Source
from replaycore.offline._survey import Survey

_COMPARED_STEPS = 64


def compact(
    path: _files.Paths,
    directory: _files.Path,
    compress: bool | Literal["small"],
    change: Callable[[Episode], Episode] = lambda episode: episode,
    **reading: Any,
) -> ReplayBuffer:
    """`reading` has every option of `read` but `storage_options`. `change` is applied to each episode."""
    source = _Watched(path, Options(**reading), change)

    def options_for(survey: Survey, steps: int) -> dict[str, Any]:
        def stored_as(path: nests.Path, form: Array) -> UInt8 | None:
            if not (compress and path[0] != "action" and _is_camera(form)):
                return None
            return UInt8(stack_axis=source.stack_axes.get(paths.find(forms, path) or ()), compress=compress)

        forms = {role: survey.forms[role] for role in ("obs", "action", "extras")}
        step_bytes = sum(math.prod(leaf.shape[1:]) * leaf.itemsize for leaf in _columns.leaves(forms))
        storage = nests.map_leaves(stored_as, forms, "the data")
        return {
            "storage": {role: nest for role, nest in storage.items() if any(nests.leaves(nest))},
            **({"directory": directory} if steps * step_bytes > _limits.STREAMED_BYTES else {}),
        }

    return _load.filled(source, with_last_step, (1, 1), None, None, directory, options_for)


class _Watched(Source):
    """Notes which cameras are stacks of frames, from the first episode in which each moves."""

    def __init__(self, path: _files.Paths, options: Options, change: Callable[[Episode], Episode]) -> None:
        super().__init__(path, options, None, "load")
        self._change = change
        self.stack_axes: dict[nests.Path, int | None] = {}

    def episodes(self, *, skims: bool = False) -> Iterator[Episode]:
        return map(self._watch, super().episodes(skims=skims))

    def _watch(self, episode: Episode) -> Episode:
        for path, leaf in nests.flatten(episode.obs, ("obs",)):
            # Skimmed frames all lie at one address.
            if path not in self.stack_axes and leaf.ndim > 3 and leaf.strides[0] and _is_camera(leaf):
                rows = leaf[:-1][:_COMPARED_STEPS]
                if not np.array_equal(rows[1:], rows[:-1]):
                    self.stack_axes[path] = _stack_axis(rows)
        return self._change(episode)


def _is_camera(rows: Array) -> bool:
    return rows.dtype == np.uint8 and _cameras.height_axis(rows.shape[1:], rows.dtype) is not None


def _stack_axis(rows: Array) -> int | None:
    """The axis along which each step has the one before, shifted by a grey frame or a colour one."""
    for axis in (0, -1):
        stacks = rows if axis == 0 else np.moveaxis(rows, -1, 1)
        for shift in (1, 3):
            is_deep = shift < stacks.shape[1] <= 16 * shift and stacks.shape[1] % shift == 0
            if is_deep and np.array_equal(stacks[1:, :-shift], stacks[:-1, shift:]):
                return axis
    return None
