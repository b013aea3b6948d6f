"""`replaycore convert DATA OUT`: any data set that can be read, as JSON, Parquet, .npz or a checkpoint."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from replaycore import offline
from replaycore._cli import _checkpoint
from replaycore._cli._reading import add_reading_arguments, reading, scratch_in
from replaycore.offline import _with_last_step  # type: ignore[attr-defined]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser)
    parser.add_argument(
        "out",
        metavar="OUT",
        help="a new path or URL ending in .json, .json.gz, .parquet or .npz, or a local one in .replay",
    )
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    parser.add_argument(
        "--keep-last-step",
        action="store_true",
        help="keep a last step that has no next observation, as a truncation that repeats its own; "
        ".replay always does",
    )
    parser.add_argument(
        "--compress",
        choices=tuple(_checkpoint.COMPRESSIONS),
        help=f"how .replay stores cameras, always losslessly; default: {_checkpoint.DEFAULT}",
    )


def run(args: argparse.Namespace) -> None:
    if Path(args.out).name.lower().endswith(".replay"):
        _checkpoint.convert(args)
    elif args.compress:
        raise ValueError(f"--compress applies to an OUT that ends in .replay, got {args.out}")
    else:
        _to_file(args)


def _to_file(args: argparse.Namespace) -> None:
    steps_read = 0

    def counted(episodes: Iterable[offline.Episode]) -> Iterator[offline.Episode]:
        nonlocal steps_read
        for episode in episodes:
            steps_read += len(episode)
            if args.keep_last_step:
                episode = dataclasses.replace(_with_last_step(episode), has_final_obs=True)
            yield episode

    # With OUT forgotten, `convert runs/*.json` would otherwise overwrite the last input.
    try:
        with _scratch_for(args.out), reading(args) as episodes:
            written = offline.write(counted(episodes), args.out, overwrite=args.force)
    except FileExistsError:
        raise FileExistsError(f"{args.out} exists. Pass --force to replace it") from None
    print(f"Wrote {written:,} steps to {args.out}")
    if written < steps_read:
        print(f"Left out {steps_read - written:,} last steps with no termination and no next observation")


def _scratch_for(out: str) -> contextlib.AbstractContextManager[None]:
    """Beside a local OUT, unless the user has named a place."""
    folder = Path(os.path.realpath(os.path.expanduser(out))).parent
    return scratch_in(folder) if folder.is_dir() and not os.getenv("TMPDIR") else contextlib.nullcontext()
