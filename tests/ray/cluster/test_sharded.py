"""A sharded buffer against one plain ReplayBuffer."""

import collections
import json
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import optree
import pytest
import ray
import replaycore as rc
from pictures import stack
from replaycore import bc
from replaycore.integrations.ray import ShardedReplayBuffer
from replaycore.rate_limiters import MinSize, Queue, SampleToInsertRatio
from replaycore.selectors import Fifo, Prioritized
from scipy import stats

from tests.processes import workers
from tests.ray.cluster.support import episode, eventually, everything, shard_of
from tests.tables.support import assert_same


@pytest.fixture(scope="module")
def three_shards():
    with ShardedReplayBuffer(3000, 3, name="three", sampler=Prioritized(0.5), n_step=2, seed=0) as buffer:
        yield buffer


@pytest.fixture
def buffer(three_shards):
    """Twenty items in each shard, with the ids 0 to 59."""
    three_shards.clear()
    for first in (0, 20, 40):
        three_shards.extend(*episode(first, 20))
    three_shards.flush()
    return three_shards


def in_order(batch):
    order = np.argsort(batch.data["action"])
    return optree.tree_map(lambda column: column[order], batch)


def test_shards_of_very_unequal_mass_sample_as_one_table(buffer):
    keys = in_order(everything(buffer)).info.key
    assert np.bincount(shard_of(keys)).tolist() == [20, 20, 20]
    priorities = (1.0 + np.arange(60) % 4) * np.repeat([1.0, 1e2, 1e4], 20)
    assert buffer.update_priorities(keys, priorities) == 60
    buffer.flush()
    chances = priorities**0.5 / np.sum(priorities**0.5)

    batches = [buffer.sample(size) for size in (1, 31, 968) * 100]
    ids = np.concatenate([data["action"] for _, data in batches])
    assert stats.chisquare(np.bincount(ids, minlength=60), chances * len(ids)).pvalue > 1e-3
    # Rows are independent: a row's shard says nothing about the next one's.
    assert (
        stats.chi2_contingency(stats.contingency.crosstab(ids[::2] // 20, ids[1::2] // 20).count).pvalue
        > 1e-3
    )
    info, data = batches[-1]
    np.testing.assert_allclose(info.probability, chances[data["action"]], rtol=1e-5)
    np.testing.assert_allclose(
        info.weights(0.4, normalize=False), (60 * chances[data["action"]]) ** -0.4, rtol=1e-4
    )
    assert np.array_equal(info.key, keys[data["action"]])
    assert np.array_equal(info.priority, priorities[data["action"]])
    assert buffer.min_probability() == pytest.approx(chances.min(), rel=1e-5)
    assert all(column.flags.writeable and column.flags.c_contiguous for column in (*info, *data.values()))


def test_zero_priorities_are_drawn_only_when_all_are_zero(buffer):
    keys = in_order(everything(buffer)).info.key
    buffer.update_priorities(keys[1:], 0.0)
    buffer.flush()
    assert set(buffer.sample(200).data["action"]) == {0}
    buffer.update_priorities([int(keys[0])], [0.0])
    buffer.flush()
    np.testing.assert_allclose(buffer.sample(200).info.probability, 1 / 60)


def test_scalar_flags_and_spare_axes_keep_an_episode_in_one_shard():
    t = np.arange(3)
    with ShardedReplayBuffer(100, 2, n_step=4, gamma=1) as sharded:
        sharded.add(0, 0, [1], 1, [False], [False])
        sharded.add_batch(t + 1, t + 1, np.ones((3, 1)), t + 2, False, False, mask=t[:, None] == 0)
        sharded.extend(t + 2, t + 2, np.ones((1, 3)), t + 3, t[:, None] == 2, False)
        sharded.add_batch(t + 5, t + 5, np.ones(3), t, True, False, mask=True)
        sharded.extend(t + 8, t + 8, np.ones(3), t + 9, False, True)
        sharded.flush()
        assert in_order(everything(sharded)).data["reward"].tolist() == [4, 4, 3, 2] + [1] * 7


def test_the_default_priority_is_the_highest_in_any_shard(buffer):
    buffer.extend(*episode(100, 1), priority=[9.0])
    buffer.flush()
    for first in (101, 102):
        buffer.extend(*episode(first, 1))
    buffer.default_priority = 2.0
    for first in (103, 104, 105):
        buffer.extend(*episode(first, 1))
    buffer.flush()
    assert in_order(everything(buffer)).info.priority[-6:].tolist() == [9, 9, 9, 2, 2, 2]
    assert buffer.default_priority == 2


@pytest.mark.parametrize(
    "options", [{"n_step": 3, "gamma": 0.5}, {"sequence_length": 4, "period": 2}], ids=["n_step", "sequences"]
)
def test_any_writes_give_the_items_of_one_buffer(options):
    rng, options = np.random.default_rng(0), {**options, "storage": workers.STORAGE}
    model, positions = rc.ReplayBuffer(20_000, **options), np.arange(4) * 10**6

    with ShardedReplayBuffer(20_000, 2, **options) as sharded:

        def write(method, ids, **keywords):
            step = (*workers.transitions(ids), {"id": ids}, rng.random(len(ids)))
            *step, extras, priority = optree.tree_map(lambda each: each[0], step) if method == "add" else step
            for target in (model, sharded):
                getattr(target, method)(*step, extras=extras, priority=priority, **keywords)

        for _ in range(600):
            kind, stream = rng.choice(6, p=[0.4, 0.2, 0.3, 0.04, 0.03, 0.03]), int(rng.integers(4))
            if kind < 2:
                count = 1 if kind == 0 else rng.integers(1, 9)
                write(["add", "extend"][kind], positions[stream] + np.arange(count), stream=stream)
                positions[stream] += count
            elif kind == 2:
                mask = rng.random(4) < 0.8
                write("add_batch", positions.copy(), mask=mask)
                positions += mask
            elif kind == 3:
                positions[stream] += 5
            elif kind == 4:
                model.end_episode(stream)
                sharded.end_episode(stream)
            else:
                sharded.flush()
        model.end_episode()
        sharded.end_episode()
        sharded.flush()
        found, expected = everything(sharded), everything(model)
        assert (len(sharded), sharded.signature) == (len(model), model.signature)
        assert set(shard_of(found.info.key)) == {0, 1}
        np.testing.assert_allclose(sharded.sample(100).info.probability, 1 / len(model))
    by_priority = [
        optree.tree_map(
            lambda column, batch=batch: column[np.argsort(batch.info.priority)],
            (batch.info.priority, batch.data),
        )
        for batch in (found, expected)
    ]
    assert_same(*by_priority)


def test_frames_travel_once_and_few_calls_are_in_flight(monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(3004, 40, 40), dtype=np.uint8)
    with ShardedReplayBuffer(5000, 1, storage={"obs": rc.UInt8(stack_axis=0)}) as buffer:
        send, sent = buffer._shards.send, []

        def watched(shard, method, *arguments):
            assert not sent or ray.wait([sent[-1][0].reply], timeout=0)[0]
            sent.append((send(shard, method, *arguments), len(pickle.dumps(arguments))))
            return sent[-1][0]

        monkeypatch.setattr(buffer._shards, "send", watched)
        for step in range(3000):
            buffer.add(frames[step : step + 4], step, 0.0, frames[step + 1 : step + 5], False, False)
        buffer.flush()
        assert len(sent) < 300
        assert sum(size for _, size in sent) < 1.3 * frames.nbytes
        monkeypatch.undo()
        _, data = buffer.sample(50)
        assert np.array_equal(data["next_obs"], frames[data["action"][:, None] + np.arange(1, 5)])


def test_small_frames_come_back_packed(monkeypatch):
    values = np.array([stack("(9, H, W)", step, shape=(40, 40)) for step in range(101)])
    storage = {"obs": rc.UInt8(stack_axis=0, compress="small")}
    with ShardedReplayBuffer(5000, 1, storage=storage) as buffer:
        buffer.extend(values[:-1], np.arange(100), np.zeros(100), values[1:], False, False)
        buffer.flush()
        receive, sizes = buffer._shards.receive, []

        def watched(*arguments):
            results = receive(*arguments)
            sizes.append(len(pickle.dumps(results)))
            return results

        monkeypatch.setattr(buffer._shards, "receive", watched)
        batches = [buffer.sample(100).data]
        assert values[1:].nbytes / 100 < max(sizes) < 0.7 * 2 * values[1:].nbytes
        for data in [*batches, *(batch.data for batch in buffer.epochs(64, num_epochs=1))]:
            assert np.array_equal(data["obs"], values[data["action"]])
            assert np.array_equal(data["next_obs"], values[data["action"] + 1])


def test_the_handle_passes_to_tasks_and_is_found_by_name(buffer):
    @ray.remote
    def act(handle, steps):
        with handle or ShardedReplayBuffer.find("three") as writer:
            writer.extend(*steps)
            try:
                writer.add(0.5, 0, 0.0, 1, False, False)
            except TypeError as error:
                return str(error)

    refusals = ray.get([act.remote(buffer, episode(100, 5)), act.remote(None, episode(200, 5))])
    assert ["add: obs must be int64" in refusal for refusal in refusals] == [True, True]
    assert len(buffer) == 70


def test_one_extend_of_many_episodes_fills_every_shard(buffer):
    buffer.clear()
    buffer.extend(
        *map(np.concatenate, zip(*(episode(first, 10) for first in range(0, 3000, 10)), strict=True))
    )
    buffer.flush()
    assert in_order(everything(buffer)).data["action"].tolist() == list(range(3000))


def test_steps_arrive_without_a_flush(buffer):
    buffer.add(7, 7, 0.0, 8, True, False)
    eventually(lambda: len(buffer) == 61)


def test_bad_input_raises_here_and_stores_nothing(buffer):
    step, keys = episode(100, 4), everything(buffer).info.key
    for call, error, message in [
        (lambda: buffer.extend(*step, priority=[1, 1, -1, 1]), ValueError, "priority at position 2"),
        (lambda: buffer.add(1, 1, 0.0, 2, False, False, priority=1e300), ValueError, "at most"),
        (lambda: buffer.add(1, 1, 0.0, 2, False, False, stream=-1), ValueError, "stream"),
        (lambda: buffer.add_batch(*step[:5], np.array([0, 0, 0, 2])), ValueError, "truncated"),
        (lambda: buffer.add(np.zeros(2, int), 1, 0.0, 2, False, False), ValueError, "obs must have shape"),
        (lambda: buffer.update_priorities(keys, np.full(60, np.nan)), ValueError, "priority"),
        (lambda: buffer.update_priorities(keys.astype(np.uint32), np.ones(60)), TypeError, "uint64"),
        (lambda: buffer.sample(0), ValueError, "batch_size"),
        (lambda: buffer.sample(1, timeout=-1), ValueError, "timeout"),
        (lambda: buffer.sample(2, out={"obs": np.zeros(2)}), ValueError, "out must have the structure"),
        (lambda: ShardedReplayBuffer(10, 11), ValueError, "num_shards"),
        (lambda: ShardedReplayBuffer(10, 2, n_steps=3), TypeError, "n_steps"),
        (lambda: ShardedReplayBuffer(10, 2, sampler=Fifo()), ValueError, "no common order"),
        (lambda: ShardedReplayBuffer(10, 2, rate_limiter=Queue(10)), ValueError, "no common order"),
        (lambda: ShardedReplayBuffer(10, 2, mutable=["reward"]), ValueError, "cannot be edited"),
        (lambda: ShardedReplayBuffer(10, 2, name="three"), ValueError, "already has the name"),
        (lambda: ShardedReplayBuffer.find("nobody"), rc.ReverbError, "no buffer named"),
    ]:
        with pytest.raises(error, match=message):
            call()
    buffer.flush()
    assert set(everything(buffer).info.priority) == {1}
    assert len(buffer) == 60


def test_out_epochs_and_an_empty_buffer(buffer):
    out = optree.tree_map(np.zeros_like, buffer.sample(8).data)
    assert buffer.sample(8, out=out).data is out
    assert out["reward"].min() >= 1
    batches = [data["action"].tolist() for _, data in buffer.epochs(25, num_epochs=2)]
    assert [len(batch) for batch in batches] == [25, 25, 10] * 2
    assert sorted(np.concatenate(batches[:3])) == list(range(60))
    assert batches[0] != batches[3]
    buffer.clear()
    with pytest.raises(rc.DeadlineExceededError, match="waiting for items: the shards have 0"):
        buffer.sample(1, timeout=0.05)
    with pytest.raises(ValueError, match="empty"):
        next(buffer.epochs(1))


def test_it_is_a_source_for_a_mix_and_a_trainer(buffer, tmp_path):
    local = rc.ReplayBuffer(10, sampler=Prioritized(0.5), n_step=2)
    local.extend(*episode(1000, 10))
    mix = rc.MixedInput({local: 0.25, buffer: 0.75}, seed=0)
    info, data = mix.sample(2000)
    assert np.array_equal(data["source"], data["action"] < 1000)
    mix.update_priorities(info.key, 1.0 + data["action"])
    for source in (buffer, local):
        info, data = everything(source)
        assert np.array_equal(info.priority, 1.0 + data["action"])

    agent = bc.Agent(
        rc.Spec((), np.int64), rc.Spec((), np.int64, 0, 59), network=bc.MLP((8,)), optimizer=bc.Adam(), seed=0
    )
    assert np.isfinite(bc.Trainer(tmp_path, agent).train(buffer, num_iterations=3).loss)


def test_shards_save_and_load(buffer, tmp_path):
    before = in_order(everything(buffer))
    buffer.update_priorities(before.info.key, np.arange(60.0))
    buffer.save(tmp_path)
    with ShardedReplayBuffer.load(tmp_path, max_size=6000) as loaded:
        after = in_order(everything(loaded))
        assert_same(after.data, before.data)
        assert after.info.priority.tolist() == list(range(60))
        assert (loaded.options, loaded.signature) == ({**buffer.options, "max_size": 6000}, buffer.signature)
        assert loaded.update_priorities(before.info.key, 1.0) == 0
    with pytest.raises(rc.ReverbError, match="closed"):
        loaded.sample(1)
    with pytest.raises(ValueError, match="cannot be edited"):
        ShardedReplayBuffer.load(tmp_path, mutable=["reward"])


def test_shards_keep_their_steps_in_a_directory_or_map_them(tmp_path):
    with ShardedReplayBuffer(100, 1, directory=tmp_path) as buffer:
        buffer.extend(*episode(0, 20))
        buffer.flush()
        assert buffer.options["directory"] == str(tmp_path)
        assert len(buffer.view({"obs": [0, 1]})) == 20
        before = in_order(everything(buffer))
        buffer.save(tmp_path / "saved")
    with ShardedReplayBuffer.load(tmp_path / "saved", mmap=True) as mapped:
        assert_same(in_order(everything(mapped)).data, before.data)


def test_the_first_version_of_the_manifest_loads(tmp_path):
    shard = rc.ReplayBuffer(10)
    shard.extend(*episode(0, 5))
    shard.save(tmp_path / "shard-0")
    limiter = [1.0, 7, -sys.float_info.max, sys.float_info.max]
    manifest = {
        "version": 1,
        "num_shards": 1,
        "max_size": 10,
        "max_bytes": None,
        "seed": None,
        "rate_limiter": limiter,
    }
    for damaged in (
        "[]",
        "{",
        json.dumps({**manifest, "version": 2}),
        json.dumps({**manifest, "num_shards": 0}),
    ):
        (tmp_path / "shards.json").write_text(damaged)
        with pytest.raises(ValueError, match="cannot read"):
            ShardedReplayBuffer.load(tmp_path)
    (tmp_path / "shards.json").write_text(json.dumps(manifest))
    with ShardedReplayBuffer.load(tmp_path) as loaded:
        assert (len(loaded), loaded.options["rate_limiter"]) == (5, MinSize(7))
        with pytest.raises(rc.DeadlineExceededError, match="needs at least 7"):
            loaded.sample(1, timeout=0)


def test_the_rate_limiter_and_max_times_sampled_apply_to_the_whole():
    with ShardedReplayBuffer(
        100, 2, rate_limiter=SampleToInsertRatio(2, 4, (0, 16)), max_times_sampled=2
    ) as buffer:
        for first in (0, 4):
            buffer.extend(*episode(first, 4))
            buffer.flush()
        buffer.extend(*episode(8, 1))
        with pytest.raises(rc.DeadlineExceededError, match="takes more sampling"):
            buffer.flush(timeout=0.1)
        with pytest.raises(ValueError, match="could never"):
            buffer.sample(17)
        drawn = collections.Counter(buffer.sample(7).data["action"].tolist())
        buffer.flush()
        assert max(drawn.values()) <= 2
        assert len(buffer) == 9 - list(drawn.values()).count(2)
        with pytest.raises(rc.DeadlineExceededError, match="rate limiter"):
            buffer.sample(12, timeout=0.1)


def test_the_apex_example(capsys):
    pytest.importorskip("gymnasium")
    main = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "apex.py"))["train"]
    main(num_actors=2, num_shards=1, updates=100)
    assert "update 100:" in capsys.readouterr().out
