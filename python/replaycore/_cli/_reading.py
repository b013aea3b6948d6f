"""What the commands that read a data set share: its options, its warnings and the names in it."""

import argparse
import contextlib
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replaycore import offline
from replaycore._cli._flags import with_flags


def add_reading_arguments(
    parser: argparse.ArgumentParser, data_help: str = "files, folders, globs or URLs"
) -> None:
    """The options of `offline.read`, for every command that reads data."""
    parser.add_argument("data", metavar="DATA", nargs="+", help=data_help)
    parser.add_argument(
        "--column",
        metavar="ROLE=NAME",
        type=_role_and_name,
        action="append",
        default=[],
        help="a column with an unusual name, such as obs=sensors; ROLE= says that there is none; "
        "repeating obs, next_obs or action builds a dict",
    )
    parser.add_argument(
        "--layout",
        choices=("steps", "dreamer", "rlds", "ogbench"),
        help="what a row means; default: recognise it",
    )
    parser.add_argument(
        "--resize", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="scale every camera as it is read"
    )
    parser.add_argument("--split", help="read only this robomimic mask or LeRobot split")
    parser.add_argument("--policy-id", help="read only this policy of multi-agent data")
    parser.add_argument(
        "--max-episode-steps", type=int, metavar="N", help="for files that mark no time limits"
    )
    parser.add_argument("--on-bad-record", choices=("raise", "skip"), default="raise", help="default: raise")


def _role_and_name(text: str) -> tuple[str, str | None]:
    role, equals, name = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected ROLE=NAME, got {text!r}")
    return role, name or None


def _columns(pairs: list[tuple[str, str | None]]) -> dict[str, Any]:
    """A role that is given several names becomes a dict of them."""
    by_role: dict[str, list[Any]] = {}
    for role, name in dict.fromkeys(pairs):
        by_role.setdefault(role, []).append(name)
    columns: dict[str, Any] = {}
    for role, names in by_role.items():
        if None in names and (len(names) > 1 or role in ("obs", "action")):
            raise ValueError(f"--column {role}= needs a name")
        if len(names) == 1:
            columns[role] = names[0]
        elif role in ("obs", "action"):
            columns[role] = dict(zip(_keys(names), names, strict=True))
        elif role != "next_obs":
            raise ValueError(
                f"--column {role} is given {len(names)} times; only obs, next_obs and action can be"
            )
        elif len(names) == len(by_role.get("obs", ())):
            columns[role] = dict(zip(_keys(by_role["obs"]), names, strict=True))
        else:
            raise ValueError(
                "a repeated --column next_obs needs one for each --column obs, in the same order"
            )
    return columns


def _keys(names: list[str]) -> list[str]:
    """The last part of each name, if that tells them apart."""
    short = [name.rpartition("/")[2] for name in names]
    return short if len(set(short)) == len(names) else names


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("layout", "resize", "split", "policy_id", "max_episode_steps", "on_bad_record")
    return {"columns": _columns(args.column), **{name: getattr(args, name) for name in names}}


@contextlib.contextmanager
def reading(args: argparse.Namespace) -> Iterator[Any]:
    """Yields the episodes of all DATA."""
    with printing_warnings(args):
        yield offline.read(args.data, **reading_options(args))


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[None]:
    """Sends temporary files there. The usual place may be small, or in memory."""
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual


@contextlib.contextmanager
def printing_warnings(args: argparse.Namespace) -> Iterator[None]:
    """Prints them as lines if the block succeeds."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for warning in caught:
        print(f"replaycore {args.command}: {printable(with_flags(str(warning.message)))}", file=sys.stderr)


def printable(text: str) -> str:
    """Names come from the file, and must not reach the terminal as control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
