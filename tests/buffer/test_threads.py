"""Threads that add, sample and update at once. Every row can be checked from its own action."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import replaycore as rc
from buffer_model import contents
from replaycore.selectors import Fifo, MaxHeap, MinHeap, Prioritized, Uniform

EPISODE, STEPS, LEAST_ROUNDS = 50, 3000, 20


def stacks(steps):
    """Large enough that a call gives up the GIL."""
    times = steps[:, None, None] + np.arange(4)[:, None]
    frames = np.zeros((len(steps), 4, 4200), np.uint8)
    frames[..., ::100] = times * np.arange(1, 43) // 7
    return frames


def write(buffer, writer, **options):
    for start in range(writer * STEPS, (writer + 1) * STEPS, EPISODE):
        steps = np.arange(start, start + EPISODE)
        obs, last = stacks(np.append(steps, start + EPISODE)), steps == steps[-1]
        columns = (obs[:-1], steps, np.ones(EPISODE), obs[1:], last, ~np.ones(EPISODE, bool))
        for row in range(40):
            buffer.add(*(column[row] for column in columns), **options)
        buffer.extend(*(column[40:] for column in columns), **options)


def check(data):
    span = np.minimum(3, EPISODE - data["action"] % EPISODE)
    assert np.array_equal(data["reward"], span), "another thread broke this one's run"
    assert np.array_equal(data["obs"], stacks(data["action"]))
    assert np.array_equal(data["next_obs"], stacks(data["action"] + span))


def make(max_size, **options):
    return rc.ReplayBuffer(max_size, n_step=3, gamma=1, storage={"obs": rc.UInt8(stack_axis=0)}, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": Uniform()},
        {"sampler": Prioritized(0.6)},
        {"sampler": Prioritized(0.6), "remover": MinHeap()},
        {"sampler": MaxHeap(), "remover": Uniform()},
        {"max_bytes": 2**20},
    ],
    ids=str,
)
def test_rows_are_whole_while_threads_add_sample_and_update(options):
    """No call has a timeout, so none may fail merely because another thread is busy."""
    buffer, written = make(10**5 if "max_bytes" in options else 64, **options), threading.Event()
    rounds = [0, 0]

    def learn(number):
        rng = np.random.default_rng(number)
        buffer.sample(1, timeout=60)
        while not written.is_set():
            info, data = buffer.sample(16)
            check(data)
            assert ((info.probability > 0) & (info.probability <= 1)).all()
            buffer.update_priorities(info.key, rng.random(16))
            check(next(buffer.epochs(16)).data)
            rounds[number] += 1

    def act(number):
        """Goes on until each learner has had its rounds beside the writers, or one has failed."""
        write(buffer, number)
        while min(rounds) < LEAST_ROUNDS and not any(learner.done() for learner in learners):
            write(buffer, number)

    with ThreadPoolExecutor(5) as pool:
        learners = [pool.submit(learn, number) for number in range(2)]
        try:
            list(pool.map(act, range(3)))
        finally:
            written.set()
        for learner in learners:
            learner.result()
    check(contents(buffer).data)


def test_a_queue_delivers_each_item_once():
    buffer = make(32, sampler=Fifo(), max_times_sampled=1, rate_limiter=rc.rate_limiters.Queue(32))

    def consume(_):
        taken = []
        for _ in range(STEPS // 10):
            data = buffer.sample(10, timeout=60).data
            check(data)
            taken += data["action"].tolist()
        return taken

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, buffer, writer, timeout=60) for writer in range(2)]
        first, second = pool.map(consume, range(2))
        for writer in writers:
            writer.result()
    assert sorted(first + second) == list(range(2 * STEPS))


def test_end_episode_leaves_other_threads_streams_alone():
    buffer = rc.ReplayBuffer(8, n_step=3)
    with ThreadPoolExecutor(1) as other:
        other.submit(buffer.add, 0, 0, 0, 1, False, False).result()
        buffer.add(1, 1, 0, 2, False, False)
        buffer.end_episode()
        assert contents(buffer).data["action"].tolist() == [1]
        other.submit(buffer.end_episode).result()
    assert contents(buffer).data["next_obs"].tolist() == [1, 2]


def test_threads_that_race_to_add_first_agree_on_the_fields():
    def add(buffer, barrier, size):
        barrier.wait()
        try:
            buffer.add(np.ones(size), size, 0, np.ones(size), False, False)
        except ValueError:
            return None
        return size

    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            buffer, barrier = rc.ReplayBuffer(8), threading.Barrier(4)
            accepted = [size for size in pool.map(add, [buffer] * 4, [barrier] * 4, [1, 2, 1, 2]) if size]
            assert accepted in ([1, 1], [2, 2])
            assert contents(buffer).data["obs"].shape == (2, accepted[0])


def test_close_wakes_a_waiting_sampler():
    buffer = rc.ReplayBuffer(8)
    threading.Timer(0.05, buffer.close).start()
    with pytest.raises(rc.ReverbError, match="closed"):
        buffer.sample(1, timeout=math.inf)
