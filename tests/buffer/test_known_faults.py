"""Faults that users have met in other replay buffers, each as a small case with its right answer."""

import subprocess
import sys

import numpy as np
import pytest
import replaycore as rc
from buffer_model import contents


def prioritized(priorities, max_size=8, exponent=1.0):
    """Item i has the action i."""
    buffer = rc.ReplayBuffer(max_size, sampler=rc.selectors.Prioritized(exponent), seed=0)
    for i, priority in enumerate(priorities):
        buffer.add(i, i, 0, i + 1, False, False, priority=priority)
    return buffer


def probabilities(buffer):
    info, data = buffer.sample(2000)
    return dict(zip(data["action"].tolist(), info.probability.tolist(), strict=True))


def two_episodes(terminated, truncated, **options):
    buffer = rc.ReplayBuffer(16, gamma=0.5, **options)
    for i, reward in enumerate([1, 2, 4, 8]):
        buffer.add(10 + i, i, reward, 11 + i, terminated and i == 3, truncated and i == 3)
    for i in range(3):
        buffer.add(20 + i, 4 + i, 100, 21 + i, False, False)
    return {name: column[:4].tolist() for name, column in contents(buffer).data.items()}


def test_a_huge_priority_leaves_no_trace_in_the_total():
    buffer = prioritized([1, 1, 1, 1])
    first = contents(buffer).info.key[:1]
    buffer.update_priorities(first, [1e17])
    buffer.update_priorities(first, [0])
    assert probabilities(buffer) == {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}


@pytest.mark.parametrize(("max_size", "size"), [(500, 100), (3, 3), (17, 17), (300, 257)])
def test_rounding_never_draws_past_the_stored_items(max_size, size):
    buffer = prioritized([0.1] * size, max_size)
    assert np.array_equal(np.unique(buffer.sample(300_000).data["action"]), np.arange(size))


def test_an_item_of_priority_zero_is_never_drawn():
    info, data = prioritized([0, 1, 0, 0]).sample(100_000)
    assert set(data["action"].tolist()) == {1}
    assert set(info.weights(1.0).tolist()) == {1}


def test_priorities_that_are_all_zero_draw_uniformly():
    buffer = prioritized([0, 0, 0, 0])
    assert probabilities(buffer) == dict.fromkeys(range(4), 0.25)
    assert set(buffer.sample(9).info.weights(1.0, min_probability=buffer.min_probability()).tolist()) == {1}


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_bad_priority_is_named_and_changes_nothing(bad, dtype):
    buffer = prioritized([1, 1, 1])
    with pytest.raises(ValueError, match="priority at position 1"):
        buffer.update_priorities(contents(buffer).info.key, np.array([2, bad, 3], dtype))
    assert probabilities(buffer) == dict.fromkeys(range(3), 1 / 3)
    assert buffer.default_priority == 1


@pytest.mark.parametrize("later_adds", range(1, 8))
def test_a_late_update_never_reaches_a_newer_item(later_adds):
    buffer = prioritized([1, 1], max_size=2)
    stale = contents(buffer).info.key[:1]
    for i in range(later_adds):
        buffer.add(0, 2 + i, 0, 0, False, False)
    buffer.sample(4)
    assert buffer.update_priorities(stale, [1000]) == 0
    assert contents(buffer).info.priority.tolist() == [1, 1]
    assert buffer.default_priority == 1


def test_a_new_item_gets_the_highest_priority_with_the_exponent_applied_once():
    assert probabilities(prioritized([4, 1, None], exponent=0.5)) == pytest.approx({0: 0.4, 1: 0.2, 2: 0.4})


def test_the_default_priority_outlives_an_outlier_until_it_is_reset():
    buffer = prioritized([1000, 1, 1, None], max_size=2)
    assert contents(buffer).info.priority.tolist() == [1, 1000]
    buffer.default_priority = 2
    buffer.add(0, 9, 0, 0, False, False)
    assert contents(buffer).info.priority.tolist() == [1000, 2]


def test_weights_are_scaled_by_the_batch_the_table_or_not_at_all():
    buffer = prioritized([1, 2, 4])
    info, data = buffer.sample(200)
    rows = [data["action"].tolist().index(action) for action in (1, 2)]
    info = rc.SampleInfo._make(column[rows] for column in info)
    assert info.weights(1).dtype == np.float32
    assert info.weights(1) == pytest.approx([1, 0.5])
    assert info.weights(1, min_probability=buffer.min_probability()) == pytest.approx([0.5, 0.25])
    assert info.weights(1, normalize=False) == pytest.approx([7 / 6, 7 / 12])


def test_a_return_stops_at_a_time_limit():
    data = two_episodes(False, True, n_step=3)
    assert data["reward"] == [3, 6, 8, 8]
    assert data["next_obs"] == [13, 14, 14, 14]
    assert data["truncated"] == [False, True, True, True]


@pytest.mark.parametrize(
    ("terminated", "truncated", "discounts"),
    [
        (False, True, [0.125, 0.125, 0.25, 0.5]),
        (True, False, [0.125, 0, 0, 0]),
        (True, True, [0.125, 0, 0, 0]),
    ],
)
def test_a_short_window_has_its_own_discount(terminated, truncated, discounts):
    assert two_episodes(terminated, truncated, n_step=3)["discount"] == discounts


@pytest.mark.parametrize("storage", [None, {"obs": rc.UInt8()}])
def test_a_timed_out_step_never_bootstraps_from_the_reset_observation(storage):
    data = two_episodes(False, True, storage=storage)
    assert (data["obs"][3], data["next_obs"][3]) == (13, 14)


