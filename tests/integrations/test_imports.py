"""No framework is imported until its adapter is used."""

import subprocess
import sys

import pytest

FRAMEWORKS = {"gymnasium": "gymnasium", "jax": "jax", "sb3": "stable_baselines3", "torch": "torch"}


def run(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)


def test_prioritised_replay_loads_no_framework():
    result = run(
        "import sys, replaycore as rc, replaycore.integrations\n"
        "buffer = rc.ReplayBuffer(8, sampler=rc.selectors.Prioritized(0.6))\n"
        "buffer.add(0, 0, 1, 1, False, False)\n"
        "assert buffer.update_priorities(buffer.sample(1).info.key, [2.0]) == 1\n"
        "print(*sys.modules)"
    )
    assert result.returncode == 0, result.stderr
    assert not {*FRAMEWORKS.values(), "ray", "tensorflow"} & set(result.stdout.split())


@pytest.mark.parametrize(("adapter", "framework"), FRAMEWORKS.items())
def test_a_missing_framework_gives_the_command_that_installs_it(adapter, framework):
    result = run(
        f"import sys, replaycore as rc; sys.modules[{framework!r}] = None; rc.integrations.{adapter}"
    )
    assert f"pip install '.[{adapter}]'" in result.stderr
