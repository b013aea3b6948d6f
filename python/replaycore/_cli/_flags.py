"""Rewords the library's messages for the command line, where its options are flags."""

import re
import shlex

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_COLUMNS = re.compile(rf"columns=\{{({_QUOTED}|ROLE): (NAME|None|{_QUOTED})\}}")
# An option follows a space, unlike a folder such as `runs/max_episode_steps=3`.
_REWORDINGS = {
    r"(?<= )layout='(\w+)'": r"--layout \1",
    r"(?<= )max_episode_steps=(?![\w'])": "--max-episode-steps",
    r"^max_episode_steps(?= must)": "--max-episode-steps",
    r"(?<= )resize=(?=[ ,])|^resize(?= must)": "--resize",
    r"(?<= )policy_id=$": "--policy-id",
    r"^load: ": "",
    r"columns\['(\w+)'\]": r"--column \1",
    r"^columns: the keys are (.*), and the values a file's names;": r"--column: ROLE is one of \1;",
}


def with_flags(message: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return _COLUMNS.sub(_column_flags, message)


def _column_flags(match: re.Match[str]) -> str:
    role, choice = match[1].strip("'"), match[2]
    name = {"None": "", "NAME": "NAME"}.get(choice, choice[1:-1])
    return f"--column {shlex.quote(f'{role}={name}')}"
