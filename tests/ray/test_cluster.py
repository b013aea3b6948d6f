"""Runs the tests that need a Ray cluster, in a process that is cut off from the network."""

import contextlib
import importlib.metadata
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def has_ray():
    """By its metadata, since this folder would satisfy an import."""
    return any(importlib.metadata.distributions(name="ray"))


@pytest.mark.timeout(900)
@pytest.mark.skipif(not has_ray(), reason="needs Ray")
def test_on_a_cluster_of_two_nodes():
    command = [sys.executable, HERE / "isolated.py", sys.executable, "-m", "pytest", "-q", HERE / "cluster"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            output = process.communicate()[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, output
    assert " passed" in output


@pytest.mark.skipif(not has_ray(), reason="needs Ray")
def test_with_no_cluster_calls_fail_and_start_none():
    program = """
import pytest, ray, replaycore as rc
from replaycore.integrations.ray import ShardedReplayBuffer
for call in (
    lambda: ShardedReplayBuffer(10, 2),
    lambda: ShardedReplayBuffer.find("replay"),
    lambda: rc.Client("ray:replay").server_info(),
    lambda: rc.Server([rc.Table.queue("t", 1)], ray_actor="replay"),
):
    with pytest.raises(rc.ReverbError, match="Ray cluster; call ray.init"):
        call()
assert not ray.is_initialized()
"""
    subprocess.run([sys.executable, HERE / "isolated.py", sys.executable, "-c", program], check=True)
