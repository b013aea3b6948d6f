"""`replaycore demo`, on the real emulator."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
import replaycore as rc
from replaycore._cli import _demo_cloning, demo, main

pytest.importorskip("ale_py")


@pytest.fixture(autouse=True)
def without_cloning(monkeypatch):
    monkeypatch.setattr(_demo_cloning, "run", lambda: print("last part"))


def figures(output):
    return {label: int(n.replace(",", "")) for label, n in re.findall(r"^  (\w+) +([\d,]+) ", output, re.M)}


def failure(capsys, *arguments):
    assert main(["demo", *arguments]) == 1
    out, err = capsys.readouterr()
    assert "last part" not in out
    assert not figures(out)
    (line,) = err.splitlines()
    return line


def test_the_command_runs_every_part_quietly_and_leaves_no_files(tmp_path):
    command = [sys.executable, "-m", "replaycore", "demo", "--steps", "2000"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    atari, view, cloning = done.stdout.split("\n\n")
    found = figures(atari)
    assert list(found) == ["played", "added", "sampled", "stored", "checked"]
    assert found["checked"] == 32 * len(range(32, 2000, 4))
    assert 0 < found["stored"] < 84 * 84
    assert figures(view)["checked"] == 3200
    assert "(32, 2, 4, 84, 84)" in view
    assert "CartPole" in cloning
    assert not list(tmp_path.iterdir())


def test_steps_follow_each_other_and_no_step_spans_a_reset():
    env = demo._open("breakout")
    steps = list(demo._play(env, 500, seed=0))
    env.close()
    assert any(step.terminated for step in steps[:-1])
    assert all(np.array_equal(step.obs[1:], step.next_obs[:-1]) for step in steps)
    for step, following in itertools.pairwise(steps):
        assert np.array_equal(step.next_obs, following.obs) != step.terminated


@pytest.mark.parametrize("field", ["obs", "next_obs", "action", "reward", "terminated", "truncated"])
def test_one_wrong_bit_in_a_batch_fails_the_demo(field, monkeypatch, capsys):
    class Faulty(rc.ReplayBuffer):
        def sample(self, batch_size):
            batch = super().sample(batch_size)
            batch.data[field].reshape(-1).view(np.uint8)[-1] ^= 1
            return batch

    monkeypatch.setattr(rc, "ReplayBuffer", Faulty)
    assert f"the sampled {field} of step" in failure(capsys, "--steps", "100")


@pytest.mark.parametrize("name", ["obs", "action", "real", "goal"])
def test_one_wrong_bit_in_a_views_batch_fails_the_demo(name, monkeypatch, capsys):
    def faulty(view, batch_size, sample=rc.views.View.sample):
        batch = sample(view, batch_size)
        batch.data[name].reshape(-1).view(np.uint8)[-1] ^= 1
        return batch

    monkeypatch.setattr(rc.views.View, "sample", faulty)
    assert main(["demo", "--steps", "100"]) == 1
    assert f"the sampled {name} of step" in capsys.readouterr().err


def test_the_view_is_right_across_the_ends_of_games(capsys):
    assert main(["demo", "--game", "breakout", "--steps", "500"]) == 0
    assert "last part" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--steps", "0"], "--steps must be from 100 to 1,000,000, got 0"),
        (["--steps", "1000001"], "--steps must be from 100"),
        (["--seed", "-1"], "--seed must be from 0"),
        (["--game", "Pong"], "such as pong"),
        (["--game", "joust"], "one-player game"),
    ],
)
def test_a_bad_option_is_one_line_that_names_it(arguments, message, capsys):
    assert message in failure(capsys, *arguments)


@pytest.mark.parametrize("module", ["ale_py", "gymnasium"])
def test_a_missing_extra_gives_its_install_command(module, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install '.[atari]'" in failure(capsys)
