"""Every kind of key."""

import json
import types

import numpy as np
import pytest
import replaycore as rc
from mixing.support import assert_whole, filled, steps


def write_log(path, label, count=12, dtype=np.float64):
    """One truncated episode of RLlib JSON, which has no dtypes and a column that the buffers lack."""
    own = steps(label, 0, count, dtype)
    columns = {
        "obs": own["obs"],
        "new_obs": own["next_obs"],
        "actions": own["action"][:, None],
        "rewards": own["reward"],
        "terminateds": own["terminated"],
        "truncateds": own["action"] == count - 1,
        "action_logp": np.zeros(count),
    }
    path.write_text(json.dumps({"type": "SampleBatch", **{k: v.tolist() for k, v in columns.items()}}))
    return path


@pytest.fixture
def client():
    uniform = rc.Table(
        "uniform", rc.selectors.Uniform(), rc.selectors.Fifo(), 99, rc.rate_limiters.MinSize(1)
    )
    with rc.Server([uniform, rc.Table.queue("queue", 99)]) as server:
        yield server.localhost_client()


def write_items(client, table, label, first, count):
    columns = steps(label, first, count)
    with client.trajectory_writer(1) as writer:
        for row in range(count):
            writer.append({name: columns[name][row] for name in ("obs", "action", "reward", "next_obs")})
            writer.create_item(table, 1.0, {name: rows[-1] for name, rows in writer.history.items()})


def test_every_kind_of_key(tmp_path, client):
    ioctx = types.SimpleNamespace(default_sampler_input=lambda: filled(0), label=5)
    rc.register_input("five", lambda context: filled(context.label))
    write_log(tmp_path / "glob-a.json", 2)
    write_items(client, "uniform", 8, 0, 5)
    keys = [
        "sampler",
        str(write_log(tmp_path / "text.json", 1)),
        str(tmp_path / "glob-*.json"),
        write_log(tmp_path / "path.json", 3),
        (write_log(tmp_path / "a.json", 4).as_uri(), write_log(tmp_path / "b.json", 4)),
        "five",
        lambda context: filled(context.label + 1),
        filled(7),
        rc.TrajectoryDataset(client.server_address, "uniform"),
        rc.MixedInput({filled(9): 1.0}),
    ]
    mix = rc.MixedInput(dict.fromkeys(keys, 0.1), ioctx)
    info, data = mix.sample(50)
    assert set(data) == {"obs", "action", "reward", "next_obs", "source"}
    assert_whole(data)
    assert list(np.bincount(data["source"])) == [5] * 10
    assert mix.update_priorities(info.key, 2.0 + data["source"]) == 50
    info, data = mix.sample(2000)
    assert [info.priority[data["source"] == label].max() for label in range(10)] == list(range(2, 12))
    for _ in range(30):
        assert_whole(mix.next(3).data)


def test_sampler_comes_before_the_context_s():
    ioctx = types.SimpleNamespace(default_sampler_input=lambda: filled(1))
    live = filled(0, 0)  # empty, and so falsy
    mix = rc.MixedInput({"sampler": 1.0}, ioctx, sampler=live)
    live.extend(**steps(0, 0, 3))
    assert_whole(mix.sample(2).data)


@pytest.mark.parametrize(
    ("dist", "error", "message"),
    [
        ({}, ValueError, "1 to 1024 sources"),
        ([("sampler", 1.0)], TypeError, "dist must map sources to shares"),
        ({"sampler": 1.0}, ValueError, "needs sampler="),
        ({"no-such-name-or-file": 1.0}, FileNotFoundError, "no-such-name-or-file"),
        ({7: 1.0}, TypeError, "source 0 .* got int"),
        ({lambda ioctx: None: 1.0}, TypeError, "source 0 .* got NoneType"),
    ],
)
def test_bad_keys_are_refused(dist, error, message):
    with pytest.raises(error, match=message):
        rc.MixedInput(dist)


def test_bad_registrations_are_refused():
    with pytest.raises(TypeError, match="a name and a callable"):
        rc.register_input("name", filled(0))
    with pytest.raises(ValueError, match="'sampler' is taken"):
        rc.register_input("sampler", filled)


def test_paths_are_loaded_with_the_buffers_settings(tmp_path):
    path = write_log(tmp_path / "log.json", 1)
    coarse = {"obs": rc.UInt8(0, 510), "extras": rc.UInt8()}
    live = filled(0, changes={"extras": {"lives": np.ones(20)}}, n_step=2, gamma=0.5, storage=coarse)
    data = rc.MixedInput({path: 1.0, live: 0.0}).sample(200).data
    assert set(zip(data["reward"], data["discount"], strict=True)) == {(1.5, 0.25), (1, 0.5)}
    assert data["obs"].dtype == np.float32
    assert not (data["obs"] % 2).any()

    inner = rc.MixedInput({filled(0, sequence_length=4, period=2): 1.0})
    data = rc.MixedInput({path: 1.0, inner: 0.0}).sample(200).data
    assert data["action"].shape == (200, 4)
    assert set(data["action"][:, 0]) == {0, 2, 4, 6, 8}


