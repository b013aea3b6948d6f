"""Keys, priority updates and importance weights."""

import numpy as np
import pytest
import replaycore as rc
from mixing.support import Remote, either_path, filled
from scipy import stats


def prioritised(label, priorities, exponent=1.0):
    sampler = rc.selectors.Prioritized(exponent)
    return filled(label, len(priorities), changes={"priority": np.array(priorities, float)}, sampler=sampler)


def priorities_in(buffer):
    info, data = next(buffer.epochs(len(buffer)))
    return list(info.priority[np.argsort(data["action"])])


@either_path
@pytest.mark.parametrize("form", [np.float64, np.float32, list])
def test_updates_reach_their_own_source_and_the_last_wins(wrap, form):
    buffers = [prioritised(label, [1] * 6) for label in range(3)]
    mix = rc.MixedInput(dict(zip(map(wrap, buffers), [0.5, 0.3, 0.2], strict=True)))
    expected, rng = np.ones((3, 6)), np.random.default_rng(0)
    for _ in range(20):
        info, data = mix.sample(11)
        items = list(zip(data["source"], data["action"], strict=True))
        assert len(set(info.key)) == len(set(items))
        assert list(info.priority) == [expected[item] for item in items]
        new = rng.integers(1, 9, 11)
        assert mix.update_priorities(info.key, form(new)) == 11
        for item, priority in zip(items, new, strict=True):
            expected[item] = priority
        np.testing.assert_array_equal([priorities_in(buffer) for buffer in buffers], expected)


def test_updates_pass_through_nested_mixes():
    buffers = [prioritised(label, [1, 1]) for label in range(5)]
    inner = rc.MixedInput({buffers[1]: 0.5, rc.MixedInput({buffers[2]: 0.5, buffers[3]: 0.5}): 0.5})
    mix = rc.MixedInput({buffers[0]: 0.25, inner: 0.5, buffers[4]: 0.25})
    info, data = mix.sample(160)
    assert list(np.bincount(data["reward"].astype(int))) == [40, 40, 20, 20, 40]
    np.testing.assert_array_equal(data["source"], np.array([0, 1, 1, 1, 2])[data["reward"].astype(int)])
    assert len(set(info.key)) == 10
    assert mix.update_priorities(info.key, 2 + data["reward"]) == 160
    assert [priorities_in(buffer) for buffer in buffers] == [[2 + label] * 2 for label in range(5)]
    batches = [mix.next(4).data["reward"] for _ in range(300)]
    assert {tuple(batch) for batch in batches} == {(label,) * 4 for label in range(5)}


@either_path
def test_each_source_keeps_its_own_distribution_and_weights(wrap):
    mix = rc.MixedInput({wrap(prioritised(0, [1, 2, 4])): 0.25, wrap(filled(1, 50)): 0.75})
    info, data = mix.sample(28_000)
    own, weights = data["source"] == 0, info.weights(1.0, normalize=False)
    assert stats.chisquare(np.bincount(data["action"][own]), [1000, 2000, 4000]).pvalue > 1e-3
    assert stats.chisquare(np.bincount(data["action"][~own])).pvalue > 1e-3
    np.testing.assert_allclose(weights[own], np.array([7 / 3, 7 / 6, 7 / 12])[data["action"][own]], 1e-6)
    np.testing.assert_allclose(weights[~own], 1, 1e-6)


@either_path
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_a_bad_priority_changes_no_source(wrap, bad):
    buffers = [prioritised(0, [1]), prioritised(1, [1])]
    mix = rc.MixedInput({wrap(buffer): 0.5 for buffer in buffers})
    with pytest.raises(ValueError, match="position 1"):
        mix.update_priorities(mix.sample(2).info.key, np.array([5, bad]))
    assert [priorities_in(buffer) for buffer in buffers] == [[1], [1]]


@pytest.mark.parametrize("form", [np.array, list])
def test_a_priority_too_large_for_one_buffer_changes_no_source(form):
    buffers = [prioritised(0, [1], 0.1), prioritised(1, [1], 2.0)]
    mix = rc.MixedInput(dict.fromkeys(buffers, 0.5))
    with pytest.raises(ValueError, match="must be at most"):
        mix.update_priorities(mix.sample(2).info.key, form([5, 1e30]))
    assert [priorities_in(buffer) for buffer in buffers] == [[1], [1]]


@either_path
def test_evicted_keys_are_ignored_and_damaged_ones_refused(wrap):
    first, second = filled(0), filled(1)
    mix = rc.MixedInput({wrap(first): 0.25, wrap(second): 0.75})
    keys = mix.sample(8).info.key
    first.clear()
    assert mix.update_priorities(keys, np.ones(8)) == mix.update_priorities(keys, 2.0) == 6
    assert mix.update_priorities(keys[:0], np.ones(0)) == 0
    with pytest.raises(TypeError, match="JAX narrows"):
        mix.update_priorities(keys.astype(np.uint32), np.ones(8))
    with pytest.raises(ValueError, match="shape of the keys"):
        mix.update_priorities(keys, np.ones(7))
    with pytest.raises(ValueError, match="position 1 is not from this mix"):
        mix.update_priorities(np.array([keys[0], 2**63], np.uint64), np.ones(2))


def test_a_source_whose_keys_would_pass_for_another_s_is_refused():
    source = Remote(filled(0))
    info, data = source.sample(1)
    source.sample = lambda size: rc.ReplaySample(info._replace(key=info.key + np.uint64(2**60)), data)
    with pytest.raises(ValueError, match=r"source 0 \(Remote\) must give keys below"):
        rc.MixedInput({source: 1.0}).sample(1)


def test_the_number_and_nesting_of_sources_are_limited():
    buffer = filled(0, 1)
    widest = rc.MixedInput({(lambda _: buffer): 1 / 1024 for _ in range(1024)})
    keys = widest.sample(1024).info.key
    assert len(set(keys)) == widest.update_priorities(keys, np.ones(1024)) == 1024
    with pytest.raises(ValueError, match="1 to 1024 sources.* got 1025"):
        rc.MixedInput({widest: 0.5, buffer: 0.5})
    deepest = buffer
    for _ in range(32):
        deepest = rc.MixedInput({deepest: 1.0})
    assert deepest.update_priorities(deepest.sample(2).info.key, 1.0) == 2
    with pytest.raises(ValueError, match="nested 32 deep"):
        rc.MixedInput({deepest: 1.0})
