"""Random calls, with every answer compared with a plain Python model's."""

import math

import pytest
import replaycore as rc
from buffer_model import SELECTORS, Driver, Frames, Nested, Vectors
from replaycore.selectors import Fifo, Lifo, MinHeap, Prioritized

WINDOWS = [
    {},
    {"n_step": 3, "gamma": 0.9},
    {"n_step": 20, "gamma": 1.0},
    {"sequence_length": 1},
    {"sequence_length": 4},
    {"sequence_length": 6, "period": 1},
    {"sequence_length": 5, "period": 2, "gamma": 0.5},
    {"sequence_length": 3, "period": 5},
]
KINDS = {
    "sparse": Frames((31, 33)),
    "still": Frames(change=0),
    "noisy": Frames(change=1),
    "long gaps": Frames((70, 67), change=0.0005),
    "one byte": Frames((1,)),
    "31 bytes": Frames((31,)),
    "33 bytes": Frames((33,)),
    "uncompressed": Frames(compress=False),
    "stack first": Frames((21, 21), 4),
    "stack last": Frames((21, 21), 4, -1),
    "noisy stack": Frames(depth=3, change=1),
    "still stack": Frames(depth=4, change=0),
    "stack of one": Frames(depth=1),
    "stack of scalars": Frames((), 5, change=1),
    "tiny stack last": Frames((3,), 2, -1, change=0.5),
    "uncompressed stack": Frames(depth=5, axis=-1, compress=False),
    "colour stack": Frames((7, 9), 9, -1, slide=3),
    "colour stack first": Frames((7, 9), 9, slide=3),
    "small": Frames((31, 33), compress="small"),
    "small and noisy": Frames(change=0.8, compress="small"),
    "small, 33 bytes": Frames((33,), compress="small"),
    "small stack of scalars": Frames((), 5, change=1, compress="small"),
    "small colour stack": Frames((9, 10), 12, -1, slide=4, compress="small"),
    "small quantised stack": Frames(depth=3, bounds=(0.0, 1.0), compress="small"),
    "quantised": Frames(bounds=(-1.0, 1.0)),
    "quantised vector": Frames((3,), change=0.5, bounds=(0.0, 1.0)),
    "quantised stack first": Frames(depth=3, bounds=(0.0, 1.0)),
    "quantised stack last": Frames(depth=3, axis=-1, bounds=(-3.0, 70.0)),
    "nested": Nested(),
}


def run(driver, calls=200):
    driver.run(calls)
    assert driver.rows_checked > 20
    return driver


@pytest.mark.parametrize("max_size", [1, 7, 60])
@pytest.mark.parametrize("windows", WINDOWS, ids=str)
def test_windows(windows, max_size):
    run(Driver(max_size, max_size, sampler=Prioritized(0.7), **windows))


@pytest.mark.parametrize("max_times_sampled", [0, 2])
@pytest.mark.parametrize("remover", SELECTORS, ids=str)
@pytest.mark.parametrize("sampler", SELECTORS, ids=str)
def test_selectors(sampler, remover, max_times_sampled):
    seed = 10 * SELECTORS.index(sampler) + SELECTORS.index(remover)
    run(
        Driver(seed, 19, sampler=sampler, remover=remover, max_times_sampled=max_times_sampled, n_step=2), 100
    )


@pytest.mark.parametrize("windows", [{"n_step": 3}, {"sequence_length": 5, "period": 2}], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_uint8_storage(kind, windows):
    run(Driver(len(kind), 30, kind=KINDS[kind], **windows), 100)


@pytest.mark.parametrize("remover", [Fifo(), MinHeap()], ids=str)
def test_long_episodes_of_stacks_span_many_chunks(remover):
    run(Driver(0, 300, kind=KINDS["stack first"], streams=1, endings=0.002, n_step=5, remover=remover), 500)


RATIO = {
    "limits": (1.5, 4, -6, 18),
    "buffer_options": {"rate_limiter": rc.rate_limiters.SampleToInsertRatio(1.5, 4, 12)},
}
QUEUE = {
    "limits": (1, 1, 0, 16),
    "max_times_sampled": 1,
    "buffer_options": {"rate_limiter": rc.rate_limiters.Queue(16)},
}
LIMITED = {
    "min size": {
        "limits": (1, 15, -math.inf, math.inf),
        "buffer_options": {"rate_limiter": rc.rate_limiters.MinSize(15)},
    },
    "ratio": RATIO,
    "ratio, twice each": RATIO | {"max_times_sampled": 2, "sampler": Prioritized(1.0)},
    "queue": QUEUE | {"sampler": Fifo()},
    "stack": QUEUE | {"sampler": Lifo(), "remover": Lifo()},
    "shuffled queue": QUEUE,
}


@pytest.mark.parametrize("kind", [Vectors(), Nested()], ids=["vectors", "frames"])
@pytest.mark.parametrize("windows", [{}, {"n_step": 3}, {"sequence_length": 4, "period": 2}], ids=str)
@pytest.mark.parametrize("limiter", LIMITED)
def test_a_call_under_a_rate_limiter_is_all_or_nothing(limiter, windows, kind):
    assert run(Driver(3, 16, kind=kind, **windows, **LIMITED[limiter]), 150).refusals > 0


@pytest.mark.parametrize("windows", [{}, {"n_step": 4}, {"sequence_length": 6, "period": 3}], ids=str)
@pytest.mark.parametrize("kind", [Frames((40, 40), change=1), Frames((40, 40), 4, change=0.2)], ids=str)
def test_the_oldest_items_go_at_max_bytes(kind, windows):
    driver = Driver(5, 10_000, kind=kind, buffer_options={"max_bytes": 300_000}, **windows)
    for _ in range(20):
        driver.run(15, clears=False)
        assert driver.buffer.nbytes <= 300_000
    assert 10 < len(driver.buffer) < driver.model.inserts / 2


@pytest.mark.linux(reason="it shares a buffer")
def test_shared_memory_behaves_alike():
    run(Driver(1, 25, kind=Nested(), n_step=3, buffer_options={"shared": True}))