def test_files_take_the_live_buffer_s_form_whatever_the_order(tmp_path):
    live = filled(1, 0)
    mix = rc.MixedInput({write_log(tmp_path / "log.json", 0): 0.5, live: 0.5})
    live.extend(**steps(1, 0, 5))
    data = mix.sample(8).data
    assert (data["obs"].dtype, data["action"].shape, "extras" in data) == (np.float32, (8,), False)
    assert_whole(data)


def test_a_file_of_whole_numbers_gives_way_to_one_of_floats_and_the_seed_repeats_draws(tmp_path):
    dist = {write_log(tmp_path / "a.json", 0, dtype=int): 0.5, write_log(tmp_path / "b.json", 1): 0.5}
    first, again, other = (rc.MixedInput(dist, seed=seed).sample(40).data["obs"] for seed in (3, 3, 4))
    assert first.dtype == np.float64
    assert first.tolist() == again.tolist() != other.tolist()
    assert first[::2, 0].tolist() != first[1::2, 0].tolist()


@pytest.mark.parametrize("batch", [None, 4])
def test_a_dataset_loses_no_item_to_timeouts(client, batch):
    dataset = rc.TrajectoryDataset(client.server_address, "queue", rate_limiter_timeout_ms=0)
    mix = rc.MixedInput({dataset.batch(batch) if batch else dataset: 0.5, filled(1): 0.5})
    read = []
    for step, size in enumerate([6, 2, 10, 4] * 10):
        write_items(client, "queue", 0, step, 1)
        try:
            data = mix.sample(size).data
        except rc.DeadlineExceededError:
            continue
        assert_whole(data)
        read += list(data["action"][::2])
    assert read == list(range(len(read)))
    assert len(read) > 30


def test_next_returns_the_batches_of_sources_that_have_their_own(client):
    class Reader:
        def __init__(self, ioctx):
            self.next = lambda: {**steps(2, 0, 7), "reward": [2] * 7, "infos": [{}] * 7}

    write_items(client, "uniform", 0, 0, 5)
    dataset = rc.TrajectoryDataset(client.server_address, "uniform").batch(3)
    mix = rc.MixedInput({dataset: 0.4, filled(1).epochs(5): 0.3, Reader: 0.3}, seed=0)
    batches = [mix.next().data for _ in range(40)] + [rc.MixedInput({mix: 1.0}).next(64).data]
    assert {(data["reward"][0], len(data["reward"])) for data in batches} == {(0, 3), (1, 5), (2, 7)}
    info, data = mix.sample(100)
    assert_whole(data)
    assert len(set(info.key[data["source"] == 2])) == 30
    assert mix.update_priorities(info.key, 1.0) == 40


@pytest.mark.parametrize("kind", ["dataset", "iterator"])
def test_a_source_that_ends_raises_or_is_skipped(client, kind):
    def mix(**options):
        write_items(client, "uniform", 0, 0, 5)
        dataset = rc.TrajectoryDataset(client.server_address, "uniform", max_samples=4)
        ending = dataset if kind == "dataset" else iter([steps(0, 0, 4)])
        return rc.MixedInput({ending: 0.5, filled(1): 0.5}, **options)

    strict, lenient = mix(), mix(skip_empty=True)
    strict.sample(6)
    with pytest.raises(rc.ReverbError, match="source 0 .*(max_samples|no more batches)"):
        strict.sample(4)
    assert list(strict.sample(2).data["source"]) == [0, 1]
    assert [lenient.sample(4).data["source"].sum() for _ in range(4)] == [2, 2, 4, 4]


def test_an_empty_table_is_skipped(client):
    dataset = rc.TrajectoryDataset(client.server_address, "uniform")
    mix = rc.MixedInput({dataset: 0.5, filled(1): 0.5}, skip_empty=True)
    assert list(mix.sample(2).data["source"]) == [1, 1]
    write_items(client, "uniform", 0, 0, 1)
    assert list(mix.sample(2).data["source"]) == [0, 1]


@pytest.mark.parametrize(
    ("batches", "error", "message"),
    [
        ([{"other": np.ones(4)}], ValueError, "no column in common"),
        ([{"action": np.ones(4, int), "reward": np.ones(3)}], ValueError, r"reward must have shape \(4,\)"),
        ([{"reward": np.ones(1)}, {"other": np.ones(4)}], ValueError, "reward is missing from a batch"),
        ([{"reward": np.ones(0)}], ValueError, "must give batches of rows"),
        ([np.ones(4)], TypeError, "must give ReplaySamples, got ndarray"),
        ([filled(0).sample(4)._replace(data=(np.ones(4),))], TypeError, "dict of columns, got tuple"),
    ],
)
def test_bad_batches_name_the_cause(batches, error, message):
    with pytest.raises(error, match=message):
        rc.MixedInput({filled(0): 0.5, iter(batches): 0.5}).sample(4)


def test_a_subclass_s_own_sample_is_used():
    class Scaled(rc.ReplayBuffer):
        def sample(self, batch_size, **options):
            sample = super().sample(batch_size, **options)
            sample.data["reward"] *= 10
            return sample

    scaled = Scaled(5)
    scaled.extend(**steps(1, 0, 5))
    assert list(rc.MixedInput({filled(0): 0.5, scaled: 0.5}).sample(4).data["reward"]) == [0, 10, 0, 10]
