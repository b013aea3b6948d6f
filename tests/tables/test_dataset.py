"""TrajectoryDataset. These also run over Ray."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import replaycore as rc

from tests.tables.support import assert_same, dataset, drain, put, size

DTYPES = {"last": np.int64, "all": np.int64}


def put_growing(client, table, count):
    with client.trajectory_writer(count) as writer:
        for step in range(1, count + 1):
            writer.append(np.array([step, -step]))
            writer.create_item(table, 1.0, {"last": writer.history[-1], "all": writer.history[:]})


def batches(samples):
    return [sample.data.tolist() for sample in samples]


@pytest.mark.parametrize("count", [1, 3, 10])
def test_max_samples_takes_exactly_that_many(client, count):
    for workers, in_flight, per_stream in itertools.product([-1, 1, 3], [1, 2, 100], [-1, 2]):
        put(client, "ten", range(10))
        samples = dataset(
            client,
            "ten",
            max_samples=count,
            num_workers_per_iterator=workers,
            max_in_flight_samples_per_worker=in_flight,
            max_samples_per_stream=per_stream,
            flexible_batch_size=in_flight,
        )
        assert [data for _, data in samples.as_numpy_iterator()] == list(range(count))
        assert size(client, "ten") == 10 - count
        client.reset("ten")


def test_it_draws_only_when_asked(client):
    put(client, "ten", range(10))
    samples = iter(dataset(client, "ten", max_in_flight_samples_per_worker=100))
    assert size(client, "ten") == 10
    next(samples)
    del samples
    assert drain(client, "ten") == list(range(1, 10))


def test_each_iteration_has_its_own_max_samples(client):
    put(client, "queue", range(20))
    samples = dataset(client, "queue", max_samples=5)
    assert batches(samples.batch(2)) == [[0, 1], [2, 3], [4]]
    assert batches(samples.batch(2, drop_remainder=True)) == [[5, 6], [7, 8]]
    assert batches(pickle.loads(pickle.dumps(samples.batch(9)))) == [[9, 10, 11, 12, 13]]
    assert size(client, "queue") == 6


@pytest.mark.parametrize("timeout_ms", [0, 20])
def test_a_timeout_ends_iteration_and_keeps_the_part_filled_batch(client, timeout_ms):
    samples = dataset(client, "queue", rate_limiter_timeout_ms=timeout_ms).batch(4)
    put(client, "queue", range(6))
    assert batches(samples) == [[0, 1, 2, 3]]
    assert batches(samples) == []
    put(client, "queue", range(6, 8))
    assert batches(samples) == [[4, 5, 6, 7]]


def test_a_batch_may_be_larger_than_its_queue(client):
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(batches, dataset(client, "one", max_samples=30).batch(30))
        assert not wait([reading], timeout=0.05).done
        put(client, "one", range(30))
        assert reading.result(30) == [list(range(30))]


def test_a_batch_is_plain_arrays_that_never_change(client):
    keys = put(client, "queue", np.arange(24, dtype=np.float32).reshape(6, 4), priority=2.0)
    samples = iter(dataset(client, "queue").batch(3))
    first, _ = next(samples), next(samples)
    assert isinstance(first, rc.ReplaySample)
    expected = rc.SampleInfo(
        np.uint64([int(key) for key in keys[:3]]),
        np.ones(3),
        np.int64([6, 5, 4]),
        np.full(3, 2.0),
        np.ones(3, np.int32),
    )
    assert_same(first.info, expected)
    assert_same(first.data, np.arange(12, dtype=np.float32).reshape(3, 4))
    assert all(array.flags.c_contiguous and array.flags.writeable for array in (*first.info, first.data))


def test_unequal_lengths_need_padding(client):
    put_growing(client, "queue", 3)
    with pytest.raises(ValueError, match="pad=True"):
        next(iter(dataset(client, "queue").batch(3)))
    _, data = next(iter(dataset(client, "queue", rate_limiter_timeout_ms=0).batch(3, pad=True)))
    steps = np.array([[1, -1], [2, -2], [3, -3]])
    assert_same(data["data"], {"last": steps, "all": steps * np.tri(3, dtype=int)[..., None]})
    assert_same(data["length"], {"last": np.int32([1, 1, 1]), "all": np.int32([1, 2, 3])})


def test_a_large_padded_batch_is_right_in_every_row(client):
    put_growing(client, "uniform", 40)
    _, data = next(iter(dataset(client, "uniform").batch(700, pad=True)))
    lengths, steps = data["length"]["all"], np.arange(1, 41)
    assert np.array_equal(lengths, data["data"]["last"][:, 0])
    assert np.array_equal(data["data"]["all"][..., 0], np.where(steps <= lengths[:, None], steps, 0))


def test_items_of_different_kinds_cannot_be_stacked(client):
    put(client, "queue", [1])
    put(client, "queue", [1.0])
    with pytest.raises(ValueError, match="differ in structure, dtype or shape"):
        next(iter(dataset(client, "queue").batch(2, pad=True)))
    assert_same(drain(client, "queue"), [1, 1.0])


def test_dtypes_and_shapes_give_samples_their_structure(client):
    put_growing(client, "queue", 2)
    samples = dataset(client, "queue", dtypes=[np.int64, "int64"], shapes=[(None, 2), [2]], max_samples=2)
    steps = np.array([[1, -1], [2, -2]])
    assert_same([data for _, data in samples], [(steps[:1], steps[0]), (steps, steps[1])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"dtypes": {**DTYPES, "all": np.int32}},
            r"dtype int32 for trajectory\['all'\], but the item has int64",
        ),
        ({"dtypes": [np.int64]}, "has 1 columns, but the item has 2"),
        ({"shapes": {"last": (3,), "all": (None, 2)}}, r"shape \(3,\) for trajectory\['last'\]"),
        (
            {"dtypes": DTYPES, "shapes": {"last": (2,), "all": (1, 2)}},
            "should have 1 steps, but an item has 2",
        ),
    ],
)
def test_each_item_is_checked_against_dtypes_and_shapes(client, options, message):
    put_growing(client, "queue", 2)
    with pytest.raises(ValueError, match=message):
        list(dataset(client, "queue", max_samples=2, **options))


def test_from_table_signature(client):
    with client.trajectory_writer(2) as writer:
        for step in range(2):
            writer.append([step, np.full(3, step, np.float32)])
        number, obs = writer.history
        writer.create_item("signed", 1.0, [number[-1], obs[:], number[:]])
    with pytest.raises(ValueError, match="signature of table 'signed'"):
        iter(dataset(client, "signed", dtypes=[np.int64] * 3))
    make = rc.TrajectoryDataset.from_table_signature
    ((_, data),) = make(client.server_address, "signed", 10, max_samples=1)
    assert_same(data, {"action": 1, "obs": np.float32([[0] * 3, [1] * 3]), "tail": np.arange(2)})
    for table, message in (("queue", "has no signature"), ("nope", "unknown table")):
        with pytest.raises(ValueError, match=message):
            make(client.server_address, table, 10)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_in_flight_samples_per_worker", [0, -1]),
        ("num_workers_per_iterator", [0, -2]),
        ("max_samples_per_stream", [0, -2]),
        ("flexible_batch_size", [0, -2]),
        ("max_samples", [0, -2]),
        ("rate_limiter_timeout_ms", [-2, float("nan")]),
    ],
)
def test_options_are_checked_as_in_reverb(client, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            dataset(client, "queue", **{name: value})


def test_other_bad_arguments(client):
    with pytest.raises(ValueError, match="unknown table 'nope'"):
        iter(dataset(client, "nope"))
    with pytest.raises(ValueError, match="shapes"):
        dataset(client, "queue", dtypes=DTYPES, shapes={"last": ()})
    with pytest.raises(ValueError, match="batch_size"):
        dataset(client, "queue").batch(0)
    with pytest.raises(ValueError, match="already batched"):
        dataset(client, "queue").batch(2).batch(2)
