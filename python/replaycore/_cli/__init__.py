"""The `replaycore` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from replaycore._cli._flags import with_flags

_COMMANDS = {
    "demo": "play a game through the library and report its speed",
    "inspect": "describe a data set",
    "convert": "write a data set in another format, or as a checkpoint to map",
    "clone": "train a policy on demonstrations",
}
# Flags may be shortened. Newer flags begin as these do, and they keep their meaning.
_SHORTENED = {
    "clone": {
        "--o": "--out",
        "--l": "--learning-rate",
        **dict.fromkeys(("--r", "--re", "--res"), "--rescale-actions"),
    },
    "convert": dict.fromkeys(("--c", "--co"), "--column"),
    "inspect": {"--p": "--policy-id"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one subcommand. A failure is one line on stderr and a non-zero exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = _Parser(prog="replaycore", description="Experience replay for reinforcement learning.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:  # Only the chosen command pays for its imports.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(_spelled_out(argv))
    try:
        args.run(args)
    except KeyboardInterrupt:
        print(f"replaycore {args.command}: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"replaycore {args.command}: {with_flags(message)}", file=sys.stderr)
        return 1
    return 0


def _spelled_out(argv: Sequence[str]) -> list[str]:
    shortened = _SHORTENED.get(argv[0], {}) if argv else {}
    end = argv.index("--") if "--" in argv else len(argv)
    parts = (word.partition("=") for word in argv[:end])
    return [*(shortened.get(flag, flag) + equals + value for flag, equals, value in parts), *argv[end:]]
