"""Runs a command where Ray can reach nothing but itself: `python tests/ray/isolated.py pytest tests/ray`.

Left alone, Ray listens on every interface and looks up outside addresses. So the command gets a network
namespace with only loopback, where the system allows one, and Ray's own loopback settings in any case.
"""

import os
import shutil
import subprocess
import sys

MARK = "REPLAYCORE_RAY_IS_ISOLATED"
SETTINGS = {
    MARK: "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node's address loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # By default workers yield to every other process of a busy machine.
}
NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def main():
    has_namespace = (
        shutil.which("unshare") and subprocess.run([*NAMESPACE, "true"], check=False).returncode == 0
    )
    command = [*(NAMESPACE if has_namespace else ()), *sys.argv[1:]]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    os.execvpe(command[0], command, inherited | SETTINGS)


if __name__ == "__main__":
    main()
