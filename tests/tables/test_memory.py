"""The bounds on memory that docs/tables.md states."""

import numpy as np
import pytest
import replaycore as rc
from replaycore.rate_limiters import MinSize
from replaycore.selectors import Fifo, Uniform

from tests.tables.support import SELECTORS, kind_of

ITEMS = 400
KIB = 1024


def bound(remover, step_bytes, item_steps, covered_steps):
    if remover == Fifo():
        return 1.2 * covered_steps * step_bytes + 200 * ITEMS + 64 * KIB
    return ITEMS * (4 * (item_steps + 1) * step_bytes + KIB) + 64 * KIB


def nbytes(client):
    return client._connect().engine.nbytes()


def priorities(remover, count):
    """Scatters the survivors, so that each pins chunks of its own."""
    drawn = np.random.default_rng(0).random(count) + 0.01
    return drawn**8 if kind_of(remover) == "Prioritized" else drawn


@pytest.mark.parametrize("remover", SELECTORS, ids=kind_of)
@pytest.mark.parametrize(("width", "n_step"), [(1, 1), (40, 1), (500, 1), (40, 5), (500, 3)])
def test_a_buffer_keeps_to_its_bound(remover, width, n_step):
    count = 60 * ITEMS
    buffer = rc.ReplayBuffer(ITEMS, remover=remover, n_step=n_step, seed=0)
    obs, flags = np.broadcast_to(np.arange(count + 1)[:, None], (count + 1, width)), np.zeros(count, bool)
    columns, ranks = (obs[:-1], obs[1:, 0], obs[1:, 0], obs[1:], flags, flags), priorities(remover, count)
    for start in range(0, count, 10):
        buffer.extend(*(column[start : start + 10] for column in columns), priority=ranks[start : start + 10])
    assert buffer.nbytes <= bound(remover, 8 * width + 16, n_step, ITEMS + n_step + 10)
    data = buffer.sample(1000).data
    assert np.array_equal(data["next_obs"], data["obs"] + n_step)


@pytest.mark.parametrize("remover", SELECTORS, ids=kind_of)
@pytest.mark.parametrize(("width", "length"), [(1, 1), (500, 2), (40, 4), (40, 16)])
def test_a_table_keeps_to_its_bound(remover, width, length):
    client = rc.Server([rc.Table("t", Uniform(), remover, ITEMS, MinSize(1), seed=0)]).localhost_client()
    writer, step = client.trajectory_writer(length), np.zeros(width)
    for number, priority in enumerate(priorities(remover, 60 * ITEMS).tolist(), 1):
        writer.append(step)
        if number >= length:
            writer.create_item("t", priority, writer.history[-length:])
    assert nbytes(client) <= bound(remover, 8 * width, length, ITEMS + length)


def test_overlapping_items_share_their_steps_across_tables():
    client = rc.Server(
        [rc.Table(name, Uniform(), Fifo(), ITEMS, MinSize(1)) for name in "ab"]
    ).localhost_client()
    writer, step = client.trajectory_writer(20), np.zeros(4 * KIB, np.uint8)
    for number in range(1, 3 * ITEMS):
        writer.append(step)
        if number >= 20:
            writer.create_item("a", 1.0, writer.history[-20:])
            writer.create_item("b", 1.0, [writer.history[-10::2], writer.history[-1]])
    assert ITEMS * step.nbytes < nbytes(client) <= bound(Fifo(), step.nbytes, 20, ITEMS + 20) + 200 * ITEMS


def test_steps_that_no_item_uses_and_closed_writers_cost_nothing():
    client = rc.Server([rc.Table.queue("t", ITEMS)]).localhost_client()
    step, sizes = np.zeros(4 * KIB, np.uint8), []
    for _ in range(50):
        writer = client.trajectory_writer(5)
        for _ in range(200):
            writer.append(step)
        writer.close()
        sizes.append(nbytes(client))
    assert sizes[-1] == sizes[2] < 100 * step.nbytes


def test_a_stack_stores_each_frame_once():
    client = rc.Server([rc.Table("t", Uniform(), Fifo(), ITEMS, MinSize(1))]).localhost_client()
    writer = client.trajectory_writer(2, storage=rc.UInt8(stack_axis=0))
    frames = np.random.default_rng(0).integers(256, size=(2 * ITEMS, 64, 64), dtype=np.uint8)
    for start in range(len(frames) - 4):
        writer.append(frames[start : start + 4])
        writer.create_item("t", 1.0, writer.history[-1])
    assert nbytes(client) <= bound(Fifo(), frames[0].nbytes + 64, 1, ITEMS + 4)


@pytest.mark.parametrize("remover", SELECTORS, ids=kind_of)
def test_max_bytes_is_a_hard_limit(remover):
    table = rc.Table("t", Uniform(), remover, 10_000, MinSize(1))
    client = rc.Server([table], max_bytes=1024 * KIB).localhost_client()
    for priority in priorities(remover, 1000).tolist():
        client.insert(np.zeros(4 * KIB, np.uint8), {"t": priority})
    assert nbytes(client) <= 1024 * KIB
    assert table.info.current_size > 50
