"""`replaycore convert DATA OUT.replay`: any data set as a checkpoint that can be mapped."""

import argparse
import contextlib
import errno
import math
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import replaycore as rc
from replaycore._base import files
from replaycore._cli._reading import printable, printing_warnings, reading_options, scratch_in
from replaycore._schema import paths
from replaycore._store import Folder
from replaycore.offline import _compact  # type: ignore[attr-defined]

COMPRESSIONS: dict[str, Any] = {"fast": True, "small": "small", "none": False}
DEFAULT = "fast"


def convert(args: argparse.Namespace) -> None:
    began, out = time.monotonic(), _checked(args.out, args.force)
    scratch = out if out.is_dir() else out.parent  # It may be another disk's mount point.
    try:
        tempfile.TemporaryFile(dir=scratch).close()
    except OSError as error:
        raise type(error)(f"{args.out}: cannot write in {scratch}: {error.strerror}") from None
    compress = COMPRESSIONS[args.compress or DEFAULT]
    try:
        with (
            printing_warnings(args),
            scratch_in(scratch),
            contextlib.closing(_compact(args.data, scratch, compress, **reading_options(args))) as buffer,
        ):
            stats, cameras = buffer.stats(), _cameras(buffer)
            _save(buffer, out)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            f"{scratch}: {os.strerror(error.errno)}. Converting needs room there for twice the result, "
            "which --resize or --compress small makes smaller"
        ) from None
    size = sum(entry.stat().st_size for entry in out.glob("replaycore*"))
    print(
        f"Wrote {stats['steps']:,} steps in {stats['episodes']:,} episode{'s' * (stats['episodes'] > 1)} "
        f"to {args.out}: {_size(size)}, in {time.monotonic() - began:.1f} s"
    )
    for path, shape in cameras.items():
        stored, raw = stats["bytes"][path] / stats["steps"], math.prod(shape)
        print(f"  {printable(str(path))} {list(shape)}: {stored:,.0f} of {raw:,} bytes a step")
    print(f"Open it with rc.ReplayBuffer.load({args.out!r}, mmap=True)")


def _checked(name: str, force: bool) -> Path:
    """What can be refused is refused now, before the data is read."""
    if re.match(r"[\w+.-]+://", name):
        raise ValueError(f"{name}: a checkpoint is written only to a local folder")
    out = Path(os.path.realpath(os.path.expanduser(name)))
    if not out.parent.is_dir():
        raise FileNotFoundError(f"{name}: its folder does not exist")
    if out.is_dir() and not Folder.has_checkpoint(str(out)):
        if any(not entry.name.startswith(("replaycore-", "lost+found")) for entry in out.iterdir()):
            raise FileExistsError(f"{name} is a folder of other files, which is never replaced")
    elif out.exists() and not force:
        raise FileExistsError(f"{name} exists. Pass --force to replace it")
    return out


def _save(buffer: rc.ReplayBuffer, out: Path) -> None:
    """A save into a folder is atomic by itself. A new folder appears only once it is complete."""
    if out.is_dir():
        buffer.save(out)
        return
    # The name is fixed, so that the next run clears away what a killed one left.
    partial = out.with_name(f".{out.name}.partial")
    try:
        buffer.save(partial)
        out.unlink(missing_ok=True)
        files.rename(partial, out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _cameras(buffer: rc.ReplayBuffer) -> dict[object, tuple[int, ...]]:
    compressed = {path for path, option in paths.of_leaves(buffer.options["storage"]) if option}
    return {path: spec.shape for path, spec in paths.of_leaves(buffer.signature) if path in compressed}


def _size(count: int) -> str:
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"
