"""The soak command: a short run passes, and each kind of fault that it looks for fails it."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import soak

pytestmark = pytest.mark.linux(reason="the soak shares a buffer")


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_short_soak_does_every_kind_of_work(tmp_path, on_disk):
    command = [
        sys.executable,
        "-m",
        "benchmarks.soak",
        "--minutes",
        "0.05",
        *["--directory", tmp_path] * on_disk,
    ]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    totals = {label: total for total, label in (line.split(maxsplit=1) for line in output.splitlines())}
    assert totals.keys() >= {"steps written", "steps by visitors", "rows checked", "saves", "kills"}
    assert "0" not in totals.values()


@pytest.mark.parametrize(
    "field", ["obs", "action", "reward", "next_obs", "terminated", "truncated", "discount"]
)
def test_one_wrong_value_is_found(field):
    episode, step = np.array([5, 8, 99]), np.array([5, 0, 40])
    data = soak.expected(episode, step, soak.N_STEP) | {"extras": {"episode": episode, "step": step}}
    assert soak.check(data) == 3
    data[field].flat[-1] = not data[field].flat[-1]
    with pytest.raises(soak.SoakError, match=f"wrong {field} at step 40 of episode 99"):
        soak.check(data)


def hangs(*_):
    time.sleep(600)
    yield 1


def fails(*_):
    yield 1 / 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("role", "silence", "message"), [(hangs, 0.5, "no progress"), (fails, 60, "status 1")]
)
def test_a_child_that_hangs_or_fails_fails_the_run(role, silence, message, monkeypatch, capsys):
    monkeypatch.setattr(soak, "ROLES", {"nothing": (role, 1)})
    monkeypatch.setattr(soak, "SILENCE", silence)
    assert soak.main(["--minutes", "0.001"]) == 1
    assert message in capsys.readouterr().err
