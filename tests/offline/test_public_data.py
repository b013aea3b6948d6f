"""Files that other projects published. They are not in the repository, so these tests skip without them."""

import os
from pathlib import Path

import numpy as np
import pytest
import replaycore as rc
from offline.samples import assert_same
from replaycore.offline import read, write

DATA = Path(os.environ.get("REPLAYCORE_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="set REPLAYCORE_TEST_DATA to the public data sets")

# Steps, finished and unfinished episodes, and the mean return of the finished ones.
FACTS = {
    "rllib/cartpole/small.json": (102, 3, 0, "34.00"),
    "rllib/cartpole/large.json": (4137, 21, 0, "197.00"),
    "rllib/cartpole/cartpole-v1_large": (4137, 21, 0, "197.00"),
    "rllib/cartpole/cartpole-v1.jsonl": (102, 3, 0, "34.00"),
    "rllib/pendulum/small.json": (40, 0, 1, None),
    "rllib/pendulum/pendulum_expert_sac_50eps.zip": (10_000, 50, 0, "-174.73"),
    "rllib/older/cartpole_large_2020-07.json": (4200, 21, 1, "191.76"),
    "stable-baselines/expert_cartpole.npz": (49_527, 100, 0, "495.27"),
    "stable-baselines/expert_pendulum.npz": (20_000, 100, 0, "-149.87"),
    "d3rlpy/cartpole_v1.1.0.h5": (99_866, 1582, 0, "63.13"),
    "minari/D4RL/door/human-v2": (6729, 25, 0, "802.81"),
}


@pytest.mark.parametrize("name", FACTS)
def test_steps_episodes_and_return(name):
    episodes = list(read(DATA / name))
    returns = [e.reward.sum(dtype=float) for e in episodes if e.terminated[-1] or e.truncated[-1]]
    mean = f"{np.mean(returns):.2f}" if returns else None
    assert (sum(map(len, episodes)), len(returns), len(episodes) - len(returns), mean) == FACTS[name]


@pytest.mark.parametrize("name", FACTS)
def test_load_holds_every_step_with_a_known_outcome(name):
    dropped = sum(not (e.has_final_obs or e.terminated[-1]) for e in read(DATA / name))
    assert len(rc.offline.load(DATA / name)) == FACTS[name][0] - dropped


def test_the_retired_pyarrow_packing_is_refused_by_name():
    with pytest.raises(ValueError, match=r"compressed.json, line 1: column 'obs': .*pyarrow.serialize"):
        list(read(DATA / "rllib/older/cartpole_2019-02-03_compressed.json"))


def test_two_encodings_of_one_recording_agree():
    assert_same(
        read(DATA / "rllib/cartpole/cartpole-v1_large"), list(read(DATA / "rllib/cartpole/large.json"))
    )


@pytest.mark.parametrize("out", ["door.json", "door.parquet"])
def test_human_demonstrations_survive_conversion(tmp_path, out):
    episodes = list(read(DATA / "minari"))
    write(episodes, tmp_path / out)
    assert_same(read(tmp_path / out), episodes)
