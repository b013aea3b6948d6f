"""A contender's process: each line on stdin asks for one repeat, which is answered by one line of JSON."""

import contextlib
import importlib
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import traceback
from pathlib import Path

from benchmarks.harness.declare import Context


def _versions(packages):
    versions = {"python": platform.python_version()}
    for package in ("numpy", *packages):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _enable_loopback():
    lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    interfaces = [line.split(":")[0].strip() for line in lines]
    if interfaces != ["lo"]:
        raise RuntimeError(f"needs a network namespace with only loopback, but found {interfaces}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _repeats(job):
    workloads = importlib.import_module(job["module"]).WORKLOADS
    (workload,) = (w for w in workloads if w.name == job["workload"])
    (contender,) = (c for c in workload.contenders if c.name == job["contender"])
    if contender.loopback_only:
        _enable_loopback()
    context = Context(Path(job["cache"]), Path(job["scratch"]), job["scale"])
    versions = None
    with contextlib.closing(contender.run(context)) as repeats:
        for values in repeats:
            if unknown := values.keys() - workload.measures.keys():
                raise ValueError(f"{workload.name} does not declare the measures {sorted(unknown)}")
            versions = versions or _versions(contender.packages)
            plain = {name: v if isinstance(v, str) else float(v) for name, v in values.items()}
            yield {"values": plain, "versions": versions}


def main():
    # Libraries print, and may read stdin, so the conversation moves to descriptors of its own.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.closing(_repeats(json.loads(sys.argv[1]))) as repeats:
        while requests.readline():
            try:
                reply = next(repeats, {"finished": True})
            except Exception as error:
                traceback.print_exc()
                reply = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
