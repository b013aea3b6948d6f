"""Rows that check themselves, and the work that child processes do. A spawned child imports this by name."""

import signal
import sys
import time

import numpy as np
import replaycore as rc
from replaycore.rate_limiters import MinSize
from replaycore.selectors import Fifo, Uniform

WIDTH = 300
STORAGE = {"obs": {"frames": rc.UInt8(stack_axis=0)}}


def observations(ids):
    """Every byte follows from the id. Consecutive ids have stacks that slide by one frame."""
    ids = np.asarray(ids, np.int64)
    moments = ids[:, None] + np.arange(3)
    frames = np.empty((len(ids), 3, 256), np.uint8)
    frames[:] = (moments // 8)[..., None] % 251
    frames[..., :8] = moments[..., None].view(np.uint8)
    return {"vector": ids[:, None] * 1000 + np.arange(WIDTH), "frames": frames}


def transitions(ids):
    ids = np.asarray(ids, np.int64)
    return observations(ids), ids, np.float32(ids % 97), observations(ids + 1), ids % 50 == 49, ids < 0


def checked_transitions(data):
    """Returns the rows' ids, once every byte of them has proved right."""
    obs, _, reward, next_obs, terminated, _ = transitions(data["action"])
    for name in obs:
        assert np.array_equal(data["obs"][name], obs[name])
        assert np.array_equal(data["next_obs"][name], next_obs[name])
    assert np.array_equal(data["reward"], reward)
    assert np.array_equal(data["terminated"], terminated)
    return data["action"]


def checked_trajectories(data):
    ids = data["vector"][:, 0, 0] // 1000
    for step in range(2):
        for name, expected in observations(ids + step).items():
            assert np.array_equal(data[name][:, step], expected)
    return ids


def add_transitions(buffer, first, count):
    buffer.extend(*transitions(range(first, first + count)))


def write_trajectories(client, first, count):
    """An item for each id: the observation of that id, and of the next."""
    steps = observations(range(first, first + count + 1))
    with client.trajectory_writer(2, storage=STORAGE["obs"]) as writer:
        for step in range(count + 1):
            writer.append({name: values[step] for name, values in steps.items()})
            if step > 0:
                writer.create_item(
                    "t", 1.0 + step % 3, {name: each[-2:] for name, each in writer.history.items()}
                )


def add_singly(buffer, first):
    for number in range(first, first + 100):
        buffer.add(number, 0, 0.0, number + 1, False, False)


def insert_singly(client, first):
    for number in range(first, first + 100):
        client.insert(number, {"t": 1.0})


def report_draws(buffer, results):
    results.put(buffer.sample(50).data["obs"].tolist())


def report_refusals(buffer, results):
    keys, refusals = buffer.sample(1).info.key, []
    for call in (lambda: add_singly(buffer, 0), lambda: buffer.update_priorities(keys, [2.0]), buffer.clear):
        try:
            call()
        except RuntimeError as error:
            refusals.append(str(error))
    results.put(refusals)


def produce(client, producer, count):
    with client.trajectory_writer(1) as writer:
        for number in range(count):
            writer.append(producer * count + number)
            writer.create_item("t", 1.0, writer.history[-1])
            writer.flush(100)


def consume(client, count, batch_size, results):
    samples = rc.TrajectoryDataset(client.server_address, "t", max_samples=count).batch(batch_size)
    results.put(np.concatenate([data for _, data in samples]))


def learn(buffer, rounds):
    for _ in range(rounds):
        info, data = buffer.sample(32)
        buffer.update_priorities(info.key, 1.0 + checked_transitions(data) % 5)


def host(ports):
    server = rc.Server([rc.Table("t", Uniform(), Fifo(), 10, MinSize(1)), rc.Table.queue("empty", 10)])
    ports.put(server.port)
    time.sleep(300)


def wait_until_interrupted(call, ready):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        ready.set()
        call()
    except KeyboardInterrupt:
        sys.exit(42)
