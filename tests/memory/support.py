"""Steps of any size whose rows can be checked, and the kernel's view of memory."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import replaycore as rc
from replaycore.rate_limiters import MinSize
from replaycore.selectors import Fifo, Uniform

KIB, MIB, GIB = 2**10, 2**20, 2**30


def rows(count, size, first=0):
    """Consecutive steps, each of whose bytes is its number."""
    steps, no = np.arange(first, first + count + 1), np.zeros(count, bool)
    obs = np.broadcast_to(steps.astype(np.uint8)[:, None], (count + 1, size))
    return obs[:-1], steps[:-1], steps[:-1], obs[1:], no, no


def check_rows(buffer):
    data = buffer.sample(64).data
    assert (data["action"].astype(np.uint8) == data["obs"].T).all()
    assert ((data["action"] + 1).astype(np.uint8) == data["next_obs"].T).all()


def table(name, max_size=10**6, remover=None):
    return rc.Table(name, Uniform(), remover or Fifo(), max_size, MinSize(1), seed=0)


def write(client, name, count, size, key="x"):
    writer, step = client.trajectory_writer(1), {key: np.zeros(size, np.uint8)}
    for _ in range(count):
        writer.append(step)
        writer.create_item(name, 1.0, {key: writer.history[key][-1]})
    writer.close()


def size_of(client, name):
    return client.server_info()[name].current_size


def nbytes(client):
    return client._connect().engine.nbytes()


def status_bytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return KIB * int(next(line for line in lines if line.startswith(name)).split()[1])


def shared_bytes(buffer):
    return 512 * os.fstat(buffer._contents.engine.descriptor()).st_blocks


def run_alone(function, *arguments, through=()):
    """Calls a test module's function in a new process, whose limits and peaks are its own."""
    path = sys.modules[function.__module__].__file__
    program = f"import runpy; runpy.run_path({path!r})[{function.__name__!r}](*{arguments!r})"
    result = subprocess.run(
        [*through, sys.executable, "-c", program],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
