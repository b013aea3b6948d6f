"""Data behind s3:// URLs, served by moto on loopback."""

import dataclasses

import h5py
import numpy as np
import pytest
import replaycore as rc
from offline.samples import assert_same, make_episodes, table
from replaycore.offline import read, write
from s3_server import s3_server

EPISODES = make_episodes()


@pytest.fixture(scope="module")
def s3():
    with s3_server() as fs:
        yield fs


@pytest.mark.parametrize("name", ["data.json", "data.json.gz", "data.parquet"])
def test_write_and_read(s3, name):
    write(EPISODES, f"s3://bucket/written/{name}")
    assert_same(read(f"s3://bucket/written/{name}"), EPISODES)


def test_formats_that_need_to_seek(s3, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **table(EPISODES))
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.update(table(EPISODES))
    s3.put(f"{tmp_path}/", "bucket/arrays/", recursive=True)
    assert_same(read("s3://bucket/arrays"), EPISODES * 2, dtypes=True)


def test_a_glob_sees_files_that_arrived_since_the_last_one(s3):
    for count, episode in enumerate(EPISODES, 1):
        write([episode], f"s3://bucket/runs/{count}.json")
        assert_same(read("s3://bucket/runs/*.json"), EPISODES[:count])


@pytest.mark.parametrize(
    "url", ["s3://bucket/absent.json", "s3://bucket/absent/*.json", "s3://absent/a.json"]
)
def test_what_is_missing_is_named(s3, url):
    with pytest.raises(FileNotFoundError, match="s3://.*absent"):
        read(url)


def test_a_broken_record_names_its_url(s3):
    s3.pipe("bucket/broken.json", b"\n{oops")
    with pytest.raises(ValueError, match="s3://bucket/broken.json, line 2"):
        list(read("s3://bucket/broken.json"))


def test_a_failed_write_keeps_the_older_object(s3):
    write(EPISODES, "s3://bucket/kept/data.json")
    with pytest.raises(TypeError):
        write([EPISODES[0], None], "s3://bucket/kept/data.json")
    assert_same(read("s3://bucket/kept"), EPISODES)


def test_a_mix_of_a_live_buffer_local_logs_and_an_expert_on_s3(s3, tmp_path, monkeypatch):
    def marked(source, seed):
        """Every reward says which source the step is from, and the action which observation it follows."""
        return [
            dataclasses.replace(e, reward=np.full(len(e), float(source)), action=2 * e.obs[:-1, 0])
            for e in make_episodes([20, 30], seed=seed)
        ]

    buffer = rc.ReplayBuffer(1000, sampler=rc.selectors.Prioritized(0.6), seed=0)
    for e in marked(0, seed=0):
        buffer.extend(e.obs[:-1], e.action, e.reward, e.obs[1:], e.terminated, e.truncated)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiences").mkdir()
    write(marked(1, seed=1), "experiences/monday.json")
    write(marked(1, seed=2), "experiences/tuesday.json")
    write(marked(2, seed=3), "s3://bucket/expert.json")

    mix = rc.MixedInput(
        {"sampler": 0.4, "experiences/*.json": 0.4, "s3://bucket/expert.json": 0.2}, sampler=buffer, seed=0
    )
    info, data = mix.sample(256)
    np.testing.assert_allclose(np.bincount(data["source"]), [102.4, 102.4, 51.2], atol=1)
    np.testing.assert_array_equal(data["reward"], data["source"])
    np.testing.assert_array_equal(data["action"], 2 * data["obs"][:, 0])
    np.testing.assert_array_equal(info.table_size, np.array([50, 100, 50])[data["source"]])

    mix.update_priorities(info.key, 5.0 + data["source"])
    assert set(buffer.sample(256).info.priority) - {1.0} == {5.0}

    batches = [mix.next(batch_size=256).data for _ in range(60)]
    assert all(len(batch["reward"]) == 256 and np.ptp(batch["reward"]) == 0 for batch in batches)
    assert {batch["reward"][0] for batch in batches} == {0, 1, 2}
