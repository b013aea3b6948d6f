"""Files that other projects published. They are not in the repository, so these tests skip without them."""

from dataclasses import replace

import numpy as np
import pytest
import replaycore as rc
from offline.samples import assert_same
from public_data import DATA
from replaycore._base import nests
from replaycore.offline import Episode, read, write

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


def generated_episodes():
    """The steps that every sample under layouts/ holds."""
    for e, length in enumerate([5, 7, 6]):
        t, last = np.arange(length + 1.0), np.arange(length) == length - 1
        k = 10 * e + t
        obs = np.stack([0 * t + e, t, k, 0 * t + 0.5], axis=1)
        action = np.stack([k + 1, 0 * t - 1], axis=1)[:-1]
        yield Episode(obs, action, k[:-1] + 1, last & (e != 1), last & (e == 1))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["dreamer_state", "drqv2", "rlds_steps.npz", "ogbench.npz"])
def test_layouts_with_a_row_for_the_final_observation(name):
    expected = list(generated_episodes())
    if name == "ogbench.npz":
        expected = [
            replace(e, reward=0 * e.reward, terminated=e.reward < 0, truncated=e.terminated | e.truncated)
            for e in expected
        ]
    assert_same(read(DATA / "layouts" / name), expected)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "name", ["t_milliseconds", "unknown_truncated", "vector_env", "../npz_state_and_obs"]
)
def test_tables_of_steps(name):
    (path,) = (DATA / "layouts/tables").glob(f"{name}*")
    expected = [
        replace(e, obs=e.obs[[*range(len(e)), -2]], has_final_obs=False) for e in generated_episodes()
    ]
    if path.suffix == ".npz":  # It has only `dones`.
        expected = [
            replace(e, obs=e.obs + 0.25, terminated=e.terminated | e.truncated, truncated=e.reward < 0)
            for e in expected
        ]
    assert_same(sorted(read(path), key=lambda e: e.reward[0]), expected)


# The path of the state, whether there are rewards and final observations, and which episodes terminate.
KEPT = {
    "aloha": (("qpos",), False, False, []),
    "dp.zarr": (("state",), False, False, []),
    "imitation_hf": ((), True, True, [0, 2]),
    "imitation_old.npz": ((), True, True, [0, 2]),
    "lerobot_v21_video": (("state",), True, False, [0, 1, 2]),
    "lerobot_v3_image": (("state",), True, False, [0, 1, 2]),
    "lerobot_v3_video": (("state",), True, False, [0, 1, 2]),
    "robomimic.hdf5": (("object",), True, True, [0, 2]),
    "tables/episode_a_line.jsonl": ((), True, True, [0, 2]),
    "tables/lists.csv": ((), True, True, [0, 2]),
    "tables/wide.csv": ((), True, False, [0, 1, 2]),
    "tables/wide.parquet": ((), True, False, [0, 1, 2]),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", KEPT)
def test_a_format_gives_as_much_as_it_can_hold(name):
    pytest.importorskip("av" if "video" in name else "numcodecs" if "zarr" in name else "numpy")
    state, has_rewards, has_final_obs, terminating = KEPT[name]
    expected = []
    for number, e in enumerate(generated_episodes()):
        last = e.terminated | e.truncated
        obs = e.obs if has_final_obs else e.obs[[*range(len(e)), -2]]
        action = e.action[:, 0] if "wide" in name else e.action
        flags = last & (number in terminating), last & (number not in terminating)
        expected.append(Episode(obs, action, e.reward * has_rewards, *flags, has_final_obs=has_final_obs))
    assert_same((replace(e, obs=nests.at(e.obs, state)) for e in read(DATA / "layouts" / name)), expected)


@pytest.mark.parametrize(("name", "cause"), [("sb3_buffer.pkl", "a pickle"), ("torch.pt", "PyTorch")])
def test_pickles_are_refused_by_name(name, cause):
    with pytest.raises(ValueError, match=f": .*{cause}"):
        list(read(DATA / "layouts" / name))


def test_g1_has_the_frames_that_pyav_decodes():
    av = pytest.importorskip("av")
    lengths, total = {}, 0
    with pytest.warns(UserWarning, match="97 of the 100 episodes"):  # noqa: PT031
        for episode in read(DATA / "lerobot/g1"):
            lengths[episode.id], total = len(episode), total + episode.action.sum(dtype=float)
            if episode.id != 29:  # One is enough to decode twice.
                continue
            (path,) = DATA.glob(f"lerobot/g1/videos/*/*/episode_{episode.id:06d}.mp4")
            with av.open(path) as video:
                for ours, frame in zip(
                    episode.obs["images"]["cam_high"][:-1], video.decode(video=0), strict=True
                ):
                    assert np.array_equal(ours, frame.to_ndarray(format="rgb24"))
    assert (list(lengths), sum(lengths.values()), f"{total:.2f}") == ([1, 29, 30], 891, "7440.81")


def test_push_t():
    pytest.importorskip("numcodecs")
    found = [(len(e), e.action.sum(dtype=float), e.obs["img"].dtype) for e in read(DATA / "diffusion-policy")]
    lengths, sums, dtypes = zip(*found, strict=True)
    assert (len(found), sum(lengths), sum(sums), set(dtypes)) == (206, 25_650, 13_395_167, {np.dtype("u1")})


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
