"""Tables and short cuts that the tests of tables share."""

import numpy as np
import replaycore as rc
from replaycore.rate_limiters import MinSize
from replaycore.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform

SELECTORS = [Uniform(), Prioritized(0.7), Fifo(), Lifo(), MaxHeap(), MinHeap()]
SIGNATURE = {
    "action": rc.Spec((), np.int64),
    "obs": rc.Spec((2, 3), np.float32),
    "tail": rc.Spec((None,), np.int64),
}


def kind_of(selector):
    return type(selector).__name__


def standard_tables():
    return [
        rc.Table.queue("queue", 1000),
        rc.Table.queue("ten", 10),
        rc.Table.queue("one", 1),
        rc.Table.queue("signed", 100, signature=SIGNATURE),
        rc.Table("uniform", Uniform(), Fifo(), 1000, MinSize(1), seed=0),
        rc.Table("per", Prioritized(1.0), Fifo(), 1000, MinSize(1), seed=0),
    ]


def size(client, table):
    return client.server_info()[table].current_size


def dataset(client, table, **options):
    return rc.TrajectoryDataset(client.server_address, table, **options)


def drain(client, table):
    """The data of everything in a queue."""
    return [sample.data for sample in dataset(client, table, rate_limiter_timeout_ms=0)]


def put(client, table, values, priority=1.0):
    """Makes an item of each value, and returns their keys."""
    keys = []
    with client.trajectory_writer(1) as writer:
        for value in values:
            writer.append(value)
            keys.append(writer.create_item(table, priority, writer.history[-1]))
    return keys


def assert_same(actual, expected):
    """Equal in structure, dtype, shape and every bit."""
    if isinstance(expected, (dict, tuple, list)):
        assert type(actual) is type(expected)
        assert len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(actual[key], expected[key])
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
