"""What a ReplayBuffer's pickle holds: the files of a checkpoint, or a handle to shared memory.

A mapped buffer adds its folder, and leaves out the steps. Every release's states must keep working.
"""

import multiprocessing
import multiprocessing.context
import os
from typing import Any

from replaycore._base.deadline import Deadline
from replaycore._buffer.contents import Contents
from replaycore._store import MappedSteps, Memory, addresses


def state_of(contents: Contents, as_handle: bool = False) -> dict[str, Any]:
    state: dict[str, Any]
    if contents.options.shared or as_handle:
        state = {"name": contents.shared_name, "hint": addresses.hint_for(contents.engine)}
        state |= {"segments": contents.mapped.segments} if contents.mapped else {}
    else:
        contents.save(memory := Memory({}), Deadline("save"))
        state = {"files": memory.files}
    state |= {"mapped": contents.mapped.path} if contents.mapped else {}
    return state | ({"directory": contents.options.directory} if contents.options.directory else {})


def is_lent_to_process(contents: Contents) -> bool:
    """Steps on a disk are not copied for another process, unless they may be a worker's result."""
    starts_one = multiprocessing.context.get_spawning_popen() is not None
    return bool(contents.shared_name) and (starts_one or multiprocessing.parent_process() is None)


def for_process(contents: Contents) -> dict[str, Any]:
    """What multiprocessing adds. Writes to a copy would be lost, unless it is a worker's result."""
    parent = multiprocessing.parent_process()
    state = {"writable_in": parent and parent.pid}
    # Workers with one random state would all draw the same rows.
    return state if contents.options.shared else {**state, "seed": contents.engine.next_seed(0)}


def contents_from(state: dict[str, Any]) -> Contents:
    directory, mapped = state.get("directory"), state.get("mapped")
    if "files" not in state:
        contents = Contents.attach(state["name"], state["hint"])
        contents.options.directory = directory
        contents.engine.seed_guest(state.get("seed", 0))
        if mapped is not None:
            contents.mapped = MappedSteps(contents.engine, mapped, state["segments"])
        return contents
    given = {"directory": directory} if directory is not None and os.path.isdir(directory) else {}
    if state.get("writable_in", os.getpid()) == os.getpid():
        return Contents.load(Memory(state["files"]), given, None, mapped)
    contents = Contents.load(Memory(state["files"]), given, state["seed"], mapped)
    contents.engine.forbid_writes()
    return contents
