"""What the results were measured on."""

import datetime
import os
import platform
import re
import subprocess
from pathlib import Path


def _search(path: str, pattern: str) -> str:
    found = re.search(pattern, Path(path).read_text()) if Path(path).exists() else None
    return found[1] if found else "unknown"


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(
            command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def describe() -> dict:
    """Hardware, system and commit. The load shows whether the machine was quiet before the run."""
    return {
        "date": datetime.date.today().isoformat(),
        "commit": _commit(),
        "processor": _search("/proc/cpuinfo", r"model name\s*: (.*)"),
        "cores": len(os.sched_getaffinity(0)),
        "cache": _search("/proc/cpuinfo", r"cache size\s*: (.*)"),
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB",
        "system": platform.platform(),
        "huge pages": _search("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]"),
        "shared huge pages": _search("/sys/kernel/mm/transparent_hugepage/shmem_enabled", r"\[(\w+)\]"),
        "load at start": round(os.getloadavg()[0], 2),
    }
