"""Shuffled passes, and seeds."""

import itertools

import numpy as np
import pytest
import replaycore as rc


def filled(size, start=0, buffer=None, **options):
    buffer = rc.ReplayBuffer(size, **options) if buffer is None else buffer
    steps, no = np.arange(start, start + size), np.zeros(size, bool)
    buffer.extend(steps, steps, steps, steps + 1, no, no)
    return buffer


def actions(batches):
    return [batch.data["action"].tolist() for batch in batches]


def test_each_pass_has_every_item_once_in_a_new_order():
    batches = actions(filled(1000, sampler=rc.selectors.Fifo()).epochs(300, num_epochs=2))
    assert list(map(len, batches)) == [300, 300, 300, 100] * 2
    first, second = (list(itertools.chain(*batches[at : at + 4])) for at in (0, 4))
    assert sorted(first) == sorted(second) == list(range(1000))
    assert first != second


def test_passes_go_on_for_ever_by_default():
    assert len(list(itertools.islice(filled(3).epochs(2), 100))) == 100
    assert not list(filled(3).epochs(2, num_epochs=0))


def test_every_order_is_equally_likely():
    stats = pytest.importorskip("scipy.stats")
    _, counts = np.unique(actions(filled(4, seed=0).epochs(4, num_epochs=2400)), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-4


def test_a_pass_skips_what_was_evicted_and_what_came_later():
    buffer = filled(100, seed=0)
    batches = buffer.epochs(8, num_epochs=1)
    (first,) = actions([next(batches)])
    filled(45, 100, buffer)
    rest = list(batches)
    assert sorted(itertools.chain(*actions(rest))) == sorted(set(range(45, 100)) - set(first))
    assert all(np.array_equal(data["next_obs"], data["action"] + 1) for _, data in rest)
    assert all(len(info.key) == len(data["obs"]) for info, data in rest)


def test_a_pass_is_not_sampling():
    buffer = filled(
        5, sampler=rc.selectors.Fifo(), max_times_sampled=1, rate_limiter=rc.rate_limiters.Queue(5)
    )
    assert buffer.sample(2).data["action"].tolist() == [0, 1]
    assert [sorted(batch) for batch in actions(buffer.epochs(9, num_epochs=2))] == [[2, 3, 4]] * 2
    assert buffer.sample(3).data["action"].tolist() == [2, 3, 4]


def test_an_empty_buffer_has_no_passes():
    with pytest.raises(ValueError, match="epochs: the buffer is empty"):
        next(rc.ReplayBuffer(4).epochs(2))


@pytest.mark.parametrize("sampler", [rc.selectors.Uniform(), rc.selectors.Prioritized(0.5)], ids=str)
def test_a_seed_fixes_draws_removals_and_passes(sampler):
    def history(seed):
        buffer = filled(50, 50, filled(50, sampler=sampler, remover=rc.selectors.Uniform(), seed=seed))
        return actions([buffer.sample(20), buffer.sample(20), next(buffer.epochs(20))])

    assert history(0) == history(0)
    assert history(0)[0] != history(0)[1]
    for a, b in [(0, 1), (None, None)]:
        assert all(one != other for one, other in zip(history(a), history(b), strict=True))
