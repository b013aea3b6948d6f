"""`rc.set_num_threads` changes which threads do the work, and nothing else."""

import time
from pathlib import Path

import numpy as np
import pytest
import replaycore as rc
from buffer_model import assert_same
from disk.support import Worker, threads_started_by_a_batch
from memory.support import rows, run_alone
from replaycore.views import Anywhere, Future, Mask, Read


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    rc.set_num_threads(1)


def played(environments, shape, steps, **options):
    """With endings, unflagged breaks, masks and priorities."""
    rng = np.random.default_rng(0)
    buffer = rc.ReplayBuffer(
        environments * steps // 2, sampler=rc.selectors.Prioritized(1), seed=0, **options
    )
    obs = rng.integers(256, size=(environments, *shape), dtype=np.uint8)
    for _ in range(steps):
        next_obs = np.roll(obs, -1, axis=1)
        next_obs[:, -1, : shape[1] // 9] += 1
        chance, action = rng.random(environments), rng.integers(99, size=environments)
        step = obs, action, chance, next_obs, chance < 0.05, chance > 0.97
        buffer.add_batch(*step, priority=chance + 1, mask=abs(chance - 0.5) > 0.03)
        obs = next_obs
    return buffer


def everything(buffer):
    drawn = [buffer.get(buffer.keys()), buffer.sample(300), next(buffer.epochs(200))]
    drawn.append(rc.MixedInput({buffer: 1.0}).sample(200))
    if buffer.options["sequence_length"] is None:
        reads = {"obs": [-2, 0, 3], "real": Mask("obs"), "reward": range(3), "other": Read("obs", Anywhere())}
        drawn.append(buffer.view({**reads, "goal": Read("obs", Future(horizon=2))}, fresh=3).sample(300))
        drawn.append(buffer.episode_table())
    return [
        *(tuple(each) if isinstance(each, tuple) else each for each in drawn),
        np.float64(buffer.default_priority),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"n_step": 3},
        {"storage": {"obs": rc.UInt8(stack_axis=0)}},
        {"storage": {"obs": rc.UInt8(stack_axis=0, compress="small")}, "sequence_length": 3, "period": 1},
        {"storage": {"obs": rc.UInt8(stack_axis=-1, compress=False)}, "max_bytes": 2**30},
    ],
)
@pytest.mark.filterwarnings("ignore:most windows are cut short")
def test_the_rows_do_not_depend_on_it(options):
    found = []
    for threads in (1, 3):
        rc.set_num_threads(threads)
        found.append(tuple(everything(played(200, (4, 700, 3), 12, **options))))
    assert_same(*found)


def test_a_refused_add_batch_leaves_every_stream_as_it_was():
    rc.set_num_threads(4)
    buffer = rc.ReplayBuffer(
        9000,
        sampler=rc.selectors.Fifo(),
        max_times_sampled=1,
        n_step=2,
        rate_limiter=rc.rate_limiters.Queue(3000),
    )
    streams = np.arange(3000) * 10

    def add(step):
        buffer.add_batch(streams + step, streams, np.ones(3000), streams + step + 1, False, False)

    add(0), add(1)
    for step in (2, 3):
        with pytest.raises(rc.DeadlineExceededError):
            add(step)
        data = buffer.sample(3000).data
        assert_same((data["obs"], data["next_obs"]), (streams + step - 2, streams + step))
        add(step)


@pytest.mark.linux(reason="it shares a buffer")
def test_its_own_threads_cannot_time_a_write_out():
    rc.set_num_threads(64)
    buffer, step = rc.ReplayBuffer(10_000, shared=True), rows(3000, 2**13)
    for _ in range(2):
        buffer.add_batch(*step, timeout=0)
    assert len(buffer) == 6000


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (257, ValueError), (1.5, TypeError), (None, TypeError)]
)
def test_a_bad_count(count, error):
    with pytest.raises(error, match="set_num_threads: num_threads"):
        rc.set_num_threads(count)


def watch_threads():
    small, large = rc.ReplayBuffer(99), rc.ReplayBuffer(99)
    small.extend(*rows(99, 64))
    large.extend(*rows(99, 2**16))
    assert not threads_started_by_a_batch(large)
    rc.set_num_threads(3)
    assert not threads_started_by_a_batch(small)
    started = threads_started_by_a_batch(large)
    assert len(started) == 2
    assert not threads_started_by_a_batch(large)
    with Worker("fork", large) as worker:
        assert len(worker(threads_started_by_a_batch)) == 2
    while any(
        Path(f"/proc/self/task/{id}/stat").read_text().rpartition(")")[2].split()[0] != "S" for id in started
    ):
        time.sleep(0.01)


@pytest.mark.linux(reason="it looks in /proc")
def test_threads_start_for_large_calls_alone_sleep_when_idle_and_start_again_after_a_fork():
    run_alone(watch_threads)