def test_the_reset_step_of_a_vector_environment_can_be_masked_out():
    buffer, obs, ended = rc.ReplayBuffer(16), [10, 10], np.zeros(2, bool)
    trace = [([11, 11], [0, 0]), ([12, 12], [1, 0]), ([20, 13], [0, 1]), ([21, 20], [0, 0])]
    for next_obs, truncated in trace:
        buffer.add_batch(obs, [0, 1], [0, 0], next_obs, [0, 0], truncated, mask=~ended)
        obs, ended = next_obs, np.array(truncated, bool)
    data = contents(buffer).data
    stored = sorted(zip(*(data[name].tolist() for name in ("action", "obs", "next_obs")), strict=True))
    assert stored == [(0, 10, 11), (0, 11, 12), (0, 20, 21), (1, 10, 11), (1, 11, 12), (1, 12, 13)]


@pytest.mark.parametrize("axis", [0, -1])
def test_each_padding_of_a_first_stack_comes_back_as_it_was_added(axis):
    def stack(values):
        return np.stack([np.full((8, 8), value, np.uint8) for value in values], axis)

    buffer, openings = rc.ReplayBuffer(8, storage={"obs": rc.UInt8(stack_axis=axis)}), [[7] * 4, [0, 0, 0, 7]]
    for i, opening in enumerate(openings):
        buffer.add(stack(opening), i, 0, stack([*opening[1:], 9]), True, False)
    data = contents(buffer).data
    assert np.array_equal(data["obs"], [stack(opening) for opening in openings])
    assert np.array_equal(data["next_obs"], [stack([*opening[1:], 9]) for opening in openings])


@pytest.mark.parametrize("period", [1, 4])
def test_no_window_mixes_episodes_or_holds_overwritten_steps(period):
    buffer = rc.ReplayBuffer(5, sampler=rc.selectors.Prioritized(1), sequence_length=4, period=period, seed=0)
    for episode in range(200):
        length = 7 - episode % 2
        steps = 100 * episode + np.arange(length)
        buffer.extend(steps, steps, steps, steps + 1, np.arange(length) == length - 1, np.zeros(length, bool))
        data = buffer.sample(16).data
        expected = data["obs"][:, :1] + np.arange(4)
        assert np.array_equal(data["mask"], expected % 100 < 7 - expected // 100 % 2)
        assert np.array_equal(data["obs"], expected * data["mask"])
        assert np.array_equal(data["next_obs"], (expected + 1) * data["mask"])
        assert (expected // 100 >= episode - 2).all()


@pytest.mark.parametrize(
    "options",
    [
        {"storage": {"obs": rc.UInt8()}},
        {"signature": {"obs": rc.Spec((4,), "u1"), "action": rc.Spec((), int)}},
    ],
)
def test_floats_are_never_cast_into_bytes(options):
    buffer = rc.ReplayBuffer(4, **options)
    with pytest.raises((ValueError, TypeError), match="add: obs must be"):
        buffer.add(np.array([0.5, 0.99, 256.0, -1.0]), 0, 0, np.zeros(4, np.uint8), False, False)
    assert len(buffer) == 0


def test_declared_quantisation_is_within_half_a_level():
    buffer = rc.ReplayBuffer(4, storage={"obs": rc.UInt8(0, 1)})
    buffer.add(0.5, 0, 0, 1.0, False, False)
    data = buffer.sample(1).data
    assert data["obs"].dtype == np.float32
    assert abs(data["obs"][0] - 0.5) <= 1 / 510 + 1e-7
    assert data["next_obs"][0] == 1


def test_stacks_of_incompressible_frames_take_one_frame_a_step_and_stay_flat():
    rng, buffer = np.random.default_rng(0), rc.ReplayBuffer(10_000, storage={"obs": rc.UInt8(stack_axis=0)})
    frames = rng.integers(0, 256, (1004, 84, 84), np.uint8)
    stacks = np.ascontiguousarray(np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, 4, 0), -1, 1))
    zeros, sizes = np.zeros(1000, int), []
    for _ in range(40):
        buffer.extend(stacks[:-1], zeros, zeros, stacks[1:], np.arange(1000) == 999, zeros)
        sizes.append(buffer.nbytes)
    assert 70e6 < sizes[9] < sizes[-1] + 1 < 78e6
    assert sizes[-1] <= 1.01 * sizes[19]


def test_a_returned_batch_never_changes():
    buffer, rng = rc.ReplayBuffer(8, seed=0), np.random.default_rng(0)
    kept = []
    for _ in range(30):  # Large enough for the pool of output memory, of which only a view is kept.
        buffer.add(rng.random(20_000), 0, 0, rng.random(20_000), False, False)
        row = buffer.sample(4).data["obs"][1]
        kept.append((row, row.copy()))
    assert all(np.array_equal(row, copy) for row, copy in kept)


def test_sampling_an_empty_buffer_says_why_it_waited():
    with pytest.raises(rc.DeadlineExceededError, match="has 0 .* at least 1") as raised:
        rc.ReplayBuffer(4).sample(1, timeout=0.02)
    assert isinstance(raised.value, TimeoutError)
    assert isinstance(raised.value, rc.ReverbError)


def test_ctrl_c_interrupts_a_waiting_sample():
    program = """
import math, os, signal, threading, replaycore as rc
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    rc.ReplayBuffer(4).sample(1, timeout=math.inf)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "interrupted\n"


def test_importing_and_sampling_load_no_framework():
    program = """
import sys, replaycore as rc
buffer = rc.ReplayBuffer(4, sampler=rc.selectors.Prioritized(0.6))
buffer.add([0.0], 0, 0, [1.0], False, False)
buffer.sample(2).info.weights(0.4)
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"torch", "jax", "tensorflow", "gymnasium", "ray", "stable_baselines3", "scipy"}
